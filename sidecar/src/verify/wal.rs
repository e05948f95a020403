//! Checking one cluster's archive.

use tiptoe_api::wal::Window;

use crate::concurrency::pipeline;
use crate::postgres::lsn::Lsn;
use crate::recovery::window;
use crate::reporting::error::{Reason, Result, unless_damage};
use crate::repository::archive::piece::{Link, Piece};
use crate::repository::archive::{Archive, Listing};
use crate::repository::format::manifest::Manifest;

const PIECES_AT_ONCE: usize = 4;
const MAX_PROBLEMS: usize = 100;

#[derive(Default)]
pub struct Findings {
    pub windows: Vec<Window>,
    /// A gap that a shipper recorded is no damage, and shows in the windows alone.
    pub problems: Vec<String>,
}

/// `manifests` are the cluster's own, oldest first.
pub fn check(archive: Archive, manifests: &[Manifest], deep: bool) -> Result<Findings> {
    let mut findings = Findings::default();
    let checked = window::list(archive, manifests).and_then(|listing| {
        findings.problems.extend(holes(&listing, manifests));
        if deep {
            for history_id in archive.history_ids()? {
                findings.problems.extend(decode(archive, &history_id)?);
            }
        }
        let health = archive.repository.backup_health(Some(archive.cluster))?;
        for history in window::branches(&listing) {
            let restorable = manifests.iter().filter(|manifest| health.is_restorable(manifest));
            findings.windows.extend(window::of_route(archive.repository, &listing.route(history), restorable)?);
        }
        Ok(())
    });
    findings.problems.extend(unless_damage(checked)?.err().map(|failure| failure.message));
    findings.problems.dedup();
    Ok(findings)
}

fn holes(listing: &Listing, manifests: &[Manifest]) -> Vec<String> {
    let mut holes = Vec::new();
    for route in window::branches(listing).into_iter().map(|history| listing.route(history)) {
        for manifest in manifests {
            // A backup from before shipping began, or whose WAL has expired, has no stretch before it or under it.
            let has_wal = |end: &Lsn| route.first_span().is_some_and(|first| first.range.start < *end);
            let Some(end) = window::reach(&route, manifest).filter(has_wal) else { continue };
            let is_recorded = route.span_after(end).is_some_and(|next| next.link == Link::Fresh);
            if let Some(resumes) = window::gap_after(&route, end).filter(|_| !is_recorded) {
                let (timeline, id) = (route.history.timeline.0, &manifest.id);
                holes.push(format!("WAL is missing from {end} to {resumes} on timeline {timeline}, where recovery from backup {id} stops"));
            }
        }
    }
    holes
}

/// Returns the first few problems among one timeline's own pieces.
fn decode(archive: Archive, history_id: &str) -> Result<Vec<String>> {
    let (mut problems, mut furthest) = (Vec::new(), None::<(Piece, Vec<u8>)>);
    let mut pieces = archive.pieces(history_id).peekable();
    while pieces.peek().is_some() && problems.len() < MAX_PROBLEMS {
        let batch = &pieces.by_ref().take(PIECES_AT_ONCE).collect::<Result<Vec<_>>>()?;
        for (piece, raw) in
            batch.iter().zip(pipeline::map(batch, PIECES_AT_ONCE, |piece| archive.repository.read_piece(piece)))
        {
            let raw = match unless_damage(raw)? {
                Ok(raw) => raw,
                // A prune or a merge may have taken it since; if anything needs it, that shows as a hole.
                Err(failure) if failure.reason == Reason::ObjectMissing => continue,
                Err(failure) => {
                    problems.push(failure.message);
                    continue;
                }
            };
            if let Some((other, before)) = &furthest
                && before
                    .iter()
                    .skip(piece.range.start.since(other.range.start) as usize)
                    .zip(&raw)
                    .any(|(a, b)| a != b)
            {
                problems.push(format!("{} and {} hold different WAL", other.object.key, piece.object.key));
            }
            if furthest.as_ref().is_none_or(|(other, _)| other.range.end < piece.range.end) {
                furthest = Some((piece.clone(), raw));
            }
        }
    }
    Ok(problems)
}
