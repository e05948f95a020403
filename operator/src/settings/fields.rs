//! Parsing the text fields of a policy or a Restore.
//!
//! Each function takes the field's path, such as `wal.maxDelay`, to name it in the problem that a bad value causes.
//! A field that is absent gives `None`.

use std::fmt::Display;
use std::time::Duration;

use jiff::SignedDuration;
use tiptoe_api::invocation::Choice;
use tiptoe_api::{duration, size};
use tiptoe_crds::tuning::Size;

use crate::reporting::problem::Problem;

const DEFAULT_TIMEOUT: SignedDuration = SignedDuration::from_hours(24);
/// This is one year.
const MAX_DURATION_HOURS: i64 = 8760;

/// Says that the field's value cannot be used, and how to mend it.
pub fn unusable(field: &str, hint: impl Display) -> Problem {
    Problem::invalid_spec(format!("{field} cannot be used"), &hint.to_string())
}

pub fn parse_bytes(field: &str, value: Option<&Size>) -> Result<Option<u64>, Problem> {
    let Some(value) = value else { return Ok(None) };
    let bytes = size::parse(&value.to_string()).map_err(|error| unusable(field, error))?;
    Ok(Some(bytes))
}

/// Refuses a rate that is so low that it most likely lacks its unit.
pub fn parse_bytes_per_second(field: &str, value: Option<&Size>) -> Result<Option<u64>, Problem> {
    let rate = parse_bytes(field, value)?;
    if rate.is_some_and(|rate| rate < size::MIN_RATE) {
        let hint = "choose at least 64Ki, which is bytes a second";
        return Err(Problem::invalid_spec(format!("{field} is too low"), hint));
    }
    Ok(rate)
}

/// Parses how long to wait for something, which must be more than nothing and at most a year.
pub fn parse_duration(field: &str, value: Option<&str>) -> Result<Option<SignedDuration>, Problem> {
    let Some(text) = value else { return Ok(None) };
    let invalid = || unusable(field, "write 1s to 8760h, such as 90s or 1h30m");
    let unsigned = duration::parse(text).map_err(|_| invalid())?;
    let duration = SignedDuration::try_from(unsigned).map_err(|_| invalid())?;
    if !duration.is_positive() || duration.as_hours() > MAX_DURATION_HOURS {
        return Err(invalid());
    }
    Ok(Some(duration))
}

/// Parses how long a Job may run. An absent field gives a day.
pub fn parse_timeout(field: &str, value: Option<&str>) -> Result<SignedDuration, Problem> {
    Ok(parse_duration(field, value)?.unwrap_or(DEFAULT_TIMEOUT))
}

/// Parses a period that may be years long. It refuses `6m`, which could mean minutes or months.
pub fn parse_long_duration(field: &str, value: Option<&str>) -> Result<Option<Duration>, Problem> {
    let Some(text) = value else { return Ok(None) };
    let duration = duration::parse_retention(text).map_err(|error| unusable(field, error))?;
    Ok(Some(duration))
}

/// Parses one of a few words. The API server refuses any other, unless its CRDs are newer than this operator.
pub fn parse_choice<T: Choice>(field: &str, value: Option<&str>) -> Result<Option<T>, Problem> {
    let Some(word) = value else { return Ok(None) };
    let Some(choice) = T::from_word(word) else {
        let known_words: Vec<_> = T::ALL.iter().map(|choice| choice.as_str()).collect();
        let hint = format!("choose one of: {}", known_words.join(", "));
        return Err(Problem::invalid_spec(format!("{field} is not known"), &hint));
    };
    Ok(Some(choice))
}

/// Converts a number that the API server holds to at least 1. It is signed only because Kubernetes has no other kind.
pub fn positive(value: Option<i32>) -> Option<u32> {
    value.map(i32::unsigned_abs)
}
