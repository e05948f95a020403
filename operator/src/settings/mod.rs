//! A policy's text fields, parsed once and combined with the fleet's ways back.

pub mod config;
pub mod host_path;
pub mod schedule;

use std::time::Duration;

use jiff::SignedDuration;
use tiptoe_api::plan::{self, IoMode};
use tiptoe_api::size;
use tiptoe_crds::policy::PolicySpec;
use tiptoe_crds::tuning::Size;

use self::config::Config;
use crate::reporting::problem::Problem;

pub const DEFAULT_START_TIMEOUT: SignedDuration = SignedDuration::from_mins(10);
const DEFAULT_TIMEOUT: SignedDuration = SignedDuration::from_hours(24);

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub plan: plan::Settings,
    pub memory_limit_bytes: Option<u64>,
    pub max_read_bytes_per_second: Option<u64>,
    pub start_timeout: SignedDuration,
    pub timeout: SignedDuration,
    pub full_every: Option<Duration>,
    pub keep_within: Option<Duration>,
    pub keep_wal_within: Option<Duration>,
    pub wal_max_delay: Option<Duration>,
    pub wal_max_backlog_bytes: Option<u64>,
    pub wal_min_free_bytes: Option<u64>,
}

impl Settings {
    pub fn resolve(spec: &PolicySpec, config: &Config) -> Result<Self, Problem> {
        let tuning = spec.tuning.clone().unwrap_or_default();
        let asked = tuning.io_mode.as_deref().map(str::parse).transpose();
        let asked = asked.map_err(|hint| Problem::invalid_spec("tuning.ioMode is not known", hint))?;
        let (retention, wal) = (spec.retention.clone().unwrap_or_default(), spec.wal.clone().unwrap_or_default());
        let wal_max_delay = duration("wal.maxDelay", &wal.max_delay)?;
        if wal_max_delay.is_some_and(|delay| delay.as_secs() > 3600) {
            return Err(Problem::invalid_spec("wal.maxDelay is too long", "choose 1s to 1h"));
        }
        Ok(Self {
            wal_max_delay: wal_max_delay.map(SignedDuration::unsigned_abs),
            wal_max_backlog_bytes: bytes("wal.maxBacklog", &wal.max_backlog)?,
            wal_min_free_bytes: bytes("wal.minFree", &wal.min_free)?,
            keep_wal_within: long_duration("retention.keepWalWithin", &retention.keep_wal_within)?,
            plan: plan::Settings {
                io_mode: if config.buffered { IoMode::Buffered } else { asked.unwrap_or_default() },
                tuning_off: config.no_tuning || tuning.enabled == Some(false),
                read_size_bytes: bytes("tuning.readSize", &tuning.read_size)?,
                readers: tuning.readers.map(i32::unsigned_abs),
                part_size_bytes: bytes("tuning.partSize", &tuning.part_size)?,
                uploaders: None,
                downloads: None,
                max_upload_bytes_per_second: rate("tuning.maxUploadRate", &tuning.max_upload_rate)?,
            },
            memory_limit_bytes: bytes("tuning.memoryLimit", &tuning.memory_limit)?,
            max_read_bytes_per_second: rate("tuning.maxReadRate", &tuning.max_read_rate)?,
            start_timeout: duration("startTimeout", &spec.start_timeout)?.unwrap_or(DEFAULT_START_TIMEOUT),
            timeout: timeout("timeout", &spec.timeout)?,
            full_every: long_duration("fullEvery", &spec.full_every)?,
            keep_within: long_duration("retention.keepWithin", &retention.keep_within)?,
        })
    }
}

pub fn timeout(field: &str, value: &Option<String>) -> Result<SignedDuration, Problem> {
    Ok(duration(field, value)?.unwrap_or(DEFAULT_TIMEOUT))
}

pub fn bytes(field: &str, value: &Option<Size>) -> Result<Option<u64>, Problem> {
    let parsed = value.as_ref().map(|value| size::parse(&value.to_string())).transpose();
    parsed.map_err(|error| Problem::invalid_spec(format!("{field} cannot be used"), &error.to_string()))
}

fn rate(field: &str, value: &Option<Size>) -> Result<Option<u64>, Problem> {
    match bytes(field, value)? {
        Some(rate) if rate < size::MIN_RATE => {
            Err(Problem::invalid_spec(format!("{field} is too low"), "choose at least 64Ki, which is bytes a second"))
        }
        rate => Ok(rate),
    }
}

fn duration(field: &str, value: &Option<String>) -> Result<Option<SignedDuration>, Problem> {
    let sensible = |duration: &SignedDuration| duration.is_positive() && duration.as_hours() <= 8760;
    let refuse = || Problem::invalid_spec(format!("{field} cannot be used"), "write 1s to 8760h, such as 90s or 1h30m");
    value
        .as_ref()
        .map(|text| {
            tiptoe_api::duration::parse(text).ok().and_then(|it| it.try_into().ok()).filter(sensible).ok_or_else(refuse)
        })
        .transpose()
}

fn long_duration(field: &str, value: &Option<String>) -> Result<Option<Duration>, Problem> {
    let parsed = value.as_deref().map(tiptoe_api::duration::parse_retention).transpose();
    parsed.map_err(|error| Problem::invalid_spec(format!("{field} cannot be used"), &error.to_string()))
}
