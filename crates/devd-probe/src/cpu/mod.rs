//! The CPU device: the processors and memory that this process can use.

mod model;

use std::collections::BTreeSet;
use std::sync::Arc;

use devd_core::hostlist::fold_numbers;
use devd_core::{Device, Health};

use crate::cgroup::{self, parse_cpu_list};
use crate::machine::{Machine, find_field};
use crate::mountinfo::parse_mounts;
use crate::output::ProbeOutput;
use crate::probe::{Probe, ProbeError};

const CPU_DIRECTORY: &str = "sys/devices/system/cpu";
const NODE_DIRECTORY: &str = "sys/devices/system/node";

type CpuSet = BTreeSet<u32>;

pub(crate) struct CpuProbe {
    machine: Arc<Machine>,
    /// The number of logical CPU devices to report.
    device_count: u32,
    topology_cache: Option<TopologyCache>,
}

/// The model and topology, which take several reads for each CPU and change only with these sets.
struct TopologyCache {
    online: Option<CpuSet>,
    usable: Option<CpuSet>,
    device: Device,
}

impl CpuProbe {
    pub(crate) fn new(machine: Arc<Machine>, device_count: u32) -> Self {
        Self { machine, device_count, topology_cache: None }
    }
}

impl Probe for CpuProbe {
    fn name(&self) -> String {
        "cpu".into()
    }

    fn probe(&mut self) -> Result<ProbeOutput, ProbeError> {
        let machine = &*self.machine;
        let limits = cgroup::read_limits(|path| machine.read_text(path));
        let lxcfs_paths = list_lxcfs_paths(machine);
        let online = read_online_cpus(machine);
        let online_count = online.as_ref().map(|cpus| cpus.len() as i64);
        let affinity = machine
            .read_text("proc/self/status")
            .and_then(|status| parse_cpu_list(find_field(&status, "Cpus_allowed_list")?));
        let is_lxcfs_online =
            lxcfs_paths.iter().any(|path| path.starts_with("/sys/devices/system/cpu"));
        let usable = get_usable_cpus(online.as_ref(), is_lxcfs_online, affinity, limits.cpus);

        self.topology_cache.take_if(|cache| cache.usable != usable || cache.online != online);
        let cache = self.topology_cache.get_or_insert_with(|| {
            let device = read_topology(machine, usable.as_ref());
            TopologyCache { online, usable, device }
        });
        let mut device = cache.device.clone();
        let memory_bytes = if lxcfs_paths.iter().any(|path| path == "/proc/meminfo") {
            // LXCFS reports the container's limit, from which GPU memory must not be subtracted.
            let container_bytes = read_memory_total(machine, "proc/meminfo");
            container_bytes.into_iter().chain(sum_host_node_memory(machine)).min()
        } else {
            read_host_memory(machine)
        };
        device.memory_bytes = memory_bytes.into_iter().chain(limits.memory_bytes).min();
        device.attributes.set_if_some("cpu_quota", limits.cpu_quota);
        device.attributes.set_if_some("online_cpus", online_count);
        let devices = vec![device; self.device_count as usize];
        Ok(ProbeOutput { devices, ..ProbeOutput::default() })
    }
}

/// Returns the paths that LXCFS replaces with a per-container view.
fn list_lxcfs_paths(machine: &Machine) -> Vec<String> {
    let mountinfo = machine.read_text("proc/self/mountinfo").unwrap_or_default();
    let mounts = parse_mounts(&mountinfo).filter(|mount| mount.filesystem == "fuse.lxcfs");
    mounts.map(|mount| mount.mount_point).collect()
}

/// Intersects the sets, except where they use different CPU IDs. A running process has at least
/// one CPU, so the affinity mask takes precedence over a set that is disjoint from it.
fn get_usable_cpus(
    online: Option<&CpuSet>,
    is_lxcfs_online: bool,
    affinity: Option<CpuSet>,
    cpuset: Option<CpuSet>,
) -> Option<CpuSet> {
    // LXCFS renumbers `online` from 0. The kernel keeps a cpuset within the real online set.
    let is_renumbered = |online: &CpuSet| {
        online.iter().copied().eq(0..online.len() as u32)
            && cpuset.as_ref().is_some_and(|cpuset| is_lxcfs_online || !cpuset.is_subset(online))
    };
    let online = online.filter(|online| !is_renumbered(online)).cloned();
    [affinity, cpuset, online]
        .into_iter()
        .flatten()
        .filter(|cpus| !cpus.is_empty())
        .reduce(|usable, cpus| if usable.is_disjoint(&cpus) { usable } else { &usable & &cpus })
}

