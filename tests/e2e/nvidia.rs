//! NVIDIA enumeration, masks, MIG and health, against the fake NVML library.

use devd_proto::tensorflow::{GetStatusRequest, worker_service_client::WorkerServiceClient};
use fake_nvml::{Gpu, Scenario};
use serde_json::{Value, json};

use crate::harness::{
    Daemon, NVIDIA_GPU, NvidiaHost, assert_contains, build_command, collect_accelerator_field,
    collect_field, list_physical_indices, run_command, run_devd, wait_until,
};

const GET_HANDLE_FUNCTION: &str = "nvmlDeviceGetHandleByIndex_v2";

fn fetch_task(server: &Daemon) -> Value {
    serde_json::from_str::<Value>(
        &run_devd(&format!("list -o json --target {}", server.address)).stdout,
    )
    .unwrap()["tasks"][0]
        .take()
}

fn fetch_tensorflow_devices(server: &Daemon) -> Vec<devd_proto::tensorflow::DeviceAttributes> {
    tokio_test::block_on(async {
        let connection = devd::Dialer::new(None)
            .connect(&server.address.parse().unwrap(), crate::harness::TEST_TIMEOUT)
            .await
            .unwrap();
        WorkerServiceClient::new(connection)
            .get_status(GetStatusRequest::default())
            .await
            .unwrap()
            .into_inner()
            .device_attributes
    })
}

#[test]
fn eight_gpus_on_an_nvswitch_are_listed_with_their_links() {
    let scenario = Scenario::with_h100s(8);
    let host = NvidiaHost::new(&scenario);
    host.root.write_file("sys/bus/pci/devices/0000:19:00.0/numa_node", "1\n").add_pci_device(
        "0000:05:00.0",
        (0x10de, 0x22a3, 0x068000),
        "nvidia-nvswitch",
    );
    host.root.add_pci_device("0000:18:00.1", (0x10de, 0x22ba, 0x040300), "snd_hda_intel");
    let task = host.list_task(None, 0);
    let gpu = &task["devices"][2];
    assert_eq!((list_physical_indices(&task), &task["hidden"]), ((0..8).collect(), &json!([])));
    let properties = json!([
        gpu["uuid"],
        gpu["memory_bytes"],
        gpu["memory_free_bytes"],
        gpu["numa_node"],
        gpu["health"],
        gpu["attributes"]
    ]);
    let attributes = json!({"compute_capability": "9.0", "driver_version": "580.65.06", "nvlinks": 18, "nvswitch_links": 18});
    assert_eq!(
        properties,
        json!([scenario.gpus[1].uuid, 81_559u64 << 20, 81_000u64 << 20, 1, "ok", attributes])
    );
    assert_contains(
        &run_command(&mut host.build_command("list")).stdout,
        &["8 × H100 80GB HBM3 80 GiB"],
    );
    assert_contains(
        &run_command(&mut host.build_command("topo")).stdout,
        &["GPU:1  NV18   X      NV18"],
    );

    let tensorflow_gpu =
        fetch_tensorflow_devices(&Daemon::spawn_server(&mut host.build_command("--port 0")))
            .swap_remove(2);
    assert_eq!(
        tensorflow_gpu.physical_device_desc,
        "device: 1, name: NVIDIA H100 80GB HBM3, pci bus id: 0000:19:00.0, compute capability: 9.0"
    );
    let locality = tensorflow_gpu.locality.unwrap();
    assert_eq!(
        (
            tensorflow_gpu.memory_limit,
            locality.bus_id,
            locality.numa_node,
            locality.links.unwrap().link.len()
        ),
        (81_559 << 20, 2, 1, 7)
    );
}

#[test]
fn direct_links_and_pcie_paths_follow_the_mask() {
    let mut scenario = Scenario::with_h100s(4);
    scenario.gpus.iter_mut().for_each(|gpu| gpu.switch_links = 0);
    (scenario.gpus[0].direct_links, scenario.gpus[3].direct_links) = (vec![0x1b; 4], vec![0x18; 4]);
    let topo = run_command(
        NvidiaHost::new(&scenario)
            .build_command("topo -o json")
            .env("CUDA_VISIBLE_DEVICES", "3,2,0"),
    )
    .parse_json(0);
    assert_eq!(
        topo["tasks"][0]["matrices"][0]["links"],
        json!([["X", "PIX", "NV4"], ["PIX", "X", "SYS"], ["NV4", "SYS", "X"]])
    );
}

