//! Checking the WAL archive: that no WAL is missing after a backup, and that what is stored can be read.
//!
//! The archive holds *pieces*, each of which is an object with a range of WAL. Pieces may overlap, and must agree where
//! they do. A *route* is the pieces that recovery would replay along one timeline and its ancestors. A recovery
//! *window* is a span of time that a backup and a route can restore to.

use super::findings::{ArchiveFindings, VerifyDepth};
use crate::concurrency::pipeline;
use crate::recovery::window;
use crate::reporting::error::{Reason, Result, unless_damage};
use crate::repository::Repository;
use crate::repository::archive::Archive;
use crate::repository::archive::piece::WalPiece;
use crate::repository::archive::route::Route;
use crate::repository::format::manifest::Manifest;
use crate::repository::format::names::BackupName;

const PIECES_AT_ONCE: usize = 4;
/// The check of one timeline's pieces stops after about this many problems.
const MAX_PROBLEMS: usize = 100;

/// Checks the archive of each cluster that has a backup in `names`, which are sorted. Each cluster is checked only when
/// the iterator comes to it.
pub fn check_archives<'a>(
    repository: &'a Repository,
    names: &'a [BackupName],
    depth: VerifyDepth,
) -> impl Iterator<Item = Result<ArchiveFindings>> + 'a {
    names.chunk_by(|left, right| left.cluster == right.cluster).map(move |of_cluster| {
        let archive = Archive { repository, cluster: &of_cluster[0].cluster };
        check_archive(archive, &repository.load_manifests(of_cluster).manifests, depth)
    })
}

/// Checks one cluster's archive. `manifests` are the cluster's own, oldest first.
pub fn check_archive(archive: Archive, manifests: &[Manifest], depth: VerifyDepth) -> Result<ArchiveFindings> {
    let mut findings = ArchiveFindings::default();
    // Damage that ends the check early is one more problem, and what was found until then stands.
    if let Err(damage) = unless_damage(collect_findings(archive, manifests, depth, &mut findings))? {
        findings.problems.push(damage.message);
    }
    findings.problems.dedup();
    Ok(findings)
}

fn collect_findings(
    archive: Archive,
    manifests: &[Manifest],
    depth: VerifyDepth,
    findings: &mut ArchiveFindings,
) -> Result<()> {
    let listing = window::list_archive(archive, manifests)?;
    for history in window::branches(&listing) {
        let route = listing.route(history);
        findings.problems.extend(manifests.iter().filter_map(|manifest| describe_missing_wal(&route, manifest)));
        // A prune may delete all the WAL after an older backup, but never that after the latest.
        if let Some(latest) = manifests.last().filter(|latest| window::has_lost_all_wal_after(&route, latest)) {
            findings.problems.extend(describe_hole_after(&route, latest));
        }
    }
    if depth == VerifyDepth::Deep {
        for history_id in archive.history_ids()? {
            findings.problems.extend(check_pieces(archive, &history_id)?);
        }
    }
    let health = archive.repository.backup_health(Some(archive.cluster))?;
    for history in window::branches(&listing) {
        let restorable = manifests.iter().filter(|manifest| health.is_restorable(manifest));
        findings.windows.extend(window::windows_on_route(archive.repository, &listing.route(history), restorable)?);
    }
    Ok(())
}

/// Describes the hole at which recovery from a backup along `route` would stop, if there is one that is damage.
fn describe_missing_wal(route: &Route, manifest: &Manifest) -> Option<String> {
    let end = window::reach(route, manifest)?;
    // A backup from before shipping began, or whose WAL has expired, has no archived WAL before it or under it.
    let has_archived_wal = route.first_span().is_some_and(|first| first.range.start < end);
    if !has_archived_wal || route.is_recorded_gap(end) {
        return None;
    }
    describe_hole_after(route, manifest)
}

fn describe_hole_after(route: &Route, manifest: &Manifest) -> Option<String> {
    let end = window::reach(route, manifest)?;
    let resumes = window::gap_after(route, end)?;
    let timeline = route.history.timeline.0;
    let id = &manifest.id;
    Some(format!(
        "WAL is missing from {end} to {resumes} on timeline {timeline}, where recovery from backup {id} stops"
    ))
}

