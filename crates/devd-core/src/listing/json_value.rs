//! Lenient parsers for JSON fields. Scripts write numbers as `"1"` or `8e10`, use any letter case,
//! and write an unknown value as a blank string.

use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;

use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::text::quote_input;
use crate::{InputError, Text, limits};

/// Any JSON value. Unlike `serde_json::Value`, it needs no more memory than its source text.
pub(super) enum JsonValue {
    Null,
    Bool(bool),
    Integer(i128),
    Float(f64),
    Text(Text),
    /// An array or an object, as compact JSON.
    Nested(String),
}

impl JsonValue {
    /// Converts a scalar to trimmed text. `None` for null or a blank string.
    fn into_trimmed_text<E: Error>(self, expected: &str) -> Result<Option<Text>, E> {
        match self {
            Self::Null => Ok(None),
            Self::Text(text) if text.trim().is_empty() => Ok(None),
            Self::Text(text) if text.trim().len() == text.len() => Ok(Some(text)),
            Self::Text(text) => Ok(Some(text.trim().into())),
            Self::Nested(json) => {
                Err(E::custom(format!("{} is not {expected}", quote_input(&json))))
            }
            scalar => Ok(Some(scalar.to_string().into())),
        }
    }
}

impl fmt::Display for JsonValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("null"),
            Self::Bool(value) => value.fmt(f),
            Self::Integer(value) => value.fmt(f),
            Self::Float(value) => write!(f, "{value:?}"),
            Self::Text(text) => serde_json::Value::from(text.as_str()).fmt(f),
            Self::Nested(json) => f.write_str(json),
        }
    }
}

struct JsonValueVisitor;

impl<'de> Visitor<'de> for JsonValueVisitor {
    type Value = JsonValue;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<JsonValue, E> {
        Ok(JsonValue::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<JsonValue, E> {
        Ok(JsonValue::Bool(value))
    }

    fn visit_i64<E>(self, value: i64) -> Result<JsonValue, E> {
        Ok(JsonValue::Integer(value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<JsonValue, E> {
        Ok(JsonValue::Integer(value.into()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<JsonValue, E> {
        Ok(JsonValue::Float(value))
    }

    fn visit_str<E>(self, value: &str) -> Result<JsonValue, E> {
        Ok(JsonValue::Text(value.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<JsonValue, A::Error> {
        let mut json = String::new();
        while let Some(element) = elements.next_element::<JsonValue>()? {
            json += &format!(",{element}");
        }
        Ok(JsonValue::Nested(format!("[{}]", json.trim_prefix(','))))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<JsonValue, A::Error> {
        let mut json = String::new();
        while let Some((key, value)) = entries.next_entry::<JsonValue, JsonValue>()? {
            json += &format!(",{key}:{value}");
        }
        Ok(JsonValue::Nested(format!("{{{}}}", json.trim_prefix(','))))
    }
}

impl<'de> Deserialize<'de> for JsonValue {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(JsonValueVisitor)
    }
}

pub(super) fn parse_text<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Text>, D::Error> {
    JsonValue::deserialize(deserializer)?.into_trimmed_text("a string")
}

/// Parses a string with `T::from_str`.
pub(super) fn parse_from_str<'de, D: Deserializer<'de>, T: FromStr<Err = InputError>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    parse_text(deserializer)?.map(|text| text.parse().map_err(D::Error::custom)).transpose()
}

/// Parses an enum variant's name, in any letter case.
pub(super) fn parse_enum<'de, D: Deserializer<'de>, T: FromStr<Err = InputError>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    let name = parse_text(deserializer)?;
    name.map(|name| name.to_ascii_lowercase().parse().map_err(D::Error::custom)).transpose()
}

pub(super) fn parse_bool<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<bool>, D::Error> {
    let text = match JsonValue::deserialize(deserializer)? {
        JsonValue::Bool(value) => return Ok(Some(value)),
        other => other.into_trimmed_text::<D::Error>("true or false")?,
    };
    let parse = |text: Text| match text.to_ascii_lowercase().as_str() {
        "true" | "1" => Ok(true),
        "false" | "0" => Ok(false),
        _ => Err(D::Error::custom(format!("{} is not true or false", quote_input(&text)))),
    };
    text.map(parse).transpose()
}

pub(super) fn parse_integer<'de, D: Deserializer<'de>, T: TryFrom<i128>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    let convert_float = |number: f64| (number.fract() == 0.0).then_some(number as i128);
    let value = JsonValue::deserialize(deserializer)?;
    let integer = match &value {
        JsonValue::Null => return Ok(None),
        JsonValue::Text(text) if text.trim().is_empty() => return Ok(None),
        JsonValue::Integer(integer) => Some(*integer),
        JsonValue::Float(number) => convert_float(*number),
        JsonValue::Text(text) => match text.trim() {
            // In "1.000", the dot may be a thousands separator.
            text if text.rsplit_once('.').is_some_and(|(_, digits)| digits == "000") => None,
            text => text.parse().ok().or_else(|| convert_float(text.parse().ok()?)),
        },
        JsonValue::Bool(_) | JsonValue::Nested(_) => None,
    };
    integer.and_then(|integer| integer.try_into().ok()).map(Some).ok_or_else(|| {
        D::Error::custom(format!("{value} is not a whole number in this field's range"))
    })
}

/// Parses an array of at most [`limits::MAX_DEVICES`] elements, or null. The limit applies while
/// parsing, because an element can be a hundred times the size of its source text.
pub(super) fn parse_list<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    struct ListVisitor<T>(PhantomData<T>);

    impl<'de, T: Deserialize<'de>> Visitor<'de> for ListVisitor<T> {
        type Value = Vec<T>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a list")
        }

        fn visit_unit<E>(self) -> Result<Vec<T>, E> {
            Ok(Vec::new())
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<Vec<T>, A::Error> {
            let mut list = Vec::new();
            while let Some(element) = elements.next_element()? {
                if list.len() == limits::MAX_DEVICES {
                    let message = format!("the list exceeds the limit of {} entries", list.len());
                    return Err(A::Error::custom(message));
                }
                list.push(element);
            }
            Ok(list)
        }
    }

    deserializer.deserialize_any(ListVisitor(PhantomData))
}
