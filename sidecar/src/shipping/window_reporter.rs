//! The thread that finds out what can be restored, and whether a backup is needed.
//!
//! Listing the whole archive is costly. So it is done once a day, and when the timeline or the gaps have changed. In
//! between, only the archive's two ends are looked at.

use std::time::{Duration, Instant};

use tiptoe_api::wal::Survey;

use super::uploader::WalFiles;
use super::{Shipped, Shipper, merger};
use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::history::History;
use crate::recovery::window;
use crate::reporting::error::Result;
use crate::repository::Repository;
use crate::repository::archive::{Archive, Listing};
use crate::repository::format::manifest::Manifest;
use crate::repository::format::names::BackupName;

const POLL: Duration = Duration::from_millis(250);
const PAUSE_AT_REST: Duration = Duration::from_secs(300);
/// While a backup is needed or the survey fails, the pause grows from the first to the second.
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const MAX_PAUSE: Duration = Duration::from_secs(30);
/// An expiry rule may take a backup's data long before its manifest.
const RECHECK_BACKUPS: Duration = Duration::from_secs(3600);
const RELIST_ARCHIVE: Duration = Duration::from_secs(86_400);
/// One failed survey is no reason to wake anyone.
const FAILURES_TO_REPORT: u32 = 3;

struct WindowReporter<'a> {
    shipper: &'a Shipper,
    archive: Archive<'a>,
    history: &'a History,
    /// The shipper's count of gaps when this reporter began.
    gaps: u64,
    last: Option<LastLook>,
    /// The nearest end of a backup that lies beyond what is stored. Its window opens when the archive gets there.
    awaited: Option<Lsn>,
    tried_hole: Option<Lsn>,
}

struct LastLook {
    listing: Listing,
    listed_at: Instant,
    backups: Vec<BackupName>,
    surveyed_at: Instant,
    survey: Survey,
}

pub fn run(shipper: &Shipper, repository: &Repository) {
    loop {
        std::thread::sleep(POLL);
        let gaps = shipper.state().gaps;
        let Some(Shipped { cluster, history, .. }) = &shipper.shipped() else { continue };
        let archive = Archive { repository, cluster };
        WindowReporter { shipper, archive, history, gaps, last: None, awaited: None, tried_hole: None }.run();
    }
}

