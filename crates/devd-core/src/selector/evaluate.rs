//! Applying a selector to a listing.
//!
//! Each plug-in chooses the types of its attributes. So an evaluation error on a device that has one
//! of the selector's attributes excludes only that device, unless it occurs on every such device.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cel::{Context, ExecutionError};

use super::compile::{CEL_ENV, Selector, create_selector_error};
use super::field::BUILT_IN_ATTRIBUTES;
use super::variable::{Bindings, VARIABLE_PREFIX, Variable};
use crate::text::{format_list, quote_input, sanitize_text, truncate_text};
use crate::{Device, InputError, Listing, Task, limits};

/// How long one selector may take over a whole listing.
const MAX_EVALUATION_TIME: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
enum MatchResult {
    Match,
    NoMatch,
    /// The value of an attribute makes the expression fail.
    AttributeError,
}

struct Evaluation {
    /// In the order of [`Listing::devices`].
    match_results: Vec<MatchResult>,
    /// The first attribute error, if no device that has an attribute was evaluated without one.
    universal_error: Option<InputError>,
}

impl Selector {
    /// The listing with only the matching devices. No task is removed.
    pub fn select(&self, listing: &Listing) -> Result<Listing, InputError> {
        Ok(self.retain_matches(listing, &self.evaluate_and_validate(listing)?))
    }

    /// Like [`Self::select`], without the validation that needs all tasks of a listing.
    pub(crate) fn select_in_subset(&self, subset: &Listing) -> Result<Listing, InputError> {
        Ok(self.retain_matches(subset, &self.evaluate_devices(subset)?.match_results))
    }

    /// Whether each device matches, in the order of [`Listing::devices`].
    pub(crate) fn evaluate(&self, listing: &Listing) -> Result<Vec<bool>, InputError> {
        let match_results = self.evaluate_and_validate(listing)?;
        Ok(match_results
            .into_iter()
            .map(|match_result| match_result == MatchResult::Match)
            .collect())
    }

    /// Attribute names and types are validated only against a listing with no missing task.
    fn evaluate_and_validate(&self, listing: &Listing) -> Result<Vec<MatchResult>, InputError> {
        if listing.missing_tasks().next().is_some() {
            return Ok(self.evaluate_devices(listing)?.match_results);
        }
        self.validate_attribute_names(listing)?;
        let Evaluation { match_results, universal_error } = self.evaluate_devices(listing)?;
        universal_error.map_or(Ok(match_results), Err)
    }

    fn attribute_names(&self) -> impl Iterator<Item = &str> {
        self.variables.iter().filter_map(Variable::get_attribute_name)
    }

    fn evaluate_devices(&self, listing: &Listing) -> Result<Evaluation, InputError> {
        let root = Context::with_env(CEL_ENV.clone());
        let started_at = Instant::now();
        let (mut match_results, mut first_error, mut has_valid_attribute) =
            (Vec::new(), None, false);
        // Tasks are mostly identical, so cache the last result for each device index.
        let mut cache: Vec<(Bindings, MatchResult)> = Vec::new();
        let mut bindings = Bindings::default();
        for task in &listing.tasks {
            for (index, device) in task.devices().enumerate() {
                bindings.0.clear();
                bindings.0.extend(self.variables.iter().map(|v| v.get_value(task, device)));
                if let Some((_, match_result)) =
                    cache.get(index).filter(|(key, _)| *key == bindings)
                {
                    match_results.push(*match_result);
                    continue;
                }
                let has_attribute =
                    self.attribute_names().any(|name| device.attributes.get(name).is_some());
                let match_result = match self.evaluate_bindings(&root, &bindings) {
                    Ok(is_match) => {
                        has_valid_attribute |= has_attribute;
                        if is_match { MatchResult::Match } else { MatchResult::NoMatch }
                    }
                    Err(error) if has_attribute => {
                        first_error.get_or_insert(error);
                        MatchResult::AttributeError
                    }
                    Err(error) => return Err(error),
                };
                match_results.push(match_result);
                if index == cache.len() {
                    cache.push((Bindings::default(), match_result));
                }
                bindings = std::mem::replace(&mut cache[index], (bindings, match_result)).0;
                if started_at.elapsed() > MAX_EVALUATION_TIME {
                    let reason =
                        format!("it needs more than {MAX_EVALUATION_TIME:?} for this cluster");
                    return Err(create_selector_error(self.source(), &reason));
                }
            }
        }
        Ok(Evaluation {
            match_results,
            universal_error: first_error.filter(|_| !has_valid_attribute),
        })
    }

