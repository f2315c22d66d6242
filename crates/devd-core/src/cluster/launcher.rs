//! Cluster specs that launchers pass in environment variables.

use super::document::from_tf_config;
use super::env::Env;
use super::members::Cluster;
use super::slurm::{from_slurm, has_slurm_nodes};
use super::spec::ClusterSpec;
use super::value::DocumentValue;
use crate::text::quote_input;
use crate::{InputError, bail_input};

/// The variables that [`from_env`] prefers to Slurm's.
pub(crate) const SPEC_VARIABLES: [&str; 3] = ["TF_CONFIG", "CLUSTER_SPEC", "SM_HOSTS"];
/// The port that TensorFlow's SageMaker resolver assigns to every worker.
const SAGEMAKER_PORT: u16 = 2223;

/// Reads the first that is set of `TF_CONFIG`, `CLUSTER_SPEC`, SageMaker's variables and Slurm's.
/// `job_sizes` and `base_port` apply only to Slurm.
pub fn from_env(
    env: &Env,
    job_sizes: &[(String, u32)],
    base_port: u16,
) -> Result<ClusterSpec, InputError> {
    for name in ["TF_CONFIG", "CLUSTER_SPEC"] {
        if let Some(value) = env.get_non_empty(name) {
            return from_tf_config(value).map_err(|error| error.with_context(name));
        }
    }
    if let Some(hosts) = env.get_non_empty("SM_HOSTS") {
        return from_sagemaker(hosts, env);
    }
    if has_slurm_nodes(env) {
        return from_slurm(env, job_sizes, base_port);
    }
    bail_input!(
        "missing_variable",
        "the environment contains no cluster spec: none of TF_CONFIG, CLUSTER_SPEC, SM_HOSTS, SLURM_STEP_NODELIST and SLURM_JOB_NODELIST is set"
    )
}

fn from_sagemaker(hosts_json: &str, env: &Env) -> Result<ClusterSpec, InputError> {
    let cluster =
        parse_sagemaker_hosts(hosts_json).map_err(|error| error.with_context("SM_HOSTS"))?;
    let current_host = env.get_required("SM_CURRENT_HOST")?;
    let own_member = cluster.members().iter().find(|member| member.address.host() == current_host);
    let Some(own) = own_member.map(|member| member.id.clone()) else {
        bail_input!(
            "task_not_in_cluster",
            "SM_CURRENT_HOST is {}, which is not in SM_HOSTS",
            quote_input(current_host)
        );
    };
    Ok(ClusterSpec { own: Some(own), ..cluster.into() })
}

/// Hosts are sorted lexicographically, as in TensorFlow's resolver.
fn parse_sagemaker_hosts(json: &str) -> Result<Cluster, InputError> {
    let document = DocumentValue::from_json(json)?;
    let DocumentValue::List(hosts) = &document else {
        return Err(document.to_type_error("a list of host names"));
    };
    let mut hosts: Vec<&str> =
        hosts.iter().map(|host| host.expect_string("a host name")).collect::<Result<_, _>>()?;
    hosts.sort_unstable();
    Cluster::of([("worker", hosts.iter().map(|host| format!("{host}:{SAGEMAKER_PORT}")))])
}
