//! The error type for invalid input.

use std::error::Error;
use std::fmt::{self, Display};
use std::sync::Arc;

/// Invalid input. The message quotes the value and states what was expected.
///
/// The message includes the text of the [`source`](Error::source), which equality ignores.
#[derive(Clone, Debug)]
pub struct InputError {
    kind: &'static str,
    message: String,
    source: Option<Arc<dyn Error + Send + Sync>>,
}

impl InputError {
    /// Creates an error of the given `kind`.
    pub fn new(kind: &'static str, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), source: None }
    }

    /// A stable identifier, such as `invalid_address`.
    pub fn kind(&self) -> &'static str {
        self.kind
    }

    /// Prefixes the message with the location of the error: a file, line, variable or entry.
    #[must_use]
    pub fn with_context(self, context: impl Display) -> Self {
        Self { message: format!("{context}: {}", self.message), ..self }
    }

    /// Records the error that caused this one.
    #[must_use]
    pub fn with_source(self, source: impl Error + Send + Sync + 'static) -> Self {
        Self { source: Some(Arc::new(source)), ..self }
    }
}

impl Display for InputError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// Not derived: `thiserror` would return the `Arc`, which cannot be downcast to the cause.
impl Error for InputError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(self.source.as_deref()?)
    }
}

impl PartialEq for InputError {
    fn eq(&self, other: &Self) -> bool {
        self.kind == other.kind && self.message == other.message
    }
}

impl Eq for InputError {}

/// Returns early with an [`InputError`] of the given kind and formatted message.
#[macro_export]
macro_rules! bail_input {
    ($kind:literal, $($message:tt)+) => {
        return Err($crate::InputError::new($kind, format!($($message)+)).into())
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn context_preserves_the_kind_and_the_source() {
        let cause = std::io::Error::from(std::io::ErrorKind::NotFound);
        let error = InputError::new("unreadable", "bad").with_source(cause).with_context("line 2");
        assert_eq!(error, InputError::new("unreadable", "line 2: bad"));
        assert!(error.source().unwrap().is::<std::io::Error>());
    }
}
