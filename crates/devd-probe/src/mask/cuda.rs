//! The syntax of one `CUDA_VISIBLE_DEVICES` entry. NVIDIA documents little of it, so
//! `tests/hardware/nvidia` compares these rules with the driver.

const UUID_DIGIT_COUNT: usize = 32;

/// Parses a decimal prefix as `strtoul` does, and truncates the result to 32 bits.
pub(super) fn parse_ordinal(entry: &str) -> Option<u32> {
    let entry = entry.trim_start_matches([' ', '\t', '\n', '\x0b', '\x0c', '\r']);
    let unsigned = entry.strip_prefix(['+', '-']).unwrap_or(entry);
    let digits = unsigned.split(|c: char| !c.is_ascii_digit()).next().filter(|s| !s.is_empty())?;
    let value = match digits.parse::<u64>() {
        Ok(value) if entry.starts_with('-') => value.wrapping_neg(),
        Ok(value) => value,
        Err(_) => u64::MAX,
    };
    Some(value as u32)
}

/// Whether `entry` selects `name`, which is a UUID or `MIG-GPU-{uuid}/{gi}/{ci}`. The latter
/// must match exactly.
pub(super) fn matches_name(entry: &str, name: &str) -> bool {
    entry == name
        || parse_uuid_prefix(entry)
            .zip(parse_uuid_prefix(name))
            .is_some_and(|(prefix, uuid)| uuid.starts_with(&prefix))
}

/// Returns the hex digits after `GPU-` or `MIG-`, which are interchangeable. Dashes are skipped,
/// and any text after a complete UUID is ignored.
fn parse_uuid_prefix(text: &str) -> Option<Vec<u32>> {
    let text = text.strip_prefix("GPU-").or_else(|| text.strip_prefix("MIG-"))?;
    let digits = text.chars().filter(|&c| c != '-').take(UUID_DIGIT_COUNT);
    digits.map(|c| c.to_digit(16)).collect::<Option<Vec<_>>>().filter(|digits| !digits.is_empty())
}
