//! Chooses between a cluster spec, a launcher and flags as the source of a rank's identity.

use super::detect::Launcher;
use super::identity::{PortUse, RankIdentity};
use super::launch::Launch;
use super::options::RankOptions;
use super::slurm::read_allocation;
use super::spec::identify_in_spec;
use crate::address::DEFAULT_PORT;
use crate::cluster::{self, SPEC_VARIABLES};
use crate::{Env, InputError, bail_input};

/// Identifies this process among the ranks of its job.
///
/// ```
/// use devd_core::launcher::{RankOptions, identify_rank};
///
/// let env = [("MASTER_ADDR", "gpu01"), ("RANK", "3"), ("WORLD_SIZE", "4")].into_iter().collect();
/// let identity = identify_rank(&env, &RankOptions::default())?;
/// assert_eq!(identity.coordinator.address.to_string(), "gpu01:29500");
/// # Ok::<(), devd_core::InputError>(())
/// ```
pub fn identify_rank(env: &Env, options: &RankOptions) -> Result<RankIdentity, InputError> {
    let launcher = Launcher::detect(env);
    let has_spec_variable = SPEC_VARIABLES.iter().any(|name| env.get_non_empty(name).is_some());
    let has_inner_launcher = launcher.is_some_and(Launcher::overrides_slurm_layout);
    let is_slurm_spec = options.is_cluster_env && !has_spec_variable;
    match options.cluster_spec {
        Some(_) if is_slurm_spec && has_inner_launcher => {
            identify_by_launcher(launcher, env, &RankOptions { cluster_spec: None, ..*options })
        }
        Some(spec) => {
            let mut identity = identify_in_spec(spec, launcher, env, options)?;
            // The ports are then devd's default, which a daemon may have and the job does not need.
            if (spec.is_host_list || is_slurm_spec) && launcher.is_some() && options.port.is_none()
            {
                (identity.entry, identity.coordinator.port_use) = (None, PortUse::CheckOnly);
            }
            Ok(identity)
        }
        None if has_spec_variable && launcher.is_none() => {
            identify_in_spec(&cluster::from_env(env, &[], DEFAULT_PORT)?, None, env, options)
        }
        None => identify_by_launcher(launcher, env, options),
    }
}

fn identify_by_launcher(
    launcher: Option<Launcher>,
    env: &Env,
    options: &RankOptions,
) -> Result<RankIdentity, InputError> {
    let launch = match (launcher, options.task) {
        (Some(launcher), None) => launcher.read(env, options)?,
        (Some(launcher), Some(rank)) => launcher.read(env, options)?.with_rank(rank),
        (None, Some(rank)) => Launch { launcher: "flags", ..Launch::default() }.with_rank(rank),
        (None, None) if env.get_non_empty("SLURM_JOB_NODELIST").is_some() => read_allocation(env)?,
        (None, None) => bail_input!(
            "missing_variable",
            "--join found no launcher: none of {}, {} is set; give --cluster, or --coordinator with --task and --expect-tasks",
            Launcher::format_markers(),
            SPEC_VARIABLES.join(", ")
        ),
    };
    launch.into_identity(options)
}
