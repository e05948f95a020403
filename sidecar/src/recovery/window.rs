//! Recovery windows: the times that can be restored to, from each backup on, as far as WAL goes without a break.
//!
//! A route is the WAL that the archive holds along one timeline's history, and a span is an unbroken part of it. WAL is
//! stored in pieces, whose notes give the time of the latest commit. A heartbeat proves that the primary was idle. A
//! backup needs the archive from its anchor on, which is the start of the segment that it ends in.
//!
//! A window never claims a time unless all that was committed by then is known to be stored.

use std::ops::Range;

use jiff::Timestamp;
use tiptoe_api::wal::Window;

use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::wal::history::History;
use crate::reporting::error::Result;
use crate::repository::Repository;
use crate::repository::archive::piece::split_into_blocks;
use crate::repository::archive::reader::{WalReader, retry_if_merged};
use crate::repository::archive::route::Route;
use crate::repository::archive::{Archive, ArchiveListing};
use crate::repository::format::manifest::Manifest;

/// How many pieces are asked for a time. One that `wal push` stored knows only its own commits, and may have none.
const PIECES_FOR_A_TIME: usize = 16;

/// Lists a cluster's archive, together with the timelines that its backups know of. `manifests` may be of any clusters.
pub fn list_archive(archive: Archive, manifests: &[Manifest]) -> Result<ArchiveListing> {
    let of_cluster = manifests.iter().filter(|manifest| manifest.cluster == *archive.cluster);
    let histories = of_cluster.filter_map(Manifest::online).map(|online| &online.history);
    archive.list(histories)
}

/// The timelines that hold something of their own, the highest first. One that merely leads to another is left out.
pub fn branches(listing: &ArchiveListing) -> Vec<&History> {
    listing.histories.iter().rev().filter(|history| !goes_on_as_another(listing, history)).collect()
}

/// Whether all the stored WAL of `history` is also that of a later timeline.
fn goes_on_as_another(listing: &ArchiveListing, history: &History) -> bool {
    let end = listing.route(history).end().unwrap_or_default();
    listing.histories.iter().any(|other| other != history && other.includes_wal_of(history, end))
}

/// Where a backup's own WAL ends. Returns `None` if the backup is offline, or `history` does not pass that point.
pub fn end_on_history(history: &History, manifest: &Manifest) -> Option<Lsn> {
    let online = manifest.online()?;
    history.includes_wal_of(&online.history, online.end()).then_some(online.end())
}

/// How far a backup can be recovered along a route. Returns `None` if the backup is offline, or not on the route.
pub fn reach(route: &Route, manifest: &Manifest) -> Option<Lsn> {
    let backup_end = end_on_history(&route.history, manifest)?;
    let archived_until = route.reach(manifest.archive_needed_from()?);
    Some(archived_until.max(backup_end))
}

/// Whether a heartbeat proves that WAL was stored beyond the backup, although the route holds none at all.
pub fn has_lost_all_wal_after(route: &Route, manifest: &Manifest) -> bool {
    let (Some(backup_end), Some(heartbeat)) = (end_on_history(&route.history, manifest), route.heartbeat) else {
        return false;
    };
    route.first_span().is_none() && heartbeat.position > backup_end
}

/// If WAL is missing at `end`, returns where it goes on.
pub fn gap_after(route: &Route, end: Lsn) -> Option<Lsn> {
    let known_end = route.known_end();
    if end >= known_end {
        return None;
    }
    let resumes = match route.span_after(end) {
        Some(next) => next.range.start.min(known_end),
        None => known_end,
    };
    // A span may start before `end`, if it lacks the start of the segment in which a backup ends.
    Some(resumes.max(end))
}

/// The route's windows, in the order of `manifests`, which should be oldest first. Backups that reach equally far share
/// the window of the first of them.
pub fn windows_on_route<'m>(
    repository: &Repository,
    route: &Route,
    manifests: impl IntoIterator<Item = &'m Manifest>,
) -> Result<Vec<Window>> {
    let mut windows = Vec::new();
    let mut window_ends = Vec::new();
    for manifest in manifests {
        let Some(end) = reach(route, manifest) else { continue };
        if window_ends.contains(&end) {
            continue;
        }
        if let Some(window) = window_of_backup(repository, route, manifest, end)? {
            windows.push(window);
            window_ends.push(end);
        }
    }
    Ok(windows)
}

/// The window of a backup that reaches `end`. Returns `None` if the archive's WAL does not join the backup's own.
fn window_of_backup(repository: &Repository, route: &Route, manifest: &Manifest, end: Lsn) -> Result<Option<Window>> {
    let (Some(online), Some(anchor)) = (manifest.online(), manifest.archive_needed_from()) else { return Ok(None) };
    if route.reach(anchor) < online.end() || route.end().is_none() {
        return Ok(None);
    }
    Ok(Some(Window {
        cluster: manifest.cluster.to_string(),
        timeline: route.history.timeline.0,
        timeline_id: route.history.id(),
        from: manifest.finished_at,
        until: complete_until(repository, route, manifest, end)?,
        from_lsn: online.end().to_string(),
        until_lsn: end.to_string(),
        gap_until_lsn: gap_after(route, end).map(|resumes| resumes.to_string()),
        locked_until: None,
    }))
}

/// The latest time, by the primary's clock, up to which every commit is known to lie before `end`, which is how far the
/// backup reaches. The proof is the backup itself, a heartbeat, or the notes of the last pieces.
pub fn complete_until(repository: &Repository, route: &Route, manifest: &Manifest, end: Lsn) -> Result<Timestamp> {
    let mut latest = manifest.finished_at;
    if let Some(heartbeat) = route.heartbeat
        && heartbeat.position <= end
    {
        latest = latest.max(heartbeat.time);
    }
    let last_byte = Lsn(end.0.saturating_sub(1));
    if let Some(span) = route.span_after(last_byte) {
        let reader = route.reader(repository, manifest.wal_segment_bytes());
        if let Some(noted) = retry_if_merged(|| latest_noted_time(reader, span.range.start..end))? {
            latest = latest.max(noted);
        }
    }
    Ok(latest)
}

/// Goes back through the last few pieces of `range`, and returns the first time that their notes give.
fn latest_noted_time(reader: WalReader, range: Range<Lsn>) -> Result<Option<Timestamp>> {
    let mut pieces_left = PIECES_FOR_A_TIME;
    for block in split_into_blocks(range.clone(), reader.segment_bytes).rev().take(PIECES_FOR_A_TIME) {
        for stretch in reader.list_pieces(&block)?.iter().rev() {
            // The notes of a piece that a fork cuts are partly of another branch.
            let is_cut = stretch.range != stretch.piece.range || stretch.range.end > range.end;
            if is_cut {
                continue;
            }
            pieces_left -= 1;
            let time = reader.archive.repository.read_piece_notes(&stretch.piece)?.latest_time();
            if time.is_some() || pieces_left == 0 {
                return Ok(time);
            }
        }
    }
    Ok(None)
}
