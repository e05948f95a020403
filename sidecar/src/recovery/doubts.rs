//! Signs that the point which a restore has chosen is not the one that the user means.

use jiff::Timestamp;
use tiptoe_api::event::Warning;

use super::search::Search;
use super::window;
use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::history::History;
use crate::postgres::on_disk::wal_record::Meaning;
use crate::repository::Repository;
use crate::repository::archive::Listing;
use crate::repository::archive::route::Route;
use crate::repository::format::manifest::Manifest;

/// A test restore that was left running has a higher timeline than the database that it is a copy of.
pub fn newer_branch(listing: &Listing, chosen: &History, manifests: &[Manifest]) -> Option<Warning> {
    let last_activity = |history: &History| {
        let own = manifests.iter().filter(|it| it.online().is_some_and(|online| online.history == *history));
        own.map(|it| it.finished_at).chain(listing.last_written_on(history)).max()
    };
    let is_newer = |other: &&History| *other != chosen && last_activity(other) > last_activity(chosen);
    let (chosen, other) = (chosen.timeline.0, window::branches(listing).into_iter().find(is_newer)?.timeline.0);
    let message = format!(
        "following timeline {chosen}, but {other} was written to more recently; for that, pass --timeline {other}"
    );
    Some(Warning::new("NewerBranch", message))
}

/// A shipper that died among parallel uploads leaves this, and so does a deleted object.
pub fn wal_after_hole(route: &Route) -> Option<Warning> {
    let end = route.end()?;
    let resumes = route.span_after(end)?.range.start;
    let message = format!("recovery stops before {end}: the WAL from there to {resumes} is missing, and some follows");
    Some(Warning::new("WalAfterHole", message))
}

/// A second try at a time follows the timeline of the first try, which left the original earlier.
pub fn abandoned_commits(
    repository: &Repository,
    listing: &Listing,
    chosen: &History,
    segment_bytes: u64,
    time: Timestamp,
) -> Option<Warning> {
    let commits_by_then = |history: &History, fork: Lsn| {
        let (route, start) = (&listing.route(history), fork.segment_start(segment_bytes));
        let search =
            Search { reader: route.reader(repository, segment_bytes), route, range: start..route.reach(start) };
        let first = search.first_commit_after(fork, Timestamp::MIN).ok().flatten();
        first.is_some_and(|it| matches!(it.meaning, Meaning::TransactionEnd { time: at, .. } if at <= time))
    };
    let mut ancestors = chosen.legs().filter(|(leg, _)| leg != chosen);
    let (left, _) = ancestors.find(|(leg, fork)| commits_by_then(leg, *fork) && !commits_by_then(chosen, *fork))?;
    let (chosen, left) = (chosen.timeline.0, left.timeline.0);
    let message = format!(
        "following timeline {chosen}, which lacks what timeline {left} had committed by then; for that, pass --timeline {left}"
    );
    Some(Warning::new("AbandonedCommits", message))
}
