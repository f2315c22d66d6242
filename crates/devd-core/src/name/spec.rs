//! `DeviceSpec`: a device name in which any field may be unset.

use std::fmt;

use super::validate::{check_device_type, check_index, check_job, is_portable};
use crate::text::quote_input;
use crate::{InputError, Text, bail_input};

/// A device name in which any field may be unset.
///
/// ```
/// use devd_core::DeviceSpec;
///
/// let base: DeviceSpec = "/job:ps/gpu:1".parse()?;
/// let merged = base.merged(&DeviceSpec::default().with_task(Some(3))?);
/// assert_eq!(merged.to_string(), "/job:ps/task:3/device:GPU:1");
/// # Ok::<(), devd_core::InputError>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
pub struct DeviceSpec {
    pub(super) job: Option<Text>,
    pub(super) replica: Option<u32>,
    pub(super) task: Option<u32>,
    pub(super) device_type: Option<Text>,
    pub(super) device_index: Option<u32>,
}

impl DeviceSpec {
    /// The job, if set.
    pub fn job(&self) -> Option<&str> {
        self.job.as_deref()
    }

    /// The replica, if set.
    pub fn replica(&self) -> Option<u32> {
        self.replica
    }

    /// The task index, if set.
    pub fn task(&self) -> Option<u32> {
        self.task
    }

    /// The device type, if set.
    pub fn device_type(&self) -> Option<&str> {
        self.device_type.as_deref()
    }

    /// The device index, if set.
    pub fn device_index(&self) -> Option<u32> {
        self.device_index
    }

    /// Sets or clears the job.
    pub fn with_job(self, job: Option<&str>) -> Result<Self, InputError> {
        Ok(Self { job: job.map(check_job).transpose()?, ..self })
    }

    /// Sets or clears the replica.
    pub fn with_replica(self, replica: Option<i64>) -> Result<Self, InputError> {
        Ok(Self { replica: replica.map(check_index).transpose()?, ..self })
    }

    /// Sets or clears the task index.
    pub fn with_task(self, task: Option<i64>) -> Result<Self, InputError> {
        Ok(Self { task: task.map(check_index).transpose()?, ..self })
    }

    /// Sets or clears the device type. `cpu` and `gpu` become upper case.
    pub fn with_device_type(self, device_type: Option<&str>) -> Result<Self, InputError> {
        Ok(Self { device_type: device_type.map(check_device_type).transpose()?, ..self })
    }

    /// Sets or clears the device index.
    pub fn with_device_index(self, index: Option<i64>) -> Result<Self, InputError> {
        Ok(Self { device_index: index.map(check_index).transpose()?, ..self })
    }

    /// This name with its type and index unset.
    #[must_use]
    pub fn without_device(&self) -> Self {
        Self { device_type: None, device_index: None, ..self.clone() }
    }

    /// This name with every field that `overlay` sets replaced.
    #[must_use]
    pub fn merged(&self, overlay: &Self) -> Self {
        Self {
            job: overlay.job.as_ref().or(self.job.as_ref()).cloned(),
            replica: overlay.replica.or(self.replica),
            task: overlay.task.or(self.task),
            device_type: overlay.device_type.as_ref().or(self.device_type.as_ref()).cloned(),
            device_index: overlay.device_index.or(self.device_index),
        }
    }

    /// Fills unset fields from `/job:localhost/replica:0/task:0/device:CPU:0`.
    pub fn canonical(&self) -> Result<Self, InputError> {
        if let Some(device_type) = self.device_type()
            && device_type.bytes().any(|byte| byte.is_ascii_lowercase())
        {
            bail_input!(
                "type_not_upper",
                "device type {} in '{self}' must be all-caps",
                quote_input(device_type)
            );
        }
        let defaults = Self {
            job: Some("localhost".into()),
            replica: Some(0),
            task: Some(0),
            device_type: Some("CPU".into()),
            device_index: Some(0),
        };
        Ok(defaults.merged(self))
    }

    /// Whether the device type and index, where set, equal `device_type` and `index`.
    pub fn matches_device(&self, device_type: &str, index: u32) -> bool {
        self.device_index.is_none_or(|expected| expected == index)
            && self.device_type().is_none_or(|expected| expected == device_type)
    }

    /// Whether `name` has every field that this one sets, with the same value.
    pub fn matches(&self, name: &Self) -> bool {
        name.merged(self) == *name
    }

    /// Whether TensorFlow can parse this name. It aborts on one that it cannot parse.
    pub fn is_portable(&self) -> bool {
        [self.job(), self.device_type()].into_iter().flatten().all(is_portable)
    }
}

impl fmt::Display for DeviceSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(job) = &self.job {
            write!(f, "/job:{job}")?;
        }
        if let Some(replica) = self.replica {
            write!(f, "/replica:{replica}")?;
        }
        if let Some(task) = self.task {
            write!(f, "/task:{task}")?;
        }
        match (self.device_type(), self.device_index) {
            (None, None) => Ok(()),
            (Some(device_type), None) => write!(f, "/device:{device_type}:*"),
            (device_type, Some(index)) => {
                write!(f, "/device:{}:{index}", device_type.unwrap_or("*"))
            }
        }
    }
}
