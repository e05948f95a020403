//! Warnings that the point which a restore has chosen may not be the one that the user means.
//!
//! None of these stops a restore. A listing says what the WAL archive holds, and a route is the part of that which lies
//! along one timeline's history.

use jiff::Timestamp;
use tiptoe_api::event::Warning;

use super::query::RecordQuery;
use super::search::RouteSearch;
use super::window;
use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::wal::history::History;
use crate::postgres::on_disk::wal::record::{WalRecord, WalRecordKind};
use crate::repository::Repository;
use crate::repository::archive::ArchiveListing;
use crate::repository::archive::route::Route;
use crate::repository::format::manifest::Manifest;

/// Warns if another timeline was written to more recently than the chosen one. That happens because a test restore that
/// was left running has a higher timeline than the database that it is a copy of.
pub fn check_for_newer_branch(listing: &ArchiveListing, chosen: &History, manifests: &[Manifest]) -> Option<Warning> {
    let chosen_activity = last_activity(listing, chosen, manifests);
    let branches = window::branches(listing);
    let newer = branches.into_iter().find(|other| last_activity(listing, other, manifests) > chosen_activity)?;

    let chosen = chosen.timeline.0;
    let newer = newer.timeline.0;
    let message = format!(
        "following timeline {chosen}, but {newer} was written to more recently; for that, pass --timeline {newer}"
    );
    Some(Warning::new("NewerBranch", message))
}

/// When a backup last finished on that very timeline, or WAL was last stored for it.
fn last_activity(listing: &ArchiveListing, history: &History, manifests: &[Manifest]) -> Option<Timestamp> {
    let ends_on_timeline = |manifest: &&Manifest| manifest.online().is_some_and(|online| online.history == *history);
    let last_backup = manifests.iter().filter(ends_on_timeline).map(|manifest| manifest.finished_at).max();
    last_backup.max(listing.last_written_on(history))
}

/// Warns if some WAL is stored beyond the end of the route, after a hole. A shipper that died among parallel uploads
/// leaves this, and so does a deleted object.
pub fn check_for_wal_after_hole(route: &Route) -> Option<Warning> {
    let end = route.end()?;
    let resumes = route.span_after(end)?.range.start;
    let message = format!("recovery stops before {end}: the WAL from there to {resumes} is missing, and some follows");
    Some(Warning::new("WalAfterHole", message))
}

/// Looks for commits that a recovery to a time would miss, because they lie on a timeline that it leaves.
pub struct AbandonedCommitCheck<'a> {
    pub repository: &'a Repository,
    pub listing: &'a ArchiveListing,
    pub segment_bytes: u64,
    pub target_time: Timestamp,
}

impl AbandonedCommitCheck<'_> {
    /// Warns if an ancestor of `chosen` had committed something after their fork by the target time, and `chosen` had
    /// not. That happens because a second try at a time follows the timeline of the first try, which left the original
    /// earlier.
    pub fn check(&self, chosen: &History) -> Option<Warning> {
        let mut ancestors = chosen.spans().filter(|span| span.history != *chosen);
        let abandoned = ancestors
            .find(|span| self.has_commit_after(&span.history, span.end) && !self.has_commit_after(chosen, span.end))?;

        let chosen = chosen.timeline.0;
        let abandoned = abandoned.history.timeline.0;
        let message = format!(
            "following timeline {chosen}, which lacks what timeline {abandoned} had committed by then; for that, pass \
             --timeline {abandoned}"
        );
        Some(Warning::new("AbandonedCommits", message))
    }

    /// Whether the first commit of `history` after `fork` was made by the target time.
    fn has_commit_after(&self, history: &History, fork: Lsn) -> bool {
        let route = self.listing.route(history);
        let segment = fork.segment_start(self.segment_bytes);
        let search = RouteSearch::starting_at(self.repository, &route, self.segment_bytes, segment);
        match search.find_first(fork, RecordQuery::FirstCommitAfter(Timestamp::MIN)) {
            Ok(Some(WalRecord { kind: WalRecordKind::TransactionEnd { time, .. }, .. })) => time <= self.target_time,
            // WAL that cannot be read is no reason to fail, since this only decides on a warning.
            _ => false,
        }
    }
}
