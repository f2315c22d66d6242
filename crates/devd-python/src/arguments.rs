//! Conversion of Python arguments to the types that the Rust library validates.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use devd::{Discovery, InputError, Source, SourceOptions, Text};
use devd_core::duration::parse_duration;
use devd_core::name::check_device_type;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::error::to_exception;
use crate::listing::Listing;

/// Device counts by type.
pub(crate) type DeviceCounts = Option<BTreeMap<String, i64>>;

/// Builds the error for an argument that accepts several types. PyO3's own error lists the Rust
/// enum variants that it tried.
pub(crate) fn build_type_error(expected: &str, value: &Bound<'_, PyAny>) -> PyErr {
    match value.get_type().name() {
        Ok(type_name) => PyTypeError::new_err(format!("expected {expected}, not {type_name}")),
        Err(error) => error,
    }
}

/// Converts the integer argument `name` to an unsigned type.
pub(crate) fn to_unsigned<T: TryFrom<i64>>(name: &str, value: i64) -> PyResult<T> {
    T::try_from(value).map_err(|_| {
        to_exception(InputError::new("number_out_of_range", format!("{name} cannot be {value}")))
    })
}

/// Converts the argument `name`, which is in seconds.
pub(crate) fn to_duration(name: &str, seconds: f64) -> PyResult<Duration> {
    parse_duration(&seconds.to_string()).map_err(|error| to_exception(error.with_context(name)))
}

pub(crate) fn to_device_counts(counts: DeviceCounts) -> PyResult<Vec<(Text, u32)>> {
    let entries = counts.into_iter().flatten().map(|(device_type, count)| {
        let device_type = check_device_type(&device_type).map_err(to_exception)?;
        let count = to_unsigned(&device_type, count)?;
        Ok((device_type, count))
    });
    entries.collect()
}

pub(crate) fn build_discovery(
    device_count: DeviceCounts,
    simulate: DeviceCounts,
    plugins: Option<Vec<PathBuf>>,
) -> PyResult<Discovery> {
    Ok(Discovery {
        device_count: to_device_counts(device_count)?,
        simulate: to_device_counts(simulate)?,
        plugins: plugins.unwrap_or_default(),
        ..Discovery::default()
    })
}

/// One string, or a sequence of strings.
#[derive(Default)]
pub(crate) struct Strings(pub(crate) Vec<String>);

impl FromPyObject<'_, '_> for Strings {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let strings = value.extract().map(|string| vec![string]).or_else(|_| value.extract());
        strings.map(Self).map_err(|_| build_type_error("a str or a sequence of str", &value))
    }
}

/// Parses each string of an optional argument.
pub(crate) fn parse_each<T>(
    strings: Option<Strings>,
    parse_string: impl Fn(&str) -> Result<T, InputError>,
) -> PyResult<Vec<T>> {
    let Strings(strings) = strings.unwrap_or_default();
    strings.iter().map(|string| parse_string(string).map_err(to_exception)).collect()
}

/// The values of `--cluster`, given as a dict of jobs, a string, a path, or a list of `JOB=HOSTS`.
pub(crate) struct ClusterArgument(Vec<String>);

impl FromPyObject<'_, '_> for ClusterArgument {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if value.is_instance_of::<PyDict>() {
            let json = value.py().import("json")?.call_method1("dumps", (value,))?;
            return Ok(Self(vec![json.extract()?]));
        }
        let values = match value.extract::<PathBuf>() {
            Ok(path) => Ok(vec![path.to_string_lossy().into_owned()]),
            Err(_) => value.extract(),
        };
        let expected = "a dict of jobs, a str, a path or a sequence of 'JOB=HOSTS'";
        values.map(Self).map_err(|_| build_type_error(expected, &value))
    }
}

impl ClusterArgument {
    pub(crate) fn into_source(self) -> PyResult<Source> {
        Source::parse(&self.0, &SourceOptions::default()).map_err(to_exception)
    }
}

/// A `Listing`, or the path of a saved one.
pub(crate) enum ListingArgument {
    Listing(Arc<devd::Listing>),
    File(PathBuf),
}

impl FromPyObject<'_, '_> for ListingArgument {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if let Ok(listing) = value.cast::<Listing>() {
            return Ok(Self::Listing(listing.get().inner.clone()));
        }
        let expected = "a devd.Listing or the path of a file saved from `devd list -o json`";
        value.extract().map(Self::File).map_err(|_| build_type_error(expected, &value))
    }
}

impl ListingArgument {
    pub(crate) fn into_listing(self) -> PyResult<Arc<devd::Listing>> {
        match self {
            Self::Listing(listing) => Ok(listing),
            Self::File(path) => devd::read_listing(path).map_err(to_exception),
        }
    }
}