impl WindowReporter<'_> {
    /// Returns when there is another cluster, timeline or gap.
    fn run(&mut self) {
        let (mut due, mut pause, mut failures) = (Instant::now(), FIRST_PAUSE, 0);
        while let Some(shipped) = self.shipped() {
            let has_arrived = self.awaited.take_if(|end| *end <= shipped.position).is_some();
            if !has_arrived && Instant::now() < due || self.shipper.state().hole_to_fill.is_some() {
                std::thread::sleep(POLL);
                continue;
            }
            let outcome = self.look(&shipped, has_arrived);
            let is_content = matches!(&outcome, Ok(Some(survey)) if survey.needs_backup.is_none());
            due = Instant::now() + if is_content { PAUSE_AT_REST } else { pause };
            pause = if is_content { FIRST_PAUSE } else { (2 * pause).min(MAX_PAUSE) };
            failures = if outcome.is_ok() { 0 } else { failures + 1 };
            let mut state = self.shipper.state();
            state.survey_problem = outcome.as_ref().err().filter(|_| failures >= FAILURES_TO_REPORT).cloned();
            match outcome {
                Ok(Some(survey)) if state.gaps == self.gaps => state.survey = Some(survey),
                Ok(_) => {}
                Err(failure) => tracing::warn!("cannot tell what can be restored: {failure}"),
            }
        }
    }

    fn shipped(&self) -> Option<Shipped> {
        let state = self.shipper.state();
        let is_same = |shipped: &Shipped| shipped.cluster == *self.archive.cluster && *shipped.history == *self.history;
        state.shipped.clone().filter(|shipped| is_same(shipped) && state.gaps == self.gaps)
    }

    /// `None` if the archive has a hole that this server can fill first.
    fn look(&mut self, shipped: &Shipped, has_arrived: bool) -> Result<Option<Survey>> {
        let (archive, repository) = (self.archive, self.archive.repository);
        let time = repository.now();
        let backups = repository.find(Some(archive.cluster), None)?;
        self.last.take_if(|last| last.listed_at.elapsed() >= RELIST_ARCHIVE);
        if let Some(last) = &mut self.last {
            let has_lost_wal = archive.forget_deleted(&mut last.listing)?;
            let is_recent = last.surveyed_at.elapsed() < RECHECK_BACKUPS;
            if !has_lost_wal && !has_arrived && is_recent && last.backups == backups {
                return Ok(Some(Survey { time, ..last.survey.clone() }));
            }
        }
        // If any of this fails, the next look begins afresh.
        let last = self.last.take();
        let manifests = restorable_backups(repository, &backups)?;
        // Another shipper may have filled the gap that called for a backup.
        let (listing, listed_at) = match last.filter(|last| last.survey.needs_backup.is_none()) {
            Some(LastLook { mut listing, listed_at, .. }) => {
                archive.add_new_pieces(&mut listing, self.history, shipped.segment_bytes)?;
                (listing, listed_at)
            }
            None => (self.list_all(&manifests, shipped)?, Instant::now()),
        };
        if self.ask_to_fill_hole(&listing, shipped) {
            return Ok(None);
        }
        let survey = Survey { time, ..survey(repository, &listing, &manifests, self.history, shipped.position)? };
        let ends = manifests.iter().filter_map(|manifest| Some(manifest.online()?.end()));
        self.awaited = ends.filter(|end| *end > shipped.position).min();
        self.last = Some(LastLook { listing, listed_at, backups, surveyed_at: Instant::now(), survey: survey.clone() });
        Ok(Some(survey))
    }

    /// Also hands the merger the parts that a shipper left when it died.
    fn list_all(&self, manifests: &[Manifest], shipped: &Shipped) -> Result<Listing> {
        let known = manifests.iter().filter_map(|manifest| Some(&manifest.online()?.history));
        let listing = self.archive.list(known.chain([self.history]))?;
        merger::enqueue(self.shipper, listing.mergeable(shipped.segment_bytes));
        Ok(listing)
    }

    /// Another shipper may have left out what this server still has.
    fn ask_to_fill_hole(&mut self, listing: &Listing, shipped: &Shipped) -> bool {
        let Some(hole) = listing.route(self.history).last_hole_before(shipped.position) else { return false };
        let segment = hole.start.segment_start(shipped.segment_bytes);
        let is_at_hand = self.shipper.server().is_some_and(|server| server.segments.has(self.history, segment));
        if !is_at_hand || self.tried_hole.replace(hole.start) == Some(hole.start) {
            return false;
        }
        self.shipper.state().hole_to_fill = Some(hole.start);
        true
    }
}

/// Those of one cluster's backups that can be read and have all their objects, oldest first.
pub fn restorable_backups(repository: &Repository, names: &[BackupName]) -> Result<Vec<Manifest>> {
    let (manifests, unreadable) = repository.manifests(names);
    if let Some((_, failure)) = unreadable.into_iter().find(|(_, failure)| !failure.reason.is_damage()) {
        return Err(failure);
    }
    let health = repository.backup_health(names.first().map(|name| &name.cluster))?;
    Ok(manifests.into_iter().filter(|manifest| health.is_restorable(manifest)).collect())
}

/// All of `history` before `stored` has been shipped.
pub fn survey(
    repository: &Repository,
    listing: &Listing,
    manifests: &[Manifest],
    history: &History,
    stored: Lsn,
) -> Result<Survey> {
    let route = listing.route(history);
    let furthest = manifests.iter().filter_map(|manifest| window::reach(&route, manifest)).max();
    // The name follows from where the span starts that is being shipped, so that each gap has another.
    let shipped_span = route.span_after(Lsn(stored.0.saturating_sub(1)));
    let name = format!("{}/{}", history.id(), shipped_span.map(|span| span.range.start).unwrap_or_default());
    Ok(Survey {
        time: repository.now(),
        cluster: listing.cluster.to_string(),
        windows: window::of_route(repository, &route, manifests)?,
        needs_backup: (furthest < Some(stored)).then_some(name),
    })
}
