//! Framing, chunking and timestamps, which all messages share.

use std::time::{Duration, SystemTime};

use bytes::{BufMut, Bytes};
use prost::Message;

/// A streamed message is closed once it passes this size, far below gRPC's default limit of 4 MiB.
const CHUNK_BYTES: usize = 256 << 10;
/// The start of year 10000, which RFC 3339 cannot write.
const MAX_UNIX_MS: u64 = 253_402_300_800_000;

/// Milliseconds since the Unix epoch.
pub fn to_unix_ms(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_millis() as u64)
}

/// A time from the wire, unless it is out of range.
pub fn from_unix_ms(ms: u64) -> Option<SystemTime> {
    (ms < MAX_UNIX_MS).then(|| SystemTime::UNIX_EPOCH + Duration::from_millis(ms))
}

/// One uncompressed gRPC message, prefix included, whose body `write` appends.
pub fn encode_frame(write: impl FnOnce(&mut Vec<u8>)) -> Bytes {
    let mut buffer = vec![0; 5];
    write(&mut buffer);
    let length = (buffer.len() - 5) as u32;
    (&mut buffer[1..5]).put_u32(length);
    buffer.into_boxed_slice().into()
}

/// Takes items until they fill a message.
fn take_chunk<M: Message>(items: &mut impl Iterator<Item = M>) -> Vec<M> {
    let (mut chunk, mut byte_count) = (Vec::new(), 0);
    while byte_count < CHUNK_BYTES
        && let Some(item) = items.next()
    {
        byte_count += item.encoded_len() + 4;
        chunk.push(item);
    }
    chunk
}

/// Splits items into at least one chunk, lazily, each with whether more follow.
pub(super) fn split_into_chunks<M: Message>(
    items: impl Iterator<Item = M>,
) -> impl Iterator<Item = (Vec<M>, bool)> {
    let (mut items, mut more) = (items.peekable(), true);
    std::iter::from_fn(move || {
        more.then(|| {
            let chunk = take_chunk(&mut items);
            more = items.peek().is_some();
            (chunk, more)
        })
    })
}
