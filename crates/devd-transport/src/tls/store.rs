//! The current TLS configuration of a certificate directory, reloaded when its files change.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use devd_core::{Address, InputError};
use parking_lot::Mutex;
use tokio::io::AsyncBufReadExt;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::config::{CertificateError, PemFiles, TlsConfig};
use super::handshake_error::classify_handshake_error;
use super::validity::ValidityError;
use super::verifier::SERVER_NAME;
use crate::failure::PeerFailure;
use crate::network::Io;

/// The age at which the loaded files are stale.
const RELOAD_INTERVAL: Duration = Duration::from_secs(1);
/// The maximum wait for a reload. A slower one continues in the background.
const RELOAD_TIMEOUT: Duration = Duration::from_millis(250);
/// The maximum time spent draining a connection after a failed handshake.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(250);
/// The minimum interval between expiry warnings for the same certificate.
const EXPIRY_WARNING_INTERVAL: Duration = Duration::from_hours(24);

/// The certificates of a `--tls` directory. Clones share one configuration.
#[derive(Clone)]
pub struct Tls(Arc<Shared>);

struct Shared {
    directory: PathBuf,
    config: Mutex<Arc<TlsConfig>>,
    /// Cancelled, and replaced, when `config` is.
    rotation_token: Mutex<CancellationToken>,
    reload_started_at: Mutex<Instant>,
    /// Locked for the duration of a reload, so a hung filesystem blocks at most one thread.
    warnings: Arc<tokio::sync::Mutex<WarningHistory>>,
}

/// The last warnings logged, to avoid repeating them at every reload.
#[derive(Default)]
struct WarningHistory {
    reload_error: Option<String>,
    expiry_logged_at: Option<Instant>,
}

impl Tls {
    /// The time before [`Self::expires_at`] from which devd warns.
    pub const EXPIRY_WARNING_PERIOD: Duration = Duration::from_hours(30 * 24);

    /// Reads `ca.crt`, `tls.crt` and `tls.key`. Logs a warning if the certificate has expired or
    /// expires within 30 days.
    pub fn load(directory: impl Into<PathBuf>) -> Result<Self, InputError> {
        let directory = directory.into();
        let config = PemFiles::read_directory(&directory).and_then(TlsConfig::from_files).map_err(
            |error| {
                let remedy = "`devd certs DIR` creates a certificate directory";
                to_input_error(&directory, error, remedy)
            },
        )?;
        let shared = Shared {
            directory,
            config: Mutex::new(Arc::new(config)),
            rotation_token: Mutex::default(),
            reload_started_at: Mutex::new(Instant::now()),
            warnings: Arc::default(),
        };
        if let Ok(mut warnings) = shared.warnings.try_lock() {
            shared.log_expiry_warning(&mut warnings);
        }
        Ok(Self(Arc::new(shared)))
    }

    /// The earliest expiry of the loaded `tls.crt` and the CA certificates that issued it.
    /// Performs no I/O.
    pub fn expires_at(&self) -> SystemTime {
        self.0.config.lock().expires_at()
    }

    /// A token that is cancelled when other certificates are loaded. A connection from before then
    /// proves nothing about a new one.
    pub fn get_rotation_token(&self) -> CancellationToken {
        self.0.rotation_token.lock().clone()
    }

    /// Fails if the loaded `tls.crt` or its issuer has expired or is not valid yet.
    pub fn check_validity(&self) -> Result<(), InputError> {
        self.0.config.lock().check_validity(SystemTime::now()).map_err(|error| {
            let remedy = match error {
                CertificateError::Validity {
                    source: ValidityError::NotYetValid { .. }, ..
                } => "check this host's clock",
                _ => "renew it with `devd certs DIR` or the tool that issued it",
            };
            to_input_error(&self.0.directory, error, remedy)
        })
    }

    /// Calls [`Self::reload`] unless a reload started within the last second.
    pub async fn reload_if_stale(&self) {
        let is_stale = {
            let mut started_at = self.0.reload_started_at.lock();
            let is_stale = started_at.elapsed() >= RELOAD_INTERVAL;
            if is_stale {
                *started_at = Instant::now();
            }
            is_stale
        };
        if is_stale {
            self.reload().await;
        }
    }

