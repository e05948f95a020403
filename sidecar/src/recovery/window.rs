//! Which times can be restored to: from each backup on, as far as WAL goes without a break.

use std::ops::Range;

use jiff::Timestamp;
use tiptoe_api::wal::Window;

use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::history::History;
use crate::reporting::error::Result;
use crate::repository::Repository;
use crate::repository::archive::piece::blocks;
use crate::repository::archive::reader::{Stretch, WalReader, again_if_merged};
use crate::repository::archive::route::Route;
use crate::repository::archive::{Archive, Listing};
use crate::repository::format::manifest::Manifest;

/// A piece that `wal push` stored knows only its own commits, and may have none.
const PIECES_FOR_A_TIME: usize = 16;

/// `manifests` may be of any clusters.
pub fn list(archive: Archive, manifests: &[Manifest]) -> Result<Listing> {
    let own = manifests.iter().filter(|manifest| manifest.cluster == *archive.cluster);
    archive.list(own.filter_map(|manifest| Some(&manifest.online()?.history)))
}

/// How far a backup can be recovered along a route. `None` if it is offline, or not on it.
pub fn reach(route: &Route, manifest: &Manifest) -> Option<Lsn> {
    let online = manifest.online().filter(|online| route.history.passes(&online.history, online.end()))?;
    Some(route.reach(manifest.anchor()?).max(online.end()))
}

/// Where WAL goes on, if some is missing at `end`.
pub fn gap_after(route: &Route, end: Lsn) -> Option<Lsn> {
    let resumes = route.span_after(end).map_or(Lsn::MAX, |next| next.range.start).min(route.known_end());
    // A stretch that starts before `end` lacks the start of the segment in which a backup ends.
    (end < route.known_end()).then_some(resumes.max(end))
}

/// By the primary's clock, all that was committed by then lies before `end`, which is where a span ends.
pub fn complete_until(reader: WalReader, route: &Route, end: Lsn) -> Result<Option<Timestamp>> {
    let by_heartbeat = route.heartbeat.filter(|heartbeat| heartbeat.position <= end).map(|heartbeat| heartbeat.time);
    let Some(span) = route.span_after(Lsn(end.0.saturating_sub(1))) else { return Ok(by_heartbeat) };
    let by_notes = again_if_merged(|| latest_noted_time(reader, span.range.start..end))?;
    Ok(by_heartbeat.max(by_notes))
}

fn latest_noted_time(reader: WalReader, range: Range<Lsn>) -> Result<Option<Timestamp>> {
    let mut pieces_left = PIECES_FOR_A_TIME;
    for block in blocks(range.clone(), reader.segment_bytes).rev().take(PIECES_FOR_A_TIME) {
        // The notes of a piece that a fork cuts are partly of another branch.
        let is_uncut = |stretch: &&Stretch| stretch.range == stretch.piece.range && stretch.range.end <= range.end;
        for stretch in reader.stretches(&block)?.iter().rev().filter(is_uncut) {
            pieces_left -= 1;
            let time = reader.archive.repository.notes(&stretch.piece)?.latest_time();
            if time.is_some() || pieces_left == 0 {
                return Ok(time);
            }
        }
    }
    Ok(None)
}

/// `None` if the archive takes the backup no further than its own WAL does.
pub fn of_backup(repository: &Repository, route: &Route, manifest: &Manifest) -> Result<Option<Window>> {
    let Some((online, end)) = manifest.online().zip(reach(route, manifest)) else { return Ok(None) };
    if manifest.anchor().is_none_or(|anchor| route.reach(anchor) < online.end()) || route.end().is_none() {
        return Ok(None);
    }
    let complete_until = complete_until(route.reader(repository, manifest.wal_segment_bytes()), route, end)?;
    Ok(Some(Window {
        cluster: manifest.cluster.to_string(),
        timeline: route.history.timeline.0,
        timeline_id: route.history.id(),
        from: manifest.finished_at,
        until: complete_until.unwrap_or(manifest.finished_at).max(manifest.finished_at),
        from_lsn: online.end().to_string(),
        until_lsn: end.to_string(),
        gap_until_lsn: gap_after(route, end).map(|resumes| resumes.to_string()),
    }))
}

/// Oldest first, as `manifests` are.
pub fn of_route<'m>(
    repository: &Repository,
    route: &Route,
    manifests: impl IntoIterator<Item = &'m Manifest>,
) -> Result<Vec<Window>> {
    let (mut windows, mut ends) = (Vec::new(), Vec::new());
    for manifest in manifests {
        let Some(end) = reach(route, manifest).filter(|end| !ends.contains(end)) else { continue };
        if let Some(window) = of_backup(repository, route, manifest)? {
            windows.push(window);
            ends.push(end);
        }
    }
    Ok(windows)
}

/// The timelines that hold something of their own, the highest first. One that merely leads to another is left out.
pub fn branches(listing: &Listing) -> Vec<&History> {
    let goes_on_as_another = |history: &&History| {
        let end = listing.route(history).end().unwrap_or_default();
        listing.histories.iter().any(|other| other != *history && other.passes(history, end))
    };
    listing.histories.iter().rev().filter(|history| !goes_on_as_another(history)).collect()
}
