//! Every parsed name, task id and address round-trips through its string form.
#![no_main]

use devd_core::{Address, DeviceSpec, TaskId};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(spec) = text.parse::<DeviceSpec>() {
        assert_eq!(spec.to_string().parse(), Ok(spec));
    }
    if let Ok(task) = text.parse::<TaskId>() {
        assert_eq!(task.to_string().parse(), Ok(task));
    }
    if let Ok(address) = text.parse::<Address>() {
        assert_eq!(address.to_string().parse(), Ok(address));
    }
});
