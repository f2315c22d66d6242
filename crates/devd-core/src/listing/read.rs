//! Parses a saved listing.

use std::io::Read;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::json_stream::JsonStream;
use super::json_task::JsonTask;
use super::json_value::{parse_bool, parse_from_str, parse_integer, parse_text};
use super::memory::MemoryBudget;
use super::model::Listing;
use super::task::Task;
use super::write::FORMAT_VERSION;
use crate::text::{quote_input, sanitize_text};
use crate::{InputError, TaskId, Text, bail_input, hostlist};

const EXPECTED_FORMAT: &str = "the output of `devd list -o json`";

impl Listing {
    /// Parses the output of `devd list -o json`. Only `name` is required of a task or a device.
    pub fn from_json(text: &str) -> Result<Self, InputError> {
        Self::from_json_reader(text.as_bytes())
    }

    /// Like [`Self::from_json`], but holds the source text of only one task at a time.
    pub fn from_json_reader(reader: impl Read) -> Result<Self, InputError> {
        let mut stream = JsonStream::new(reader);
        if stream.peek_token()? != Some(b'{') {
            bail_input!("wrong_shape", "it is not a JSON object; expected {EXPECTED_FORMAT}");
        }
        let mut listing = Self::default();
        let (mut tasks, mut request_error) = (None, None);
        stream.read_object(|stream, field| {
            match field {
                "version" => check_version(stream.read_value(field)?)?,
                "dynamic" => {
                    listing.dynamic = stream.read_value::<BoolField>(field)?.0 == Some(true)
                }
                "master" => listing.own = stream.read_value::<TaskIdField>(field)?.0,
                "cluster_error" => {
                    listing.cluster_error = stream.read_value::<TextField>(field)?.into_sanitized()
                }
                "error" => request_error = stream.read_value::<TextField>(field)?.into_sanitized(),
                "tasks" if tasks.is_some() => {
                    bail_input!("duplicate_key", "\"tasks\" appears twice")
                }
                "tasks" => tasks = Some(read_tasks(stream)?),
                _ => _ = stream.read_value::<IgnoredAny>(quote_input(field))?,
            }
            Ok(())
        })?;
        stream.expect_eof()?;
        match (tasks, request_error) {
            (None, _) => {
                bail_input!("wrong_shape", "it has no \"tasks\"; expected {EXPECTED_FORMAT}")
            }
            (Some(tasks), Some(error)) if tasks.is_empty() => {
                bail_input!("no_tasks", "it has no tasks, because `devd list` failed: {error}")
            }
            (Some(tasks), _) => Ok(Self { tasks: Self::new(tasks)?.tasks, ..listing }),
        }
    }
}

#[derive(Deserialize)]
#[serde(transparent)]
struct VersionField(#[serde(deserialize_with = "parse_integer")] Option<u64>);

#[derive(Deserialize)]
#[serde(transparent)]
struct BoolField(#[serde(deserialize_with = "parse_bool")] Option<bool>);

#[derive(Deserialize)]
#[serde(transparent)]
struct TaskIdField(#[serde(deserialize_with = "parse_from_str")] Option<TaskId>);

#[derive(Deserialize)]
#[serde(transparent)]
struct TextField(#[serde(deserialize_with = "parse_text")] Option<Text>);

impl TextField {
    fn into_sanitized(self) -> Option<Text> {
        self.0.as_deref().map(sanitize_text)
    }
}

fn check_version(VersionField(version): VersionField) -> Result<(), InputError> {
    if let Some(version) = version.filter(|&version| version != FORMAT_VERSION) {
        bail_input!(
            "unknown_version",
            "the listing has format version {version}; this devd reads version {FORMAT_VERSION}"
        );
    }
    Ok(())
}

fn read_tasks(stream: &mut JsonStream<impl Read>) -> Result<Vec<Task>, InputError> {
    if stream.peek_token()? != Some(b'[') {
        bail_input!("wrong_shape", "\"tasks\" is not a list; expected {EXPECTED_FORMAT}");
    }
    let (mut tasks, mut budget) = (Vec::<Task>::new(), MemoryBudget::default());
    stream.read_array(|stream| {
        let index = tasks.len();
        hostlist::check_host_count(index as u64 + 1)?;
        let mut json: JsonTask = stream.read_value(format_args!("tasks[{index}]"))?;
        let Some(id) = json.name.take() else {
            bail_input!("wrong_shape", "tasks[{index}] has no \"name\"");
        };
        let mut task = json
            .into_task(id.clone())
            .map_err(|error| error.with_context(format_args!("task {id}")))?;
        let previous = tasks.last().map(|task| &*task.inventory);
        budget.compact_and_charge(Arc::make_mut(&mut task.inventory), previous)?;
        tasks.push(task);
        Ok(())
    })?;
    Ok(tasks)
}
