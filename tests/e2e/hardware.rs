//! The sysfs-based accelerator and RDMA probes, on synthetic root directories.

use serde_json::json;

use crate::harness::{
    Daemon, NvidiaHost, TestDirectory, assert_contains, build_command, collect_accelerator_field,
    collect_field, run_command, run_devd,
};

const KFD_NODES: &str = "sys/class/kfd/kfd/topology/nodes";
const NEURON_DRIVER: &str = "neuron-driver";

#[test]
fn amd_masks_apply_in_sequence_to_accessible_gpus() {
    let root = TestDirectory::new();
    root.write_file("dev/kfd", "").add_pci_device(
        "0000:50:00.0",
        (0x1002, 0x74a1, 0x120000),
        "vfio-pci",
    );
    for index in 0..4 {
        let node = format!("sys/class/kfd/kfd/topology/nodes/{}", 8 + index);
        let properties = format!(
            "simd_count 8\nlocation_id {}\ndevice_id 29857\ndrm_render_minor {}\nunique_id {}\n",
            (0x40 - index) << 8,
            128 + index,
            0xab00 + index
        );
        root.write_file(&format!("{node}/properties"), properties).write_file(
            &format!("{node}/mem_banks/0/properties"),
            "heap_type 1\nsize_in_bytes 1024\n",
        );
        root.write_file(
            &format!("{node}/io_links/0/properties"),
            format!("type 11\nnode_to {}\n", 8 + (index ^ 1)),
        );
        if index != 0 {
            root.write_file(&format!("dev/dri/renderD{}", 128 + index), "");
        }
    }
    let task = root.list_task("", &[], 0);
    assert_eq!(
        collect_accelerator_field(&task, "pci"),
        json!(["0000:3f:00.0", "0000:3e:00.0", "0000:3d:00.0"])
    );
    assert_eq!(
        [&task["devices"][2]["model"], &task["devices"][2]["memory_bytes"]],
        [&json!("AMD Instinct MI300X"), &json!(1024)]
    );
    assert_eq!(
        task["devices"][2]["links"],
        json!([{"device": 2, "kind": "XGMI", "peer_access": true}])
    );
    assert_contains(&task["hidden"], &["bound to vfio-pci", "cannot use /dev/dri/renderD128"]);

    let [rocr, hip, cuda] = ["ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"];
    let cases: [(&[_], &[u32]); 7] = [
        (&[(rocr, "2, 0"), (hip, "1")], &[129]),
        (&[(rocr, "1,1,0")], &[130]),
        (&[(hip, "1,1,0"), (cuda, "2")], &[130, 129]),
        (&[(cuda, "2, 0")], &[131]),
        (&[(rocr, "gpu-000000000000AB03,0")], &[131, 129]),
        (&[(hip, "GPU-000000000000AB03")], &[]),
        (&[(hip, "")], &[]),
    ];
    for (env, minors) in cases {
        assert_eq!(
            collect_accelerator_field(&root.list_task("", env, 0), "attributes/render_minor"),
            json!(minors),
            "{env:?}"
        );
    }
}

#[test]
fn intel_tiles_follow_the_hierarchy_and_the_mask_never_reorders() {
    let root = TestDirectory::new();
    root.add_pci_device("0000:00:02.0", (0x8086, 0x4680, 0x030000), "").add_pci_device(
        "0000:01:00.0",
        (0x8086, 0x1572, 0x020000),
        "i40e",
    );
    for (index, address) in ["0000:29:00.0", "0000:3a:00.0"].into_iter().enumerate() {
        root.add_pci_device(address, (0x8086, 0x0bd5, 0x038000), "xe")
            .write_file(&format!("dev/dri/renderD{}", 128 + index), "");
        for file in [format!("drm/renderD{}/dev", 128 + index), "tile0/x".into(), "tile1/x".into()]
        {
            root.write_file(&format!("sys/bus/pci/devices/{address}/{file}"), "");
        }
    }
    let list_partitions = |env: &[(&str, &str)]| {
        collect_accelerator_field(&root.list_task("", env, 0), "attributes/partition")
    };
    let composite = ("ZE_FLAT_DEVICE_HIERARCHY", "COMPOSITE");
    assert_eq!(
        collect_accelerator_field(&root.list_task("", &[], 0), "type"),
        json!(["XPU", "XPU", "XPU", "XPU"])
    );
    assert_eq!(list_partitions(&[("ZE_AFFINITY_MASK", "3,0")]), json!([0, 1]));
    assert_eq!(list_partitions(&[composite]), json!([null, null]));
    assert_eq!(list_partitions(&[composite, ("ZE_AFFINITY_MASK", "1.1,0")]), json!([null, 1]));
}

