//! The sequence of ports that the coordinator tries to bind, and that participants dial.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::Range;

use devd_core::Address;
use devd_core::launcher::{PortUse, RankIdentity};
use xxhash_rust::xxh3::xxh3_64_with_seed;

const FALLBACK_PORT_COUNT: usize = 3;
/// Below Linux's ephemeral ports, Kubernetes' node ports and the launchers' defaults.
const FALLBACK_PORTS: Range<u16> = 12_000..20_000;

/// Returns the preferred address, unless the launcher holds it, and then distinct ports that are
/// derived from the job id.
pub(crate) fn list_coordinator_addresses(identity: &RankIdentity) -> Vec<Address> {
    let preferred = &identity.coordinator.address;
    let mut addresses = vec![preferred.clone()];
    for seed in 0.. {
        let hash = xxh3_64_with_seed(identity.job_id.as_bytes(), seed);
        let port = FALLBACK_PORTS.start + (hash % FALLBACK_PORTS.len() as u64) as u16;
        if addresses.iter().all(|address| address.port() != port) {
            addresses.push(preferred.with_port(port));
        }
        if addresses.len() > FALLBACK_PORT_COUNT {
            break;
        }
    }
    if identity.coordinator.port_use == PortUse::HeldByLauncher {
        addresses.remove(0);
    }
    addresses
}

/// The IP address to bind so that the job's ranks reach this one at `address`.
pub(crate) fn select_bind_ip(identity: &RankIdentity, address: &Address) -> IpAddr {
    // Some launchers give the coordinator `localhost` although the other ranks are remote.
    let is_local_job = identity.entry.is_some() || identity.cluster.is_some() || identity.size == 1;
    match address.ip() {
        Some(ip) if ip.is_loopback() => ip,
        None if address.is_loopback() && is_local_job => Ipv4Addr::LOCALHOST.into(),
        _ => Ipv6Addr::UNSPECIFIED.into(),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use devd_core::launcher::{RankOptions, identify_rank};

    use super::*;

    fn create_identity(host: &str) -> RankIdentity {
        let env = [("MASTER_ADDR", host), ("RANK", "0"), ("WORLD_SIZE", "2")].into_iter().collect();
        identify_rank(&env, &RankOptions::default()).unwrap()
    }

    proptest::proptest! {
        #[test]
        fn ports_are_distinct_and_omit_the_launchers_port(job_id in ".{0,8}") {
            let mut identity = RankIdentity { job_id, ..create_identity("gpu01") };
            let addresses = list_coordinator_addresses(&identity);
            assert_eq!(addresses[0].to_string(), "gpu01:29500");
            assert_eq!(BTreeSet::from_iter(&addresses).len(), 1 + FALLBACK_PORT_COUNT);
            identity.coordinator.port_use = PortUse::HeldByLauncher;
            assert_eq!(list_coordinator_addresses(&identity), addresses[1..]);
        }
    }

    #[test]
    fn a_loopback_address_is_bound_alone() {
        for (host, expected) in
            [("127.0.0.2", "127.0.0.2"), ("192.0.2.1", "::"), ("localhost", "::")]
        {
            let identity = create_identity(host);
            assert_eq!(
                select_bind_ip(&identity, &identity.coordinator.address).to_string(),
                expected
            );
        }
    }
}
