//! Which backups of one series to keep, and why. A backup stays if any rule keeps it.

use std::time::Duration;

use jiff::Timestamp;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rules {
    pub last: Option<u32>,
    pub within: Option<Duration>,
    pub daily: Option<u32>,
    pub weekly: Option<u32>,
    pub monthly: Option<u32>,
    /// How far back WAL is kept, where that is less far than backups are.
    pub wal_within: Option<Duration>,
    /// Good backups that stay whatever the other rules say. One always does.
    pub minimum: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Backup {
    pub finished_at: Timestamp,
    /// No corrupt page, no known damage, and no object missing.
    pub is_good: bool,
    /// Damage to another backup of its chain may have hurt it too.
    pub is_suspect: bool,
    pub is_pinned: bool,
    /// On some timeline, recovery to the first moment of `within` starts from it.
    pub is_base_of_branch: bool,
}

/// Whether `time` is no further back than `window`. A time in the future is within every window.
pub fn is_within(window: Duration, time: Timestamp, now: Timestamp) -> bool {
    now.duration_since(time).try_into().map_or(true, |age: Duration| age <= window)
}

impl Rules {
    pub fn are_set(&self) -> bool {
        self.last.or(self.daily).or(self.weekly).or(self.monthly).is_some() || self.within.is_some()
    }

    /// For each of `backups`, which come oldest first, the reasons to keep it.
    pub fn apply(&self, backups: &[Backup], now: Timestamp) -> Vec<Vec<&'static str>> {
        let mut reasons = vec![Vec::new(); backups.len()];
        let mut keep = |reason, kept: &mut dyn Iterator<Item = usize>| kept.for_each(|at| reasons[at].push(reason));
        let all = || (0..backups.len()).rev();
        let good = || all().filter(|at| backups[*at].is_good);
        keep("pinned", &mut all().filter(|at| backups[*at].is_pinned));
        if !self.are_set() {
            keep("no rule", &mut all());
            return reasons;
        }
        keep("last", &mut all().take(self.last.unwrap_or(0).max(1) as usize));
        if let Some(within) = self.within {
            let is_recent = |at: &usize| is_within(within, backups[*at].finished_at, now);
            keep("within", &mut all().filter(is_recent));
            // Recovery to the window's first moment starts from the backup before it.
            let base = good().find(|at| !is_recent(at));
            keep("window's base", &mut all().filter(|at| Some(*at) == base || backups[*at].is_base_of_branch));
        }
        for (reason, count, period) in
            [("daily", self.daily, "%F"), ("weekly", self.weekly, "%G-%V"), ("monthly", self.monthly, "%Y-%m")]
        {
            let period_of = |at: &usize| backups[*at].finished_at.strftime(period).to_string();
            let (newest_first, mut left) = (Vec::from_iter(all()), count.unwrap_or(0));
            for of_period in newest_first.chunk_by(|a, b| period_of(a) == period_of(b)) {
                // A flawed backup is better than none for its period, but uses up no place.
                let good = of_period.iter().copied().find(|at| backups[*at].is_good);
                keep(reason, &mut good.or(of_period.first().copied()).into_iter().filter(|_| left > 0));
                left = left.saturating_sub(good.is_some().into());
            }
        }
        let minimum = self.minimum.max(1) as usize;
        let mut surest: Vec<_> =
            good().take(minimum).chain(good().filter(|at| !backups[*at].is_suspect).take(minimum)).collect();
        surest.sort_unstable();
        surest.dedup();
        keep("minimum", &mut surest.into_iter());
        reasons
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Duration = Duration::from_secs(86_400);

    /// One backup a day from 1 January to 1 March 2026, a Sunday. Gives the days that stay.
    fn kept(rules: Rules, days_later: u32, change: impl Fn(&mut [Backup])) -> Vec<String> {
        let first: Timestamp = "2026-01-01T03:00:00Z".parse().unwrap();
        let backup = |day| Backup {
            finished_at: first + DAY * day,
            is_good: true,
            is_suspect: false,
            is_pinned: false,
            is_base_of_branch: false,
        };
        let mut backups: Vec<_> = (0..60).map(backup).collect();
        change(&mut backups);
        let reasons = rules.apply(&backups, first + DAY * (59 + days_later) + DAY / 2);
        let stays = backups.iter().zip(reasons).filter(|(_, reasons)| !reasons.is_empty());
        stays.map(|(backup, _)| backup.finished_at.strftime("%m-%d").to_string()).collect()
    }

    #[test]
    fn each_rule_keeps_its_own() {
        let none = Rules::default;
        assert_eq!(kept(none(), 0, |_| {}).len(), 60);
        assert_eq!(
            kept(Rules { last: Some(2), ..none() }, 0, |all| all[3].is_pinned = true),
            ["01-04", "02-28", "03-01"]
        );
        assert_eq!(kept(Rules { within: Some(2 * DAY), ..none() }, 0, |_| {}), ["02-27", "02-28", "03-01"]);
        let calendar = Rules { daily: Some(2), weekly: Some(3), monthly: Some(12), ..none() };
        assert_eq!(kept(calendar, 0, |_| {}), ["01-31", "02-15", "02-22", "02-28", "03-01"]);
    }

    #[test]
    fn good_backups_outlast_failures_and_bad_backups() {
        let window = Rules { within: Some(7 * DAY), minimum: 2, ..Rules::default() };
        assert_eq!(kept(window, 400, |_| {}), ["02-28", "03-01"]);
        let spoil = |all: &mut [Backup]| all[10..].iter_mut().for_each(|backup| backup.is_good = false);
        assert_eq!(kept(Rules { last: Some(1), ..Rules::default() }, 0, spoil), ["01-10", "03-01"]);
        assert_eq!(kept(Rules { monthly: Some(1), ..Rules::default() }, 0, spoil), ["01-10", "02-28", "03-01"]);
        let suspect = |all: &mut [Backup]| all[50..].iter_mut().for_each(|backup| backup.is_suspect = true);
        assert_eq!(kept(Rules { last: Some(1), ..Rules::default() }, 0, suspect), ["02-19", "03-01"]);
    }
}
