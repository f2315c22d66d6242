//! Expansion inverts folding, for any set of hosts.
#![no_main]

use std::collections::BTreeSet;

use devd_core::hostlist::{expand_hosts, fold_hosts, fold_for_slurm};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(hosts) = expand_hosts(text) else { return };
    let hosts: BTreeSet<String> = hosts.into_iter().filter(|host| host.len() < 200).take(500).collect();
    for folded in [fold_hosts(hosts.iter().map(String::as_str)), fold_for_slurm(hosts.iter().map(String::as_str))] {
        assert_eq!(expand_hosts(&folded).unwrap_or_default().into_iter().collect::<BTreeSet<_>>(), hosts);
    }
});
