//! Parses a JSON document one value at a time, through a bounded buffer.
//!
//! A listing can exceed a gigabyte, so it cannot be read whole, and `serde_json::from_reader`
//! reads byte by byte. This module frames the outer containers and gives `serde_json` a slice.

use std::fmt::Display;
use std::io::Read;

use serde::de::DeserializeOwned;

use crate::text::{format_size, sanitize_text, truncate_text};
use crate::{InputError, bail_input, limits};

const MIN_READ_BYTES: usize = 256 << 10;

/// A zero-based location in the document.
#[derive(Clone, Copy, Default)]
pub(super) struct Location {
    line: usize,
    column: usize,
}

impl Location {
    fn advance(self, text: &str) -> Self {
        let Some(last_newline) = text.rfind('\n') else {
            return Self { column: self.column + text.len(), ..self };
        };
        let line = self.line + memchr::memchr_iter(b'\n', text.as_bytes()).count();
        Self { line, column: text.len() - last_newline - 1 }
    }
}

pub(super) struct JsonStream<R> {
    reader: R,
    /// Decodes UTF-8, or the encoding that a byte order mark names.
    decoder: encoding_rs::Decoder,
    undecoded: Vec<u8>,
    buffer: String,
    /// The location of `buffer[0]`.
    buffer_location: Location,
    /// The number of bytes of `buffer` that have been parsed.
    offset: usize,
    is_at_eof: bool,
}

impl<R: Read> JsonStream<R> {
    pub(super) fn new(reader: R) -> Self {
        Self {
            reader,
            decoder: encoding_rs::UTF_8.new_decoder(),
            undecoded: Vec::new(),
            buffer: String::new(),
            buffer_location: Location::default(),
            offset: 0,
            is_at_eof: false,
        }
    }

    /// Parses an object. `read_field` must consume the value of the field that it is given.
    pub(super) fn read_object(
        &mut self,
        mut read_field: impl FnMut(&mut Self, &str) -> Result<(), InputError>,
    ) -> Result<(), InputError> {
        self.read_container(b'{', b'}', |stream| {
            let name: String = stream.read_value("field name")?;
            stream.expect_token(b':')?;
            read_field(stream, &name)
        })
    }

    /// Parses an array. `read_element` must consume one value.
    pub(super) fn read_array(
        &mut self,
        read_element: impl FnMut(&mut Self) -> Result<(), InputError>,
    ) -> Result<(), InputError> {
        self.read_container(b'[', b']', read_element)
    }

    /// Parses the next value. Errors refer to it as `path`.
    pub(super) fn read_value<T: DeserializeOwned>(
        &mut self,
        path: impl Display,
    ) -> Result<T, InputError> {
        self.peek_token()?;
        loop {
            let text = &self.buffer[self.offset..];
            let mut values = serde_json::Deserializer::from_str(text).into_iter();
            // The end of the buffer may have truncated the value, or a number within it.
            let is_final = self.is_at_eof || text.len() > limits::MAX_LISTING_TASK_BYTES;
            match values.next() {
                Some(Ok(value)) if self.is_at_eof || values.byte_offset() < text.len() => {
                    self.offset += values.byte_offset();
                    return Ok(value);
                }
                _ if !is_final => self.fill_buffer()?,
                Some(Err(error)) if self.is_at_eof || !error.is_eof() => {
                    return Err(describe_error::<T>(
                        &error,
                        text,
                        self.get_location(),
                        &path.to_string(),
                    ));
                }
                None => return Err(self.create_syntax_error("a value")),
                Some(_) => bail_input!(
                    "too_large",
                    "{path} exceeds the limit of {}",
                    format_size(limits::MAX_LISTING_TASK_BYTES as u64)
                ),
            }
        }
    }

    pub(super) fn expect_eof(&mut self) -> Result<(), InputError> {
        match self.peek_token()? {
            None => Ok(()),
            Some(_) => Err(self.create_syntax_error("the end of the input")),
        }
    }

