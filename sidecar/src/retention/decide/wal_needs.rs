//! Which archived WAL no kept backup needs.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::decision::Decision;
use super::rules::{Rules, is_within};
use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::history::History;
use crate::reporting::error::Result;
use crate::repository::Repository;
use crate::repository::archive::piece::Link;
use crate::repository::archive::{Archive, Listing};
use crate::repository::format::manifest::Manifest;
use crate::store::Object;

/// A backup that only these keep restores to its own end. Otherwise one pin would keep all WAL for ever.
const WITHOUT_WAL: [&str; 3] = ["pinned", "weekly", "monthly"];
/// More than any writer stores at once.
const MAX_PIECES_AHEAD: usize = 16;

/// Gives `delete` each object of the archives that can go, each timeline's oldest WAL first.
pub fn for_each_unneeded(
    repository: &Repository,
    rules: &Rules,
    decision: &Decision,
    delete: &mut dyn FnMut(Object) -> Result<()>,
) -> Result<()> {
    if !rules.are_set() && rules.wal_within.is_none() {
        return Ok(());
    }
    let heir_of = |manifest: &Manifest| decision.succession.heir_of(&manifest.cluster).clone();
    for heir in decision.kept.iter().map(heir_of).collect::<BTreeSet<_>>() {
        let online: Vec<_> = decision.kept.iter().filter(|it| heir_of(it) == heir && it.online().is_some()).collect();
        let holders = holders(&online, rules, decision);
        // WAL that is newer may be for a backup that is still running.
        let Some(horizon) = holders.iter().map(|manifest| manifest.started_at).min() else { continue };
        let replaced = decision.succession.replaced_by(&heir).into_iter().map(|record| record.cluster);
        for cluster in &replaced.chain([heir.clone()]).collect::<Vec<_>>() {
            let holders: Vec<_> = holders.iter().copied().filter(|holder| holder.cluster == *cluster).collect();
            let is_forsaken = *cluster != heir && decision.kept.iter().all(|kept| kept.cluster != *cluster);
            let needs = Needs { holders, horizon, is_forsaken };
            needs.for_each_unneeded(Archive { repository, cluster }, delete)?;
        }
    }
    Ok(())
}

/// What is needed of one cluster's archive.
struct Needs<'a> {
    holders: Vec<&'a Manifest>,
    /// What leads from no holder goes only if it was written before this.
    horizon: Timestamp,
    /// The cluster has been replaced, and has no backup left.
    is_forsaken: bool,
}

impl Needs<'_> {
    fn for_each_unneeded(&self, archive: Archive, delete: &mut dyn FnMut(Object) -> Result<()>) -> Result<()> {
        let mut known = Listing::empty(archive.cluster);
        archive.histories()?.iter().for_each(|(history, _)| known.learn(history));
        self.holders.iter().filter_map(|holder| holder.online()).for_each(|online| known.learn(&online.history));
        let mut timelines_with_wal = BTreeSet::new();
        for id in archive.history_ids()? {
            let history = known.histories.iter().find(|history| history.id() == id);
            let needed_from = history.and_then(|history| self.start_on(history));
            // Readers do not count pieces that were stored ahead until they see one before them that was not.
            let mut since_last_in_order = Vec::new();
            for piece in archive.pieces(&id) {
                let piece = piece?;
                if piece.link != Link::Ahead || since_last_in_order.len() == MAX_PIECES_AHEAD {
                    since_last_in_order.drain(..).try_for_each(&mut *delete)?;
                }
                if needed_from.map_or(piece.object.modified < self.horizon, |start| piece.range.end <= start) {
                    since_last_in_order.push(piece.object);
                    continue;
                }
                since_last_in_order.clear();
                timelines_with_wal.insert(id.clone());
                if needed_from.is_some_and(|start| piece.range.start >= start) {
                    break;
                }
            }
            since_last_in_order.into_iter().try_for_each(&mut *delete)?;
        }
        for heartbeat in archive.heartbeat_objects() {
            let heartbeat = heartbeat?;
            let is_stranded = !timelines_with_wal.contains(&heartbeat.history_id);
            if heartbeat.is_replaced || is_stranded && heartbeat.object.modified < self.horizon {
                delete(heartbeat.object)?;
            }
        }
        // Histories otherwise stay for ever, since they tell a restored copy which timeline numbers are taken.
        let histories =
            if self.is_forsaken && timelines_with_wal.is_empty() { archive.history_objects()? } else { Vec::new() };
        for object in archive.files().chain(histories.into_iter().map(Ok)) {
            let object = object?;
            if object.modified < self.horizon {
                delete(object)?;
            }
        }
        Ok(())
    }

    /// From where on the holders need that timeline's own WAL, if any does.
    fn start_on(&self, history: &History) -> Option<Lsn> {
        let start_of = |holder: &&Manifest| {
            let online = holder.online()?;
            let start = online.wal_ranges.first()?.start.segment_start(holder.wal_segment_bytes());
            // A backup of a later timeline may begin in a segment that starts on this one.
            let begins_here = online.history.legs().any(|(leg, end)| leg == *history && start < end);
            (begins_here || history.passes(&online.history, online.end())).then_some(start)
        };
        self.holders.iter().filter_map(start_of).min()
    }
}

/// Of one database's kept online backups, oldest first: those from which any later moment must stay recoverable.
fn holders<'a>(backups: &[&'a Manifest], rules: &Rules, decision: &Decision) -> Vec<&'a Manifest> {
    let has_wal = |it: &&Manifest| {
        let verdict = decision.verdicts.iter().find(|verdict| verdict.id == it.id && verdict.cluster == it.cluster);
        verdict.is_none_or(|verdict| verdict.reasons.iter().any(|reason| !WITHOUT_WAL.contains(reason)))
    };
    let is_recent =
        |it: &&Manifest| rules.wal_within.is_none_or(|window| is_within(window, it.finished_at, decision.now));
    // The latest good backup before the window is where recovery to its first moment starts.
    let good: Vec<_> = backups.iter().copied().filter(|it| has_wal(it) && decision.good.contains(&it.id)).collect();
    let mut bases =
        rules.wal_within.map(|window| decision.branches.bases(&good, window, decision.now)).unwrap_or_default();
    let last_of_each_timeline: BTreeMap<_, _> = good
        .iter()
        .filter(|it| !is_recent(it))
        .map(|it| ((&it.cluster, it.online().map(|online| online.history.id())), it.id.clone()))
        .collect();
    bases.extend(last_of_each_timeline.into_values());
    let is_special = |it: &&Manifest| bases.contains(&it.id) || decision.users.claims.backups.contains(&it.id);
    // The latest may be offline, in which case the latest online one still leads to the archive's end.
    let is_last = |it: &&Manifest| backups.last().is_some_and(|last| last.id == it.id);
    backups.iter().copied().filter(|it| has_wal(it) && is_recent(it) || is_special(it) || is_last(it)).collect()
}