#[test]
fn mask_selects_and_orders_gpus() {
    let scenario = Scenario::with_h100s(4);
    let (host, get_uuid) =
        (NvidiaHost::new(&scenario), |index: usize| scenario.gpus[index].uuid.as_str());
    let cases: [(&str, &[u32]); 18] = [
        ("", &[]),
        ("-1", &[]),
        ("NoDevFiles", &[]),
        ("2,1", &[2, 1]),
        ("0,2,-1,1", &[0, 2]),
        ("1,5,0", &[1]),
        ("0,1,2,1", &[]),
        ("2, +3, -0", &[2, 3, 0]),
        ("1gpu2,2ampere", &[1, 2]),
        ("GPU-9e8d", &[0]),
        (get_uuid(3), &[3]),
        (&format!("{},GPU-ffff,{}", get_uuid(2), get_uuid(1)), &[2]),
        (&format!("{},GPU-9,{}", get_uuid(2), get_uuid(1)), &[2]),
        (&format!("GPU-9e8d,{}", get_uuid(0)), &[]),
        (&format!("{},2", get_uuid(1)), &[1]),
        (&format!("0,{}", get_uuid(1)), &[0]),
        ("99999999999999999999", &[]),
        ("3,", &[3]),
    ];
    for (mask, expected) in cases {
        let task = host.list_task(Some(mask), 0);
        assert_eq!(list_physical_indices(&task), expected, "{mask}");
        assert_eq!(
            collect_field(&task["hidden"], "reason"),
            json!(vec!["not in CUDA_VISIBLE_DEVICES"; 4 - expected.len()]),
            "{mask}"
        );
    }
    let in_container =
        run_command(host.build_command("list -o json").env("NVIDIA_VISIBLE_DEVICES", "void"))
            .parse_json(0);
    assert_eq!(list_physical_indices(&in_container["tasks"][0]), [0, 1, 2, 3]);
}

#[test]
fn mig_instances_replace_their_parent_within_driver_limits() {
    let mut scenario = Scenario::with_h100s(2);
    let build_instance = |name: &str, instance| {
        Some(Gpu {
            uuid: format!("MIG-{name}"),
            memory: (20 << 30, 20 << 30),
            instance,
            ..Gpu::default()
        })
    };
    scenario.gpus[0].mig = Some(vec![
        build_instance("aaaa", (1, 0)),
        build_instance("bbbb", (1, 1)),
        None,
        build_instance("cccc", (5, 0)),
        build_instance("dddd", (6, 0)),
    ]);
    scenario.gpus[0].errors.insert("nvmlDeviceGetMemoryInfo_v2".into(), 4);
    let (host, whole_gpu_uuid) = (NvidiaHost::new(&scenario), scenario.gpus[1].uuid.clone());
    let task = host.list_task(None, 0);
    assert_eq!(
        collect_accelerator_field(&task, "uuid"),
        json!(["MIG-aaaa", "MIG-cccc", "MIG-dddd", whole_gpu_uuid])
    );
    assert_eq!(
        [&task["devices"][1]["memory_bytes"], &task["devices"][1]["attributes"]["parent_uuid"]],
        [&json!(20u64 << 30), &json!(scenario.gpus[0].uuid)]
    );
    assert_contains(&task["hidden"], &["CUDA_VISIBLE_DEVICES=MIG-bbbb"]);
    let list_uuids = |mask: &str| collect_accelerator_field(&host.list_task(Some(mask), 0), "uuid");
    assert_eq!(list_uuids("MIG-bbbb"), json!(["MIG-bbbb"]));
    assert_eq!(list_uuids(&format!("MIG-{}/5/0", scenario.gpus[0].uuid)), json!(["MIG-cccc"]));
    assert_eq!(list_uuids("1"), json!([whole_gpu_uuid]));

    host.set_scenario(&Scenario { driver: "535.129.03".into(), ..scenario });
    assert_eq!(list_uuids("0,1"), json!(["MIG-aaaa"]));
}

#[test]
fn unified_memory_is_unknown_and_not_zero() {
    let mut scenario = Scenario::with_h100s(1);
    scenario.gpus[0].pci = (0xf, 1);
    scenario.gpus[0].errors.insert("nvmlDeviceGetMemoryInfo_v2".into(), 3);
    let gpu = NvidiaHost::new(&scenario).list_task(None, 0)["devices"][1].take();
    assert_eq!(
        json!([gpu["pci"], gpu["memory_bytes"], gpu["attributes"]["unified_memory"]]),
        json!(["000f:01:00.0", null, true])
    );
}

#[test]
fn health_follows_ecc_row_remapping_and_the_recovery_action() {
    let mut scenario = Scenario::with_h100s(5);
    (
        scenario.gpus[1].ecc_errors,
        scenario.gpus[2].remap,
        scenario.gpus[3].remap,
        scenario.gpus[4].recovery,
    ) = (2, (true, false), (false, true), 1);
    assert_eq!(
        collect_accelerator_field(&NvidiaHost::new(&scenario).list_task(None, 0), "health"),
        json!(["ok", "degraded", "degraded", "failed", "failed"])
    );
}