    fn evaluate_bindings(
        &self,
        root: &Context<'_, '_>,
        bindings: &Bindings,
    ) -> Result<bool, InputError> {
        let mut scope = root.new_inner_scope();
        scope.set_variable_resolver(bindings);
        let reason = match scope.resolve(&self.expression) {
            Ok(cel::Value::Bool(is_match)) => return Ok(is_match),
            // Binding left no other variable undeclared: this is a field whose value is unknown.
            Err(ExecutionError::UndeclaredReference(name)) if name.starts_with(VARIABLE_PREFIX) => {
                return Ok(false);
            }
            Ok(_) => "it must be true or false, as in device.type == \"GPU\"".into(),
            Err(error @ ExecutionError::UnsupportedBinaryOperator(..)) => format!(
                "{}; arithmetic needs operands of one type, as in 1536 * MiB",
                truncate_text(&error.to_string(), 200)
            ),
            Err(error) => truncate_text(&error.to_string(), 200).into_owned(),
        };
        Err(create_selector_error(self.source(), &reason))
    }

    fn retain_matches(&self, listing: &Listing, mut match_results: &[MatchResult]) -> Listing {
        listing.with_tasks(listing.tasks.iter().map(|task| {
            let task_results =
                match_results.split_off(..task.inventory.devices.len()).unwrap_or_default();
            let mut selected =
                task.filter_devices(|index, _| task_results[index] == MatchResult::Match);
            if task_results.contains(&MatchResult::AttributeError) {
                self.add_attribute_note(task, task_results, &mut selected);
            }
            selected
        }))
    }

    /// Names the devices of `task` that had an attribute error, in a note on `selected`.
    fn add_attribute_note(&self, task: &Task, match_results: &[MatchResult], selected: &mut Task) {
        let names: BTreeSet<&str> = self.attribute_names().collect();
        let describe_device = |device: &Device| {
            let values = names.iter().filter_map(|name| {
                Some(format!(
                    "{name} is {}",
                    quote_input(&device.attributes.get(name)?.to_string())
                ))
            });
            format!("{} ({})", device.short_name(), format_list(values, 3))
        };
        let devices = (task.inventory.devices.iter().zip(match_results))
            .filter(|(_, match_result)| **match_result == MatchResult::AttributeError)
            .map(|(device, _)| describe_device(device));
        let note = format!(
            "not selected, as an attribute has a type that the selector cannot use: {}",
            format_list(devices, 4)
        );
        let inventory = Arc::make_mut(&mut selected.inventory);
        if inventory.problems.len() + inventory.notes.len() < limits::MAX_DEVICES {
            inventory.notes.push(sanitize_text(&note));
        }
    }

    fn validate_attribute_names(&self, listing: &Listing) -> Result<(), InputError> {
        let is_known = |name: &&str| {
            BUILT_IN_ATTRIBUTES.contains(name)
                || listing.devices().any(|device| device.attributes.get(name).is_some())
        };
        let Some(name) = self.attribute_names().find(|name| !is_known(name)) else { return Ok(()) };
        let attributes = listing.devices().flat_map(|device| device.device.attributes.iter());
        let known_names: BTreeSet<&str> = attributes.map(|(name, _)| name).collect();
        let reason = format!(
            "no device has the attribute {}; there are: {}",
            quote_input(name),
            format_list(known_names, 40)
        );
        Err(create_selector_error(self.source(), &reason))
    }
}