#[test]
fn tpus_are_identified_by_pci_id_and_not_by_vfio_node() {
    let root = TestDirectory::new();
    root.add_pci_device("0000:00:03.0", (0x1ae0, 0x0042, 0x020000), "gve")
        .add_pci_device("0000:00:09.0", (0x15b3, 0xa2dc, 0x020000), "vfio-pci")
        .write_file("dev/vfio/96", "");
    for (group, address) in ["0000:00:04.0", "0000:00:05.0"].into_iter().enumerate() {
        root.add_pci_device(address, (0x1ae0, 0x0063, 0xff0000), "vfio-pci")
            .write_file(&format!("dev/vfio/{group}"), "");
        root.create_symlink(
            &format!("sys/bus/pci/devices/{address}/iommu_group"),
            &format!("../groups/{group}"),
        );
    }
    assert_eq!(
        collect_accelerator_field(&root.list_task("", &[], 0), "model"),
        json!(["TPU v5e", "TPU v5e"])
    );
    let masked = root.list_task("", &[("TPU_VISIBLE_CHIPS", "1")], 0);
    assert_eq!(
        (collect_accelerator_field(&masked, "pci"), collect_field(&masked["hidden"], "reason")),
        (json!(["0000:00:05.0"]), json!(["not in TPU_VISIBLE_CHIPS"]))
    );

    let v3 = TestDirectory::new();
    v3.add_pci_device("0000:00:04.0", (0x1ae0, 0x0027, 0xff0000), "apex")
        .write_file("sys/bus/pci/devices/0000:00:04.0/subsystem_device", "0x004f")
        .write_file("dev/accel0", "");
    assert_eq!(
        collect_accelerator_field(&v3.list_task("", &[], 0), "memory_bytes"),
        json!([16u64 << 30, 16u64 << 30])
    );
}

#[test]
fn neuron_counts_cores_and_reads_ranges() {
    let root = TestDirectory::new();
    root.add_pci_device("0000:00:05.0", (0x1d0f, 0xec20, 0x020000), "ena");
    for index in 0..2 {
        root.add_pci_device(
            &format!("0000:1{index}:00.0"),
            (0x1d0f, 0x7364, 0x088000),
            "neuron-driver",
        )
        .write_file(&format!("dev/neuron{index}"), "");
    }
    let list_partitions = |env: &[(&str, &str)]| {
        collect_accelerator_field(&root.list_task("", env, 0), "attributes/partition")
    };
    assert_eq!(list_partitions(&[]), json!([0, 1, 2, 3, 0, 1, 2, 3]));
    assert_eq!(list_partitions(&[("NEURON_RT_VISIBLE_CORES", "2-4,7")]), json!([2, 3, 0, 3]));
    assert_eq!(list_partitions(&[("NEURON_LOGICAL_NC_CONFIG", "1")]).as_array().unwrap().len(), 16);
}

#[test]
fn gaudi_is_masked_by_module_id_and_a_card_without_a_driver_is_a_problem() {
    let root = TestDirectory::new();
    for (accel, module) in [(0, 5), (1, 2)] {
        let address = format!("0000:1{accel}:00.0");
        root.add_pci_device(&address, (0x1da3, 0x1020, 0x120000), "habanalabs")
            .write_file(&format!("dev/accel/accel{accel}"), "");
        root.write_file(&format!("sys/class/accel/accel{accel}/device/pci_addr"), address)
            .write_file(
                &format!("sys/class/accel/accel{accel}/device/module_id"),
                module.to_string(),
            );
    }
    assert_eq!(
        collect_accelerator_field(
            &root.list_task("", &[("HABANA_VISIBLE_MODULES", "2")], 0),
            "pci"
        ),
        json!(["0000:11:00.0"])
    );
    root.add_pci_device("0000:19:00.0", (0x1da3, 0x1020, 0x120000), "");
    assert_contains(
        &run_devd(&format!("list --root {root}")).assert_exit_code(1).stdout,
        &["2 × Gaudi2", "problem", "hidden", "HPU at 0000:19:00.0: no driver is bound"],
    );
}

