//! The configuration and the result of one rank.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use devd_core::check::{Check, Report};
use devd_core::launcher::RankIdentity;
use devd_probe::Sampler;
use devd_transport::Dialer;
use devd_transport::allowlist::IpNet;

use crate::auth::Token;
use crate::listener::Binder;
use crate::messages::Verdict;

/// The configuration of one rank.
pub struct JoinConfig {
    /// This rank's position in the job, and the coordinator's address.
    pub identity: RankIdentity,
    /// The source of this rank's inventory. It must have been started for this check.
    pub sampler: Arc<Sampler>,
    /// The rules. A participant contributes only `expect` and `require`, which apply to itself.
    pub check: Check,
    /// How long to wait for the other ranks.
    pub wait: Duration,
    /// The timeout of each connection attempt.
    pub timeout: Duration,
    /// The job's shared secret, if any.
    pub token: Option<Token>,
    /// The client address ranges that the coordinator allows. If empty, it allows all.
    pub allow: Vec<IpNet>,
    /// The address to bind in place of this rank's entry, or of the coordinator's preferred port.
    pub listen: Option<SocketAddr>,
    /// The network and the certificates, for both incoming and outgoing connections.
    pub dialer: Dialer,
    /// Binds ports.
    pub binder: Arc<dyn Binder>,
}

/// The result of one rank.
#[derive(Clone, Debug, PartialEq)]
pub enum JoinOutcome {
    /// The job's report on the coordinator, or the failed report of a rank that got no verdict.
    Report(Report),
    /// The verdict that a participant received.
    Verdict(Verdict),
}

impl JoinOutcome {
    /// Whether the check passed.
    pub fn is_ok(&self) -> bool {
        match self {
            Self::Report(report) => report.ok,
            Self::Verdict(verdict) => verdict.ok,
        }
    }
}
