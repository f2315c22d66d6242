//! Test vectors for names, cluster specs, placement and settings. `want` is each row's expected result.

use std::sync::Arc;
use std::time::Duration;

use devd::{
    ClusterSpec, Context, Device, DeviceSpec, Input, InputError, Inventory, Listing,
    PlacementError, Policy, Request, Session, Task,
};
use devd_core::{Env, cluster};
use serde_json::{Value, json};

/// Compares each row's result with the fields of `want` that devd exposes.
fn assert_vectors(file: &str, compute_result: impl Fn(&Value) -> Result<Value, InputError>) {
    let text = std::fs::read_to_string(format!(
        "{}/fixtures/vectors/{file}.jsonl",
        env!("CARGO_MANIFEST_DIR")
    ))
    .unwrap();
    assert!(text.lines().count() > 10);
    for line in text.lines() {
        let row: Value = serde_json::from_str(line).unwrap();
        let mut expected = row["want"].clone();
        match compute_result(&row) {
            Ok(actual) => {
                expected
                    .as_object_mut()
                    .unwrap()
                    .retain(|key, _| !["ignored", "rpc_layer", "hosts"].contains(&key.as_str()));
                assert_eq!(actual, expected, "{line}");
            }
            Err(error) => {
                assert_eq!(error.kind(), expected["error"], "{error}: {line}");
                assert!(
                    error
                        .to_string()
                        .contains(expected["message_contains"].as_str().unwrap_or_default()),
                    "{error}: {line}"
                );
            }
        }
    }
}

fn get_str(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn parse_spec(value: &Value) -> Result<DeviceSpec, InputError> {
    get_str(value).parse()
}

fn spec_to_json(spec: DeviceSpec) -> Value {
    json!({"string": spec.to_string(), "fields": spec})
}

fn parse_env(row: &Value) -> Env {
    row["env"]
        .as_object()
        .into_iter()
        .flatten()
        .map(|(name, value)| (name.as_str(), get_str(value)))
        .collect()
}

#[test]
fn names_are_parsed() {
    assert_vectors("spec-parse", |row| {
        let (spec, warnings) = DeviceSpec::parse_with_warnings(get_str(&row["input"]))?;
        Ok(json!({"string": spec.to_string(), "fields": spec, "warnings": warnings}))
    });
}

#[test]
fn names_are_merged() {
    assert_vectors("spec-merge", |row| {
        Ok(spec_to_json(parse_spec(&row["base"])?.merged(&parse_spec(&row["overlay"])?)))
    });
}

#[test]
fn names_are_canonicalized() {
    assert_vectors("spec-canonicalize", |row| {
        Ok(spec_to_json(
            parse_spec(&row["default"])?.merged(&parse_spec(&row["input"])?).canonical()?,
        ))
    });
}

#[test]
fn scopes_are_merged() {
    assert_vectors("spec-scopes", |row| {
        let context = row["scopes"]
            .as_array()
            .unwrap()
            .iter()
            .try_fold(Context::default(), |context, scope| context.device(scope.as_str()))?;
        Ok(
            json!({"current": context.current().to_string(), "canonical": context.canonicalize("")?.to_string()}),
        )
    });
}

#[test]
fn cluster_specs_are_parsed() {
    assert_vectors("cluster-spec", |row| {
        let cluster_spec = match get_str(&row["kind"]) {
            "dict" => cluster::from_json(get_str(&row["json"]), 2222),
            "tf_config" if get_str(&row["env"]["TF_CONFIG"]).trim().is_empty() => {
                cluster::from_tf_config("")
            }
            _ => cluster::from_env(&parse_env(row), &[], 2222),
        };
        let mut actual = json!(cluster_spec?);
        actual
            .as_object_mut()
            .unwrap()
            .retain(|key, value| row["want"].get(key).is_some() || !value.is_null());
        Ok(actual)
    });
}

#[test]
fn slurm_variables_are_parsed() {
    assert_vectors("slurm", |row| {
        let jobs = row["jobs"]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(job, size)| (job.clone(), size.as_u64().unwrap() as u32));
        let cluster_spec: ClusterSpec = cluster::from_slurm(
            &parse_env(row),
            &jobs.collect::<Vec<_>>(),
            row["port_base"].as_u64().unwrap() as u16,
        )?;
        Ok(json!({"cluster": json!(cluster_spec)["cluster"], "own": json!(cluster_spec)["own"]}))
    });
}

fn to_input_error(error: PlacementError) -> InputError {
    let kind = if matches!(error, PlacementError::Conflict(_)) {
        "conflicting_devices"
    } else {
        "no_matching_device"
    };
    InputError::new(kind, error.to_string())
}

#[test]
fn requests_are_placed() {
    assert_vectors("placement", |row| {
        let mut tasks = std::collections::BTreeMap::<_, Inventory>::new();
        for name in row["devices"].as_array().unwrap().iter().map(|name| parse_spec(name).unwrap())
        {
            let device_type = name.device_type().unwrap();
            let priority = row["priorities"][device_type].as_i64().unwrap() as i32;
            let device = Device {
                index: name.device_index().unwrap(),
                priority,
                ..Device::new(device_type)
            };
            tasks.entry(name.task_id().unwrap()).or_default().devices.push(device);
        }
        let listing = Listing::new(
            tasks
                .into_iter()
                .map(|(id, inventory)| Task::up(id, None, Arc::new(inventory)))
                .collect(),
        )?;
        let request = Request {
            spec: parse_spec(&row["request"])?,
            soft: row["soft"] == true,
            types: row["supported_types"]
                .as_array()
                .into_iter()
                .flatten()
                .map(|device_type| get_str(device_type).into())
                .collect(),
            from: Some(get_str(&row["local_task"]).parse()?),
            ..Request::default()
        };
        let placement = request.place(&listing).map_err(to_input_error)?;
        Ok(json!({"device": placement.device.to_string(), "relaxed": placement.relaxed}))
    });
}

#[test]
fn device_policy_decides_copies() {
    assert_vectors("policy", |row| {
        let input = Input {
            device: parse_spec(&row["input_device"])?,
            dtype: get_str(&row["dtype"]).into(),
        };
        let decision = get_str(&row["policy"]).parse::<Policy>()?.decide(
            get_str(&row["op"]),
            &parse_spec(&row["op_device"])?,
            &input,
        );
        Ok(json!({"decision": decision.map_err(|error| to_input_error(error.into()))?}))
    });
}

#[test]
fn startup_settings_freeze_at_first_use() {
    assert_vectors("config", |row| {
        let context = Context::default();
        let apply_setting = |value: &Value| {
            let (number, enabled) = (value.as_u64().unwrap_or(0), *value == true);
            match get_str(&row["setting"]) {
                "logical_cpu_count" => context.set_logical_cpu_count(number as u32)?,
                "visible_cpus" => context.set_visible_cpus(number as u32)?,
                "operation_timeout_ms" => {
                    context.set_operation_timeout(Duration::from_millis(number))?
                }
                "device_policy" => context.set_device_policy(Some(get_str(value).parse()?)),
                "soft_placement" => context.set_soft_placement(enabled),
                "log_device_placement" => context.set_log_device_placement(enabled),
                other => panic!("{other}"),
            }
            Ok::<_, InputError>(json!({"ok": true}))
        };
        apply_setting(&row["old"])?;
        if row["initialised"] == true {
            tokio_test::block_on(Session::new().context(context.clone()).listing()).unwrap();
        }
        apply_setting(&row["new"])
    });
}
