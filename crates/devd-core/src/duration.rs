//! Durations given by users, as flags or as library arguments.

use std::time::Duration;

use crate::text::quote_input;
use crate::{InputError, bail_input, limits};

/// The longest accepted duration. It keeps deadline arithmetic from overflowing.
const MAX_DURATION: Duration = Duration::from_hours(365 * 24);

/// Parses `500ms`, `3s`, `2m`, or a number of seconds.
pub fn parse_duration(text: &str) -> Result<Duration, InputError> {
    let duration = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    duration.filter(|duration| *duration <= MAX_DURATION).ok_or_else(|| {
        let text = quote_input(text);
        let message = format!("{text} is not a time from 0 to 365 days, such as 500ms, 3s or 2m");
        InputError::new("invalid_duration", message)
    })
}

/// Returns `timeout` if it is a valid timeout for one task's reply.
pub fn check_timeout(timeout: Duration) -> Result<Duration, InputError> {
    if !(Duration::from_millis(1)..=limits::MAX_TIMEOUT).contains(&timeout) {
        bail_input!(
            "number_out_of_range",
            "a timeout is from 1ms to {:?}, not {timeout:?}",
            limits::MAX_TIMEOUT
        );
    }
    Ok(timeout)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accepts_units_or_seconds_within_the_limit() {
        assert_eq!(parse_duration("1.5"), Ok(Duration::from_millis(1_500)));
        assert_eq!(parse_duration("2m"), Ok(Duration::from_mins(2)));
        for text in ["-1", "NaN", "inf", "1e19", "366d", "soon", ""] {
            assert_eq!(parse_duration(text).unwrap_err().kind(), "invalid_duration", "{text}");
        }
    }
}
