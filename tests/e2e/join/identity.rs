//! The checks of a rank's identity that need its host name or a resolver.

use devd::{Check, Error};
use devd_core::Env;
use devd_core::launcher::RankIdentity;
use devd_join::{RankFlags, resolve_identity};
use serde_json::json;

use super::network::Host;
use crate::harness::assert_contains;

async fn identify_on_host(
    host_name: &str,
    variables: &[(&str, &str)],
) -> Result<RankIdentity, Error> {
    let mut flags = RankFlags::default();
    flags.identity.host = host_name.into();
    let env = Env::from_iter(variables.iter().copied());
    resolve_identity(&flags, &Check::default(), &env, &Host::default()).await
}

#[tokio::test(start_paused = true)]
async fn an_entry_must_resolve_and_must_not_be_on_the_host_of_another_task() {
    for (host_name, entry, expected) in [
        ("h1", "h1:1", None),
        ("container", "h1:1", None),
        ("h2", "h1:1", Some("this machine is the host of worker/2")),
        ("h1", "typo:1", Some("typo:1, and that name does not resolve")),
    ] {
        let config = json!({
            "cluster": {"worker": ["h0:1", entry, "h2:1"]},
            "task": {"type": "worker", "index": 1},
        });
        let result = identify_on_host(host_name, &[("TF_CONFIG", &config.to_string())]).await;
        match expected {
            Some(message) => assert_contains(result.unwrap_err().to_string(), &[message]),
            None => assert_eq!(result.unwrap().rank, 1),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_coordinator_tests_master_port_if_master_addr_is_its_machine() {
    for (master_host, expected) in [("alias", Some("alias:29500")), ("h1", None)] {
        let variables = [
            ("SLURM_STEP_NODELIST", "h[0-1]"),
            ("SLURM_STEP_TASKS_PER_NODE", "1(x2)"),
            ("SLURM_PROCID", "0"),
            ("MASTER_ADDR", master_host),
            ("MASTER_PORT", "29500"),
        ];
        let entry = identify_on_host("alias", &variables).await.unwrap().entry;
        assert_eq!(entry.map(|entry| entry.to_string()).as_deref(), expected);
    }
}