#[test]
fn lost_gpu_stays_listed_and_device_names_are_stable() {
    let (healthy, mut lost, mut vanished) =
        (Scenario::with_h100s(4), Scenario::with_h100s(4), Scenario::with_h100s(4));
    lost.gpus[1].errors.insert(GET_HANDLE_FUNCTION.into(), 15);
    vanished.gpus.remove(1);
    let host = NvidiaHost::new(&lost);
    let initial_task = host.list_task(None, 1);
    assert_eq!(
        (list_physical_indices(&initial_task), collect_accelerator_field(&initial_task, "health")),
        (vec![0, 1, 2, 3], json!(["ok", "failed", "ok", "ok"]))
    );
    assert_contains(&initial_task["problems"], &["0000:19:00.0", "lost"]);

    host.set_scenario(&healthy);
    let server = Daemon::spawn_server(&mut host.build_command("--port 0"));
    let before = fetch_task(&server);
    for (scenario, health) in [(&lost, "failed"), (&healthy, "ok"), (&vanished, "failed")] {
        host.set_scenario(scenario);
        let after = wait_until(health, || {
            Some(fetch_task(&server)).filter(|task| task["devices"][2]["health"] == health)
        });
        for field in ["name", "incarnation", "uuid"] {
            assert_eq!(
                collect_field(&after["devices"], field),
                collect_field(&before["devices"], field)
            );
        }
    }
    let tensorflow_devices = fetch_tensorflow_devices(&server);
    assert_eq!(
        tensorflow_devices.iter().map(|device| &device.name[39..]).collect::<Vec<_>>(),
        ["CPU:0", "GPU:0", "GPU:2", "GPU:3"]
    );
}

#[test]
fn inaccessible_gpu_is_hidden_and_has_no_ordinal() {
    let mut scenario = Scenario::with_h100s(3);
    scenario.gpus[0].errors.insert(GET_HANDLE_FUNCTION.into(), 4);
    let host = NvidiaHost::new(&scenario);
    host.root.add_pci_device("0000:30:00.0", NVIDIA_GPU, "vfio-pci").add_pci_device(
        "0000:31:00.0",
        NVIDIA_GPU,
        "nouveau",
    );
    let task = host.list_task(Some("1"), 0);
    assert_eq!(
        (list_physical_indices(&task), collect_field(&task["hidden"], "cause")),
        (vec![2], json!(["inaccessible", "inaccessible", "inaccessible", "masked"]))
    );
    let without_library = host.root.list_task("", &[], 0);
    assert_eq!(
        (
            list_physical_indices(&without_library).len(),
            without_library["hidden"].as_array().unwrap().len()
        ),
        (0, 5)
    );

    host.root.add_pci_device("0000:32:00.0", NVIDIA_GPU, "");
    assert_contains(&host.list_task(None, 1)["problems"], &["0000:32:00.0: no driver is bound"]);
}

#[test]
fn driver_initialization_error_is_a_problem() {
    for (init_code, cause) in
        [(18, "different versions"), (9, "NVML failed"), (999, "needs a restart")]
    {
        let task =
            NvidiaHost::new(&Scenario { init_code, ..Scenario::with_h100s(2) }).list_task(None, 1);
        assert_contains(&task["problems"], &[cause]);
        assert_eq!(collect_field(&task["hidden"], "cause"), json!(["fault", "fault"]));
    }
    assert_eq!(
        NvidiaHost::new(&Scenario { init_code: 9, ..Scenario::default() }).list_task(None, 0)["problems"],
        json!([])
    );
}

#[test]
fn missing_symbol_affects_only_its_own_query() {
    let scenario = Scenario::with_h100s(1);
    for symbol in
        ["nvmlDeviceGetMemoryInfo_v2", "nvmlDeviceGetRemappedRows", "nvmlDeviceGetMigMode"]
    {
        assert_eq!(
            NvidiaHost::new(&scenario).remove_symbol(symbol).list_task(None, 0)["devices"][1]["memory_bytes"],
            81_559u64 << 20
        );
    }
    for symbol in ["nvmlShutdown", "nvmlDeviceGetCount_v2"] {
        assert_contains(
            &NvidiaHost::new(&scenario).remove_symbol(symbol).list_task(None, 1)["problems"],
            &[symbol],
        );
    }
}

#[test]
fn mixed_models_get_a_note_with_a_uuid_mask() {
    let mut scenario = Scenario::with_h100s(2);
    scenario.gpus[0].name = "NVIDIA T400".into();
    let host = NvidiaHost::new(&scenario);
    assert_contains(
        &host.list_task(None, 0)["notes"],
        &["PCI order", &format!("={},{}", scenario.gpus[0].uuid, scenario.gpus[1].uuid)],
    );
    assert_eq!(
        run_command(host.build_command("list -o json").env("CUDA_DEVICE_ORDER", "PCI_BUS_ID"))
            .parse_json(0)["tasks"][0]["notes"],
        json!([])
    );
}

