//! Devices from a JSON file, or from the stdout of an executable.

use std::collections::{BTreeSet, HashSet};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use devd_core::Device;
use devd_core::limits::MAX_PLUGIN_BYTES;
use devd_core::listing::parse_plugin_output;
use devd_core::text::{decode_text, format_list, format_size, quote_input, truncate_text};

use crate::child_process::run_command;
use crate::output::ProbeOutput;
use crate::probe::{Probe, ProbeError};

pub(crate) struct PluginProbe {
    pub(crate) path: PathBuf,
    pub(crate) timeout: Duration,
}

impl Probe for PluginProbe {
    fn name(&self) -> String {
        format!("plug-in {}", self.path.display())
    }

    fn timeout(&self) -> Option<Duration> {
        Some(self.timeout.saturating_add(Duration::from_millis(500)))
    }

    fn probe(&mut self) -> Result<ProbeOutput, ProbeError> {
        let is_json_file =
            self.path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
        let json = if is_json_file { self.read_file() } else { self.run_executable() }?;
        let (devices, unknown_fields) =
            parse_plugin_output(&decode_text(&json)).map_err(|error| error.to_string())?;
        let mut notes = Vec::new();
        if !unknown_fields.is_empty() {
            let fields = format_list(unknown_fields.iter().map(|field| quote_input(field)), 4);
            let name = self.name();
            notes.push(format!("{name} has unknown fields, which are ignored: {fields}").into());
        }
        let duplicates = find_duplicate_uuids(&devices);
        if !duplicates.is_empty() {
            let uuids = format_list(duplicates.into_iter().map(quote_input), 4);
            let name = self.name();
            notes.push(format!("{name} reports the same UUID for several devices: {uuids}").into());
        }
        Ok(ProbeOutput { devices, notes, ..ProbeOutput::default() })
    }
}

impl PluginProbe {
    fn read_file(&self) -> Result<Vec<u8>, String> {
        let mut json = Vec::new();
        std::fs::File::open(&self.path)
            .and_then(|file| file.take(MAX_PLUGIN_BYTES + 1).read_to_end(&mut json))
            .map_err(|error| format!("cannot read the file: {error}"))?;
        if json.len() as u64 > MAX_PLUGIN_BYTES {
            return Err(format!("the file exceeds the limit of {}", format_size(MAX_PLUGIN_BYTES)));
        }
        Ok(json)
    }

    fn run_executable(&self) -> Result<Vec<u8>, String> {
        // Joined to `.` so that a bare file name is never looked up in PATH.
        let command = Command::new(Path::new(".").join(&self.path));
        let output = run_command(command, self.timeout, MAX_PLUGIN_BYTES)
            .map_err(|error| error.to_string())?;
        if output.status.success() {
            return Ok(output.stdout);
        }
        let stderr = decode_text(&output.stderr);
        let detail =
            stderr.trim().lines().last().map(|line| format!(": {}", truncate_text(line, 200)));
        Err(format!("the process ended with {}{}", output.status, detail.unwrap_or_default()))
    }
}

/// Distinct partitions of one card may share a UUID.
fn find_duplicate_uuids(devices: &[Device]) -> BTreeSet<&str> {
    let mut seen = HashSet::new();
    devices
        .iter()
        .filter_map(|device| {
            let uuid = device.uuid.as_deref().filter(|uuid| !uuid.trim().is_empty())?;
            let partition = device.attributes.get("partition").map(ToString::to_string);
            (!seen.insert((uuid, partition))).then_some(uuid)
        })
        .collect()
}
