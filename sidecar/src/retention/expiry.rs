//! Warning of a bucket's expiry rule that would delete what retention keeps.

use std::time::Duration;

use tiptoe_api::event::Warning;

use super::rules::Rules;
use crate::repository::Repository;
use crate::store::ExpiryRule;

const DAY: Duration = Duration::from_secs(86_400);
/// The starts of the keys of all that a restore needs.
const NEEDED_PREFIXES: [&str; 6] = ["backups/", "data/", "keys/", "pins/", "tiptoe.json", "wal/"];

/// What decides how old an object may become before a prune takes it.
pub struct Needs<'a> {
    pub rules: &'a Rules,
    pub full_every: Duration,
    /// The usual time from one backup to the next, where there are two to tell by.
    pub backup_interval: Option<Duration>,
    pub has_pins: bool,
}

impl Needs<'_> {
    /// `None` if objects are needed for ever.
    fn max_age(&self) -> Option<Duration> {
        let Rules { last, within, daily, weekly, monthly, minimum, .. } = *self.rules;
        if !self.rules.are_set() || self.has_pins {
            return None;
        }
        let interval = self.backup_interval.unwrap_or(DAY);
        let periods =
            [(last, interval), (Some(minimum), interval), (daily, DAY), (weekly, 7 * DAY), (monthly, 31 * DAY)];
        let spans = periods.map(|(count, period)| period.max(interval).saturating_mul(count.unwrap_or(0)));
        let oldest_backup = spans.into_iter().chain(within.map(|within| within.saturating_add(interval))).max()?;
        // An incremental needs the full backup that its chain starts with.
        Some(oldest_backup.saturating_add(self.full_every))
    }

    fn warning(&self, bucket_rules: &[ExpiryRule]) -> Option<Warning> {
        let covers_backups = |rule: &&ExpiryRule| {
            NEEDED_PREFIXES
                .iter()
                .any(|needed| needed.starts_with(&rule.key_prefix) || rule.key_prefix.starts_with(needed))
        };
        let ExpiryRule { name, days, .. } = bucket_rules.iter().filter(covers_backups).min_by_key(|rule| rule.days)?;
        let needed = match self.max_age() {
            Some(age) if age <= DAY * *days => return None,
            Some(age) => format!("the retention needs them for {} days", age.as_secs().div_ceil(DAY.as_secs())),
            None if self.has_pins => "a pinned backup is to stay for ever".to_owned(),
            None => "with no retention rule all backups are to stay".to_owned(),
        };
        let message = format!(
            "the bucket's lifecycle rule {name:?} expires the repository's objects after {days} days, but {needed}; \
             remove or lengthen that rule, and let tiptoe prune"
        );
        Some(Warning::new("BucketExpiresBackups", message))
    }
}

/// Fails where the bucket does not show its rules.
pub fn check(
    repository: &Repository,
    rules: &Rules,
    full_every: Duration,
) -> crate::reporting::error::Result<Option<Warning>> {
    let bucket_rules = repository.store().expiry_rules()?;
    if bucket_rules.is_empty() {
        return Ok(None);
    }
    let (manifests, _) = repository.manifests(&repository.find(None, None)?);
    let marks = repository.marks()?;
    let has_pins = manifests.iter().any(|manifest| marks.is_pinned(&manifest.cluster, &manifest.id));
    let latest: Vec<_> =
        manifests.iter().filter(|it| Some(&it.cluster) == manifests.last().map(|last| &last.cluster)).collect();
    let backup_interval = latest.last_chunk().map(|[a, b]| b.finished_at.duration_since(a.finished_at).unsigned_abs());
    Ok(Needs { rules, full_every, backup_interval, has_pins }.warning(&bucket_rules))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_is_too_short_unless_it_outlasts_the_oldest_kept_backups_chain() {
        let within = Rules { within: Some(14 * DAY), ..Rules::default() };
        let last = Rules { last: Some(30), ..Rules::default() };
        let monthly = Rules { monthly: Some(12), ..within.clone() };
        for (rules, key_prefix, days, has_pins, is_warned) in [
            (&within, "", 21, false, true),
            (&within, "", 22, false, false),
            (&within, "", 1000, true, true),
            (&within, "wal/", 3, false, true),
            (&within, "leases/", 3, false, false),
            (&last, "", 36, false, true),
            (&last, "", 37, false, false),
            (&monthly, "", 365, false, true),
            (&Rules::default(), "", 3650, false, true),
        ] {
            let needs = Needs { rules, full_every: 7 * DAY, backup_interval: Some(DAY), has_pins };
            let rule = ExpiryRule { name: "tidy".into(), days, key_prefix: key_prefix.into() };
            assert_eq!(needs.warning(&[rule]).is_some(), is_warned, "{rules:?} against {days} days on {key_prefix:?}");
        }
    }
}
