//! Evaluates visibility masks such as `CUDA_VISIBLE_DEVICES`. Each runtime is a [`Dialect`].

mod cuda;
#[cfg(test)]
mod tests;

use std::ops::RangeInclusive;

/// A device that a mask can select.
#[derive(Clone, Debug, Default)]
pub struct Candidate {
    /// The ordinal that selects it. A subdevice has none, and is visible only when named.
    pub ordinal: Option<u32>,
    /// The UUIDs or other names that select it.
    pub names: Vec<String>,
}

impl Candidate {
    /// Creates a candidate that is selected by `ordinal` or by `uuid`.
    pub fn new(ordinal: usize, uuid: Option<&str>) -> Self {
        Self { ordinal: Some(ordinal as u32), names: uuid.into_iter().map(String::from).collect() }
    }
}

/// The effect of an entry that selects an already selected device.
#[derive(Clone, Copy, Debug, PartialEq)]
enum DuplicatePolicy {
    RejectMask,
    Truncate,
    Skip,
}

/// The grammar of one comma-separated entry.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Syntax {
    /// Ordinals or UUID prefixes, which cannot be mixed.
    Cuda,
    /// An ordinal, or a unique case-insensitive UUID prefix.
    Rocr,
    /// An ordinal, or the first match of a UUID prefix. Whitespace is invalid.
    Hip,
    /// An ordinal or an inclusive range of them, such as `0-3`.
    Ranges,
    /// An ordinal or an exact name.
    Exact,
}

/// The rules by which one runtime evaluates its mask.
#[derive(Clone, Copy, Debug)]
pub struct Dialect {
    syntax: Syntax,
    on_duplicate: DuplicatePolicy,
    /// The mask never reorders devices, and an unmatched entry is skipped.
    is_filter: bool,
    /// Values that are equivalent to an unset variable.
    unset_values: &'static [&'static str],
}

/// `TPU_VISIBLE_CHIPS` and `HABANA_VISIBLE_MODULES`.
pub const LIST: Dialect = Dialect {
    syntax: Syntax::Exact,
    on_duplicate: DuplicatePolicy::Skip,
    is_filter: false,
    unset_values: &[],
};
/// `CUDA_VISIBLE_DEVICES`, as NVIDIA's driver evaluates it.
pub const CUDA: Dialect =
    Dialect { syntax: Syntax::Cuda, on_duplicate: DuplicatePolicy::RejectMask, ..LIST };
/// `ROCR_VISIBLE_DEVICES`.
pub const ROCR: Dialect =
    Dialect { syntax: Syntax::Rocr, on_duplicate: DuplicatePolicy::Truncate, ..LIST };
/// `HIP_VISIBLE_DEVICES`, or `CUDA_VISIBLE_DEVICES` as HIP evaluates it.
pub const HIP: Dialect = Dialect { syntax: Syntax::Hip, ..LIST };
/// `NEURON_RT_VISIBLE_CORES`.
pub const RANGES: Dialect = Dialect { syntax: Syntax::Ranges, ..LIST };
/// `ZE_AFFINITY_MASK`.
pub const LEVEL_ZERO: Dialect = Dialect { is_filter: true, unset_values: &["", "default"], ..LIST };

impl Dialect {
    /// Returns the indices of the `candidates` that `mask` selects, in enumeration order.
    pub fn select_visible(&self, mask: Option<&str>, candidates: &[Candidate]) -> Vec<usize> {
        let Some(mask) = mask.filter(|mask| !self.unset_values.contains(&mask.trim())) else {
            let has_ordinal = |&index: &usize| candidates[index].ordinal.is_some();
            return (0..candidates.len()).filter(has_ordinal).collect();
        };
        let (mut visible, mut uses_ordinals) = (Vec::new(), None);
        'entries: for entry in mask.split(',') {
            let entry = if matches!(self.syntax, Syntax::Cuda | Syntax::Hip) {
                entry
            } else {
                entry.trim()
            };
            let ordinals = self.parse_ordinals(entry);
            if self.syntax == Syntax::Cuda
                && *uses_ordinals.get_or_insert(ordinals.is_some()) != ordinals.is_some()
            {
                break;
            }
            let find_ordinal = |ordinal| {
                candidates.iter().position(|candidate| candidate.ordinal == Some(ordinal))
            };
            let matches: Vec<Option<usize>> = match ordinals {
                Some(ordinals) => ordinals.take(candidates.len() + 1).map(find_ordinal).collect(),
                None => vec![self.find_name(entry, candidates)],
            };
            for index in matches {
                match (index, self.on_duplicate) {
                    (Some(index), _) if !visible.contains(&index) => visible.push(index),
                    (Some(_), DuplicatePolicy::RejectMask) => return Vec::new(),
                    (Some(_), DuplicatePolicy::Skip) => {}
                    (None, _) if self.is_filter => {}
                    _ => break 'entries,
                }
            }
        }
        if self.is_filter {
            visible.sort_unstable();
        }
        visible
    }

    fn parse_ordinals(&self, entry: &str) -> Option<RangeInclusive<u32>> {
        let (first, last) = match self.syntax {
            Syntax::Cuda => return cuda::parse_ordinal(entry).map(|ordinal| ordinal..=ordinal),
            Syntax::Ranges => entry.split_once('-').unwrap_or((entry, entry)),
            _ => (entry, entry),
        };
        Some(first.parse().ok()?..=last.parse().ok()?).filter(|range| !range.is_empty())
    }

    fn find_name(&self, entry: &str, candidates: &[Candidate]) -> Option<usize> {
        let is_match = |name: &String| match self.syntax {
            Syntax::Cuda => cuda::matches_name(entry, name),
            Syntax::Exact | Syntax::Ranges => name == entry,
            _ if entry.len() <= "GPU-".len() => false,
            Syntax::Rocr => name.get(..entry.len()).is_some_and(|s| s.eq_ignore_ascii_case(entry)),
            Syntax::Hip => name.starts_with(entry),
        };
        let mut matches =
            (0..candidates.len()).filter(|&index| candidates[index].names.iter().any(is_match));
        matches.next().filter(|_| self.syntax == Syntax::Hip || matches.next().is_none())
    }
}