    /// Skips whitespace, and returns the next byte without consuming it.
    pub(super) fn peek_token(&mut self) -> Result<Option<u8>, InputError> {
        loop {
            let text = self.buffer[self.offset..].trim_ascii_start();
            self.offset = self.buffer.len() - text.len();
            if !text.is_empty() || self.is_at_eof {
                return Ok(text.bytes().next());
            }
            self.fill_buffer()?;
        }
    }

    fn read_container(
        &mut self,
        open: u8,
        close: u8,
        mut read_item: impl FnMut(&mut Self) -> Result<(), InputError>,
    ) -> Result<(), InputError> {
        self.expect_token(open)?;
        if self.consume_token(close)? {
            return Ok(());
        }
        loop {
            read_item(self)?;
            if !self.consume_token(b',')? {
                return self.expect_token(close);
            }
        }
    }

    fn consume_token(&mut self, token: u8) -> Result<bool, InputError> {
        let is_present = self.peek_token()? == Some(token);
        self.offset += usize::from(is_present);
        Ok(is_present)
    }

    fn expect_token(&mut self, token: u8) -> Result<(), InputError> {
        let is_present = self.consume_token(token)?;
        is_present.ok_or_else(|| self.create_syntax_error(format_args!("`{}`", char::from(token))))
    }

    /// Discards the parsed text, and at least doubles the unparsed text unless the input ends.
    fn fill_buffer(&mut self) -> Result<(), InputError> {
        self.buffer_location = self.get_location();
        self.buffer.drain(..std::mem::take(&mut self.offset));
        let read_size = self.buffer.len().max(MIN_READ_BYTES);
        self.undecoded.clear();
        let byte_count = (&mut self.reader)
            .take(read_size as u64)
            .read_to_end(&mut self.undecoded)
            .map_err(|error| InputError::new("unreadable", format!("cannot read it: {error}")))?;
        self.is_at_eof = byte_count < read_size;
        // With this capacity the decoder consumes all of its input.
        self.buffer.reserve(self.decoder.max_utf8_buffer_length(byte_count).unwrap_or_default());
        let _ = self.decoder.decode_to_string(&self.undecoded, &mut self.buffer, self.is_at_eof);
        Ok(())
    }

    fn get_location(&self) -> Location {
        self.buffer_location.advance(&self.buffer[..self.offset])
    }

    fn create_syntax_error(&self, expected: impl Display) -> InputError {
        let Location { line, column } = self.get_location();
        let message =
            format!("invalid JSON: expected {expected} at line {} column {}", line + 1, column + 1);
        InputError::new("invalid_json", message)
    }
}

/// Describes the `error` of parsing `text` as a `T`, with the path of the offending field.
/// `text` starts at `start`, and is the value at `path`.
pub(super) fn describe_error<T: DeserializeOwned>(
    error: &serde_json::Error,
    text: &str,
    start: Location,
    path: &str,
) -> InputError {
    let message = error.to_string();
    let cause = message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause);
    let column = error.column() + if error.line() == 1 { start.column } else { 0 };
    let detail = format!(
        "{} at line {} column {column}",
        truncate_text(cause, 300),
        start.line + error.line()
    );
    let error = if error.is_data() {
        // Tracking paths is slow, so it takes a second pass that only errors pay for.
        let deserializer = &mut serde_json::Deserializer::from_str(text);
        let field = serde_path_to_error::deserialize::<_, T>(deserializer).err();
        let field = field.map(|error| error.path().to_string()).unwrap_or_default();
        match truncate_text(format!("{path}.{field}").trim_matches('.'), 200) {
            path if path.is_empty() => detail,
            path => format!("{path}: {detail}"),
        }
    } else {
        format!("invalid JSON: {detail}")
    };
    InputError::new("invalid_json", sanitize_text(&error))
}
