//! Cluster specs in JSON or YAML: an object of jobs, or a whole `TF_CONFIG` value.

use super::members::{Cluster, Member};
use super::spec::ClusterSpec;
use super::value::DocumentValue;
use crate::address::GRPC_SCHEME;
use crate::name::check_job;
use crate::text::quote_input;
use crate::{Address, InputError, TaskId, bail_input, hostlist};

/// The keys that identify a `TF_CONFIG` value.
const TF_CONFIG_KEYS: [&str; 3] = ["cluster", "sparseCluster", "task"];
/// Keys that platforms add to `TF_CONFIG`, with values that could be mistaken for a job.
const IGNORED_TF_CONFIG_KEYS: [&str; 2] = ["session_master", "open_ports"];

/// Parses a JSON object of jobs or `TF_CONFIG` value. An address without a port gets `default_port`.
pub fn from_json(text: &str, default_port: u16) -> Result<ClusterSpec, InputError> {
    parse_document(&DocumentValue::from_json(text)?, default_port)
}

/// Parses the YAML equivalent of [`from_json`]'s input.
pub fn from_yaml(text: &str, default_port: u16) -> Result<ClusterSpec, InputError> {
    parse_document(&DocumentValue::from_yaml(text)?, default_port)
}

/// Parses the value of the `TF_CONFIG` variable. A blank value is an empty cluster. Every address
/// needs a port, because the TensorFlow job that reads the same variable would not start without.
pub fn from_tf_config(value: &str) -> Result<ClusterSpec, InputError> {
    if value.trim().is_empty() {
        return Ok(ClusterSpec::default());
    }
    parse_tf_config(&DocumentValue::from_json(value)?, None)
}

/// A job may be named `cluster` or `task`, so the values under those keys decide the layout.
fn parse_document(document: &DocumentValue, default_port: u16) -> Result<ClusterSpec, InputError> {
    let is_tf_config = TF_CONFIG_KEYS.into_iter().any(|key| match document.get(key) {
        Some(DocumentValue::Map(entries)) => {
            !entries.iter().any(|(name, _)| hostlist::is_digits(name))
        }
        _ => false,
    });
    if is_tf_config {
        parse_tf_config(document, Some(default_port))
    } else {
        parse_jobs(document, Some(default_port), |_, tasks| parse_tasks(tasks))
    }
}

/// The index of one task and its unparsed address.
struct TaskEntry<'a> {
    index: u32,
    address: &'a DocumentValue,
}

/// `parse_job` receives each job's name and value.
fn parse_jobs<'a>(
    jobs: &'a DocumentValue,
    default_port: Option<u16>,
    parse_job: impl Fn(&str, &'a DocumentValue) -> Result<Vec<TaskEntry<'a>>, InputError>,
) -> Result<ClusterSpec, InputError> {
    let mut members = Vec::new();
    let mut empty_jobs = Vec::new();
    let mut nonportable_address = None;
    for (job, value) in jobs.expect_map(r#"jobs, as in {"worker": ["host:2222"]}"#)? {
        let job = check_job(job)?;
        let tasks = parse_job(&job, value)
            .map_err(|error| error.with_context(format_args!("job '{job}'")))?;
        hostlist::check_host_count((members.len() + tasks.len()) as u64)?;
        for task in &tasks {
            let id = TaskId::new(&job, task.index)?;
            let add_context =
                |error: InputError| error.with_context(format_args!("task {}", id.short_name()));
            let text = (task.address.expect_string(r#"an address such as "host:2222""#))
                .map_err(add_context)?;
            if text.trim() != text || text.starts_with(GRPC_SCHEME) {
                nonportable_address.get_or_insert(text);
            }
            let address =
                Address::parse_with_default_port(text, default_port).map_err(add_context)?;
            members.push(Member { id, address });
        }
        if tasks.is_empty() {
            empty_jobs.push(job);
        }
    }
    let mut spec = ClusterSpec { empty_jobs, ..Cluster::new(members)?.into() };
    if let Some(address) = nonportable_address.map(quote_input) {
        let message = format!("TensorFlow would reject the address {address}: it needs HOST:PORT");
        spec.add_warning("nonportable_address", message);
    }
    Ok(spec)
}

fn parse_tasks(tasks: &DocumentValue) -> Result<Vec<TaskEntry<'_>>, InputError> {
    if let DocumentValue::List(addresses) = tasks {
        return Ok((0..)
            .zip(addresses)
            .map(|(index, address)| TaskEntry { index, address })
            .collect());
    }
    tasks
        .expect_map("a list of addresses, or an object from task index to address")?
        .iter()
        .map(|(key, address)| Ok(TaskEntry { index: parse_task_index(key)?, address }))
        .collect()
}

/// Parses one job of Kubeflow's `sparseCluster`. The operator writes `null` for a job without
/// replicas, and gives parameter server N a `ps` list that contains only its own address.
fn parse_sparse_tasks<'a>(
    job: &str,
    tasks: &'a DocumentValue,
    own: Option<&TaskId>,
) -> Result<Vec<TaskEntry<'a>>, InputError> {
    match (tasks, own) {
        (DocumentValue::Null, _) => Ok(Vec::new()),
        (DocumentValue::List(addresses), Some(own))
            if let [address] = addresses.as_slice()
                && job == "ps"
                && own.job() == job =>
        {
            Ok(vec![TaskEntry { index: own.task(), address }])
        }
        _ => parse_tasks(tasks),
    }
}

