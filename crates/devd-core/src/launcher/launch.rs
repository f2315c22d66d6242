//! What one launcher's variables state about a process, and the parsers for their values.

use std::net::Ipv6Addr;

use super::identity::{Coordinator, HostRankCount, PortUse, RankHosts, RankIdentity};
use super::options::RankOptions;
use crate::address::DEFAULT_PORT;
use crate::hostlist::parse_digits;
use crate::text::quote_input;
use crate::{Address, Env, InputError, TaskId, Text, bail_input, limits};

/// The job name of a rank without `--job`.
const DEFAULT_JOB: &str = "worker";

/// What one launcher's variables state about this process.
#[derive(Debug, Default)]
pub(super) struct Launch {
    pub launcher: &'static str,
    /// The launcher's identifiers of this job. Empty if it has none.
    pub job_key: String,
    pub rank: u32,
    /// The variable that `rank` was read from.
    pub rank_variable: &'static str,
    pub size: Option<u32>,
    pub local_rank: Option<u32>,
    pub local_size: Option<u32>,
    pub host: Option<Text>,
    pub hosts: RankHosts,
    pub coordinator_host: Option<Text>,
    pub port: Option<LauncherPort>,
    /// Whether this is the coordinator. `None` selects rank 0.
    pub is_coordinator: Option<bool>,
}

/// The port that a launcher names for the job's rendezvous.
#[derive(Clone, Copy, Debug)]
pub(super) struct LauncherPort {
    pub number: u16,
    pub port_use: PortUse,
}

impl Launch {
    /// Reads the rank, and the size if `size_variable` is given. Both must be set.
    pub(super) fn read(
        launcher: &'static str,
        env: &Env,
        rank_variable: &'static str,
        size_variable: Option<&str>,
    ) -> Result<Self, InputError> {
        let size = size_variable.map(|name| parse_size(name, env.get_required(name)?));
        let size = size.transpose()?;
        let value = env.get_required(rank_variable)?;
        let rank_limit = size.unwrap_or(limits::MAX_TASKS as u32);
        let Some(rank) = parse_digits(value).filter(|&rank| rank < rank_limit) else {
            bail_input!(
                "invalid_rank",
                "{rank_variable} is {}, not a rank from 0 to {}{}",
                quote_input(value),
                rank_limit - 1,
                size_variable.map(|name| format!(" ({name} is {rank_limit})")).unwrap_or_default()
            );
        };
        Ok(Self { launcher, rank, rank_variable, size, ..Self::default() })
    }

    /// Marks the launcher as one that starts a single process on each node.
    pub(super) fn with_one_rank_per_node(self) -> Self {
        Self { local_rank: Some(0), local_size: Some(1), ..self }
    }

    /// Applies `--task`. What the launcher derived from its own rank no longer holds.
    pub(super) fn with_rank(self, rank: u32) -> Self {
        Self { rank, rank_variable: "--task", is_coordinator: None, ..self }
    }

    /// Returns the rank count of each of `hosts` if this host's count shows an even distribution.
    pub(super) fn spread_over(&self, hosts: &[Text]) -> RankHosts {
        match self.size.zip(self.local_size) {
            Some((size, rank_count))
                if rank_count.checked_mul(hosts.len() as u32) == Some(size) =>
            {
                let hosts = hosts.iter().cloned();
                RankHosts::Counts(hosts.map(|host| HostRankCount { host, rank_count }).collect())
            }
            _ => RankHosts::Unknown,
        }
    }

    /// Applies the flags, and fails if the size or the coordinator is still unknown.
    pub(super) fn into_identity(self, options: &RankOptions) -> Result<RankIdentity, InputError> {
        let Self { launcher, rank, rank_variable, .. } = self;
        let size = match (self.size, options.expected_task_count) {
            (Some(size), _) => size,
            (None, Some(count)) => parse_size("--expect-tasks", &count.to_string())?,
            (None, None) => bail_input!(
                "missing_variable",
                "{rank_variable} is {rank}, but the number of ranks is unknown; give --expect-tasks N, or a node file as --cluster"
            ),
        };
        if rank >= size {
            bail_input!("invalid_rank", "{rank_variable} is {rank}, but the job has {size} ranks");
        }
        let coordinator = self.select_coordinator(size, options)?;
        Ok(RankIdentity {
            launcher,
            // Not the host: ranks may spell it differently.
            job_id: format!("{launcher}/{}/{}", coordinator.address.port(), self.job_key),
            rank,
            size,
            task_id: TaskId::new(options.job.unwrap_or(DEFAULT_JOB), rank)?,
            host: self.host,
            coordinator,
            is_coordinator: self.is_coordinator.unwrap_or(rank == 0),
            hosts: self.hosts,
            entry: None,
            cluster: None,
        })
    }

