//! Warning of a bucket's expiry rule that would delete what retention keeps.
//!
//! Such a rule (a lifecycle rule, in S3) deletes objects by their age alone. So it is harmless only if it outlasts the
//! oldest object that a kept backup may need, which is estimated here from the retention rules.

use std::time::Duration;

use jiff::Timestamp;
use tiptoe_api::event::Warning;

use super::decide::rules::RetentionRules;
use crate::reporting::error::Result;
use crate::repository::Repository;
use crate::repository::format::manifest::Manifest;
use crate::store::ExpiryRule;

const DAY: Duration = Duration::from_hours(24);
const WEEK: Duration = DAY.saturating_mul(7);
const LONGEST_MONTH: Duration = DAY.saturating_mul(31);
/// Only this many intervals count, since retention thins older backups out.
const RECENT_INTERVALS: usize = 5;
/// The starts of the keys of all that a restore needs.
const NEEDED_PREFIXES: [&str; 6] = ["backups/", "data/", "keys/", "pins/", "tiptoe.json", "wal/"];

/// Gives a warning if one of the bucket's expiry rules is too short for `rules`, with a full backup taken every
/// `full_every`. Fails where the bucket does not show its rules.
pub fn check_expiry_rules(
    repository: &Repository,
    rules: &RetentionRules,
    full_every: Duration,
) -> Result<Option<Warning>> {
    let bucket_rules = repository.store().expiry_rules()?;
    if bucket_rules.is_empty() {
        return Ok(None);
    }
    let facts = ExpiryFacts::observe(repository, rules, full_every)?;
    Ok(facts.warning(&bucket_rules))
}

/// What decides how old an object may become before a prune takes it.
pub(super) struct ExpiryFacts<'a> {
    pub rules: &'a RetentionRules,
    pub full_every: Duration,
    /// The usual time from one backup to the next, where there are two to tell by.
    pub backup_interval: Option<Duration>,
    pub has_pins: bool,
}

/// For how long retention may need an object.
enum NeededLifetime {
    UpTo(Duration),
    ForEverByPin,
    ForEverWithoutRules,
}

impl<'a> ExpiryFacts<'a> {
    pub fn observe(repository: &Repository, rules: &'a RetentionRules, full_every: Duration) -> Result<Self> {
        let backups = repository.find_backups(None, None)?;
        let manifests = repository.load_manifests(&backups).manifests;
        let marks = repository.marks()?;
        let has_pins = backups.iter().any(|backup| marks.is_pinned(&backup.cluster, &backup.id));
        Ok(Self { rules, full_every, backup_interval: usual_backup_interval(&manifests), has_pins })
    }

    fn warning(&self, bucket_rules: &[ExpiryRule]) -> Option<Warning> {
        let relevant_rules = bucket_rules.iter().filter(|rule| covers_needed_objects(rule));
        let ExpiryRule { name, days, .. } = relevant_rules.min_by_key(|rule| rule.days)?;
        let need = match self.needed_lifetime() {
            NeededLifetime::UpTo(age) if age <= DAY * *days => return None,
            NeededLifetime::UpTo(age) => {
                format!("the retention needs them for {} days", age.as_secs().div_ceil(DAY.as_secs()))
            }
            NeededLifetime::ForEverByPin => "a pinned backup is to stay for ever".to_owned(),
            NeededLifetime::ForEverWithoutRules => "with no retention rule all backups are to stay".to_owned(),
        };
        let message = format!(
            "the bucket's lifecycle rule {name:?} expires the repository's objects after {days} days, but {need}; \
             remove or lengthen that rule, and let tiptoe prune"
        );
        Some(Warning::new(Warning::BUCKET_EXPIRES_BACKUPS, message))
    }

    fn needed_lifetime(&self) -> NeededLifetime {
        if self.has_pins {
            return NeededLifetime::ForEverByPin;
        }
        if !self.rules.can_expire_backups() {
            return NeededLifetime::ForEverWithoutRules;
        }
        // An incremental needs the full backup that its chain starts with.
        NeededLifetime::UpTo(self.estimate_oldest_kept_age().saturating_add(self.full_every))
    }

    /// How old the oldest backup that any retention rule keeps will come to be. `last` keeps that many backups, and
    /// `minimum` keeps that many whatever the other rules say.
    fn estimate_oldest_kept_age(&self) -> Duration {
        let rules = self.rules;
        let interval = self.backup_interval.unwrap_or(DAY);
        // A rule counts only the periods that have a backup, so rare backups make it reach further back.
        let time_for = |count: Option<u32>, period: Duration| period.max(interval).saturating_mul(count.unwrap_or(0));
        let ages = [
            time_for(rules.last, interval),
            time_for(Some(rules.minimum), interval),
            time_for(rules.daily, DAY),
            time_for(rules.weekly, WEEK),
            time_for(rules.monthly, LONGEST_MONTH),
            // A window also keeps the last backup before it.
            rules.within.map_or(Duration::ZERO, |within| within.saturating_add(interval)),
        ];
        ages.into_iter().max().unwrap_or_default()
    }
}

/// The usual time between the backups of the cluster that was backed up last. `manifests` come oldest first.
fn usual_backup_interval(manifests: &[Manifest]) -> Option<Duration> {
    let cluster = &manifests.last()?.cluster;
    let of_cluster = manifests.iter().filter(|manifest| manifest.cluster == *cluster);
    let times: Vec<_> = of_cluster.map(|manifest| manifest.finished_at).collect();
    median_recent_interval(&times)
}

