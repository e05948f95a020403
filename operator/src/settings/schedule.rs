//! A policy's cron schedule in its time zone.

use croner::Cron;
use croner::parser::{CronParser, Seconds, Year};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use tiptoe_crds::policy::PolicySpec;

use crate::cluster::names;
use crate::reporting::problem::Problem;

pub struct Schedule {
    cron: Cron,
    zone: TimeZone,
}

impl Schedule {
    /// In the policy's time zone.
    pub fn parse(text: &str, spec: &PolicySpec) -> Result<Self, Problem> {
        let parser =
            CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).sloppy_ranges(true).build();
        let cron = parser.parse(text.trim()).map_err(|error| invalid(text, error))?;
        let zone = spec.time_zone.as_deref().map_or(Ok(TimeZone::UTC), |name| {
            let hint = "use a name from the tz database, such as Europe/Berlin";
            TimeZone::get(name.trim())
                .map_err(|_| Problem::invalid_spec(format!("timeZone {name:?} is not known"), hint))
        })?;
        Ok(Self { cron, zone })
    }

    pub fn next_after(&self, time: Timestamp) -> Result<Timestamp, Problem> {
        let next = self.cron.find_next_occurrence(&self.zoned(time), false);
        next.map(|next| next.timestamp()).map_err(|_| invalid(self.cron.as_str(), "that time never comes"))
    }

    /// The first run after `last`: its time on the schedule, and its start, which is later by the same share of
    /// `spread` for the same `seed`.
    pub fn run_after(&self, last: Timestamp, spread: SignedDuration, seed: &str) -> Option<(Timestamp, Timestamp)> {
        let time = self.next_after(last).ok()?;
        let period = self.next_after(time).ok()?.duration_since(time);
        let share = f64::from(u32::from_str_radix(&names::short_hash(seed), 16).ok()?) / f64::from(u32::MAX);
        Some((time, time + spread.min(period / 20).mul_f64(share)))
    }

    fn zoned(&self, time: Timestamp) -> jiff::ZonedDateTime {
        Timestamp::from_second(time.as_second()).unwrap_or(time).to_zoned_datetime(self.zone.clone())
    }
}

fn invalid(schedule: &str, cause: impl std::fmt::Display) -> Problem {
    let hint = "write five cron fields (minute hour day month weekday), such as '0 3 * * *'";
    Problem::invalid_spec(format!("schedule {schedule:?} cannot be used: {cause}"), hint)
}