#[test]
fn rdma_ports_are_listed_separately_from_devices() {
    let root = TestDirectory::new();
    for (adapter, state) in [("mlx5_0", "4: ACTIVE"), ("mlx5_bond_0", "1: DOWN")] {
        let port = format!("sys/class/infiniband/{adapter}/ports/1");
        root.write_file(&format!("{port}/state"), state)
            .write_file(&format!("{port}/rate"), "400 Gb/sec (4X NDR)\n");
    }
    let task = root.list_task("", &[], 0);
    assert_eq!(
        (collect_field(&task["rdma"], "state"), collect_accelerator_field(&task, "type")),
        (json!(["active", "down"]), json!([]))
    );
    assert_eq!(task["rdma"][0]["rate"], "400 Gb/sec (4X NDR)");
}

fn add_amd_gpu(root: &TestDirectory, node: u32, gfx_version: u32) {
    let (location, minor) = ((0x70 + node) << 8, 128 + node);
    let properties = format!(
        "simd_count 4\ngfx_target_version {gfx_version}\nlocation_id {location}\ndrm_render_minor {minor}\n"
    );
    root.write_file(&format!("{KFD_NODES}/{node}/properties"), properties)
        .write_file("dev/kfd", "")
        .write_file(&format!("dev/dri/renderD{minor}"), "");
}

fn add_intel_gpu(root: &TestDirectory, address: &str, render_minor: u32, tile_count: u32) {
    let directory = format!("sys/bus/pci/devices/{address}");
    root.add_pci_device(address, (0x8086, 0x0bd5, 0x038000), "xe")
        .write_file(&format!("{directory}/drm/renderD{render_minor}/dev"), "")
        .write_file(&format!("dev/dri/renderD{render_minor}"), "");
    for tile in 0..tile_count {
        root.write_file(&format!("{directory}/tile{tile}/id"), "");
    }
}

/// Creates a host with one PCI function for each of `drivers`, and the given class devices.
fn create_neuron_host(device_id: u32, drivers: &[&str], chips: &[u32]) -> TestDirectory {
    let root = TestDirectory::new();
    for (index, driver) in drivers.iter().enumerate() {
        root.add_pci_device(&format!("0000:1{index}:00.0"), (0x1d0f, device_id, 0x088000), driver);
    }
    for chip in chips {
        root.write_file(&format!("sys/class/neuron_device/neuron{chip}/dev"), "")
            .write_file(&format!("dev/neuron{chip}"), "");
    }
    root
}

fn create_gaudi_host(device_id: u32, status: &str) -> TestDirectory {
    let root = TestDirectory::new();
    root.add_pci_device("0000:10:00.0", (0x1da3, device_id, 0x120000), "habanalabs")
        .write_file("sys/class/accel/accel0/device/pci_addr", "0000:10:00.0")
        .write_file("sys/class/accel/accel0/device/status", status)
        .write_file("dev/accel/accel0", "");
    root
}

#[test]
fn integrated_amd_gpu_is_hidden_only_on_an_nvidia_host() {
    let host = NvidiaHost::new(&fake_nvml::Scenario::with_h100s(1));
    add_amd_gpu(&host.root, 1, 100_306);
    for mask in [None, Some("0")] {
        let task = host.list_task(mask, 0);
        assert_eq!(collect_accelerator_field(&task, "vendor"), json!(["nvidia"]));
        assert_contains(&task["hidden"], &["0000:71:00.0", "HIP_VISIBLE_DEVICES selects it"]);
    }
    run_command(host.build_command("check --expect GPU=2").env("HIP_VISIBLE_DEVICES", "0"))
        .assert_exit_code(0);

    add_amd_gpu(&host.root, 1, 90_402);
    let task = host.list_task(None, 0);
    assert_eq!(collect_accelerator_field(&task, "vendor"), json!(["nvidia", "amd"]));
    assert_contains(&task["notes"], &["AMD and NVIDIA"]);

    let amd_only = TestDirectory::new();
    add_amd_gpu(&amd_only, 1, 100_306);
    assert_eq!(
        collect_accelerator_field(&amd_only.list_task("", &[], 0), "vendor"),
        json!(["amd"])
    );
}

