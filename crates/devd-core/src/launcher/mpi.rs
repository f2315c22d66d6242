//! Open MPI, and the Hydra launcher of MPICH and Intel MPI. Neither names a host.

use super::launch::{Launch, build_job_key, parse_address, read_host, read_job_port, read_number};
use super::options::RankOptions;
use super::slurm::locate_in_allocation;
use crate::{Env, InputError, Text};

pub(super) fn read_open_mpi(env: &Env, options: &RankOptions) -> Result<Launch, InputError> {
    let launch = Launch {
        job_key: build_job_key(env, &["PMIX_NAMESPACE"]),
        local_rank: read_number(env, "OMPI_COMM_WORLD_LOCAL_RANK")?,
        local_size: read_number(env, "OMPI_COMM_WORLD_LOCAL_SIZE")?,
        ..read_rank("Open MPI", env, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE")?
    };
    find_coordinator(launch, env, options)
}

pub(super) fn read_hydra(env: &Env, options: &RankOptions) -> Result<Launch, InputError> {
    let launch = Launch {
        local_rank: read_number(env, "MPI_LOCALRANKID")?,
        local_size: read_number(env, "MPI_LOCALNRANKS")?,
        ..read_rank("MPICH", env, "PMI_RANK", "PMI_SIZE")?
    };
    find_coordinator(launch, env, options)
}

/// The size is optional, since a cluster spec may give it.
fn read_rank(
    launcher: &'static str,
    env: &Env,
    rank_variable: &'static str,
    size_variable: &str,
) -> Result<Launch, InputError> {
    let size_variable = env.get_non_empty(size_variable).map(|_| size_variable);
    Launch::read(launcher, env, rank_variable, size_variable)
}

/// Takes the coordinator from the enclosing Slurm allocation or from `MASTER_ADDR`, unless a flag
/// gives it.
fn find_coordinator(
    launch: Launch,
    env: &Env,
    options: &RankOptions,
) -> Result<Launch, InputError> {
    if options.coordinator.is_some() || options.cluster_spec.is_some() {
        return Ok(launch);
    }
    // Scripts export `MASTER_ADDR=localhost` as a default, which is wrong for remote ranks.
    let is_usable = |host: &Text| launch.size == launch.local_size || !is_loopback_host(host);
    match read_host(env, "MASTER_ADDR")?.filter(is_usable) {
        Some(host) => {
            let port = read_job_port(env, "MASTER_PORT")?;
            Ok(Launch { coordinator_host: Some(host), port, ..launch })
        }
        None => locate_in_allocation(launch, env, options.host_name),
    }
}

fn is_loopback_host(host: &str) -> bool {
    parse_address(host, 0).is_ok_and(|address| address.is_loopback())
}