    /// The port is that of `--coordinator`, `--port`, the launcher or the default, in that order.
    fn select_coordinator(
        &self,
        size: u32,
        options: &RankOptions,
    ) -> Result<Coordinator, InputError> {
        let port = options.port.or(self.port.map(|port| port.number)).unwrap_or(DEFAULT_PORT);
        let address = match (options.coordinator, &self.coordinator_host) {
            (Some(value), _) => {
                parse_address(value, port).map_err(|error| error.with_context("--coordinator"))?
            }
            (None, Some(host)) => parse_address(host, port)?,
            (None, None) if size == 1 || self.local_size == Some(size) => {
                parse_address("localhost", port)?
            }
            (None, None) => bail_input!(
                "missing_variable",
                "{} is {}, but no variable names the host of rank 0; give --coordinator HOST[:PORT], or a node file as --cluster",
                self.rank_variable,
                self.rank
            ),
        };
        if address.port() == 0 && size > 1 {
            bail_input!(
                "invalid_address",
                "the coordinator's address is {address}, and other ranks cannot reach port 0"
            );
        }
        let launcher_port = self.port.filter(|port| port.number == address.port());
        let port_use = launcher_port.map_or(PortUse::CheckOnly, |port| port.port_use);
        Ok(Coordinator { address, port_use, is_foreign: false })
    }
}

/// Parses a number of ranks, which is the value of the variable or flag `name`.
pub(super) fn parse_size(name: &str, value: &str) -> Result<u32, InputError> {
    match parse_digits(value).filter(|&size: &u32| (1..=limits::MAX_TASKS).contains(&(size as _))) {
        Some(size) => Ok(size),
        None => bail_input!(
            "invalid_size",
            "{name} is {}, not a number of ranks from 1 to {}",
            quote_input(value),
            limits::MAX_TASKS
        ),
    }
}

/// Reads a non-negative integer, if `name` is set.
pub(super) fn read_number(env: &Env, name: &str) -> Result<Option<u32>, InputError> {
    let Some(value) = env.get_non_empty(name) else { return Ok(None) };
    match parse_digits(value) {
        Some(number) => Ok(Some(number)),
        None => bail_input!("invalid_rank", "{name} is {}, not a number", quote_input(value)),
    }
}

/// Reads a port that the job will bind, if `name` is set.
pub(super) fn read_job_port(env: &Env, name: &str) -> Result<Option<LauncherPort>, InputError> {
    let Some(value) = env.get_non_empty(name) else { return Ok(None) };
    match parse_digits(value).filter(|&number| number != 0) {
        Some(number) => Ok(Some(LauncherPort { number, port_use: PortUse::Job })),
        None => bail_input!(
            "invalid_address",
            "{name} is {}, not a port from 1 to 65535",
            quote_input(value)
        ),
    }
}

/// Returns `MASTER_ADDR:MASTER_PORT`, where PyTorch's rank 0 will listen, if both are set.
pub fn read_master_address(env: &Env) -> Result<Option<Address>, InputError> {
    let master = read_host(env, "MASTER_ADDR")?.zip(read_job_port(env, "MASTER_PORT")?);
    master.map(|(host, port)| parse_address(&host, port.number)).transpose()
}

/// Reads a host without a port, if `name` is set.
pub(super) fn read_host(env: &Env, name: &str) -> Result<Option<Text>, InputError> {
    env.get_non_empty(name).map(|value| parse_host(name, value)).transpose()
}

/// Parses a host without a port, which is part of the variable `name`.
pub(super) fn parse_host(name: &str, value: &str) -> Result<Text, InputError> {
    let address = parse_address(value, 0).map_err(|error| error.with_context(name))?;
    if address.port() != 0 {
        bail_input!("invalid_address", "{name}: {} must not have a port", quote_input(value));
    }
    Ok(address.host().into())
}

/// Parses `HOST[:PORT]`. Launchers write an IPv6 address without brackets if it has no port.
pub(super) fn parse_address(value: &str, default_port: u16) -> Result<Address, InputError> {
    match value.parse::<Ipv6Addr>() {
        Ok(_) => Address::parse_with_default_port(&format!("[{value}]"), Some(default_port)),
        Err(_) => Address::parse_with_default_port(value, Some(default_port)),
    }
}

/// Joins the values of those variables of `names` that are set.
pub(super) fn build_job_key(env: &Env, names: &[&str]) -> String {
    names.iter().filter_map(|name| env.get_non_empty(name)).collect::<Vec<_>>().join("/")
}