/// Reads one timeline's own pieces, a few at once, and returns the first few problems among them.
fn check_pieces(archive: Archive, history_id: &str) -> Result<Vec<String>> {
    let mut checker = PieceChecker::default();
    let mut pieces = archive.pieces(history_id).peekable();
    while pieces.peek().is_some() && checker.problems.len() < MAX_PROBLEMS {
        let next_pieces: Vec<WalPiece> = pieces.by_ref().take(PIECES_AT_ONCE).collect::<Result<_>>()?;
        let outcomes = pipeline::map(&next_pieces, PIECES_AT_ONCE, |piece| archive.repository.read_piece(piece));
        for (piece, outcome) in next_pieces.into_iter().zip(outcomes) {
            match unless_damage(outcome)? {
                Ok(wal) => checker.compare_with_earlier(PieceWithWal { piece, wal }),
                // A prune or a merge may have taken it since. If anything needs it, that shows as a hole.
                Err(damage) if damage.reason == Reason::ObjectMissing => {}
                Err(damage) => checker.problems.push(damage.message),
            }
        }
    }
    Ok(checker.problems)
}

struct PieceWithWal {
    piece: WalPiece,
    wal: Vec<u8>,
}

/// Collects the problems among one timeline's pieces, which it gets in the order of their starts.
#[derive(Default)]
struct PieceChecker {
    problems: Vec<String>,
    /// Of the pieces so far, this is the one that reaches furthest, and so overlaps the next one most.
    furthest: Option<PieceWithWal>,
}

impl PieceChecker {
    /// Notes a problem if `next` differs from the earlier WAL where they overlap.
    fn compare_with_earlier(&mut self, next: PieceWithWal) {
        let Some(earlier) = &self.furthest else {
            self.furthest = Some(next);
            return;
        };
        let overlap_start = next.piece.range.start.since(earlier.piece.range.start) as usize;
        let overlap = earlier.wal.iter().skip(overlap_start);
        if overlap.zip(&next.wal).any(|(earlier_byte, next_byte)| earlier_byte != next_byte) {
            let problem = format!("{} and {} hold different WAL", earlier.piece.object.key, next.piece.object.key);
            self.problems.push(problem);
        }
        if earlier.piece.range.end < next.piece.range.end {
            self.furthest = Some(next);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::recovery::tests::fixture::TestCluster;
    use crate::repository::archive::piece::PieceLink::{Ahead, Fresh, Next};

    /// What a shipper does between its two pieces.
    enum Between {
        /// It goes on where the first piece ends.
        GoesOn,
        /// It skips some WAL.
        Skips,
        /// It starts again where the first piece does.
        Repeats,
    }

    #[test]
    fn a_hole_is_damage_unless_a_shipper_started_afresh_after_it() {
        use Between::{GoesOn, Repeats, Skips};
        let rows = [
            (Fresh, GoesOn, Next, false),
            (Next, GoesOn, Next, true),
            (Next, GoesOn, Fresh, true),
            (Next, Skips, Fresh, true),
            (Ahead, GoesOn, Next, true),
            (Ahead, Skips, Next, true),
            (Ahead, Repeats, Next, true),
            // A shipper died with the hole's WAL in flight, and the server had recycled it before the next one began.
            (Ahead, GoesOn, Fresh, false),
            (Ahead, Skips, Fresh, false),
            (Ahead, Repeats, Fresh, false),
        ];
        for (row, (first_link, between, second_link, is_damage)) in rows.into_iter().enumerate() {
            let mut cluster = TestCluster::new();
            cluster.back_up("before-the-hole", 10);
            cluster.ship();
            let hole_end = cluster.lose_wal();
            cluster.commit(20);
            cluster.ship_as(first_link);
            match between {
                GoesOn => {}
                Skips => _ = cluster.lose_wal(),
                Repeats => cluster.shipped_until = hole_end,
            }
            cluster.commit(30);
            cluster.ship_as(second_link);

            let problem = describe_missing_wal(&cluster.route(), cluster.manifest("before-the-hole"));
            assert_eq!(problem.is_some(), is_damage, "row {row}: {problem:?}");
        }
    }
}
