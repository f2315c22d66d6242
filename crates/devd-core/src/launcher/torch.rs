//! PyTorch's variables, as torchrun, Kubeflow and users' scripts set them.

use super::identity::PortUse;
use super::launch::{
    Launch, LauncherPort, build_job_key, parse_size, read_host, read_job_port, read_number,
};
use super::slurm::get_enclosing_job_id;
use crate::text::quote_input;
use crate::{Env, InputError, bail_input};

/// torchrun's default `--master-port`.
const DEFAULT_MASTER_PORT: LauncherPort = LauncherPort { number: 29500, port_use: PortUse::Job };

/// A worker of torchrun.
pub(super) fn read_torchrun(env: &Env) -> Result<Launch, InputError> {
    let launch = read_rank_variables(env)?;
    let port = launch.port.map(|port| LauncherPort { port_use: PortUse::HeldByLauncher, ..port });
    // Not TORCHELASTIC_RESTART_COUNT: each agent counts only its own workers' failures.
    let job_key = format!("{}/{}", launch.job_key, build_job_key(env, &["TORCHELASTIC_RUN_ID"]));
    Ok(Launch { launcher: "torchrun", port, job_key, ..launch })
}

/// The variables of `init_method="env://"`. A cluster spec or a flag may replace all but `RANK`.
pub(super) fn read_rank_variables(env: &Env) -> Result<Launch, InputError> {
    let size_variable = env.get_non_empty("WORLD_SIZE").map(|_| "WORLD_SIZE");
    let coordinator_host = read_host(env, "MASTER_ADDR")?;
    let default_port = coordinator_host.as_ref().map(|_| DEFAULT_MASTER_PORT);
    Ok(Launch {
        job_key: get_enclosing_job_id(env).into(),
        local_rank: read_number(env, "LOCAL_RANK")?,
        local_size: read_number(env, "LOCAL_WORLD_SIZE")?,
        port: read_job_port(env, "MASTER_PORT")?.or(default_port),
        coordinator_host,
        ..Launch::read("RANK and WORLD_SIZE", env, "RANK", size_variable)?
    })
}

/// A pod of a PyTorchJob or a Kubeflow TrainJob, before torchrun starts. `WORLD_SIZE` counts the
/// processes that torchrun will start there, so it is not read.
pub(super) fn read_kubeflow(env: &Env) -> Result<Launch, InputError> {
    let node_range = env.get_required("PET_NNODES")?;
    let (min_nodes, max_nodes) = node_range.split_once(':').unwrap_or((node_range, node_range));
    if min_nodes != max_nodes {
        bail_input!(
            "invalid_size",
            "PET_NNODES is {}, and an elastic job has no fixed size; run devd inside torchrun",
            quote_input(node_range)
        );
    }
    let port = read_job_port(env, "PET_MASTER_PORT")?.or(read_job_port(env, "MASTER_PORT")?);
    let launch = Launch {
        size: Some(parse_size("PET_NNODES", min_nodes)?),
        job_key: get_enclosing_job_id(env).into(),
        coordinator_host: read_host(env, "PET_MASTER_ADDR")?.or(read_host(env, "MASTER_ADDR")?),
        port: port.or(Some(DEFAULT_MASTER_PORT)),
        ..Launch::read("Kubeflow", env, "PET_NODE_RANK", None)?
    };
    Ok(launch.with_one_rank_per_node())
}
