//! A JSON or YAML value that preserves duplicate keys, so that they can be rejected.

use std::collections::HashSet;
use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{Error as YamlError, UserMessageFormatter};

use crate::text::{quote_input, sanitize_text};
use crate::{InputError, Text, bail_input};

pub(super) enum DocumentValue {
    Null,
    Integer(i128),
    Float(f64),
    Bool,
    String(Text),
    List(Vec<Self>),
    Map(Vec<(Text, Self)>),
}

impl DocumentValue {
    pub(super) fn from_json(text: &str) -> Result<Self, InputError> {
        serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| {
            InputError::new("invalid_json", format!("invalid JSON: {error}")).with_source(error)
        })
    }

    pub(super) fn from_yaml(text: &str) -> Result<Self, InputError> {
        serde_saphyr::from_str(text).map_err(|error| {
            let cause = sanitize_text(&describe_yaml_error(error.without_snippet()));
            InputError::new("invalid_yaml", format!("invalid YAML: {cause}")).with_source(error)
        })
    }

    /// Returns the entries of a map with unique keys. `expected` describes the map in the error.
    pub(super) fn expect_map(&self, expected: &str) -> Result<&[(Text, Self)], InputError> {
        let Self::Map(entries) = self else { return Err(self.to_type_error(expected)) };
        let mut seen_keys = HashSet::with_capacity(entries.len());
        if let Some((key, _)) = entries.iter().find(|(key, _)| !seen_keys.insert(key)) {
            bail_input!("duplicate_key", "the key {} is given twice", quote_input(key));
        }
        Ok(entries)
    }

    /// Returns the value of a string. `expected` describes the string in the error.
    pub(super) fn expect_string(&self, expected: &str) -> Result<&str, InputError> {
        match self {
            Self::String(text) => Ok(text),
            _ => Err(self.to_type_error(expected)),
        }
    }

    /// The value under `key`, unless it is absent or null.
    pub(super) fn get(&self, key: &str) -> Option<&Self> {
        let Self::Map(entries) = self else { return None };
        let (_, value) = entries.iter().find(|(name, _)| name == key)?;
        (!matches!(value, Self::Null)).then_some(value)
    }

    pub(super) fn to_type_error(&self, expected: &str) -> InputError {
        InputError::new("wrong_shape", format!("expected {expected}, found {self}"))
    }
}

/// The parser's default messages name its own functions and options.
fn describe_yaml_error(error: &YamlError) -> String {
    match error {
        YamlError::MultipleDocuments { .. } => {
            "the file has several documents separated by '---', and a cluster spec is one".into()
        }
        YamlError::Budget { .. } => "the document is too large or too deeply nested".into(),
        _ => error.render_with_formatter(&UserMessageFormatter),
    }
}

impl fmt::Display for DocumentValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("null"),
            Self::Integer(number) => write!(f, "the number {number}"),
            Self::Float(number) => write!(f, "the number {number:?}"),
            Self::Bool => f.write_str("a boolean"),
            Self::String(text) => f.write_str(&quote_input(text)),
            Self::List(_) => f.write_str("a list"),
            Self::Map(_) => f.write_str("an object"),
        }
    }
}

impl<'de> Deserialize<'de> for DocumentValue {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(DocumentVisitor)
    }
}

struct DocumentVisitor;

impl<'de> Visitor<'de> for DocumentVisitor {
    type Value = DocumentValue;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a cluster spec")
    }

    fn visit_unit<E>(self) -> Result<DocumentValue, E> {
        Ok(DocumentValue::Null)
    }

    fn visit_bool<E>(self, _: bool) -> Result<DocumentValue, E> {
        Ok(DocumentValue::Bool)
    }

    fn visit_i64<E>(self, number: i64) -> Result<DocumentValue, E> {
        Ok(DocumentValue::Integer(number.into()))
    }

    fn visit_u64<E>(self, number: u64) -> Result<DocumentValue, E> {
        Ok(DocumentValue::Integer(number.into()))
    }

    fn visit_f64<E>(self, number: f64) -> Result<DocumentValue, E> {
        Ok(DocumentValue::Float(number))
    }

    fn visit_str<E>(self, text: &str) -> Result<DocumentValue, E> {
        Ok(DocumentValue::String(text.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<DocumentValue, A::Error> {
        std::iter::from_fn(|| list.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(DocumentValue::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<DocumentValue, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose())
            .collect::<Result<_, _>>()
            .map(DocumentValue::Map)
    }
}
