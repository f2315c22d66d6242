//! The numbered variables that replace a selector's fields.

use cel::common::types::{CelBool, CelDouble, CelInt, CelString};
use cel::common::value::CowVal;
use cel::context::VariableResolver;

use super::field::Field;
use crate::{NamedDevice, Task, Value};

/// Starts the name of every numbered variable. No CEL identifier can.
pub(super) const VARIABLE_PREFIX: char = '#';

#[derive(Clone, Debug)]
pub(super) enum ValueSource {
    Field(&'static Field),
    Attribute(String),
}

/// What a variable computes from its source.
#[derive(Clone, Debug)]
pub(super) enum Operation {
    Read,
    /// `has(field)`.
    Has,
    /// `field.matches("…")`, compiled once. CEL's own function compiles it for every device.
    Matches(regex::Regex),
}

#[derive(Clone, Debug)]
pub(super) struct Variable {
    pub(super) source: ValueSource,
    pub(super) operation: Operation,
}

impl Variable {
    pub(super) fn get_value(&self, task: &Task, device: NamedDevice<'_>) -> Option<Value> {
        let value = match &self.source {
            ValueSource::Field(field) => (field.get_value)(task, device),
            ValueSource::Attribute(name) => device.attributes.get(name).cloned(),
        };
        match (&self.operation, value) {
            (Operation::Read, value) => value,
            (Operation::Has, value) => Some(value.is_some().into()),
            (Operation::Matches(pattern), Some(Value::Text(text))) => {
                Some(pattern.is_match(&text).into())
            }
            (Operation::Matches(pattern), value) => {
                Some(pattern.is_match(&value?.to_string()).into())
            }
        }
    }

    /// The name of the attribute whose value this variable needs, if any.
    pub(super) fn get_attribute_name(&self) -> Option<&str> {
        match &self.source {
            ValueSource::Attribute(name) if !matches!(self.operation, Operation::Has) => Some(name),
            _ => None,
        }
    }
}

/// The values of a selector's variables for one device. `None` is unknown.
#[derive(Default, PartialEq)]
pub(super) struct Bindings(pub(super) Vec<Option<Value>>);

impl VariableResolver for Bindings {
    fn resolve<'b>(&'b self, variable: &str) -> Option<CowVal<'b, 'b>> {
        let index: usize = variable.strip_prefix(VARIABLE_PREFIX)?.parse().ok()?;
        Some(CowVal::Owned(match self.0.get(index)?.as_ref()? {
            Value::Bool(value) => Box::new(CelBool::from(*value)),
            Value::Int(value) => Box::new(CelInt::from(*value)),
            Value::Float(value) => Box::new(CelDouble::from(*value)),
            Value::Text(value) => Box::new(CelString::from(value.as_str())),
        }))
    }
}
