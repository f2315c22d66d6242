//! Proptest strategies for valid listings. `devd-proto` includes this file in its own tests.

use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use proptest::collection::{btree_map, vec};
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;

use super::{
    ClusterFingerprint, Device, Health, Hidden, HiddenCause, Inventory, Link, Listing, RdmaPort,
    ServerKind, State, Task, TaskId, Text, Value,
};

fn generate_text() -> impl Strategy<Value = Text> {
    select(&["a", "0", "é€", "two words", "\"\\", "longer than the inline capacity"][..])
        .prop_map(Text::from)
}

/// Whole seconds from 1970 to 9999.
fn generate_time() -> impl Strategy<Value = SystemTime> {
    prop_oneof![Just(0), Just(253_402_300_799), 0..253_402_300_799u64]
        .prop_map(|seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds))
}

fn generate_value() -> impl Strategy<Value = Value> {
    prop_oneof![
        any::<bool>().prop_map(Value::Bool),
        any::<i64>().prop_map(Value::Int),
        any::<i32>().prop_map(|eighths| Value::Float(f64::from(eighths) / 8.0)),
        generate_text().prop_map(Value::Text),
    ]
}

prop_compose! {
    fn generate_device()(
        device_type in select(&["CPU", "GPU", "NPU"][..]),
        [vendor, model, uuid, pci] in prop::array::uniform4(option::of(generate_text())),
        (incarnation, numa_node, memory_bytes, memory_free_bytes, priority, simulated) in
            any::<(Option<NonZeroU64>, Option<u32>, Option<u64>, Option<u64>, i32, bool)>(),
        health in select(Health::ALL),
        attributes in btree_map(generate_text(), generate_value(), 0..3),
        links in vec((any::<u32>(), generate_text(), any::<bool>()), 0..3),
    ) -> Device {
        Device {
            vendor, model, uuid, pci, incarnation, numa_node, memory_bytes, memory_free_bytes,
            priority, simulated, health,
            attributes: attributes.into_iter().collect(),
            links: links.into_iter().map(|(device, kind, peer_access)| Link { device, kind, peer_access }).collect(),
            ..Device::new(device_type)
        }
    }
}

prop_compose! {
    fn generate_inventory()(
        server in select(ServerKind::ALL),
        host in option::of(generate_text()),
        digest in any::<Option<u64>>(),
        devices in vec(generate_device(), 0..4),
        hidden in vec((generate_text(), option::of(generate_text()), select(HiddenCause::ALL)), 0..2),
        [problems, notes] in prop::array::uniform2(vec(generate_text(), 0..2)),
        rdma in vec((generate_text(), any::<u32>(), option::of(generate_text())), 0..2),
        certificate_expires_at in option::of(generate_time()),
    ) -> Inventory {
        let create_hidden = |(reason, pci, cause)| Hidden { device_type: "GPU".into(), pci, reason, cause };
        let create_port = |(device, port, state)| RdmaPort { device, port, state, ..RdmaPort::default() };
        let inventory = Inventory {
            server, host, problems, notes, certificate_expires_at,
            started_as: None,
            cluster_fingerprint: digest.map(|digest| ClusterFingerprint { digest, task_count: None }),
            devices: (0..).zip(devices).map(|(index, device)| Device { index, ..device }).collect(),
            hidden: hidden.into_iter().map(create_hidden).collect(),
            rdma: rdma.into_iter().map(create_port).collect(),
        };
        inventory.validate().unwrap()
    }
}

prop_compose! {
    pub(crate) fn generate_task()(
        job in select(&["ps", "worker"][..]),
        index in 0..20u32,
        address in option::of(select(&["gpu01:2222", "10.0.0.1:1", "[fd00::5]:7000"][..])),
        state in prop_oneof![3 => Just(State::Up), 1 => select(State::ALL)],
        detail in generate_text(),
        inventory in generate_inventory(),
        probed_at in option::of(generate_time()),
        answers_as in option::of(Just(TaskId::localhost())),
    ) -> Task {
        let id = TaskId::new(job, index).unwrap();
        let address = address.map(|address| address.parse().unwrap());
        match state {
            State::Up => Task { probed_at, answers_as, ..Task::up(id, address, Arc::new(inventory)) },
            state => Task::down(id, address, state, detail),
        }
    }
}

prop_compose! {
    pub(crate) fn generate_listing()(
        mut tasks in vec(generate_task(), 0..4),
        dynamic in any::<bool>(),
        cluster_error in option::of(generate_text()),
    ) -> Listing {
        tasks.sort_by(|a, b| a.id.cmp(&b.id));
        tasks.dedup_by(|a, b| a.id == b.id);
        let own = cluster_error.as_ref().map(|_| TaskId::localhost());
        Listing { dynamic, cluster_error, own, ..Listing::new(tasks).unwrap() }
    }
}
