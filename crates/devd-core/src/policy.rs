//! Device policies, which decide whether an input may be copied to its operation's device.

use crate::string_enum::string_enum;
use crate::text::quote_input;
use crate::{DeviceSpec, TaskId};

string_enum! {
    /// The policy for an input that is not on its operation's device.
    #[derive(Default)]
    Policy, "device policy" {
        /// Copy the input.
        #[default]
        Silent = "silent",
        /// Copy the input, with a warning.
        Warn = "warn",
        /// Copy an `int32` input, and reject any other.
        SilentForInt32 = "silent_for_int32",
        /// Reject the input.
        Explicit = "explicit",
    }
}

string_enum! {
    /// A policy's decision for one input.
    Decision, "decision" {
        /// The input is already on the operation's device.
        NoCopy = "no_copy",
        /// The input is copied.
        Copy = "copy",
        /// The input is copied, and the client should log a warning.
        CopyAndWarn = "copy_and_warn",
    }
}

/// One input of an operation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Input {
    /// The input's device. Job, replica and task default to the operation's, and the type and
    /// index to `CPU:0`.
    pub device: DeviceSpec,
    /// The element type, such as `float32`.
    pub dtype: String,
}

impl Input {
    /// Returns the input's full device name, for an operation on `op_device`.
    pub fn resolve_device(&self, op_device: &DeviceSpec) -> DeviceSpec {
        let defaults = TaskId::localhost().device("CPU", 0);
        defaults.merged(&op_device.without_device()).merged(&self.device)
    }
}

/// A policy forbids copying an input to its operation's device.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "Tensors on conflicting devices: the operation runs on {op_device}, but its {} input is on {input_device}, and the policy '{policy}' forbids the copy",
    quote_input(dtype)
)]
pub struct ConflictError {
    /// The policy that forbids the copy.
    pub policy: Policy,
    /// The operation's device.
    pub op_device: DeviceSpec,
    /// The input's device.
    pub input_device: DeviceSpec,
    /// The input's element type.
    pub dtype: String,
}

impl Policy {
    /// Applies the policy to one input of the operation `op`, which runs on `op_device`.
    pub fn decide(
        self,
        op: &str,
        op_device: &DeviceSpec,
        input: &Input,
    ) -> Result<Decision, Box<ConflictError>> {
        let input_device = input.resolve_device(op_device);
        match self {
            _ if input_device == *op_device => Ok(Decision::NoCopy),
            Self::Silent => Ok(Decision::Copy),
            Self::Warn => Ok(Decision::CopyAndWarn),
            _ if matches!(op, "Identity" | "IdentityN") => Ok(Decision::Copy),
            Self::SilentForInt32 if input.dtype == "int32" => Ok(Decision::Copy),
            policy => Err(Box::new(ConflictError {
                policy,
                op_device: op_device.clone(),
                input_device,
                dtype: input.dtype.clone(),
            })),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Decision::{Copy, CopyAndWarn, NoCopy};
    use super::*;

    #[test]
    fn each_policy_follows_the_documented_table() {
        let op_device = "/job:worker/replica:0/task:1/device:GPU:0".parse().unwrap();
        for (policy, expected) in [
            (Policy::Silent, [Some(Copy); 3]),
            (Policy::Warn, [Some(CopyAndWarn); 3]),
            (Policy::SilentForInt32, [Some(Copy), None, Some(Copy)]),
            (Policy::Explicit, [None, None, Some(Copy)]),
        ] {
            let decide = |op, device: &str, dtype: &str| {
                let input = Input { device: device.parse().unwrap(), dtype: dtype.into() };
                policy.decide(op, &op_device, &input).ok()
            };
            let cases = [("Add", "int32"), ("Add", "float32"), ("Identity", "float32")];
            assert_eq!(cases.map(|(op, dtype)| decide(op, "", dtype)), expected, "{policy}");
            assert_eq!(decide("Add", "/gpu:0", "float32"), Some(NoCopy));
        }
    }
}
