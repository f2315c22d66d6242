//! The effective cgroup v1 and v2 limits of this process.

use std::collections::BTreeSet;
use std::path::Path;

use crate::mountinfo::{Mount, parse_mounts};

/// Bounds the expansion of a CPU list. It exceeds the kernel's largest `NR_CPUS`.
const MAX_CPUS: u32 = 16_384;
const MAX_DEPTH: usize = 64;
/// cgroup v1 reports an unlimited group as a value near `i64::MAX`.
const UNLIMITED_MEMORY_BYTES: u64 = 1 << 62;

/// The minimum of each limit over this process's cgroup and its ancestors.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Limits {
    /// CPU bandwidth, in CPUs.
    pub cpu_quota: Option<f64>,
    /// The hard memory limit, which may exceed physical memory.
    pub memory_bytes: Option<u64>,
    /// The effective cpuset.
    pub cpus: Option<BTreeSet<u32>>,
}

/// Parses the kernel's CPU list format, such as `0-3,8`.
pub fn parse_cpu_list(text: &str) -> Option<BTreeSet<u32>> {
    let mut cpus = BTreeSet::new();
    for range in text.split(',').take(MAX_CPUS as usize) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last): (u32, u32) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
        // Requiring ascending ranges, as the kernel writes them, keeps the work linear.
        if last >= MAX_CPUS || cpus.last().is_some_and(|&previous| first <= previous) {
            return None;
        }
        cpus.extend(first..=last);
    }
    Some(cpus)
}

/// Reads the limits through `read_text`, which returns the trimmed content of an absolute path.
pub fn read_limits(read_text: impl Fn(&str) -> Option<String>) -> Limits {
    let (Some(cgroups), Some(mountinfo)) =
        (read_text("/proc/self/cgroup"), read_text("/proc/self/mountinfo"))
    else {
        return Limits::default();
    };
    let mounts: Vec<Mount<'_>> = parse_mounts(&mountinfo).collect();
    let find_directories = |controller| find_directories(&cgroups, &mounts, controller);
    let read_file = |directory: &str, name: &str| read_text(&format!("{directory}/{name}"));

    let read_quota = |directory: &String| {
        let (quota, period): (u64, u64) = match read_file(directory, "cpu.max") {
            Some(text) => {
                let (quota, period) = text.split_once(' ')?;
                (quota.parse().ok()?, period.parse().ok()?)
            }
            None => (
                read_file(directory, "cpu.cfs_quota_us")?.parse().ok()?,
                read_file(directory, "cpu.cfs_period_us")?.parse().ok()?,
            ),
        };
        (quota > 0 && period > 0).then(|| quota as f64 / period as f64)
    };
    let read_cpus = |directory: &String| {
        // A v1 hierarchy mounted with `noprefix` omits `cpuset.`.
        ["cpuset.cpus.effective", "cpuset.effective_cpus", "cpuset.cpus", "effective_cpus", "cpus"]
            .into_iter()
            .find_map(|name| parse_cpu_list(&read_file(directory, name)?))
    };
    Limits {
        cpu_quota: find_directories("cpu").iter().filter_map(read_quota).reduce(f64::min),
        memory_bytes: read_memory_limit(&find_directories("memory"), read_file),
        cpus: find_directories("cpuset").iter().find_map(read_cpus),
    }
}

fn read_memory_limit(
    directories: &[String],
    read_file: impl Fn(&str, &str) -> Option<String>,
) -> Option<u64> {
    let read_limit = |directory: &String| {
        if let Some(limit) = read_file(directory, "memory.max") {
            return limit.parse().ok();
        }
        let limit: u64 = read_file(directory, "memory.limit_in_bytes")?.parse().ok()?;
        // Only `memory.stat` reflects the limit of a v1 ancestor outside the mount.
        let stat = read_file(directory, "memory.stat").unwrap_or_default();
        let inherited = stat
            .lines()
            .find_map(|line| line.strip_prefix("hierarchical_memory_limit ")?.parse().ok());
        Some(limit.min(inherited.unwrap_or(limit)))
    };
    let (leaf, ancestors) = directories.split_first()?;
    let ancestors = ancestors.iter().take_while(|directory| {
        read_file(directory, "memory.use_hierarchy").as_deref() != Some("0")
    });
    let limits = std::iter::once(leaf).chain(ancestors).filter_map(read_limit);
    limits.min().filter(|&bytes| bytes < UNLIMITED_MEMORY_BYTES)
}

/// Returns the directories of `controller`, from this process's cgroup up to the mount point.
fn find_directories(cgroups: &str, mounts: &[Mount<'_>], controller: &str) -> Vec<String> {
    let has_controller = |list: &str| list.split(',').any(|name| name == controller);
    let entries = cgroups.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    // On a hybrid host, a v1 entry for the controller takes precedence over the v2 entry.
    let v1_entry = entries.clone().find(|(list, _)| has_controller(list));
    let Some((_, cgroup)) = v1_entry.or_else(|| entries.clone().find(|(list, _)| list.is_empty()))
    else {
        return Vec::new();
    };
    let is_visible_hierarchy = |&(index, mount): &(usize, &Mount<'_>)| {
        let is_hierarchy = match mount.filesystem {
            "cgroup2" => v1_entry.is_none(),
            "cgroup" => v1_entry.is_some() && has_controller(mount.super_options),
            _ => false,
        };
        // A later mount at the same mount point shadows this one.
        is_hierarchy
            && !mounts[index + 1..].iter().any(|later| {
                later.mount_point == mount.mount_point && later.filesystem == mount.filesystem
            })
    };
    let hierarchies: Vec<&Mount<'_>> =
        mounts.iter().enumerate().filter(is_visible_hierarchy).map(|(_, mount)| mount).collect();
    // The mount with the shortest root exposes the most ancestors. If no root contains the
    // cgroup, as in a cgroup namespace, the limits at the mount point still apply.
    let Some((mount, relative_path)) = hierarchies
        .iter()
        .filter_map(|mount| Some((mount, Path::new(cgroup).strip_prefix(&mount.root).ok()?)))
        .min_by_key(|(mount, _)| mount.root.len())
        .or_else(|| Some((hierarchies.first()?, Path::new(""))))
    else {
        return Vec::new();
    };
    let ancestors =
        relative_path.ancestors().filter(|path| !path.starts_with("..")).take(MAX_DEPTH);
    ancestors.map(|path| format!("{}/{}", mount.mount_point, path.display())).collect()
}
