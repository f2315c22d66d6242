//! Round-trip tests of the task conversions.

#[path = "../../../../devd-core/src/arbitrary.rs"]
mod arbitrary;

use devd_core::*;
use proptest::prelude::*;
use prost::Message;

use crate::v1;

proptest! {
    #[test]
    fn a_task_survives_a_round_trip(task in arbitrary::generate_task()) {
        let bytes = super::encode_task(&task).encode_to_vec();
        prop_assert_eq!(super::decode_task(v1::Task::decode(&*bytes).unwrap()).unwrap(), task);
    }
}
