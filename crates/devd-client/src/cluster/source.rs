//! The sources of a cluster spec: the forms of `--cluster`.

use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};

use devd_core::address::DEFAULT_PORT;
use devd_core::name::check_job;
use devd_core::text::{decode_text, quote_input};
use devd_core::{
    Address, Cluster, ClusterSpec, Env, InputError, Text, bail_input, cluster, limits,
};
use devd_transport::{Network, read_limited};

use crate::{DEFAULT_TIMEOUT, Error, UnavailableError};

/// The flags that modify `--cluster`.
#[derive(Clone, Debug)]
pub struct SourceOptions {
    /// The port of hosts that are given without one.
    pub port: u16,
    /// Added to every port.
    pub port_offset: i32,
    /// The name and task count of each job that Slurm's ranks are divided into.
    pub jobs: Vec<(String, u32)>,
    /// The variables that `--cluster env` reads.
    pub env: Env,
}

impl Default for SourceOptions {
    fn default() -> Self {
        Self { port: DEFAULT_PORT, port_offset: 0, jobs: Vec::new(), env: Env::current() }
    }
}

/// A constant cluster spec, or a location from which it can be reloaded.
#[derive(Clone, Debug)]
pub enum Source {
    /// A spec that never changes.
    Fixed(ClusterSpec),
    /// A regular file.
    File(ClusterFile),
    /// A job name, and a DNS name with one task for each of its addresses.
    Dns(Text, Address),
}

/// A cluster spec file and the options for parsing it.
#[derive(Clone, Debug)]
pub struct ClusterFile {
    path: PathBuf,
    default_port: u16,
    port_offset: i32,
}

impl From<Cluster> for Source {
    fn from(cluster: Cluster) -> Self {
        Self::Fixed(cluster.into())
    }
}

impl Source {
    /// Parses the values of `--cluster`. Only `JOB=HOSTS` may be given more than once.
    pub fn parse(values: &[impl AsRef<str>], options: &SourceOptions) -> Result<Self, InputError> {
        let SourceOptions { port, port_offset, .. } = *options;
        let values: Vec<&str> = values
            .iter()
            .map(|value| value.as_ref().trim_start_matches('\u{feff}').trim())
            .collect();
        if !options.jobs.is_empty() && values != ["env"] {
            bail_input!("usage", "--jobs divides Slurm's ranks, so it requires --cluster env");
        }
        let job_lists: Option<Vec<_>> = values.iter().copied().map(split_job_list).collect();
        let spec = match (values.as_slice(), job_lists.as_deref()) {
            (_, Some([(job, hosts)])) if let Some(name) = hosts.strip_prefix("dns:") => {
                let address = Address::parse_with_default_port(name, Some(port))?
                    .with_port_offset(port_offset)?;
                return Ok(Self::Dns(check_job(job)?, address));
            }
            (_, Some(lists)) if lists.iter().any(|(_, hosts)| hosts.starts_with("dns:")) => {
                bail_input!("wrong_shape", "JOB=dns:NAME cannot be combined with another --cluster")
            }
            (_, Some(lists)) => cluster::from_host_lists(lists.iter().copied(), port)?,
            (["env"], _) => cluster::from_env(&options.env, &options.jobs, port)?,
            ([json], _) if is_json(json) => cluster::from_json(json, port)?,
            ([path], _) if Path::new(path).exists() => {
                let file = ClusterFile { path: path.into(), default_port: port, port_offset };
                // A pipe can be read only once.
                return match file.path.is_file() {
                    true => Ok(Self::File(file)),
                    false => file.read_spec().map(Self::Fixed),
                };
            }
            ([other], _) => bail_input!(
                "not_found",
                "there is no file {}; a cluster is a file, JSON, JOB=HOST:PORT[,…], JOB=dns:NAME:PORT or `env`",
                quote_input(other)
            ),
            _ => bail_input!("wrong_shape", "--cluster may be repeated only in the form JOB=HOSTS"),
        };
        apply_port_offset(spec, port_offset).map(Self::Fixed)
    }

    /// Returns the current spec, reading the file or resolving the DNS name again.
    pub async fn load(&self, network: &dyn Network) -> Result<ClusterSpec, Error> {
        match self {
            Self::Fixed(spec) => Ok(spec.clone()),
            Self::File(file) => {
                let file = file.clone();
                let result = tokio::task::spawn_blocking(move || file.read_spec()).await;
                Ok(result.map_err(|error| Error::internal("read the cluster file", error))??)
            }
            Self::Dns(job, name) => resolve_dns_spec(job, name, network).await,
        }
    }
}

impl ClusterFile {
    fn read_spec(&self) -> Result<ClusterSpec, InputError> {
        let Self { path, default_port, port_offset } = self;
        let bytes = read_limited(path, limits::MAX_CLUSTER_FILE_BYTES)?;
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        let parse_text = match extension.as_str() {
            "json" => cluster::from_json,
            "yaml" | "yml" => cluster::from_yaml,
            _ => cluster::from_hostfile,
        };
        let spec = parse_text(&decode_text(&bytes), *default_port)
            .map_err(|error| error.with_context(format_args!("{path:?}")))?;
        apply_port_offset(spec, *port_offset)
    }
}

fn is_json(value: &str) -> bool {
    value.starts_with(['{', '['])
}

/// Splits `JOB=HOSTS`, unless `value` is JSON or an existing path that contains `=`.
fn split_job_list(value: &str) -> Option<(&str, &str)> {
    let (job, hosts) = value.split_once('=')?;
    (!is_json(value) && !Path::new(value).exists()).then(|| (job.trim(), hosts.trim()))
}

fn apply_port_offset(spec: ClusterSpec, offset: i32) -> Result<ClusterSpec, InputError> {
    match offset {
        0 => Ok(spec),
        _ => Ok(ClusterSpec { cluster: spec.cluster.with_port_offset(offset)?, ..spec }),
    }
}

async fn resolve_dns_spec(
    job: &str,
    name: &Address,
    network: &dyn Network,
) -> Result<ClusterSpec, Error> {
    let mut ips = match tokio::time::timeout(DEFAULT_TIMEOUT, network.resolve(name.host())).await {
        Ok(Ok(ips)) if !ips.is_empty() => ips,
        _ => return Err(UnavailableError::UnresolvedCluster(name.host().into()).into()),
    };
    // Only one address family is used, or a dual-stack host would count twice.
    let has_ipv4 = ips.iter().any(IpAddr::is_ipv4);
    ips.retain(|ip| ip.is_ipv4() == has_ipv4);
    ips.sort_unstable();
    ips.dedup();
    let addresses = ips.into_iter().map(|ip| SocketAddr::new(ip, name.port()).to_string());
    Ok(ClusterSpec { dynamic: true, ..Cluster::of([(job, addresses)])?.into() })
}