#[test]
fn xgmi_link_loss_is_a_watch_event() {
    let root = TestDirectory::new();
    add_amd_gpu(&root, 1, 90_402);
    let link_path = format!("{KFD_NODES}/1/io_links/0/properties");
    root.write_file(&link_path, "type 11\nnode_to 2\n");
    let watch = Daemon::spawn(&mut build_command(&format!("watch -o json --root {root}")));
    let snapshot = watch.wait_for_event("snapshot");
    assert_eq!(snapshot["tasks"][0]["devices"][1]["attributes"]["xgmi_links"], 1);
    std::fs::remove_file(root.path(&link_path)).unwrap();
    assert_eq!(watch.wait_for_event("device_changed")["device"]["attributes"]["xgmi_links"], 0);
}

#[test]
fn card_replaced_at_the_same_address_is_detected() {
    let root = create_gaudi_host(0x1020, "Operational");
    let card_path = root.path("sys/bus/pci/devices/0000:10:00.0");
    std::fs::rename(&card_path, root.path("gaudi")).unwrap();
    root.add_pci_device("0000:10:00.0", (0x15b3, 0x1021, 0x020700), "mlx5_core");
    let watch = Daemon::spawn(&mut build_command(&format!("watch -o json --root {root}")));
    watch.wait_for_event("snapshot");
    std::fs::rename(&card_path, root.path("nic")).unwrap();
    std::fs::rename(root.path("gaudi"), &card_path).unwrap();
    assert_eq!(watch.wait_for_event("device_added")["device"]["model"], "Gaudi2");
}

#[test]
fn intel_discrete_gpus_precede_integrated_ones() {
    let root = TestDirectory::new();
    add_intel_gpu(&root, "0000:00:02.0", 128, 1);
    add_intel_gpu(&root, "0000:03:00.0", 129, 1);
    for (pci_order, expected_address) in [("0", "0000:03:00.0"), ("1", "0000:00:02.0")] {
        let env = [("ZE_AFFINITY_MASK", "0"), ("ZE_ENABLE_PCI_ID_DEVICE_ORDER", pci_order)];
        assert_eq!(
            collect_accelerator_field(&root.list_task("", &env, 0), "pci"),
            json!([expected_address])
        );
    }
}

#[test]
fn intel_composite_mask_selects_one_root_device_for_each_card() {
    let root = TestDirectory::new();
    add_intel_gpu(&root, "0000:29:00.0", 128, 4);
    add_intel_gpu(&root, "0000:3a:00.0", 129, 4);
    for (mask, expected_tiles) in [
        ("default", json!([4, 4])),
        ("", json!([4, 4])),
        ("0.0,0.1", json!([2])),
        ("0.1,0", json!([4])),
        ("1,0.2,0.0", json!([2, 4])),
    ] {
        let env = [("ZE_FLAT_DEVICE_HIERARCHY", "COMPOSITE"), ("ZE_AFFINITY_MASK", mask)];
        let task = root.list_task("", &env, 0);
        assert_eq!(collect_accelerator_field(&task, "attributes/tiles"), expected_tiles, "{mask}");
    }
}

#[test]
fn tpus_are_ordered_by_iommu_group_and_accept_the_deprecated_mask() {
    let root = TestDirectory::new();
    let addresses = ["0000:00:04.0", "0000:00:05.0", "0000:00:06.0"];
    for (address, group) in addresses.into_iter().zip([10, 2, 0]) {
        root.add_pci_device(address, (0x1ae0, 0x0063, 0xff0000), "vfio-pci")
            .create_symlink(
                &format!("sys/bus/pci/devices/{address}/iommu_group"),
                &format!("../{group}"),
            )
            .write_file(&format!("dev/vfio/{group}"), "");
    }
    let list_addresses = |env: &[_]| collect_accelerator_field(&root.list_task("", env, 0), "pci");
    let deprecated_mask = ("TPU_VISIBLE_DEVICES", "2");
    assert_eq!(list_addresses(&[]), json!([addresses[2], addresses[1], addresses[0]]));
    assert_eq!(list_addresses(&[deprecated_mask]), json!([addresses[0]]));
    assert_eq!(
        list_addresses(&[deprecated_mask, ("TPU_VISIBLE_CHIPS", "1")]),
        json!([addresses[1]])
    );
}

