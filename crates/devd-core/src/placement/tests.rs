//! Tests of placement. The end-to-end suite compares it with TensorFlow's recorded results.

use std::assert_matches;
use std::cmp::Reverse;

use proptest::prelude::*;

use super::error::{NoMatchError, PlacementError, UndecidedError};
use super::request::Request;
use crate::Listing;
use crate::arbitrary::generate_listing;
use crate::policy::Input;

/// `worker/1` is down. The other tasks have a CPU, a GPU and a failed GPU.
fn create_listing() -> Listing {
    let devices =
        r#"[{"name": "/cpu:0"}, {"name": "/gpu:0"}, {"name": "/gpu:1", "health": "failed"}]"#;
    Listing::from_json(&format!(
        r#"{{"tasks": [{{"name": "worker/0", "devices": {devices}}},
            {{"name": "worker/1", "state": "refused"}}, {{"name": "worker/2", "devices": {devices}}}]}}"#
    ))
    .unwrap()
}

fn create_request(spec: &str) -> Request {
    Request { spec: spec.parse().unwrap(), ..Request::default() }
}

#[test]
fn a_missing_task_blocks_placement_only_if_it_could_win() {
    let placement = create_request("/gpu:0").place(&create_listing()).unwrap();
    assert_eq!(placement.device.to_string(), "/job:worker/replica:0/task:0/device:GPU:0");

    let from = Some("worker/1".parse().unwrap());
    for request in [create_request(""), Request { from, ..create_request("/gpu:0") }] {
        let Err(PlacementError::Undecided(error)) = request.place(&create_listing()) else {
            panic!("expected an undecided placement for {request:?}");
        };
        assert_matches!(*error, UndecidedError::Device { ref missing_tasks, .. } if missing_tasks.len() == 1);
    }
}

#[test]
fn a_failed_device_matches_only_through_soft_placement_on_the_same_task() {
    let request = create_request("/task:2/gpu:1");
    assert_eq!(
        request.place(&create_listing()).unwrap_err().to_string(),
        "no device matches '/task:2/device:GPU:1'; there are: worker/2 [CPU:0, GPU:0, GPU:1 (failed)]"
    );
    let placement = Request { soft: true, ..request }.place(&create_listing()).unwrap();
    assert_eq!(placement.device.to_string(), "/job:worker/replica:0/task:2/device:GPU:0");
    assert!(placement.relaxed);
}

#[test]
fn an_input_must_be_on_a_usable_device_of_a_task_that_is_up() {
    let verify_input = |device: &str| {
        let inputs = vec![Input { device: device.parse().unwrap(), dtype: "int32".into() }];
        let request = Request { inputs, ..create_request("/task:0") };
        let placement = request.place(&create_listing()).unwrap();
        let filters = request.create_reference_filters(&placement);
        request.verify_references(&placement, &create_listing().apply_filters(&filters))
    };
    assert_eq!(verify_input("/task:2/gpu:0"), Ok(()));
    assert_matches!(verify_input("/task:1"), Err(PlacementError::Undecided(_)));
    let device = "/job:worker/replica:0/task:0/device:GPU:1".parse().unwrap();
    assert_eq!(verify_input("/gpu:1"), Err(NoMatchError::Input { device }.into()));
}

proptest! {
    #[test]
    fn the_selected_device_has_the_highest_priority_and_then_the_smallest_name(mut listing in generate_listing()) {
        listing.tasks.retain(|task| task.is_up());
        // Random priorities never tie.
        for task in &mut listing.tasks {
            let devices = &mut std::sync::Arc::make_mut(&mut task.inventory).devices;
            devices.iter_mut().for_each(|device| device.priority %= 2);
        }
        let usable = listing.devices().filter(|device| device.is_usable());
        let expected = usable.min_by_key(|device| (Reverse(device.priority), device.to_string()));
        let actual = Request::default().place(&listing).ok();
        prop_assert_eq!(actual.map(|placement| placement.device), expected.map(|device| device.spec()));
    }
}
