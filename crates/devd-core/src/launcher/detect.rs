//! Selects the innermost launcher, since a process inherits the variables of the outer ones.

use super::launch::Launch;
use super::options::RankOptions;
use super::{mpi, platform, slurm, torch};
use crate::{Env, InputError};

/// A launcher whose variables devd reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Launcher {
    Torchrun,
    OpenMpi,
    Hydra,
    Kubeflow,
    TorchVariables,
    Jax,
    SkyPilot,
    SlurmStep,
    LeaderWorkerSet,
    Volcano,
    AwsBatch,
    IndexedJob,
    /// `RANK` without `MASTER_ADDR`.
    RankOnly,
}

impl Launcher {
    /// Innermost first.
    const ALL: [Self; 13] = [
        Self::Torchrun,
        Self::OpenMpi,
        Self::Hydra,
        Self::Kubeflow,
        Self::TorchVariables,
        Self::Jax,
        Self::SkyPilot,
        Self::SlurmStep,
        Self::LeaderWorkerSet,
        Self::Volcano,
        Self::AwsBatch,
        Self::IndexedJob,
        Self::RankOnly,
    ];

    /// Returns the innermost launcher whose variables are set.
    pub(super) fn detect(env: &Env) -> Option<Self> {
        Self::ALL.into_iter().find(|launcher| launcher.is_present(env))
    }

    /// The variables that [`Self::detect`] looks for, for an error message.
    pub(super) fn format_markers() -> String {
        let launchers = Self::ALL.into_iter().filter(|&launcher| launcher != Self::RankOnly);
        launchers.map(Self::get_marker).collect::<Vec<_>>().join(", ")
    }

    /// Whether the launcher starts several processes for each task of an enclosing Slurm job.
    pub(super) fn overrides_slurm_layout(self) -> bool {
        matches!(self, Self::Torchrun | Self::OpenMpi | Self::Hydra)
    }

    /// The variable that shows the launcher's presence.
    fn get_marker(self) -> &'static str {
        match self {
            Self::Torchrun => "TORCHELASTIC_RUN_ID",
            Self::OpenMpi => "OMPI_COMM_WORLD_RANK",
            Self::Hydra => "PMI_RANK",
            Self::Kubeflow => "PET_NODE_RANK",
            Self::TorchVariables | Self::RankOnly => "RANK",
            Self::Jax => "JAX_PROCESS_ID",
            Self::SkyPilot => "SKYPILOT_NODE_RANK",
            Self::SlurmStep => "SLURM_STEP_NODELIST",
            Self::LeaderWorkerSet => "LWS_WORKER_INDEX",
            Self::Volcano => "VC_TASK_INDEX",
            Self::AwsBatch => "AWS_BATCH_JOB_NODE_INDEX",
            Self::IndexedJob => "JOB_COMPLETION_INDEX",
        }
    }

    fn is_present(self, env: &Env) -> bool {
        let is_set = |name| env.get_non_empty(name).is_some();
        is_set(self.get_marker())
            && match self {
                // `srun --mpi=pmi2` sets PMI_RANK too.
                Self::Hydra => is_set("MPI_LOCALRANKID") || !slurm::is_step(env),
                // LOCAL_RANK comes from a launcher that runs inside the pod.
                Self::Kubeflow => !(is_set("LOCAL_RANK") && is_set("RANK")),
                Self::TorchVariables => is_set("MASTER_ADDR") && is_set("WORLD_SIZE"),
                Self::SlurmStep => slurm::is_step(env),
                _ => true,
            }
    }

    pub(super) fn read(self, env: &Env, options: &RankOptions) -> Result<Launch, InputError> {
        let add_step_hosts = |launch| slurm::add_step_hosts(launch, env);
        match self {
            Self::Torchrun => torch::read_torchrun(env).map(add_step_hosts),
            Self::OpenMpi => mpi::read_open_mpi(env, options),
            Self::Hydra => mpi::read_hydra(env, options),
            Self::Kubeflow => torch::read_kubeflow(env).map(add_step_hosts),
            Self::TorchVariables | Self::RankOnly => {
                torch::read_rank_variables(env).map(add_step_hosts)
            }
            Self::Jax => platform::read_jax(env).map(add_step_hosts),
            Self::SkyPilot => platform::read_skypilot(env),
            Self::SlurmStep => slurm::read_step(env),
            Self::LeaderWorkerSet => platform::read_leader_worker_set(env),
            Self::Volcano => platform::read_volcano(env, options.host_name),
            Self::AwsBatch => platform::read_aws_batch(env),
            Self::IndexedJob => platform::read_indexed_job(env),
        }
    }
}
