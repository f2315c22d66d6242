//! Device scopes, and the settings for listing and placement.

use std::sync::Arc;
use std::time::Duration;

use devd_client::DEFAULT_TIMEOUT;
use devd_core::duration::check_timeout;
use devd_core::placement::Request;
use devd_core::policy::Policy;
use devd_core::{DeviceSpec, InputError, bail_input, limits};
use devd_probe::Discovery;
use parking_lot::Mutex;

#[derive(Clone, Debug)]
struct Settings {
    /// Set by the first listing or placement. Startup settings cannot change afterwards.
    is_initialized: bool,
    policy: Policy,
    soft_placement: bool,
    log_device_placement: bool,
    logical_cpu_count: u32,
    visible_cpus: u32,
    operation_timeout: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            is_initialized: false,
            policy: Policy::Silent,
            soft_placement: false,
            log_device_placement: false,
            logical_cpu_count: 1,
            visible_cpus: 1,
            operation_timeout: DEFAULT_TIMEOUT,
        }
    }
}

/// A device scope, with settings that it shares with its clones and its nested scopes.
///
/// A scope is a value, so it can be passed to any thread or task.
///
/// ```
/// let outer = devd::Context::default().device(Some("/job:worker"))?;
/// let inner = outer.device(Some("GPU:1"))?;
/// assert_eq!(inner.current().to_string(), "/job:worker/device:GPU:1");
/// assert_eq!(inner.canonicalize("/task:2")?.to_string(), "/job:worker/replica:0/task:2/device:GPU:1");
/// # Ok::<(), devd::InputError>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Context {
    settings: Arc<Mutex<Settings>>,
    scope: DeviceSpec,
}

impl Context {
    /// Creates a scope nested in this one. `None` discards the outer scopes.
    pub fn device(&self, spec: Option<&str>) -> Result<Self, InputError> {
        let scope = spec.map(|spec| self.merge_into_scope(spec)).transpose()?.unwrap_or_default();
        Ok(Self { settings: self.settings.clone(), scope })
    }

    /// The merge of the enclosing scopes, outermost first, with no defaults filled in.
    pub fn current(&self) -> &DeviceSpec {
        &self.scope
    }

    fn merge_into_scope(&self, spec: &str) -> Result<DeviceSpec, InputError> {
        Ok(self.scope.merged(&spec.parse()?))
    }

    /// The full name of `spec` in this scope.
    pub fn canonicalize(&self, spec: &str) -> Result<DeviceSpec, InputError> {
        self.merge_into_scope(spec)?.canonical()
    }

    /// Creates a request to place `spec` in this scope, with the current policy and soft placement.
    pub fn request(&self, spec: &str) -> Result<Request, InputError> {
        Ok(Request {
            spec: self.merge_into_scope(spec)?,
            soft: self.soft_placement(),
            policy: self.device_policy(),
            ..Request::default()
        })
    }

    /// The policy for an input that is on another device.
    pub fn device_policy(&self) -> Policy {
        self.settings.lock().policy
    }

    /// Sets the device policy, at any time. `None` restores `silent`.
    pub fn set_device_policy(&self, policy: Option<Policy>) {
        self.settings.lock().policy = policy.unwrap_or_default();
    }

    /// Whether a request that nothing matches may be placed on another device of its task.
    pub fn soft_placement(&self) -> bool {
        self.settings.lock().soft_placement
    }

    /// Enables or disables soft placement, at any time.
    pub fn set_soft_placement(&self, enabled: bool) {
        self.settings.lock().soft_placement = enabled;
    }

    /// Whether each placement is written to stderr.
    pub fn log_device_placement(&self) -> bool {
        self.settings.lock().log_device_placement
    }

    /// Enables or disables placement logging, at any time.
    pub fn set_log_device_placement(&self, enabled: bool) {
        self.settings.lock().log_device_placement = enabled;
    }

    /// The number of CPU devices that this machine lists.
    pub fn logical_cpu_count(&self) -> u32 {
        self.settings.lock().logical_cpu_count
    }

    /// Sets the number of CPU devices that this machine lists, before first use.
    pub fn set_logical_cpu_count(&self, count: u32) -> Result<(), InputError> {
        if !(1..=limits::MAX_DEVICES).contains(&(count as usize)) {
            bail_input!(
                "number_out_of_range",
                "logical_cpu_count is {count}, not 1 to {}",
                limits::MAX_DEVICES
            );
        }
        self.set_startup_setting("logical_cpu_count", count, |settings| {
            &mut settings.logical_cpu_count
        })
    }

    /// 1 if this machine lists its CPU, and 0 if it hides it.
    pub fn visible_cpus(&self) -> u32 {
        self.settings.lock().visible_cpus
    }

    /// Hides this machine's one physical CPU with 0, or shows it with 1, before first use.
    pub fn set_visible_cpus(&self, count: u32) -> Result<(), InputError> {
        if count > 1 {
            bail_input!(
                "number_out_of_range",
                "visible_cpus is {count}, but a machine has one physical CPU device; see logical_cpu_count"
            );
        }
        self.set_startup_setting("visible_cpus", count, |settings| &mut settings.visible_cpus)
    }

    /// The per-task timeout of sessions that set none.
    pub fn operation_timeout(&self) -> Duration {
        self.settings.lock().operation_timeout
    }

    /// Sets the per-task timeout, before first use.
    pub fn set_operation_timeout(&self, timeout: Duration) -> Result<(), InputError> {
        check_timeout(timeout)?;
        self.set_startup_setting("operation_timeout_ms", timeout, |settings| {
            &mut settings.operation_timeout
        })
    }

    fn set_startup_setting<T: PartialEq>(
        &self,
        name: &str,
        value: T,
        get_field: fn(&mut Settings) -> &mut T,
    ) -> Result<(), InputError> {
        let mut settings = self.settings.lock();
        if settings.is_initialized && *get_field(&mut settings) != value {
            bail_input!(
                "already_initialised",
                "{name} cannot change after the first listing or placement"
            );
        }
        *get_field(&mut settings) = value;
        Ok(())
    }

    /// Applies the startup settings to `discovery`, and freezes them. A CPU count in `discovery`
    /// takes precedence over `logical_cpu_count`.
    pub fn apply_startup_settings(&self, mut discovery: Discovery) -> Discovery {
        let mut settings = self.settings.lock();
        settings.is_initialized = true;
        if !discovery
            .device_count
            .iter()
            .any(|(device_type, _)| device_type.eq_ignore_ascii_case("CPU"))
        {
            discovery.device_count.push(("CPU".into(), settings.logical_cpu_count));
        }
        discovery.hide_cpu |= settings.visible_cpus == 0;
        discovery
    }
}
