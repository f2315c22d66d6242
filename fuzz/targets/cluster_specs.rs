//! No cluster spec or saved listing causes a panic, and every parsed one round-trips.
#![no_main]

use devd_core::check::Check;
use devd_core::{Env, Listing, cluster};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let slurm_names = ["SLURM_STEP_NODELIST", "SLURM_STEP_TASKS_PER_NODE", "SLURM_PROCID", "SLURM_NODEID"];
    let build_env = |names: &[&str]| names.iter().copied().zip(text.lines()).collect::<Env>();
    let results = [
        cluster::from_json(text, 2222),
        cluster::from_yaml(text, 2222),
        cluster::from_hostfile(text, 2222),
        cluster::from_host_lists([("worker", text)], 2222),
        cluster::from_env(&build_env(&slurm_names), &[], 2222),
        cluster::from_env(&build_env(&["SM_HOSTS", "SM_CURRENT_HOST"]), &[], 2222),
    ];
    for cluster_spec in results.iter().flatten().filter(|spec| spec.cluster.members().len() < 500) {
        let json = serde_json::json!({"cluster": cluster_spec.group_by_job()}).to_string();
        assert_eq!(cluster::from_tf_config(&json).map(|spec| spec.cluster).as_ref(), Ok(&cluster_spec.cluster));
    }
    if let Ok(listing) = Listing::from_json(text) {
        assert!(Check::default().evaluate_rules(&listing).is_ok());
        assert!(Listing::from_json(&serde_json::to_string(&listing).unwrap()).is_ok());
    }
});
