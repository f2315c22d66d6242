//! The mapping from devd's errors to Python exceptions.

use devd::Error;
use pyo3::prelude::*;

use crate::listing::Listing;

pyo3::import_exception!(devd._errors, DevdError);
pyo3::import_exception!(devd._errors, IncompleteError);
pyo3::import_exception!(devd._errors, InvalidArgumentError);
pyo3::import_exception!(devd._errors, PlacementError);
pyo3::import_exception!(devd._errors, UnavailableError);

pub(crate) fn to_exception(error: impl Into<Error>) -> PyErr {
    let error = error.into();
    let message = error.to_string();
    match error {
        Error::Input(_) => InvalidArgumentError::new_err(message),
        Error::Unavailable(_)
        | Error::Busy(_)
        | Error::Refused(devd::PlacementError::Undecided(_)) => UnavailableError::new_err(message),
        Error::Incomplete(listing) => IncompleteError::new_err((message, Listing::new(listing))),
        Error::Internal(_) => DevdError::new_err(message),
        Error::Refused(_) => PlacementError::new_err(message),
    }
}
