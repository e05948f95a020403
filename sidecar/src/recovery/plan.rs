//! Choosing the timeline, the backup and the last record for a target, before anything is downloaded.

use std::fmt;

use jiff::Timestamp;

use super::search::{Search, Stop};
use super::window;
use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::history::History;
use crate::postgres::on_disk::wal_record::WalRecord;
use crate::reporting::error::{Failure, Reason, Result, invalid_settings};
use crate::repository::Repository;
use crate::repository::archive::Listing;
use crate::repository::archive::route::Route;
use crate::repository::format::manifest::Manifest;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RecoveryTarget {
    Latest,
    Time(Timestamp),
    Lsn(Lsn),
    Name(String),
    Xid(u64),
}

impl fmt::Display for RecoveryTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Latest => write!(f, "the latest point"),
            Self::Time(time) => write!(f, "{time}"),
            Self::Lsn(lsn) => write!(f, "LSN {lsn}"),
            Self::Name(name) => write!(f, "restore point {name:?}"),
            Self::Xid(xid) => write!(f, "transaction {xid}"),
        }
    }
}

/// A backup, and the archived WAL to replay after its own.
pub struct Recovery<'a> {
    pub manifest: &'a Manifest,
    pub replay: Option<(Route, Stop)>,
}

/// `wanted` is a number or an ID. Without it: the highest of the timelines that `is_eligible`.
pub fn choose_timeline<'a>(
    listing: &'a Listing,
    wanted: Option<&str>,
    is_eligible: impl Fn(&History) -> bool,
) -> Result<&'a History> {
    let is_wanted = |it: &&History| {
        wanted.is_none_or(|name| name == it.timeline.0.to_string() || name.eq_ignore_ascii_case(&it.id()))
    };
    let mut matching: Vec<_> =
        listing.histories.iter().filter(is_wanted).filter(|it| wanted.is_some() || is_eligible(it)).collect();
    let highest = matching.last().map(|it| it.timeline);
    matching.retain(|it| Some(it.timeline) == highest);
    let describe = |all: &mut dyn Iterator<Item = &History>| {
        let one = |it: &History| {
            format!(
                "{}{}",
                it.id(),
                it.forks.last().map_or(String::new(), |fork| format!(" (forked at {}, {})", fork.at, fork.reason))
            )
        };
        format!("choose with --timeline: {}", all.map(one).collect::<Vec<_>>().join("; "))
    };
    match matching[..] {
        [only] => Ok(only),
        [] => Err(invalid_settings(
            format!("there is no timeline {}", wanted.unwrap_or_default()),
            describe(&mut listing.histories.iter()),
        )),
        [first, ..] => Err(invalid_settings(
            format!("several timelines are numbered {}", first.timeline.0),
            describe(&mut matching.iter().copied()),
        )),
    }
}

pub struct Planner<'a> {
    pub repository: &'a Repository,
    pub route: Route,
    /// Those that may be used, the most wanted last.
    pub manifests: Vec<&'a Manifest>,
    pub target: RecoveryTarget,
    /// Stop just before the target's record.
    pub exclusive: bool,
}

