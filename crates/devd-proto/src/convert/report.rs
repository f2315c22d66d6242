//! Conversion between a check's report and a stream of `CheckClusterResponse` messages.

use devd_core::check::{Finding, Kind, Report};
use devd_core::text::sanitize_text;
use devd_core::{InputError, bail_input};

use super::encoding::split_into_chunks;
use crate::v1;

/// Maximum number of tasks, and of hosts, in one fragment of a finding. It keeps a message under
/// gRPC's default limit of 4 MiB.
const MAX_FRAGMENT_NAMES: usize = 512;
/// Maximum number of device types whose totals are sent.
const MAX_DEVICE_TYPES: usize = 256;

fn split_finding(finding: &Finding) -> impl Iterator<Item = v1::Finding> {
    fn format_fragment<T: ToString>(names: &[T], index: usize) -> Vec<String> {
        let fragment = names.chunks(MAX_FRAGMENT_NAMES).nth(index).unwrap_or_default();
        fragment.iter().map(ToString::to_string).collect()
    }
    let name_count = finding.tasks.len().max(finding.hosts.len());
    (0..name_count.div_ceil(MAX_FRAGMENT_NAMES).max(1)).map(|index| v1::Finding {
        kind: finding.kind.to_string(),
        tasks: format_fragment(&finding.tasks, index),
        detail: finding.detail.clone(),
        remedy: finding.remedy.clone(),
        hosts: format_fragment(&finding.hosts, index),
        continued: index > 0,
        blames_hosts: Some(finding.blames_hosts),
    })
}

/// Encodes `report` as one or more messages.
pub fn encode_report(report: &Report) -> Vec<v1::CheckClusterResponse> {
    let device_counts = report.devices.iter().take(MAX_DEVICE_TYPES);
    let totals = v1::CheckClusterResponse {
        ok: Some(report.ok),
        tasks: report.tasks as u32,
        devices: device_counts.map(|(name, count)| (name.to_string(), *count as u32)).collect(),
        simulated: report.simulated,
        ..Default::default()
    };
    let mut messages: Vec<_> = split_into_chunks(report.findings.iter().flat_map(split_finding))
        .map(|(findings, _)| v1::CheckClusterResponse { findings, ..totals.clone() })
        .collect();
    for (index, (warnings, _)) in
        split_into_chunks(report.warnings.iter().flat_map(split_finding)).enumerate()
    {
        match messages.last_mut() {
            Some(last) if index == 0 => last.warnings = warnings,
            _ => messages.push(v1::CheckClusterResponse { warnings, ..totals.clone() }),
        }
    }
    messages
}

/// Validates one message and merges it into `report`.
pub fn decode_report_part(
    report: &mut Report,
    message: v1::CheckClusterResponse,
) -> Result<(), InputError> {
    let Some(ok) = message.ok else { bail_input!("wrong_shape", "the field 'ok' is missing") };
    (report.ok, report.tasks, report.simulated) = (ok, message.tasks as usize, message.simulated);
    report.devices = message
        .devices
        .iter()
        .map(|(name, count)| (sanitize_text(name), *count as usize))
        .collect();
    merge_fragments(&mut report.findings, message.findings, Kind::blames_hosts_by_default)?;
    merge_fragments(&mut report.warnings, message.warnings, |_| false)
}

/// `get_default_blame` applies to fragments from a server that does not send `blames_hosts`.
fn merge_fragments(
    findings: &mut Vec<Finding>,
    fragments: Vec<v1::Finding>,
    get_default_blame: fn(Kind) -> bool,
) -> Result<(), InputError> {
    for fragment in fragments {
        let kind = fragment.kind.parse()?;
        let finding = Finding {
            kind,
            tasks: fragment.tasks.iter().map(|name| name.parse()).collect::<Result<_, _>>()?,
            detail: sanitize_text(&fragment.detail).into(),
            remedy: fragment.remedy.map(|remedy| sanitize_text(&remedy).into()),
            hosts: fragment.hosts.iter().map(|host| sanitize_text(host)).collect(),
            blames_hosts: fragment.blames_hosts.unwrap_or(get_default_blame(kind)),
        };
        match findings.last_mut() {
            Some(last) if fragment.continued => {
                last.tasks.extend(finding.tasks);
                last.hosts.extend(finding.hosts);
            }
            _ => findings.push(finding),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use devd_core::TaskId;
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;

    fn decode_report(messages: Vec<v1::CheckClusterResponse>) -> Report {
        let mut report = Report::default();
        messages.into_iter().for_each(|message| decode_report_part(&mut report, message).unwrap());
        report
    }

    prop_compose! {
        fn generate_finding()(
            kind in select(Kind::ALL),
            [task_count, host_count] in prop::array::uniform2(select(&[0, 1, 512, 513, 6_000][..])),
            blames_hosts in any::<bool>(),
            has_remedy in any::<bool>(),
        ) -> Finding {
            Finding {
                kind,
                tasks: (0..task_count).map(|index| TaskId::new("worker", index).unwrap()).collect(),
                hosts: (0..host_count).map(|index| format!("gpu{index}").into()).collect(),
                detail: "detail".into(),
                remedy: has_remedy.then(|| "remedy".into()),
                blames_hosts,
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(32))]

        #[test]
        fn a_report_survives_a_round_trip(
            [findings, warnings] in prop::array::uniform2(prop::collection::vec(generate_finding(), 0..4)),
            tasks in 0..100usize,
            simulated in any::<bool>(),
        ) {
            let devices = [("GPU".into(), 8 * tasks)].into();
            let report = Report { ok: findings.is_empty(), findings, warnings, tasks, devices, simulated, ..Report::default() };
            prop_assert_eq!(decode_report(encode_report(&report)), report);
        }
    }

    #[test]
    fn without_the_field_blame_follows_the_kind() {
        let create_fragment = |kind: &str| v1::Finding {
            kind: kind.into(),
            hosts: vec![kind.into()],
            ..Default::default()
        };
        let message = v1::CheckClusterResponse {
            ok: Some(false),
            findings: ["missing", "identity"].map(create_fragment).into(),
            ..Default::default()
        };
        assert_eq!(decode_report(vec![message]).format_excluded_hosts(), "missing");
    }
}
