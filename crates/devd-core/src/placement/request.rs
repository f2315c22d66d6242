//! A placement request and its evaluation.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use serde_json::json;

use super::error::{NoMatchError, PlacementError, UndecidedError};
use crate::policy::{Decision, Input, Policy};
use crate::{DeviceSpec, Filters, Listing, NamedDevice, Task, TaskId, Text};

/// The constraints on an operation's device.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// The partial name that the device must match.
    pub spec: DeviceSpec,
    /// Whether to drop the type and index from `spec` if no device matches them.
    pub soft: bool,
    /// The device types that the operation supports. Empty means all.
    pub types: Vec<Text>,
    /// The task whose devices win ties. Defaults to [`Listing::own`].
    pub from: Option<TaskId>,
    /// The policy for inputs that are on other devices.
    pub policy: Policy,
    /// The operation's name. Only `Identity` and `IdentityN` affect the result.
    pub op: String,
    /// The operation's inputs.
    pub inputs: Vec<Input>,
}

/// The result of a placement request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    /// The selected device's full name.
    pub device: DeviceSpec,
    /// Whether soft placement dropped the type and index.
    pub relaxed: bool,
    /// Whether the selected device is simulated.
    pub simulated: bool,
    /// Each input's full device name, and the policy's decision for it.
    pub inputs: Vec<(DeviceSpec, Decision)>,
}

impl serde::Serialize for Placement {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let inputs: Vec<_> = (self.inputs.iter())
            .map(|(device, decision)| json!({"device": device.to_string(), "decision": decision}))
            .collect();
        let mut json =
            json!({"device": self.device.to_string(), "relaxed": self.relaxed, "inputs": inputs});
        if self.simulated {
            json["simulated"] = true.into();
        }
        json.serialize(serializer)
    }
}

impl Request {
    /// Selects the matching device with the highest priority. Ties go to the `from` task, then to
    /// the smallest name in byte order.
    pub fn place(&self, listing: &Listing) -> Result<Placement, PlacementError> {
        let from = self.from.as_ref().or(listing.own.as_ref());
        let mut selected = self.find_best_device(listing, &self.spec, from);
        let relaxed = selected.is_none() && self.soft;
        if relaxed {
            selected = self.find_best_device(listing, &self.spec.without_device(), from);
        }

        // If the type is fixed, so is the priority, and a missing task can only win a tie.
        let is_type_fixed =
            !relaxed && (self.spec.device_type().is_some() || self.types.len() == 1);
        let rank_to_beat =
            selected.filter(|_| is_type_fixed).map(|device| rank_task(device.task, from));
        let could_win = |task: &&Task| {
            self.spec.matches_task(&task.id)
                && rank_to_beat.as_ref().is_none_or(|rank| rank_task(&task.id, from) < *rank)
        };
        let missing_tasks: Vec<Task> = listing.missing_tasks().filter(could_win).cloned().collect();
        if !missing_tasks.is_empty() {
            let (spec, types) = (self.spec.clone(), self.types.clone());
            return Err(UndecidedError::Device { spec, types, missing_tasks }.into());
        }

        let selected = selected.ok_or_else(|| self.create_no_match_error(listing))?;
        let device = selected.spec();
        let inputs = self.inputs.iter().map(|input| {
            Ok((input.resolve_device(&device), self.policy.decide(&self.op, &device, input)?))
        });
        let inputs = inputs.collect::<Result<_, PlacementError>>()?;
        Ok(Placement { device, relaxed, simulated: selected.simulated, inputs })
    }

    /// Verifies that the `from` task and every input device of `placement` exist. `listing` must
    /// not be narrowed by the filters or the selector that chose the candidates.
    pub fn verify_references(
        &self,
        placement: &Placement,
        listing: &Listing,
    ) -> Result<(), PlacementError> {
        if let Some(task) = self.from.as_ref().filter(|from| listing.task(from).is_none()) {
            return Err(NoMatchError::FromTask { task: task.clone() }.into());
        }
        for (input, _) in &placement.inputs {
            let task = input.task_id().and_then(|id| listing.task(&id));
            if let Some(task) = task.filter(|task| !task.is_up()) {
                return Err(
                    UndecidedError::Input { device: input.clone(), task: task.clone() }.into()
                );
            }
            let exists = task.into_iter().flat_map(Task::devices).any(|device| {
                device.is_usable() && input.matches_device(&device.device_type, device.index)
            });
            if !exists {
                return Err(NoMatchError::Input { device: input.clone() }.into());
            }
        }
        Ok(())
    }

    /// Returns filters that select the tasks that [`Self::verify_references`] needs.
    pub fn create_reference_filters(&self, placement: &Placement) -> Filters {
        let input_tasks = placement.inputs.iter().filter_map(|(device, _)| device.task_id());
        let names: BTreeSet<String> =
            input_tasks.chain(self.from.clone()).map(|id| id.to_string()).collect();
        // Beyond the limit on filters, the default selects every task.
        Filters::parse(&Vec::from_iter(names)).unwrap_or_default()
    }

    fn find_best_device<'a>(
        &self,
        listing: &'a Listing,
        spec: &DeviceSpec,
        from: Option<&TaskId>,
    ) -> Option<NamedDevice<'a>> {
        let tasks = listing.tasks.iter().filter(|task| task.is_up() && spec.matches_task(&task.id));
        let candidates = tasks.flat_map(|task| task.devices()).filter(|device| {
            device.is_usable()
                && spec.matches_device(&device.device_type, device.index)
                && (self.types.is_empty() || self.types.contains(&device.device_type))
        });
        // Ranks and names allocate, so compute them for one task and one device at a time.
        let max_priority = candidates.clone().map(|device| device.priority).max()?;
        let mut tied_tasks: Vec<&TaskId> = (candidates.clone())
            .filter(|device| device.priority == max_priority)
            .map(|device| device.task)
            .collect();
        tied_tasks.dedup();
        let task = tied_tasks.into_iter().min_by_key(|task| rank_task(task, from))?;
        candidates
            .filter(|device| device.task == task)
            .min_by_key(|device| (Reverse(device.priority), device.short_name()))
    }

    fn create_no_match_error(&self, listing: &Listing) -> NoMatchError {
        let matching = listing.tasks.iter().filter(|task| self.spec.matches_task(&task.id));
        let mut tasks: Vec<Task> = matching.cloned().collect();
        if tasks.is_empty() {
            tasks.clone_from(&listing.tasks);
        }
        NoMatchError::Device { spec: self.spec.clone(), types: self.types.clone(), tasks }
    }
}

/// The tie-breaking order of tasks. Lower is preferred.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct TaskRank {
    is_remote: bool,
    /// The task name with a trailing slash, so that it sorts as it does within a device name.
    name_prefix: String,
}

fn rank_task(task: &TaskId, from: Option<&TaskId>) -> TaskRank {
    TaskRank { is_remote: Some(task) != from, name_prefix: format!("{task}/") }
}
