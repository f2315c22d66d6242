use std::num::NonZeroU64;

use proptest::prelude::*;

use super::*;
use crate::{Filters, State, Value};

/// A task's GPUs by free memory, or `None` if it is down.
type TaskModel = Option<Vec<u64>>;

fn create_task(index: u32, model: &TaskModel) -> Task {
    let id = TaskId::new("worker", index).unwrap();
    let Some(gpus) = model else { return Task::down(id, None, State::Refused, "down".into()) };
    let create_gpu = |(index, &free_bytes)| Device {
        index,
        incarnation: NonZeroU64::new(1),
        memory_free_bytes: Some(free_bytes),
        ..Device::new("GPU")
    };
    let devices = (0..).zip(gpus).map(create_gpu).collect();
    Task::up(id, None, Arc::new(Inventory { devices, ..Inventory::default() }))
}

fn create_listing(models: &[TaskModel]) -> Arc<Listing> {
    let tasks = (0..).zip(models).map(|(index, model)| create_task(index, model));
    Arc::new(Listing::new(tasks.collect()).unwrap())
}

fn create_query(filters: &[&str], selector: &str) -> DeviceQuery {
    DeviceQuery {
        filters: Filters::parse(filters).unwrap(),
        selector: Some(selector.parse().unwrap()),
    }
}

fn summarize(listing: &Listing) -> Vec<(String, State, Vec<String>)> {
    let get_names = |task: &Task| task.devices().map(|device| device.to_string()).collect();
    listing.tasks.iter().map(|task| (task.id.to_string(), task.state, get_names(task))).collect()
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn replaying_the_changes_in_parts_gives_the_queried_listing(
        history in prop::collection::vec(
            prop::collection::vec(prop::option::of(prop::collection::vec(0..4u64, 0..4)), 0..6),
            1..6,
        ),
        filters in prop::sample::subsequence(vec!["/task:1", "/gpu:0", "/task:3/gpu:1"], 0..3),
        max_devices in 1..8usize,
    ) {
        let query = create_query(&filters, "device.memory_free_bytes > 1");
        let mut differ = ListingDiffer::new(query.clone());
        let mut replayed = Listing::default();
        for models in &history {
            let listing = create_listing(models);
            let mut has_changes = differ.start_batch(listing.clone());
            while has_changes {
                let changes = differ.take_changes(max_devices).unwrap();
                match changes.as_slice() {
                    [Change::Snapshot(part)] => replayed.tasks.extend(part.tasks.clone()),
                    _ => replayed.replay(changes),
                }
                has_changes = differ.has_pending_tasks();
            }
            prop_assert_eq!(summarize(&replayed), summarize(&query.apply(listing).unwrap()));
        }
    }
}

#[test]
fn only_changed_tasks_are_pending_and_the_listing_is_not_copied() {
    let listing = create_listing(&vec![Some(vec![1, 2]); 100]);
    let mut differ = ListingDiffer::new(create_query(&[], "device.index == 1"));
    differ.advance(listing.clone()).unwrap();
    assert!(Arc::ptr_eq(differ.current.as_ref().unwrap(), &listing));

    let mut changed = Listing::clone(&listing);
    changed.tasks[7] = create_task(7, &None);
    assert!(differ.start_batch(Arc::new(changed)));
    assert_eq!(differ.pending.len(), 1);
    differ.take_changes(1).unwrap();
    assert_eq!(Arc::strong_count(&listing), 1);
}

#[test]
fn an_attribute_that_changes_type_removes_the_device_and_does_not_end_the_watch() {
    let with_temperature = |value: Value| {
        let mut listing = Arc::unwrap_or_clone(create_listing(&[Some(vec![1])]));
        Arc::make_mut(&mut listing.tasks[0].inventory).devices[0].attributes.set("temp", value);
        Arc::new(listing)
    };
    let mut differ = ListingDiffer::new(create_query(&[], "device.attributes.temp > 80"));
    differ.advance(with_temperature(Value::Int(90))).unwrap();
    std::assert_matches!(
        differ.advance(with_temperature("n/a".into())).unwrap().as_slice(),
        [Change::Device(EventKind::DeviceRemoved, ..), Change::Task(EventKind::TaskChanged, task)]
            if task.inventory.notes[0].contains("GPU:0")
    );
}