#[test]
fn device_count_type_is_case_insensitive() {
    let root = TestDirectory::new();
    let task = root.list_task("--simulate TPU=2,GPU=1 --device-count tpu=0,Cpu=2", &[], 0);
    assert_eq!(collect_field(&task["devices"], "type"), json!(["CPU", "CPU", "GPU"]));
    let duplicate = run_devd(&format!("list --root {root} --device-count tpu=0,TPU=1"));
    assert_contains(&duplicate.assert_exit_code(2).stderr, &["given twice"]);
}

#[test]
fn neuron_chips_are_enumerated_from_the_device_class() {
    let root =
        create_neuron_host(0x7364, &[NEURON_DRIVER, "", NEURON_DRIVER, NEURON_DRIVER], &[0, 1, 2]);
    let task = root.list_task("", &[], 1);
    assert_eq!(collect_accelerator_field(&task, "pci"), json!(vec![(); 12]));
    assert_eq!(task["devices"][12]["attributes"]["chip"], 2);
    assert_eq!(task["problems"], json!(["neuron: NEURON at 0000:11:00.0: no driver is bound"]));

    let task = create_neuron_host(0x7364, &[NEURON_DRIVER; 2], &[1]).list_task("", &[], 1);
    assert_contains(&task["problems"], &["no device for 1 of the chips"]);
}

#[test]
fn neuron_container_lists_only_the_cores_of_its_device_nodes() {
    let root = create_neuron_host(0x7264, &[NEURON_DRIVER; 6], &[0, 1, 2, 3, 4, 5]);
    for chip in [0, 1, 2, 4, 5] {
        std::fs::remove_file(root.path(&format!("dev/neuron{chip}"))).unwrap();
    }
    let assert_subset = || {
        let task = root.list_task("", &[], 0);
        assert_eq!(collect_accelerator_field(&task, "attributes/chip"), json!([3, 3]));
        assert_eq!(collect_field(&task["hidden"], "cause"), json!(vec!["inaccessible"; 10]));
    };
    assert_subset();
    std::fs::remove_dir_all(root.path("sys/class")).unwrap();
    assert_subset();
}

#[test]
fn neuron_core_count_applies_without_a_mask() {
    let root = create_neuron_host(0x7364, &[NEURON_DRIVER; 2], &[0, 1]);
    let count_cores =
        |env: &[_]| root.list_task("", env, 0)["devices"].as_array().unwrap().len() - 1;
    let variable = "NEURON_RT_NUM_CORES";
    assert_eq!(count_cores(&[(variable, "3")]), 3);
    assert_eq!(count_cores(&[(variable, "0")]), 8);
    assert_eq!(count_cores(&[(variable, "3"), ("NEURON_RT_VISIBLE_CORES", "0-4")]), 5);
    assert_contains(&root.list_task("", &[(variable, "9")], 1)["problems"], &["9 exceeds the 8"]);
    assert_contains(
        &root.list_task("", &[(variable, "x")], 0)["notes"],
        &["expected a core count"],
    );
}

#[test]
fn new_and_unknown_pci_ids_are_never_omitted() {
    for device_id in [0x7564, 0x7565] {
        let task = create_neuron_host(device_id, &[NEURON_DRIVER], &[0]).list_task("", &[], 0);
        assert_eq!(collect_accelerator_field(&task, "memory_bytes"), json!(vec![36u64 << 30; 4]));
        assert_contains(&task["devices"][1], &["Trainium3", "0000:10:00.0"]);
    }
    let task = create_neuron_host(0x7999, &[NEURON_DRIVER], &[0]).list_task("", &[], 0);
    assert_contains(&task["hidden"], &["0000:10:00.0", "0x7999"]);
    for (device_id, expected_model) in
        [(0x1001, "Gaudi"), (0x1011, "Gaudi"), (0x1021, "Gaudi2"), (0x1999, "Habana device 0x1999")]
    {
        let task = create_gaudi_host(device_id, "").list_task("", &[], 0);
        assert_eq!(collect_accelerator_field(&task, "model"), json!([expected_model]));
    }
}

#[test]
fn gaudi_health_follows_the_driver_status() {
    for (status, expected_health) in [
        ("Operational\n", "ok"),
        ("Disabled\n", "failed"),
        ("Needs reset\n", "failed"),
        ("In reset\n", "degraded"),
        ("In device creation\n", "degraded"),
        ("In reset after device release\n", "unknown"),
        ("", "unknown"),
    ] {
        let task = create_gaudi_host(0x1020, status).list_task("", &[], 0);
        assert_eq!(task["devices"][1]["health"], expected_health, "{status}");
    }
}
