//! What the coordinator knows about the processes that have registered.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::messages::{RankReport, Registration};

/// Identifies one stream.
pub(super) type SessionId = u64;

/// The state of a process. Times are offsets from the coordinator's start.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Status {
    /// Connected, and a report is due.
    Probing,
    /// Connected, but a report did not arrive in time.
    Overdue,
    Reported {
        report: RankReport,
        received_at: Duration,
    },
    Disconnected {
        since: Duration,
    },
}

#[derive(Clone, Debug)]
pub(super) struct Process {
    pub registration: Registration,
    /// The latest stream.
    pub session: SessionId,
    pub status: Status,
}

impl Process {
    /// The report, if the process is connected and its report counts.
    pub(super) fn get_report(&self) -> Option<&RankReport> {
        match &self.status {
            Status::Reported { report, .. } => Some(report),
            _ => None,
        }
    }
}

/// Sums over the processes, kept up to date so that an event takes no scan.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Counts {
    pub probing_processes: usize,
    pub reported_processes: usize,
    pub reported_ranks: usize,
    /// Processes that have reported with another size than the coordinator's.
    pub mismatched_processes: usize,
}

impl Counts {
    /// Whether a rank is duplicated or sizes disagree.
    pub(super) fn has_conflict(&self) -> bool {
        self.reported_processes > self.reported_ranks || self.mismatched_processes > 0
    }

    fn apply_rank(&mut self, processes: &[Process], size: u32, apply: fn(usize, usize) -> usize) {
        let reported = processes.iter().filter(|process| process.get_report().is_some());
        let reported_count = reported.clone().count();
        let mismatched_count = reported.filter(|process| process.registration.size != size).count();
        let probing = processes.iter().filter(|process| process.status == Status::Probing);
        self.probing_processes = apply(self.probing_processes, probing.count());
        self.reported_processes = apply(self.reported_processes, reported_count);
        self.reported_ranks = apply(self.reported_ranks, reported_count.min(1));
        self.mismatched_processes = apply(self.mismatched_processes, mismatched_count);
    }
}

/// The processes of each rank. A rank has several only if it is duplicated or has restarted.
pub(super) struct ProcessTable {
    size: u32,
    ranks: BTreeMap<u32, Vec<Process>>,
    counts: Counts,
}

impl ProcessTable {
    pub(super) fn new(size: u32) -> Self {
        Self { size, ranks: BTreeMap::new(), counts: Counts::default() }
    }

    pub(super) fn counts(&self) -> Counts {
        self.counts
    }

    /// Iterates in rank order.
    pub(super) fn iter(&self) -> impl Iterator<Item = &Process> + Clone {
        self.ranks.values().flatten()
    }

    pub(super) fn get_processes(&self, rank: u32) -> &[Process] {
        self.ranks.get(&rank).map_or(&[], Vec::as_slice)
    }

    pub(super) fn update_rank<T>(
        &mut self,
        rank: u32,
        update: impl FnOnce(&mut Vec<Process>) -> T,
    ) -> T {
        let processes = self.ranks.entry(rank).or_default();
        self.counts.apply_rank(processes, self.size, std::ops::Sub::sub);
        let result = update(processes);
        self.counts.apply_rank(processes, self.size, std::ops::Add::add);
        result
    }

    pub(super) fn update_all(&mut self, mut update: impl FnMut(&mut Process)) {
        self.counts = Counts::default();
        for processes in self.ranks.values_mut() {
            processes.iter_mut().for_each(&mut update);
            self.counts.apply_rank(processes, self.size, std::ops::Add::add);
        }
    }
}
