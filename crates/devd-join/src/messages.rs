//! The contents of the protocol's messages. Everything that is decoded is validated here.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use devd_core::check::Check;
use devd_core::name::check_job;
use devd_core::text::{format_size, sanitize_text};
use devd_core::{Address, InputError, Inventory, Text, bail_input, limits};
use devd_proto::convert::{self, from_unix_ms, to_unix_ms};
use devd_proto::v1::{self, rank_message, rank_report};
use prost::Message;

/// The data in one `ReportChunk`. The server buffers no larger message for any client, so one
/// that has not authenticated cannot take the memory that the ranks need.
const CHUNK_BYTES: usize = 15 << 10;

/// The result that all ranks share.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    /// Whether the check passed.
    pub ok: bool,
    /// One line that describes a failure. Empty for a pass.
    pub summary: Text,
}

/// What a process states about itself on each of its streams.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Registration {
    /// Distinguishes a reconnection from another process with the same rank.
    pub process_id: u64,
    pub rank: u32,
    pub size: u32,
    pub job: Text,
    pub host: Text,
    pub entry: Option<Address>,
}

impl Registration {
    pub(crate) fn encode(&self) -> rank_message::Body {
        rank_message::Body::Registration(rank_message::Registration {
            process_id: self.process_id,
            rank: self.rank,
            size: self.size,
            job: self.job.to_string(),
            host: self.host.to_string(),
            entry: self.entry.as_ref().map(ToString::to_string),
        })
    }

    pub(crate) fn decode(message: rank_message::Registration) -> Result<Self, InputError> {
        let rank_message::Registration { process_id, rank, size, job, host, entry } = message;
        if rank >= size || size as usize > limits::MAX_TASKS {
            bail_input!("invalid_rank", "rank {rank} of size {size} is out of range");
        }
        let entry = entry.map(|entry| entry.parse()).transpose()?;
        Ok(Self {
            process_id,
            rank,
            size,
            job: check_job(&job)?,
            host: sanitize_text(&host),
            entry,
        })
    }
}

/// A rank's own `--expect` and `--require`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Expectations {
    pub expect: Vec<(Text, u32)>,
    /// The source text of each selector.
    pub require: Vec<String>,
}

impl Expectations {
    pub(crate) fn from_check(check: &Check) -> Self {
        let require = check.require.iter().map(|selector| selector.source().into());
        Self { expect: check.expect.clone(), require: require.collect() }
    }
}

/// What one rank observed.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct RankReport {
    pub inventory: Arc<Inventory>,
    pub probed_at: Option<SystemTime>,
    /// The time from the end of the probes to the sending of this report.
    pub age: Duration,
    pub expectations: Expectations,
    /// Why the rank cannot bind a port that the job needs.
    pub port_error: Option<Text>,
}

impl RankReport {
    pub(crate) fn encode(&self) -> Vec<rank_message::Body> {
        let Expectations { expect, require } = &self.expectations;
        let encode_expectation = |(device_type, count): &(Text, u32)| rank_report::Expectation {
            r#type: device_type.to_string(),
            count: *count,
        };
        let message = v1::RankReport {
            task: Some(v1::Task {
                probed_at_unix_ms: self.probed_at.map(to_unix_ms),
                ..convert::task::encode_inventory(&self.inventory)
            }),
            age_ms: self.age.as_millis() as u64,
            expect: expect.iter().map(encode_expectation).collect(),
            require: require.clone(),
            port_error: self.port_error.as_deref().map(String::from),
        };
        let bytes = message.encode_to_vec();
        let chunk_count = bytes.len().div_ceil(CHUNK_BYTES);
        let chunks = bytes.chunks(CHUNK_BYTES).zip(1..).map(|(data, number)| {
            rank_message::ReportChunk { data: data.into(), is_last: number == chunk_count }
        });
        chunks.map(rank_message::Body::ReportChunk).collect()
    }

    fn decode(bytes: &[u8]) -> Result<Self, InputError> {
        let message = v1::RankReport::decode(bytes)
            .map_err(|error| InputError::new("wrong_shape", error.to_string()))?;
        let Some(task) = message.task else { bail_input!("wrong_shape", "the report has no task") };
        let expect = message.expect.iter().map(|entry| (sanitize_text(&entry.r#type), entry.count));
        Ok(Self {
            probed_at: task.probed_at_unix_ms.and_then(from_unix_ms),
            inventory: Arc::new(convert::task::decode_inventory(task)?),
            age: Duration::from_millis(message.age_ms),
            expectations: Expectations { expect: expect.collect(), require: message.require },
            port_error: message.port_error.as_deref().map(sanitize_text),
        })
    }
}

/// Reassembles the reports of one stream.
#[derive(Default)]
pub(crate) struct ReportDecoder(Vec<u8>);

impl ReportDecoder {
    /// Returns the report if `chunk` completes it.
    pub(crate) fn push_chunk(
        &mut self,
        chunk: rank_message::ReportChunk,
    ) -> Result<Option<RankReport>, InputError> {
        if self.0.len() + chunk.data.len() > limits::MAX_REPLY_BYTES {
            let limit = format_size(limits::MAX_REPLY_BYTES as u64);
            bail_input!("too_large", "the report is over the limit of {limit}");
        }
        self.0.extend(chunk.data);
        chunk.is_last.then(|| RankReport::decode(&std::mem::take(&mut self.0))).transpose()
    }
}

#[cfg(test)]
mod tests {
    use devd_core::TaskId;

    use super::*;

    #[test]
    fn a_report_of_any_size_below_the_limit_survives_a_round_trip() {
        for (selector_bytes, is_valid) in
            [(0, true), (CHUNK_BYTES, true), (1 << 19, true), (1 << 20, false)]
        {
            let inventory =
                Inventory { started_as: Some(TaskId::localhost()), ..Inventory::default() };
            let report = RankReport {
                inventory: Arc::new(inventory),
                probed_at: from_unix_ms(7),
                age: Duration::from_secs(3),
                expectations: Expectations {
                    expect: vec![("GPU".into(), 8)],
                    require: vec!["x".repeat(selector_bytes)],
                },
                port_error: Some("in use".into()),
            };
            let mut decoder = ReportDecoder::default();
            let decoded = report.encode().into_iter().try_fold(None, |_, body| match body {
                rank_message::Body::ReportChunk(chunk) => decoder.push_chunk(chunk),
                other => panic!("{other:?}"),
            });
            assert_eq!(decoded.ok().flatten(), is_valid.then_some(report));
        }
    }

    #[test]
    fn a_registration_must_have_a_rank_below_its_size() {
        let is_valid = [(0, 1), (1, 1), (0, 0), (0, u32::MAX)].map(|(rank, size)| {
            let message =
                rank_message::Registration { rank, size, job: "w".into(), ..Default::default() };
            Registration::decode(message).is_ok()
        });
        assert_eq!(is_valid, [true, false, false, false]);
    }
}
