//! Which archived WAL no kept backup needs.

use std::collections::{BTreeMap, BTreeSet};

use super::decision::Decision;
use super::rules::Rules;
use crate::error::Result;
use crate::postgres::lsn::Lsn;
use crate::repository::Repository;
use crate::repository::archive::Archive;
use crate::repository::manifest::Manifest;
use crate::store::Object;
use crate::wal::window;

/// A backup that only these keep restores to its own end. Otherwise one pin would keep all WAL for ever.
const WITHOUT_WAL: [&str; 3] = ["pinned", "weekly", "monthly"];

pub fn doomed(repository: &Repository, rules: &Rules, decision: &Decision) -> Result<Vec<Object>> {
    let mut doomed = Vec::new();
    if !rules.are_set() && rules.wal_within.is_none() {
        return Ok(doomed);
    }
    for cluster in decision.kept.iter().map(|manifest| &manifest.cluster).collect::<BTreeSet<_>>() {
        let online: Vec<_> =
            decision.kept.iter().filter(|it| it.cluster == *cluster && it.online().is_some()).collect();
        let holders = holders(&online, rules, decision);
        // WAL that is newer may be for a backup that is still running.
        let Some(horizon) = holders.iter().map(|manifest| manifest.started_at).min() else { continue };
        let archive = Archive { repository, cluster };
        let listing = window::list(archive, &decision.kept)?;
        for history in &listing.histories {
            let start_on_it = |manifest: &&Manifest| {
                let online = manifest.online()?;
                let start =
                    online.wal_ranges.first()?.start.segment_start(manifest.postgres.as_ref()?.wal_segment_bytes);
                // A backup of a later timeline may begin in a segment that starts on this one.
                let begins_here = online.history.legs().any(|(leg, end)| leg == *history && start < end);
                (begins_here || history.passes(&online.history, online.end())).then_some(start)
            };
            let needed_from = holders.iter().filter_map(start_on_it).min().unwrap_or(Lsn::MAX);
            let pieces = listing.pieces.get(&history.id()).into_iter().flatten();
            let is_doomed = |end: Lsn, modified| end <= needed_from && (needed_from < Lsn::MAX || modified < horizon);
            doomed.extend(pieces.filter(|it| is_doomed(it.range.end, it.object.modified)).map(|it| it.object.clone()));
        }
        doomed.extend(archive.files()?.into_iter().filter(|file| file.modified < horizon));
    }
    Ok(doomed)
}

/// Of one cluster's kept online backups, oldest first: those from which any later moment must stay recoverable.
fn holders<'a>(backups: &[&'a Manifest], rules: &Rules, decision: &Decision) -> Vec<&'a Manifest> {
    let has_wal = |it: &&Manifest| {
        let verdict = decision.verdicts.iter().find(|verdict| verdict.id == it.id && verdict.cluster == it.cluster);
        verdict.is_none_or(|verdict| verdict.reasons.iter().any(|reason| !WITHOUT_WAL.contains(reason)))
    };
    let is_recent = |it: &&Manifest| {
        rules
            .wal_within
            .is_none_or(|within| decision.now.duration_since(it.finished_at).as_secs_f64() <= within.as_secs_f64())
    };
    // Each timeline's latest good backup before the window is where recovery to its first moment starts.
    let bases: BTreeMap<_, _> = backups
        .iter()
        .filter(|it| has_wal(it) && !is_recent(it) && decision.good.contains(&it.id))
        .map(|it| (it.online().map(|online| online.history.id()), &it.id))
        .collect();
    let is_special =
        |it: &&Manifest| bases.values().any(|id| **id == it.id) || decision.users.claims.backups.contains(&it.id);
    // The latest may be offline, in which case the latest online one still leads to the archive's end.
    let is_last = |it: &&Manifest| backups.last().is_some_and(|last| last.id == it.id);
    backups.iter().copied().filter(|it| has_wal(it) && is_recent(it) || is_special(it) || is_last(it)).collect()
}