impl<'a> Planner<'a> {
    pub fn plan(self) -> Result<Recovery<'a>> {
        let on_route = |it: &&'a Manifest| Some((*it, it.online()?.end(), window::reach(&self.route, it)?));
        let candidates: Vec<_> = self.manifests.iter().rev().filter_map(on_route).collect();
        if candidates.is_empty() {
            return Err(
                self.unreachable(&format!("no online backup lies on timeline {}", self.route.history.timeline.0))
            );
        }
        let (manifest, stop) = match &self.target {
            RecoveryTarget::Latest => self.latest(&candidates)?,
            RecoveryTarget::Time(time) => self.time(&candidates, *time)?,
            RecoveryTarget::Lsn(lsn) => self.record(&candidates, |search| {
                let is_held = search.range.start <= *lsn && *lsn <= search.range.end;
                if is_held { search.last_record(Lsn(lsn.0.saturating_sub(self.exclusive.into()))) } else { Ok(None) }
            })?,
            RecoveryTarget::Name(name) => self.record(&candidates, |search| search.restore_point(name))?,
            // Only the low half is in WAL. The high half, which `pg_current_xact_id()` gives too, counts wraparounds.
            RecoveryTarget::Xid(xid) => self.record(&candidates, |search| search.end_of_transaction(*xid as u32))?,
        };
        let goes_further = |stop: &Stop| manifest.online().is_some_and(|online| stop.last_record >= online.end());
        Ok(Recovery { manifest, replay: stop.filter(goes_further).map(|stop| (self.route, stop)) })
    }

    fn search(&self, manifest: &Manifest) -> Search<'_> {
        let start = manifest.anchor().unwrap_or_default();
        let reader = self.route.reader(self.repository, manifest.wal_segment_bytes());
        Search { reader, route: &self.route, range: start..self.route.reach(start) }
    }

    fn to_the_end(&self, manifest: &'a Manifest) -> Result<(&'a Manifest, Option<Stop>)> {
        Ok((manifest, self.search(manifest).last_record(Lsn::MAX)?.as_ref().map(Stop::after)))
    }

    fn latest(&self, candidates: &[(&'a Manifest, Lsn, Lsn)]) -> Result<(&'a Manifest, Option<Stop>)> {
        let &(manifest, _, end) = candidates.iter().rev().max_by_key(|(_, _, end)| *end).expect("there is one");
        let Some(resumes) = window::gap_after(&self.route, end) else { return self.to_the_end(manifest) };
        Err(Failure::new(
            Reason::WalGap,
            format!(
                "cannot recover to the latest point: WAL is missing from {end} to {resumes}, and no backup follows"
            ),
            format!("to accept the loss of all after the gap, pass --target-lsn {end}, or --backup {}", manifest.id),
        ))
    }

    fn time(&self, candidates: &[(&'a Manifest, Lsn, Lsn)], time: Timestamp) -> Result<(&'a Manifest, Option<Stop>)> {
        let earlier = candidates.iter().rev().filter(|(manifest, ..)| manifest.finished_at <= time);
        let Some(&(manifest, start, end)) = earlier.max_by_key(|(_, _, end)| *end) else {
            return Err(self.unreachable("no backup had finished by then"));
        };
        let search = self.search(manifest);
        if let Some(commit) = search.first_commit_after(start, time)? {
            return Ok((manifest, Some(Stop::before(&commit))));
        }
        if window::complete_until(search.reader, &self.route, end)?.max(Some(manifest.finished_at)) < Some(time) {
            return Err(self.unreachable("the archive is not known to be complete up to then"));
        }
        self.to_the_end(manifest)
    }

    fn record(
        &self,
        candidates: &[(&'a Manifest, Lsn, Lsn)],
        find: impl Fn(&Search) -> Result<Option<WalRecord>>,
    ) -> Result<(&'a Manifest, Option<Stop>)> {
        let mut windows = candidates.to_vec();
        // The latest window first, each searched from its earliest backup on.
        windows.sort_by_key(|(_, start, end)| (std::cmp::Reverse(*end), *start));
        windows.dedup_by_key(|(_, _, end)| *end);
        for (earliest, _, end) in windows {
            let Some(record) = find(&self.search(earliest))? else { continue };
            let is_before = self.exclusive && !matches!(self.target, RecoveryTarget::Lsn(_));
            let stop = if is_before { Stop::before(&record) } else { Stop::after(&record) };
            let base = candidates.iter().find(|(_, start, reach)| *reach == end && *start <= stop.end);
            return base
                .map(|(manifest, ..)| (*manifest, Some(stop)))
                .ok_or_else(|| self.unreachable("no backup had finished by then"));
        }
        Err(self.unreachable("the archive does not hold it after any backup"))
    }

    fn unreachable(&self, why: &str) -> Failure {
        let windows =
            window::of_route(self.repository, &self.route, self.manifests.iter().copied()).unwrap_or_default();
        let windows: Vec<_> = windows.iter().map(ToString::to_string).collect();
        let hint = match windows.is_empty() {
            true => "no archived WAL follows a backup here; see `tiptoe list`, and restore a backup with --backup"
                .to_owned(),
            false => format!("choose a point from {}; with no target, the latest is taken", windows.join(", or from ")),
        };
        Failure::new(Reason::TargetUnreachable, format!("cannot recover to {}: {why}", self.target), hint)
    }
}
