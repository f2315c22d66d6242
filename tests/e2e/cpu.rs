//! The CPU probe, on synthetic procfs, sysfs and cgroup trees.

use serde_json::{Value, json};

use crate::harness::TestDirectory;

fn create_64_cpu_host() -> TestDirectory {
    let root = TestDirectory::new();
    root.write_file("sys/devices/system/cpu/online", "0-63\n")
        .write_file("proc/meminfo", "MemTotal:  16777216 kB\n");
    root
}

#[test]
fn cgroup_v2_limits_are_the_minimum_over_all_ancestors() {
    let root = create_64_cpu_host();
    root.write_file("proc/self/cgroup", "0::/job/step\n")
        .write_file("proc/self/mountinfo", "1 0 0:1 / /my\\040groups rw - cgroup2 none rw\n");
    root.write_file("my groups/job/step/cpu.max", "max 100000\n")
        .write_file("my groups/job/step/memory.max", "max\n");
    assert_eq!(
        (&list_cpu(&root)["memory_bytes"], &list_cpu(&root)["attributes"]),
        (&json!(16u64 << 30), &json!({"logical_cpus": 64, "online_cpus": 64, "cpu_list": "0-63"}))
    );

    root.write_file("my groups/job/cpu.max", "150000 100000\n")
        .write_file("my groups/cpu.max", "800000 100000\n");
    root.write_file("my groups/job/memory.max", "1073741824\n")
        .write_file("my groups/job/step/cpuset.cpus.effective", "4,20\n");
    let cpu = list_cpu(&root);
    assert_eq!(
        [&cpu["memory_bytes"], &cpu["attributes"]["cpu_quota"], &cpu["attributes"]["logical_cpus"]],
        [&json!(1 << 30), &json!(1.5), &json!(2)]
    );
}

#[test]
fn cgroup_v1_takes_precedence_on_a_hybrid_host_and_its_mount_root_is_stripped() {
    let root = create_64_cpu_host();
    root.write_file("proc/self/cgroup", "4:memory:/docker/x\n3:cpu,cpuacct:/docker/x\n0::/\n");
    let mounts = "1 0 0:1 /docker/x /c rw - cgroup cgroup rw,cpu,cpuacct\n2 0 0:2 /docker/x /m rw - cgroup cgroup rw,memory\n3 0 0:3 / /u rw - cgroup2 none rw\n";
    root.write_file("proc/self/mountinfo", mounts)
        .write_file("u/memory.max", "1\n")
        .write_file("m/memory.limit_in_bytes", "9223372036854771712\n");
    for (quota, expected) in [("-1", json!(null)), ("250000", json!(2.5))] {
        let cpu = root
            .write_file("c/cpu.cfs_quota_us", quota)
            .write_file("c/cpu.cfs_period_us", "100000")
            .list_task("", &[], 0)["devices"][0]
            .take();
        assert_eq!(
            (&cpu["attributes"]["cpu_quota"], &cpu["memory_bytes"]),
            (&expected, &json!(16u64 << 30))
        );
    }
}

#[test]
fn cpu_model_is_read_on_x86_arm_and_power_and_unknown_is_null() {
    let cases = [
        (
            "vendor_id\t: AuthenticAMD\nmodel name\t: AMD EPYC 9654\n",
            json!(["amd", "AMD EPYC 9654"]),
        ),
        ("CPU implementer\t: 0x41\nCPU part\t: 0xd4f\n", json!(["arm", "Neoverse V2"])),
        ("cpu\t\t: POWER9\n", json!(["ibm", "POWER9"])),
        ("", json!([null, null])),
    ];
    for (info, expected) in cases {
        let cpu =
            TestDirectory::new().write_file("proc/cpuinfo", info).list_task("", &[], 0)["devices"]
                [0]
            .take();
        assert_eq!(
            (json!([cpu["vendor"], cpu["model"]]), &cpu["memory_bytes"]),
            (expected, &Value::Null)
        );
    }
}

const CGROUP2_MOUNT: &str = "30 25 0:26 / /cgroup rw - cgroup2 cgroup2 rw\n";

fn list_cpu(root: &TestDirectory) -> Value {
    root.list_task("", &[], 0)["devices"][0].take()
}

#[test]
fn ancestor_quota_and_memory_limit_apply_to_an_unlimited_leaf() {
    let root = create_64_cpu_host();
    root.write_file("proc/self/cgroup", "0::/parent/leaf")
        .write_file("proc/self/mountinfo", CGROUP2_MOUNT);
    root.write_file("cgroup/parent/leaf/cpu.max", "max 100000")
        .write_file("cgroup/parent/leaf/memory.max", "max");
    root.write_file("cgroup/parent/cpu.max", "400000 100000")
        .write_file("cgroup/parent/memory.max", "8589934592");
    let cpu = list_cpu(root.write_file("cgroup/cpu.max", "200000 100000"));
    assert_eq!(
        json!([cpu["attributes"]["cpu_quota"], cpu["memory_bytes"]]),
        json!([2.0, 8u64 << 30])
    );
}

