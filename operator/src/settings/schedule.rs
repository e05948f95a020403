//! A cron schedule of backups or drills, in its policy's time zone.
//!
//! Many policies name the same minute. So each run starts a little after its scheduled time, by a delay that is the
//! same for every run of one policy and differs between policies.

use std::fmt::Display;

use croner::Cron;
use croner::parser::{CronParser, Seconds, Year};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use tiptoe_crds::policy::PolicySpec;

use crate::cluster::names;
use crate::reporting::problem::Problem;

/// A run starts late by at most the schedule's period divided by this.
const PERIOD_TO_MAX_DELAY: i32 = 20;

pub struct Schedule {
    cron: Cron,
    zone: TimeZone,
}

/// One run of a schedule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScheduledRun {
    /// The time that the cron expression names.
    pub scheduled_at: Timestamp,
    /// That time plus the policy's own delay.
    pub starts_at: Timestamp,
}

impl Schedule {
    /// Parses five cron fields, or a name such as `@daily`. Only the time zone is taken from `spec`.
    pub fn parse(text: &str, spec: &PolicySpec) -> Result<Self, Problem> {
        let parser =
            CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).sloppy_ranges(true).build();
        let cron = parser.parse(text.trim()).map_err(|error| invalid_schedule(text, error))?;
        let zone = match &spec.time_zone {
            Some(name) => find_time_zone(name)?,
            None => TimeZone::UTC,
        };
        Ok(Self { cron, zone })
    }

    /// Finds the first scheduled time that is later than `time`. It fails for a date such as the 30th of February.
    pub fn next_after(&self, time: Timestamp) -> Result<Timestamp, Problem> {
        let whole_second = Timestamp::from_second(time.as_second()).unwrap_or(time);
        let local_time = whole_second.to_zoned_datetime(self.zone.clone());
        let is_inclusive = false;
        match self.cron.find_next_occurrence(&local_time, is_inclusive) {
            Ok(next) => Ok(next.timestamp()),
            Err(_) => Err(invalid_schedule(self.cron.as_str(), "that time never comes")),
        }
    }

    /// Finds the first run after `last`. It starts late by a share of `max_delay` that follows from `seed` alone.
    pub fn next_run_after(&self, last: Timestamp, max_delay: SignedDuration, seed: &str) -> Option<ScheduledRun> {
        let scheduled_at = self.next_after(last).ok()?;
        let period = self.next_after(scheduled_at).ok()?.duration_since(scheduled_at);
        let max_delay = max_delay.min(period / PERIOD_TO_MAX_DELAY);
        let delay = max_delay.mul_f64(share_for_seed(seed)?);
        Some(ScheduledRun { scheduled_at, starts_at: scheduled_at + delay })
    }
}

/// Gives a number from 0 to 1 that is always the same for the same seed.
fn share_for_seed(seed: &str) -> Option<f64> {
    let hash = u32::from_str_radix(&names::short_hash(seed), 16).ok()?;
    Some(f64::from(hash) / f64::from(u32::MAX))
}

fn find_time_zone(name: &str) -> Result<TimeZone, Problem> {
    let hint = "use a name from the tz database, such as Europe/Berlin";
    TimeZone::get(name.trim()).map_err(|_| Problem::invalid_spec(format!("timeZone {name:?} is not known"), hint))
}

fn invalid_schedule(schedule: &str, cause: impl Display) -> Problem {
    let hint = "write five cron fields (minute hour day month weekday), such as '0 3 * * *'";
    Problem::invalid_spec(format!("schedule {schedule:?} cannot be used: {cause}"), hint)
}