fn read_online_cpus(machine: &Machine) -> Option<CpuSet> {
    let read_cpuinfo = || {
        let cpuinfo = machine.read_text("proc/cpuinfo")?;
        let cpus: CpuSet = cpuinfo
            .lines()
            .filter_map(|line| find_field(line, "processor")?.parse().ok())
            .collect();
        (!cpus.is_empty()).then_some(cpus)
    };
    let online = machine.read_text(&format!("{CPU_DIRECTORY}/online"));
    online.and_then(|text| parse_cpu_list(&text)).or_else(read_cpuinfo)
}

fn read_topology(machine: &Machine, usable: Option<&CpuSet>) -> Device {
    let model::CpuModel { vendor, name } = model::read_model(machine).unwrap_or_default();
    let mut device = Device { vendor, model: name, health: Health::Ok, ..Device::new("CPU") };
    let Some(usable) = usable else { return device };
    let count_distinct = |file: &str| {
        let values: Option<BTreeSet<String>> = usable
            .iter()
            .map(|cpu| machine.read_text(&format!("{CPU_DIRECTORY}/cpu{cpu}/topology/{file}")))
            .collect();
        values.map(|values| values.len() as i64)
    };
    let mut nodes = machine.list_indices(NODE_DIRECTORY, "node");
    nodes.retain(|&node| {
        read_node_cpus(machine, node).is_some_and(|cpus| !cpus.is_disjoint(usable))
    });
    device.numa_node = nodes.first().copied().filter(|_| nodes.len() == 1);
    let attributes = &mut device.attributes;
    attributes.set("logical_cpus", usable.len() as i64);
    attributes.set("cpu_list", fold_numbers(usable.iter().copied().map(u64::from), 0));
    let core_count =
        count_distinct("thread_siblings_list").or_else(|| count_distinct("thread_siblings"));
    attributes.set_if_some("cores", core_count);
    attributes.set_if_some("packages", count_distinct("physical_package_id"));
    attributes.set_if_some("numa_nodes", Some(nodes.len() as i64).filter(|&count| count > 0));
    device
}

fn read_node_cpus(machine: &Machine, node: u32) -> Option<CpuSet> {
    parse_cpu_list(&machine.read_text(&format!("{NODE_DIRECTORY}/node{node}/cpulist"))?)
}

fn read_memory_total(machine: &Machine, path: &str) -> Option<u64> {
    let meminfo = machine.read_text(path)?;
    let kib: u64 = meminfo.split_once("MemTotal:")?.1.split_whitespace().next()?.parse().ok()?;
    kib.checked_mul(1024).filter(|&bytes| bytes > 0)
}

fn read_node_memory(machine: &Machine, node: u32) -> Option<u64> {
    read_memory_total(machine, &format!("{NODE_DIRECTORY}/node{node}/meminfo"))
}

/// Returns the NUMA nodes that consist of GPU memory. A node with CPUs is host memory.
fn list_gpu_nodes(machine: &Machine) -> BTreeSet<u32> {
    let read_node = |address: String| {
        let status =
            machine.read_text(&format!("proc/driver/nvidia/gpus/{address}/numa_status"))?;
        let node = find_field(&status, "Node")?.parse().ok()?;
        read_node_cpus(machine, node).is_none().then_some(node)
    };
    machine.list_directory("proc/driver/nvidia/gpus").into_iter().filter_map(read_node).collect()
}

/// Returns `MemTotal` minus the GPU memory that it includes.
fn read_host_memory(machine: &Machine) -> Option<u64> {
    list_gpu_nodes(machine)
        .into_iter()
        .filter_map(|node| read_node_memory(machine, node))
        .try_fold(read_memory_total(machine, "proc/meminfo")?, u64::checked_sub)
}

fn sum_host_node_memory(machine: &Machine) -> Option<u64> {
    let gpu_nodes = list_gpu_nodes(machine);
    let nodes = machine.list_indices(NODE_DIRECTORY, "node").into_iter();
    let host_nodes = nodes.filter(|node| !gpu_nodes.contains(node));
    host_nodes.filter_map(|node| read_node_memory(machine, node)).reduce(u64::saturating_add)
}