#[test]
fn renumbered_online_list_does_not_reduce_the_cpu_count() {
    let lxcfs_mount = "31 25 0:27 /x /sys/devices/system/cpu/online rw - fuse.lxcfs lxcfs rw\n";
    for (online, affinity, cpuset, extra_mount, expected_list) in [
        ("0", "24", "24", "", "24"),
        ("0-1", "1,24", "1,24", "", "1,24"),
        ("0-1", "0-7", "0-7", lxcfs_mount, "0-7"),
        ("0", "24", "", "", "24"),
        // A sandbox that renumbers the affinity mask but not the cpuset.
        ("0-1", "0-1", "8-9", "", "0-1"),
        // The affinity mask of a real host can include offline CPUs.
        ("0-3", "0-127", "", "", "0-3"),
        ("0-3", "0-127", "0-3", "", "0-3"),
    ] {
        let root = TestDirectory::new();
        root.write_file("sys/devices/system/cpu/online", online)
            .write_file("proc/self/status", format!("Cpus_allowed_list:\t{affinity}\n"))
            .write_file("proc/self/cgroup", "0::/")
            .write_file("proc/self/mountinfo", format!("{CGROUP2_MOUNT}{extra_mount}"))
            .write_file("cgroup/cpuset.cpus.effective", cpuset);
        assert_eq!(list_cpu(&root)["attributes"]["cpu_list"], expected_list, "{online} {cpuset}");
    }
}

#[test]
fn cgroup_v1_memory_limit_is_inherited_from_outside_the_mount() {
    let root = create_64_cpu_host();
    root.write_file("proc/self/cgroup", "9:memory:/task/container")
        .write_file(
            "proc/self/mountinfo",
            "4 3 0:3 /task/container /m ro - cgroup cgroup rw,memory",
        )
        .write_file("m/memory.limit_in_bytes", "9223372036854771712");
    for (limit, expected_gib) in [(4u64 << 30, 4u64), (9_223_372_036_854_771_712, 16)] {
        root.write_file("m/memory.stat", format!("rss 1\nhierarchical_memory_limit {limit}\n"));
        assert_eq!(list_cpu(&root)["memory_bytes"], expected_gib << 30);
    }
}

#[test]
fn cgroup_v1_ancestor_limit_applies_only_with_use_hierarchy() {
    let root = create_64_cpu_host();
    root.write_file("proc/self/cgroup", "9:memory:/parent/leaf")
        .write_file("proc/self/mountinfo", "4 3 0:3 / /m ro - cgroup cgroup rw,memory")
        .write_file("m/parent/memory.limit_in_bytes", "1073741824");
    for (use_hierarchy, expected_gib) in [("1", 1u64), ("0", 16)] {
        root.write_file("m/parent/memory.use_hierarchy", use_hierarchy);
        assert_eq!(list_cpu(&root)["memory_bytes"], expected_gib << 30);
    }
}

#[test]
fn cgroup_is_found_in_the_widest_visible_mount() {
    let leaf_mount =
        |mount_point| format!("31 30 0:26 /job/step {mount_point} rw - cgroup2 none rw\n");
    for (mountinfo, limited_directory) in [
        (leaf_mount("/leaf") + CGROUP2_MOUNT, "cgroup/job"),
        // The second mount shadows the first.
        (format!("{CGROUP2_MOUNT}{}", leaf_mount("/cgroup")), "cgroup"),
    ] {
        let root = create_64_cpu_host();
        root.write_file("proc/self/cgroup", "0::/job/step")
            .write_file("proc/self/mountinfo", mountinfo)
            .write_file(&format!("{limited_directory}/memory.max"), "1073741824");
        assert_eq!(list_cpu(&root)["memory_bytes"], 1 << 30);
    }
}

#[test]
fn gpu_memory_is_not_subtracted_from_an_lxcfs_memory_total() {
    let root = create_64_cpu_host();
    root.write_file("proc/driver/nvidia/gpus/0004:05:00.0/numa_status", "Node: 8\n")
        .write_file("sys/devices/system/node/node8/meminfo", "Node 8 MemTotal: 4194304 kB");
    assert_eq!(list_cpu(&root)["memory_bytes"], 12u64 << 30);
    root.write_file(
        "proc/self/mountinfo",
        "1 0 0:1 /proc/meminfo /proc/meminfo rw - fuse.lxcfs lxcfs rw",
    );
    assert_eq!(list_cpu(&root)["memory_bytes"], 16u64 << 30);
}
