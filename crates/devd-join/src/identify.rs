//! Performs the I/O that [`identify_rank`] needs: loading the cluster spec and finding this host.

use std::time::Duration;

use devd_client::cluster::{Identity, Source};
use devd_client::{DEFAULT_TIMEOUT, Error};
use devd_core::check::Check;
use devd_core::launcher::{PortUse, RankIdentity, RankOptions, identify_rank, read_master_address};
use devd_core::{Address, ClusterSpec, Env, InputError, Member, TaskId, bail_input};
use devd_transport::{Network, RETRY_INTERVAL};
use tokio::time::{sleep, timeout};

/// The flags that identify a rank.
#[derive(Clone, Debug, Default)]
pub struct RankFlags {
    /// `--cluster`.
    pub cluster: Option<Source>,
    /// Whether `cluster` is `env`.
    pub is_cluster_env: bool,
    /// `--job`, `--task`, `--listen` and this machine's host name.
    pub identity: Identity,
    /// `--coordinator`.
    pub coordinator: Option<String>,
    /// `--port`, if it was given.
    pub port: Option<u16>,
    /// `--port-offset`. `cluster` already includes it.
    pub port_offset: i32,
    /// `--wait`, for which the name of this rank's entry may fail to resolve.
    pub wait: Duration,
}

/// Identifies this process among the ranks of its job.
pub async fn resolve_identity(
    flags: &RankFlags,
    check: &Check,
    env: &Env,
    network: &dyn Network,
) -> Result<RankIdentity, Error> {
    let cluster_spec = match &flags.cluster {
        // `identify_rank` rejects it, whatever its records are.
        Some(Source::Dns(..)) => Some(ClusterSpec { dynamic: true, ..ClusterSpec::default() }),
        Some(source) => Some(source.load(network).await?),
        None => None,
    };
    let mut local_tasks: Vec<TaskId> = Vec::new();
    if let Some(spec) = &cluster_spec
        && flags.identity.task.is_none()
        && spec
            .own
            .as_ref()
            .is_none_or(|own| flags.identity.job.as_ref().is_some_and(|job| job != own.job()))
    {
        let members = Vec::from_iter(spec.cluster.members());
        let local_members = flags.identity.find_local_members(&members, network).await;
        local_tasks.extend(local_members.into_iter().map(|member| member.id.clone()));
    }
    let options = RankOptions {
        cluster_spec: cluster_spec.as_ref(),
        is_cluster_env: flags.is_cluster_env,
        local_tasks: &local_tasks,
        host_name: &flags.identity.host,
        coordinator: flags.coordinator.as_deref(),
        job: flags.identity.job.as_deref(),
        task: flags.identity.task,
        port: flags.port,
        expected_task_count: check.expect_tasks.map(|count| count.try_into().unwrap_or(u32::MAX)),
        filters: Some(&check.filters),
    };
    let mut identity = identify_rank(env, &options)?;
    if flags.cluster.is_none() && flags.port_offset != 0 {
        let coordinator = &mut identity.coordinator;
        coordinator.address = coordinator.address.with_port_offset(flags.port_offset)?;
        coordinator.port_use = PortUse::CheckOnly;
        let entry = identity.entry.map(|entry| entry.with_port_offset(flags.port_offset));
        identity.entry = entry.transpose()?;
        identity.job_id += &format!("/{}", flags.port_offset);
    }
    check_entry_host(&identity, &flags.identity, network).await?;
    // Slurm's node names need not resolve.
    if let Some(entry) = identity.entry.as_ref().filter(|entry| entry.ip().is_none())
        && env.get_non_empty("SLURM_JOB_ID").is_none()
    {
        wait_until_resolved(entry, flags.wait, network).await?;
    }
    if identity.is_coordinator {
        locate_coordinator(&mut identity, flags, env, network).await;
    }
    Ok(identity)
}

/// Fails if this machine is the host of another task and not of its own. An entry that matches no
/// interface is accepted by itself, since its address may be translated.
async fn check_entry_host(
    identity: &RankIdentity,
    machine: &Identity,
    network: &dyn Network,
) -> Result<(), InputError> {
    let Some(cluster) = &identity.cluster else { return Ok(()) };
    let own_member = &cluster.members()[identity.rank as usize];
    if machine.is_local_member(own_member, network).await {
        return Ok(());
    }
    let members = Vec::from_iter(cluster.members().iter().filter(|m| !m.address.is_loopback()));
    let machine = Identity { listen: None, ..machine.clone() };
    match machine.find_local_members(&members, network).await.first() {
        Some(local_member) => bail_input!(
            "task_not_in_cluster",
            "{} has the address {}, but this machine is the host of {}, {}; start each task on the host of its entry",
            own_member.id.short_name(),
            own_member.address,
            local_member.id.short_name(),
            local_member.address
        ),
        None => Ok(()),
    }
}

/// Retries for `wait`, since a pod's DNS record may appear after the pod has started.
async fn wait_until_resolved(
    entry: &Address,
    wait: Duration,
    network: &dyn Network,
) -> Result<(), InputError> {
    let retry_lookup = async {
        while network.resolve(entry.host()).await.is_err() {
            sleep(RETRY_INTERVAL).await;
        }
    };
    if timeout(wait.max(DEFAULT_TIMEOUT), retry_lookup).await.is_err() {
        bail_input!(
            "invalid_address",
            "this task's address is {entry}, and that name does not resolve; correct the cluster spec, or the name's DNS or /etc/hosts entry"
        );
    }
    Ok(())
}

/// Compares this machine with the coordinator's address, and with `MASTER_ADDR`, which may spell
/// the host differently from the launcher.
async fn locate_coordinator(
    identity: &mut RankIdentity,
    flags: &RankFlags,
    env: &Env,
    network: &dyn Network,
) {
    let is_local = async |address: &Address| {
        let member = Member { id: identity.task_id.clone(), address: address.clone() };
        flags.identity.is_local_member(&member, network).await
    };
    let coordinator = &mut identity.coordinator;
    coordinator.is_foreign = !is_local(&coordinator.address).await;
    let is_master_port_unchecked = coordinator.port_use == PortUse::CheckOnly
        && flags.port_offset == 0
        && identity.entry.is_none()
        && !coordinator.address.is_loopback();
    if is_master_port_unchecked
        && let Ok(Some(master_address)) = read_master_address(env)
        && is_local(&master_address).await
    {
        identity.entry = Some(master_address);
    }
}
