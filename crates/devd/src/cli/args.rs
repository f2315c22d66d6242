//! Groups of flags that several commands share.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use devd_core::address::DEFAULT_PORT;
use devd_core::{Address, InputError, Text};
use devd_transport::allowlist::{IpNet, parse_ip_range};
use devd_transport::parse_listen_address;

use super::values;
use crate::{
    Dialer, Discovery, HttpConfig, Listen, ServerConfig, Session, Source, SourceOptions, Tls,
};

#[derive(Args)]
#[command(next_help_heading = "The cluster")]
pub(super) struct ClusterArgs {
    /// JSON, a file, JOB=HOSTS (repeatable), JOB=dns:NAME:PORT, or `env`
    #[arg(long, value_name = "SRC")]
    pub(super) cluster: Vec<String>,
    /// The port of hosts that are given without one, and of --target [default: 2222]
    #[arg(long)]
    pub(super) port: Option<u16>,
    /// Add N to every port of the cluster spec, to run beside the job that it was written for
    #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
    pub(super) port_offset: i32,
    /// Divide Slurm's ranks, as in ps=1,worker=3
    #[arg(long, value_name = "JOB=N", value_delimiter = ',', value_parser = values::parse_job_size, requires = "cluster")]
    jobs: Vec<(Text, u32)>,
}

impl ClusterArgs {
    fn get_port(&self) -> u16 {
        self.port.unwrap_or(DEFAULT_PORT)
    }

    /// `--port` plus `--port-offset`.
    fn get_shifted_port(&self) -> Result<u16, InputError> {
        u16::try_from(i64::from(self.get_port()) + i64::from(self.port_offset)).map_err(|_| {
            InputError::new("port_out_of_range", "--port plus --port-offset is outside 0 to 65535")
        })
    }

    /// Parses `--target`. Without a port, it has the one that a server with these flags binds.
    fn parse_target(&self, target: &str) -> Result<Address, InputError> {
        target
            .parse()
            .or_else(|_| Address::parse_with_default_port(target, Some(self.get_shifted_port()?)))
    }

    pub(super) fn parse_source(&self) -> Result<Option<Source>, InputError> {
        let jobs = self.jobs.iter().map(|(job, size)| (job.to_string(), *size)).collect();
        let build_options = || SourceOptions {
            port: self.get_port(),
            port_offset: self.port_offset,
            jobs,
            ..SourceOptions::default()
        };
        (!self.cluster.is_empty())
            .then(|| Source::parse(&self.cluster, &build_options()))
            .transpose()
    }
}

#[derive(Args)]
#[command(next_help_heading = "This machine")]
pub(super) struct DiscoveryArgs {
    /// The number of logical CPUs, or the maximum number of another type, as in CPU=2,GPU=0
    #[arg(long, value_name = "TYPE=N", value_delimiter = ',', value_parser = values::parse_device_count)]
    device_count: Vec<(Text, u32)>,
    /// Add the devices of a .json file, or of an executable's output (repeatable)
    #[arg(long, value_name = "PATH")]
    plugin: Vec<PathBuf>,
    /// The timeout for each plug-in
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = values::parse_timeout)]
    plugin_timeout: Duration,
    /// Add simulated devices of 80 GiB each, as in GPU=8
    #[arg(long, value_name = "TYPE=N", value_delimiter = ',', value_parser = values::parse_device_count)]
    simulate: Vec<(Text, u32)>,
    /// Read /proc, /sys and /dev under this directory
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    /// Load this NVML library
    #[arg(long, value_name = "PATH")]
    nvml: Option<PathBuf>,
}

impl DiscoveryArgs {
    pub(super) fn build_discovery(&self) -> Discovery {
        Discovery {
            device_count: self.device_count.clone(),
            simulate: self.simulate.clone(),
            plugins: self.plugin.clone(),
            plugin_timeout: self.plugin_timeout,
            root: self.root.clone().unwrap_or_else(|| "/".into()),
            nvml: self.nvml.clone(),
            ..Discovery::default()
        }
    }

    fn has_any_flag(&self) -> bool {
        !(self.device_count.is_empty() && self.plugin.is_empty() && self.simulate.is_empty())
            || self.root.is_some()
            || self.nvml.is_some()
    }
}

#[derive(Args)]
pub(super) struct SelectorArgs {
    /// Include only devices for which this CEL expression holds
    #[arg(long = "where", value_name = "EXPR")]
    pub(super) expression: Option<String>,
}

#[derive(Args)]
pub(super) struct TlsArgs {
    /// Use mutual TLS, with ca.crt, tls.crt and tls.key from this directory
    #[arg(long, value_name = "DIR")]
    pub(super) tls: Option<PathBuf>,
}