/// A median, so that a backup that was taken by hand just after a scheduled one does not count as the schedule.
fn median_recent_interval(ascending_times: &[Timestamp]) -> Option<Duration> {
    let recent_pairs = ascending_times.windows(2).rev().take(RECENT_INTERVALS);
    let mut intervals: Vec<_> = recent_pairs.map(|pair| pair[1].duration_since(pair[0]).unsigned_abs()).collect();
    intervals.sort();
    intervals.get(intervals.len() / 2).copied()
}

/// Whether the rule applies to all or part of what lies under one of the needed prefixes.
fn covers_needed_objects(rule: &ExpiryRule) -> bool {
    NEEDED_PREFIXES.iter().any(|needed| needed.starts_with(&rule.key_prefix) || rule.key_prefix.starts_with(needed))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bucket_rule(days: u32, key_prefix: &str) -> ExpiryRule {
        ExpiryRule { name: format!("tidy {key_prefix}"), days, key_prefix: key_prefix.into() }
    }

    /// A backup is taken every day, and a full one every week.
    fn facts(rules: &RetentionRules) -> ExpiryFacts<'_> {
        ExpiryFacts { rules, full_every: 7 * DAY, backup_interval: Some(DAY), has_pins: false }
    }

    fn within_two_weeks() -> RetentionRules {
        RetentionRules { within: Some(14 * DAY), ..RetentionRules::default() }
    }

    #[test]
    fn a_rule_is_too_short_unless_it_outlasts_the_oldest_kept_backups_chain() {
        let none = RetentionRules::default;
        let rows = [
            (within_two_weeks(), Some(DAY), 22),
            (within_two_weeks(), None, 22),
            (within_two_weeks(), Some(DAY / 24), 22),
            (within_two_weeks(), Some(3 * DAY), 24),
            (RetentionRules { last: Some(30), ..none() }, Some(DAY), 37),
            (RetentionRules { last: Some(30), ..none() }, Some(DAY / 2), 22),
            (RetentionRules { last: Some(1), minimum: 5, ..none() }, Some(DAY), 12),
            (RetentionRules { daily: Some(10), ..none() }, Some(DAY / 2), 17),
            (RetentionRules { daily: Some(10), ..none() }, Some(2 * DAY), 27),
            (RetentionRules { weekly: Some(4), ..none() }, Some(DAY), 35),
            (RetentionRules { monthly: Some(12), ..within_two_weeks() }, Some(DAY), 379),
        ];
        for (rules, backup_interval, needed_days) in rows {
            let facts = ExpiryFacts { backup_interval, ..facts(&rules) };
            assert_eq!(facts.warning(&[bucket_rule(needed_days, "")]), None, "{rules:?}");
            let warning = facts.warning(&[bucket_rule(needed_days - 1, "")]).expect("a day less is too short");
            assert!(warning.message.contains(&format!("needs them for {needed_days} days")), "{}", warning.message);
        }
    }

    #[test]
    fn a_backup_by_hand_does_not_pass_for_the_schedule() {
        let interval_of = |minutes: &[i64]| {
            let times: Vec<_> = minutes.iter().map(|minute| Timestamp::from_second(minute * 60).unwrap()).collect();
            median_recent_interval(&times)
        };
        assert_eq!(interval_of(&[0]), None);
        assert_eq!(interval_of(&[0, 1440]), Some(DAY));
        assert_eq!(interval_of(&[0, 1440, 1441]), Some(DAY));
        assert_eq!(interval_of(&[0, 1440, 2880, 2881]), Some(DAY));
    }

    #[test]
    fn every_rule_is_too_short_for_what_stays_for_ever() {
        let rows = [
            (within_two_weeks(), true, "but a pinned backup is to stay for ever;"),
            (RetentionRules::default(), true, "but a pinned backup is to stay for ever;"),
            (RetentionRules::default(), false, "but with no retention rule all backups are to stay;"),
        ];
        for (rules, has_pins, expected) in rows {
            let warning = ExpiryFacts { has_pins, ..facts(&rules) }.warning(&[bucket_rule(3650, "")]).unwrap();
            assert_eq!(warning.reason, "BucketExpiresBackups");
            assert!(warning.message.contains(expected), "{}", warning.message);
        }
    }

    #[test]
    fn only_rules_on_what_a_restore_needs_count() {
        let rules = within_two_weeks();
        for (key_prefix, is_warned) in
            [("", true), ("wa", true), ("wal/", true), ("wal/123/", true), ("leases/", false), ("walrus/", false)]
        {
            assert_eq!(facts(&rules).warning(&[bucket_rule(3, key_prefix)]).is_some(), is_warned, "{key_prefix:?}");
        }
    }

    #[test]
    fn the_warning_names_the_shortest_rule_that_counts() {
        let rules = within_two_weeks();
        let bucket_rules = [bucket_rule(90, ""), bucket_rule(1, "leases/"), bucket_rule(5, "wal/")];
        let message = facts(&rules).warning(&bucket_rules).unwrap().message;
        assert!(message.contains("\"tidy wal/\" expires the repository's objects after 5 days"), "{message}");
    }
}