fn parse_task_index(text: &str) -> Result<u32, InputError> {
    hostlist::parse_digits(text).map(i32::unsigned_abs).ok_or_else(|| {
        let message = format!("{} is not a task index from 0 to {}", quote_input(text), i32::MAX);
        InputError::new("invalid_task_index", message)
    })
}

fn parse_tf_config(
    config: &DocumentValue,
    default_port: Option<u16>,
) -> Result<ClusterSpec, InputError> {
    for (key, value) in config.expect_map(r#"an object with "cluster" and "task""#)? {
        let is_known =
            TF_CONFIG_KEYS.iter().chain(&IGNORED_TF_CONFIG_KEYS).any(|known| key == known);
        if !is_known && is_job_value(value, default_port) {
            bail_input!(
                "wrong_shape",
                r#"the job {} is at the top level; beside "cluster" or "task", every job must be inside "cluster""#,
                quote_input(key)
            );
        }
    }
    let own = config.get("task").map(parse_own_task).transpose()?.flatten();
    let spec = match (config.get("cluster"), config.get("sparseCluster")) {
        (Some(jobs), _) => parse_jobs(jobs, default_port, |_, tasks| parse_tasks(tasks))?,
        (None, Some(jobs)) => ClusterSpec {
            partial: true,
            ..parse_jobs(jobs, default_port, |job, tasks| {
                parse_sparse_tasks(job, tasks, own.as_ref())
            })?
        },
        (None, None) => ClusterSpec::default(),
    };
    if let Some(own) = &own {
        check_own_task(&spec, own)?;
    }
    Ok(ClusterSpec { own, ..spec })
}

/// Whether the value of an unknown `TF_CONFIG` key has addresses, which ignoring it would drop.
fn is_job_value(value: &DocumentValue, default_port: Option<u16>) -> bool {
    // Without a port any string is a host name, so a scalar counts only if it has one.
    let is_address = |value: &DocumentValue, default_port| match value {
        DocumentValue::String(text) => Address::parse_with_default_port(text, default_port).is_ok(),
        _ => false,
    };
    match parse_tasks(value) {
        Ok(tasks) => tasks.iter().any(|task| is_address(task.address, default_port)),
        Err(_) => is_address(value, None),
    }
}

/// The own task must be a member, unless there are no jobs, or its job is undeclared and is either
/// `evaluator` or omitted by a `sparseCluster`, which declares only `worker` and `ps`.
fn check_own_task(spec: &ClusterSpec, own: &TaskId) -> Result<(), InputError> {
    let jobs = spec.group_by_job();
    let is_external_job =
        (spec.partial || own.job() == "evaluator") && !jobs.contains_key(own.job());
    if !jobs.is_empty() && !is_external_job && spec.cluster.get(own).is_none() {
        bail_input!(
            "task_not_in_cluster",
            r#""task" is {}, which is not in "cluster""#,
            own.short_name()
        );
    }
    Ok(())
}

fn parse_own_task(task: &DocumentValue) -> Result<Option<TaskId>, InputError> {
    task.expect_map(r#""task" to be an object with "type" and "index""#)?;
    let (job, index) = match (task.get("type"), task.get("index")) {
        (None, None) => return Ok(None),
        (Some(job), Some(index)) => (job, index),
        _ => bail_input!("incomplete_task", r#""task" needs both "type" and "index""#),
    };
    let job = job.expect_string(r#"the task's "type" to be a job name"#)?;
    let index = match index {
        DocumentValue::Integer(number) => parse_task_index(&number.to_string())?,
        DocumentValue::String(text) => parse_task_index(text)?,
        other => {
            bail_input!("invalid_task_index", r#"the task's "index" is {other}, not a task index"#)
        }
    };
    TaskId::new(job, index).map(Some)
}