    /// Reads the directory again, waiting at most 250 ms. The loaded certificates stay in use if
    /// the files are unreadable, inconsistent (as in mid-rotation), expired or not valid yet.
    pub async fn reload(&self) {
        let shared = self.0.clone();
        let reload = async {
            let mut warnings = shared.warnings.clone().lock_owned().await;
            tokio::task::spawn_blocking(move || shared.reload_blocking(&mut warnings)).await
        };
        let _ = timeout(RELOAD_TIMEOUT, reload).await;
    }

    async fn get_config(&self) -> Arc<TlsConfig> {
        self.reload_if_stale().await;
        self.0.config.lock().clone()
    }

    /// Performs the server side of the handshake.
    pub async fn accept(&self, io: Box<dyn Io>) -> io::Result<Box<dyn Io>> {
        match self.get_config().await.acceptor.accept(io).into_fallible().await {
            Ok(stream) => Ok(Box::new(stream)),
            Err((error, mut io)) => {
                // Closing with unread bytes sends a TCP reset, which could discard the alert.
                let _ =
                    timeout(DRAIN_TIMEOUT, tokio::io::copy(&mut io, &mut tokio::io::sink())).await;
                Err(error)
            }
        }
    }

    /// Performs the client side of the handshake.
    pub(crate) async fn connect(
        &self,
        address: &Address,
        io: Box<dyn Io>,
    ) -> Result<Box<dyn Io>, PeerFailure> {
        let handshake = async {
            let config = self.get_config().await;
            let mut stream = config.connector.connect(SERVER_NAME.clone(), io).await?;
            // In TLS 1.3 the server verifies the client certificate after the client has finished
            // its handshake, so a rejection arrives with the first read.
            stream.fill_buf().await?;
            io::Result::Ok(Box::new(stream) as Box<dyn Io>)
        };
        handshake.await.map_err(|error| classify_handshake_error(address, &error))
    }
}

fn to_input_error(directory: &Path, error: CertificateError, remedy: &str) -> InputError {
    let message = format!("--tls {directory:?}: {error}; {remedy}");
    InputError::new("invalid_tls", message).with_source(error)
}

impl Shared {
    fn reload_blocking(&self, warnings: &mut WarningHistory) {
        let directory = &self.directory;
        let result = self.read_changed_config().map(|changed| {
            if let Some(config) = changed {
                *self.config.lock() = Arc::new(config);
                std::mem::take(&mut *self.rotation_token.lock()).cancel();
                warnings.expiry_logged_at = None;
                tracing::info!(?directory, "loaded new certificates");
            }
        });
        let error = result.err().map(|error| error.to_string());
        if error.is_some() && error != warnings.reload_error {
            tracing::warn!(?directory, error, "keeping the old certificates");
        }
        warnings.reload_error = error;
        self.log_expiry_warning(warnings);
    }

    /// Returns `None` if the files are unchanged.
    fn read_changed_config(&self) -> Result<Option<TlsConfig>, CertificateError> {
        let files = PemFiles::read_directory(&self.directory)?;
        if files == self.config.lock().files {
            return Ok(None);
        }
        let config = TlsConfig::from_files(files)?;
        config.check_validity(SystemTime::now())?;
        Ok(Some(config))
    }

    fn log_expiry_warning(&self, warnings: &mut WarningHistory) {
        let expires_at = self.config.lock().expires_at();
        let now = SystemTime::now();
        let is_due =
            warnings.expiry_logged_at.is_none_or(|time| time.elapsed() >= EXPIRY_WARNING_INTERVAL);
        if is_due && expires_at <= now + Tls::EXPIRY_WARNING_PERIOD {
            warnings.expiry_logged_at = Some(Instant::now());
            tracing::warn!(
                directory = ?self.directory,
                "the TLS certificate {} at {}; renew it",
                if expires_at < now { "expired" } else { "expires" },
                humantime::format_rfc3339_seconds(expires_at),
            );
        }
    }
}