#[test]
fn hung_driver_is_reported_blocks_one_thread_and_recovers() {
    let (healthy, hung) =
        (Scenario::with_h100s(1), Scenario { hang: true, ..Scenario::with_h100s(1) });
    let host = NvidiaHost::new(&hung);
    assert_contains(
        &run_command(&mut host.build_command("list --timeout 1s")).assert_exit_code(1).stdout,
        &["nvidia: probe stuck"],
    );

    host.set_scenario(&healthy);
    let server = Daemon::spawn_server(&mut host.build_command("--port 0"));
    let count_probe_threads = || {
        let threads =
            std::fs::read_dir(format!("/proc/{}/task", server.child.id())).unwrap().flatten();
        threads
            .filter(|thread| {
                std::fs::read_to_string(thread.path().join("comm"))
                    .is_ok_and(|name| name == "probe\n")
            })
            .count()
    };
    let thread_count = count_probe_threads();
    assert_ne!(thread_count, 0);
    host.set_scenario(&hung);
    let stuck = wait_until("stuck", || {
        Some(fetch_task(&server)).filter(|task| task["problems"] != json!([]))
    });
    assert_eq!(collect_accelerator_field(&stuck, "health"), json!(["unknown"]));
    (0..50).for_each(|_| assert_eq!(fetch_task(&server)["probed_at"], stuck["probed_at"]));
    assert_eq!(count_probe_threads(), thread_count);
    host.set_scenario(&healthy);
    wait_until("recovery", || (fetch_task(&server)["devices"][1]["health"] == "ok").then_some(()));
}

#[test]
fn free_memory_affects_placement_but_emits_no_event() {
    let mut scenario = Scenario::with_h100s(2);
    let host = NvidiaHost::new(&scenario);
    let server = Daemon::spawn_server(&mut host.build_command("--port 0"));
    let watch =
        Daemon::spawn(&mut build_command(&format!("watch -o json --target {}", server.address)));
    watch.wait_for_event("snapshot");
    scenario.gpus[0].memory.1 = 10 << 30;
    host.set_scenario(&scenario);
    let place_command =
        format!("place --target {} --where 'device.memory_free_bytes > 70 * GiB'", server.address);
    wait_until("GPU:1", || run_devd(&place_command).stdout.ends_with("GPU:1\n").then_some(()));
    scenario.gpus[1].recovery = 1;
    host.set_scenario(&scenario);
    assert_contains(watch.read_line(), &["device_changed", "GPU:1", "needs a reset"]);
}

/// Each mask was measured with the CUDA driver on a host with one GPU.
#[test]
fn mask_edge_cases_match_the_cuda_driver() {
    let scenario = Scenario::with_h100s(1);
    let (host, uuid) = (NvidiaHost::new(&scenario), &scenario.gpus[0].uuid);
    let digits = &uuid["GPU-".len()..];
    for (mask, expected_count) in [
        ("4294967296".into(), 1),
        ("0,4294967296".into(), 0),
        (format!(" {uuid}"), 0),
        (format!("{} ", &uuid[..12]), 0),
        (format!("{uuid}x"), 1),
        (format!("{uuid}0"), 1),
        (format!("{uuid}-"), 1),
        (format!("{uuid}/0/0"), 1),
        (uuid.to_uppercase(), 1),
        (format!("GPU-{}", digits.replace('-', "")), 1),
        (format!("MIG-{digits}"), 1),
    ] {
        let task = host.list_task(Some(&mask), 0);
        assert_eq!(list_physical_indices(&task).len(), expected_count, "{mask:?}");
    }
}

#[test]
fn at_most_64_mig_instances_are_listed() {
    let mut scenario = Scenario::with_h100s(11);
    for (index, gpu) in scenario.gpus[..10].iter_mut().enumerate() {
        let build_instance = |slot| {
            Some(Gpu { uuid: format!("MIG-{index}{slot}"), instance: (slot, 0), ..Gpu::default() })
        };
        gpu.mig = Some((0..7).map(build_instance).collect());
    }
    let output =
        run_command(&mut NvidiaHost::new(&scenario).build_command("list -o json --timeout 60s"));
    let task = output.parse_json(0)["tasks"][0].take();
    let indices = list_physical_indices(&task);
    assert_eq!((indices.len(), &indices[62..]), (65, &[8, 9, 10][..]));
    assert_eq!(collect_field(&task["hidden"], "pci"), json!(vec!["0000:21:00.0"; 6]));
    assert_contains(&task["hidden"], &["at most 64 MIG instances"]);
}