impl TlsArgs {
    pub(super) fn build_dialer(&self) -> Result<Dialer, InputError> {
        Ok(Dialer::new(self.tls.as_ref().map(Tls::load).transpose()?))
    }
}

/// The data source of `list`, `check`, `watch`, `topo` and `place`.
#[derive(Args)]
#[command(next_help_heading = "Data source (by default, this machine)", about = None, long_about = None)]
pub(super) struct QueryArgs {
    /// Query this master, devd or TensorFlow
    #[arg(long, value_name = "ADDR")]
    target: Option<String>,
    /// Read a saved `devd list -o json`
    #[arg(long, value_name = "FILE", conflicts_with_all = ["target", "cluster"])]
    inventory: Option<PathBuf>,
    /// The timeout for each task's reply
    #[arg(long, value_name = "TIME", default_value = "3s", value_parser = values::parse_timeout)]
    pub(super) timeout: Duration,
    /// Select only what matches this partial name, such as /job:worker (repeatable)
    #[arg(long, value_name = "SPEC")]
    pub(super) filter: Vec<String>,
    #[command(flatten)]
    pub(super) tls: TlsArgs,
    #[command(flatten)]
    pub(super) cluster: ClusterArgs,
    #[command(flatten)]
    pub(super) discovery: DiscoveryArgs,
}

impl QueryArgs {
    pub(super) fn build_session(&self, selector: Option<&str>) -> Result<Session, InputError> {
        let mut session = Session::new().timeout(self.timeout)?.filters(&self.filter)?;
        let is_remote = self.target.is_some() || !self.cluster.cluster.is_empty();
        if self.discovery.has_any_flag() {
            session = session.discovery(self.discovery.build_discovery());
        }
        if let Some(selector) = selector {
            session = session.selector(selector)?;
        }
        if let Some(target) = &self.target {
            session = session.target(&self.cluster.parse_target(target)?.to_string())?;
        }
        if let Some(source) = self.cluster.parse_source()? {
            session = session.cluster(source);
        }
        if let Some(path) = &self.inventory {
            session = session.inventory(crate::read_listing(path)?);
        }
        match self.tls.tls.as_ref().filter(|_| is_remote) {
            Some(directory) => session.tls(directory),
            None => Ok(session),
        }
    }
}

/// A server's identity, listen address and client allowlist.
#[derive(Args)]
#[command(about = None, long_about = None)]
pub(super) struct TaskArgs {
    /// This task's job
    #[arg(long)]
    job: Option<Text>,
    /// This task's index; by default, found in the cluster spec
    #[arg(long, value_name = "N")]
    task: Option<u32>,
    /// Listen on this address instead of on the task's own port
    #[arg(long, value_name = "ADDR", value_parser = parse_listen_address)]
    listen: Option<SocketAddr>,
    /// Allow clients from this range; loopback is always allowed (repeatable)
    #[arg(long, value_name = "CIDR", value_delimiter = ',', value_parser = parse_ip_range)]
    allow: Vec<IpNet>,
}

impl TaskArgs {
    pub(super) fn has_any_flag(&self) -> bool {
        self.job.is_some() || self.task.is_some() || self.listen.is_some() || !self.allow.is_empty()
    }

    pub(super) fn build_config(
        &self,
        cluster: &ClusterArgs,
        tls: &TlsArgs,
    ) -> Result<ServerConfig, InputError> {
        // With a cluster spec, the port comes from the own task's address.
        let port = if cluster.cluster.is_empty() {
            cluster.get_shifted_port()?
        } else {
            cluster.get_port()
        };
        Ok(ServerConfig {
            job: self.job.clone(),
            task: self.task,
            cluster: cluster.parse_source()?,
            listen: self.listen.map_or(Listen::Derived, Listen::On),
            port,
            allow: self.allow.clone(),
            dialer: tls.build_dialer()?,
            ..ServerConfig::default()
        })
    }
}

#[derive(Args)]
#[command(next_help_heading = "Status page and metrics")]
pub(super) struct HttpArgs {
    /// Serve the page, /metrics, /healthz, /readyz and /api/devices here, in plaintext
    #[arg(long, value_name = "ADDR", value_parser = parse_listen_address)]
    http: Option<SocketAddr>,
    /// Allow HTTP clients from this range; required beyond loopback (repeatable)
    #[arg(long, value_name = "CIDR", value_delimiter = ',', value_parser = parse_ip_range, requires = "http")]
    http_allow: Vec<IpNet>,
    /// Accept only this name, an IP address or localhost in the Host header (repeatable)
    #[arg(long, value_name = "NAME", value_delimiter = ',', requires = "http")]
    http_host: Vec<String>,
}

impl HttpArgs {
    pub(super) fn build_config(self) -> Option<HttpConfig> {
        Some(HttpConfig { listen: self.http?, allow: self.http_allow, hosts: self.http_host })
    }
}
