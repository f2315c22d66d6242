//! Listings and their changes, as streams of messages.

use std::sync::Arc;
use std::time::SystemTime;

use devd_core::event::Change;
use devd_core::text::sanitize_text;
use devd_core::{InputError, Listing, NamedDevice, Task, bail_input, limits};

use super::encoding::{split_into_chunks, to_unix_ms};
use super::task;
use crate::v1::{self, event::Subject};

/// The messages of `listing`, each built on demand, with whether more follow.
pub fn encode_listing(
    listing: Arc<Listing>,
) -> impl Iterator<Item = (v1::ListDevicesResponse, bool)> + Send {
    let header = v1::ListDevicesResponse {
        tasks: Vec::new(),
        dynamic: listing.dynamic,
        own: listing.own.as_ref().map(ToString::to_string),
        cluster_error: listing.cluster_error.as_ref().map(ToString::to_string),
    };
    let tasks = (0..listing.tasks.len()).map(move |index| task::encode_task(&listing.tasks[index]));
    split_into_chunks(tasks)
        .map(move |(tasks, more)| (v1::ListDevicesResponse { tasks, ..header.clone() }, more))
}

/// Reassembles a listing from its messages.
#[derive(Default)]
pub struct ListingDecoder {
    tasks: Vec<Task>,
    /// The last message, without its tasks.
    header: v1::ListDevicesResponse,
}

impl ListingDecoder {
    /// Validates and adds one message.
    pub fn push(&mut self, mut message: v1::ListDevicesResponse) -> Result<(), InputError> {
        if self.tasks.len() + message.tasks.len() > limits::MAX_TASKS {
            bail_input!("too_many_hosts", "more tasks than the limit of {}", limits::MAX_TASKS);
        }
        for encoded in std::mem::take(&mut message.tasks) {
            self.tasks.push(task::decode_task(encoded)?);
        }
        self.header = message;
        Ok(())
    }

    /// The whole listing.
    pub fn finish(self) -> Result<Listing, InputError> {
        Ok(Listing {
            dynamic: self.header.dynamic,
            own: self.header.own.as_deref().map(str::parse).transpose()?,
            cluster_error: self.header.cluster_error.as_deref().map(sanitize_text),
            ..Listing::new(self.tasks)?
        })
    }
}

/// A snapshot's messages, or else those of events. With `has_more`, the batch continues after them.
pub fn encode_changes(
    changes: Vec<Change>,
    time: SystemTime,
    has_more: bool,
) -> Vec<v1::WatchDevicesResponse> {
    let create_message = |snapshot, events, more: bool| v1::WatchDevicesResponse {
        snapshot,
        events,
        more: more || has_more,
    };
    if let [Change::Snapshot(listing)] = changes.as_slice() {
        let parts = encode_listing(listing.clone());
        return parts.map(|(part, more)| create_message(Some(part), Vec::new(), more)).collect();
    }
    let encode_event = |change: &Change| {
        let (kind, id, subject) = match change {
            Change::Snapshot(_) => return None,
            Change::Task(kind, report) => {
                (kind, &report.id, Subject::Report(task::encode_task(report).into()))
            }
            Change::Device(kind, id, device) => {
                let device = task::encode_device(NamedDevice { task: id, device });
                (kind, id, Subject::Device(device.into()))
            }
        };
        Some(v1::Event {
            event: kind.to_string(),
            task: id.to_string(),
            time_unix_ms: to_unix_ms(time),
            subject: Some(subject),
        })
    };
    split_into_chunks(changes.iter().filter_map(encode_event))
        .map(|(events, more)| create_message(None, events, more))
        .collect()
}

/// Decodes and validates one event.
pub fn decode_change(event: v1::Event) -> Result<Change, InputError> {
    let kind = event.event.parse()?;
    match event.subject {
        Some(Subject::Report(report)) => Ok(Change::Task(kind, task::decode_task(*report)?)),
        Some(Subject::Device(device)) => {
            Ok(Change::Device(kind, event.task.parse()?, task::decode_device(*device)?.into()))
        }
        None => bail_input!("wrong_shape", "a {kind} event has neither a task nor a device"),
    }
}
