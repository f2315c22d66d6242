//! The state that a rank has in either role.

use std::time::Duration;

use devd_client::Error;
use devd_core::Address;
use tokio::time::Instant;

use crate::auth::{JobKey, generate_random_bytes};
use crate::config::JoinConfig;
use crate::messages::Registration;
use crate::ports::list_coordinator_addresses;

/// Keeps deadlines within the range of `Instant`.
const MAX_WAIT: Duration = Duration::from_hours(24 * 365);

pub(crate) struct Rank {
    pub config: JoinConfig,
    pub key: JobKey,
    pub registration: Registration,
    /// The addresses at which the coordinator may listen, in order of preference.
    pub coordinator_addresses: Vec<Address>,
    /// The end of `--wait`.
    pub deadline: Instant,
}

impl Rank {
    pub(crate) fn new(mut config: JoinConfig) -> Result<Self, Error> {
        config.wait = config.wait.min(MAX_WAIT);
        let identity = &config.identity;
        Ok(Self {
            key: JobKey::derive(config.token.as_ref(), &identity.job_id),
            registration: Registration {
                process_id: u64::from_le_bytes(generate_random_bytes()?),
                rank: identity.rank,
                size: identity.size,
                job: identity.task_id.job().into(),
                host: identity.host.clone().unwrap_or_else(devd_probe::get_host_name),
                entry: identity.entry.clone(),
            },
            coordinator_addresses: list_coordinator_addresses(identity),
            deadline: Instant::now() + config.wait,
            config,
        })
    }
}
