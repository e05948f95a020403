//! Which backups the start of a recovery window rests on, once a failover has left some backups on a dead branch.
//!
//! A window's base is the backup from which recovery to the window's first moment starts. That is usually the latest
//! backup before the window. But that one may hold WAL that the promoted standby never had. Recovery along the new
//! timeline then starts from an earlier backup, which must stay for as long as that timeline has a moment in the
//! window.

use std::collections::BTreeSet;
use std::time::Duration;

use super::facts::{BackupFacts, PruneFacts};
use super::rules::is_within;
use crate::postgres::on_disk::wal::history::History;
use crate::repository::format::names::{BackupId, ClusterId};

/// One timeline of one cluster.
struct Branch<'a> {
    cluster: &'a ClusterId,
    history: &'a History,
}

impl Branch<'_> {
    fn is_reachable_from(&self, backup: &BackupFacts) -> bool {
        let Some(backup_wal) = &backup.wal else { return false };
        backup.name.cluster == *self.cluster && backup_wal.leads_to(self.history)
    }
}

/// For each timeline that was in use within `window`, finds the latest of `candidates` before the window that leads to
/// it. `candidates` come oldest first.
pub fn window_bases_on_branches(
    facts: &PruneFacts,
    candidates: &[&BackupFacts],
    window: Duration,
) -> BTreeSet<BackupId> {
    let is_before_window = |backup: &BackupFacts| !is_within(window, backup.finished_at, facts.now);
    let mut bases = BTreeSet::new();
    for branch in branches_in_use(facts, window) {
        let base = candidates.iter().rfind(|backup| is_before_window(backup) && branch.is_reachable_from(backup));
        if let Some(base) = base {
            bases.insert(base.name.id.clone());
        }
    }
    bases
}

/// The timelines that an online backup or a shipper's heartbeat shows to have been in use within `window`. A timeline
/// may come several times.
fn branches_in_use(facts: &PruneFacts, window: Duration) -> Vec<Branch<'_>> {
    let mut branches = Vec::new();
    for backup in &facts.backups {
        if let Some(backup_wal) = &backup.wal
            && is_within(window, backup.finished_at, facts.now)
        {
            branches.push(Branch { cluster: &backup.name.cluster, history: &backup_wal.history });
        }
    }
    for heartbeat in &facts.last_heartbeats {
        if is_within(window, heartbeat.time, facts.now) {
            branches.push(Branch { cluster: &heartbeat.cluster, history: &heartbeat.history });
        }
    }
    branches
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::retention::decide::examples::{DAY, backup, facts_of, heartbeat, joined};

    /// Three backups on timeline 1 lie before a window of seven days. They end at 100, 200 and 300.
    fn old_backups() -> Vec<BackupFacts> {
        vec![backup("a", 30).online(&[], 100), backup("b", 20).online(&[], 200), backup("c", 10).online(&[], 300)]
    }

    #[test]
    fn each_timeline_in_use_has_the_latest_backup_before_the_window_that_leads_to_it() {
        let rows = [
            ("nothing in the window", vec![], vec![], ""),
            ("no failover", vec![], vec![heartbeat(&[], 0)], "c"),
            ("a failover after the last backup", vec![], vec![heartbeat(&[350], 0)], "c"),
            ("a failover just where it ends", vec![], vec![heartbeat(&[300], 0)], "c"),
            ("the standby never had its last byte", vec![], vec![heartbeat(&[299], 0)], "b"),
            ("a restore to before every backup", vec![], vec![heartbeat(&[50], 0)], ""),
            ("a second failover", vec![], vec![heartbeat(&[250, 400], 0)], "b"),
            ("the dead branch reaches into the window", vec![], vec![heartbeat(&[], 7), heartbeat(&[250], 0)], "b c"),
            ("the dead branch has left the window", vec![], vec![heartbeat(&[], 8), heartbeat(&[250], 0)], "b"),
            ("two timelines of one number", vec![], vec![heartbeat(&[150], 1), heartbeat(&[250], 0)], "a b"),
            ("only a backup shows the new timeline", vec![backup("d", 7).online(&[250], 400)], vec![], "b"),
            ("that backup has left the window", vec![backup("d", 8).online(&[250], 400)], vec![], ""),
            ("the new timeline has its own", vec![backup("d", 8).online(&[250], 400)], vec![heartbeat(&[250], 0)], "d"),
            ("an offline backup is no base", vec![backup("d", 8)], vec![heartbeat(&[], 0)], "c"),
            ("an offline backup shows no timeline", vec![backup("d", 1)], vec![], ""),
            (
                "another cluster's backup is no base",
                vec![backup("d", 8).online(&[], 400).of_cluster("2", "2")],
                vec![heartbeat(&[], 0)],
                "c",
            ),
        ];
        for (name, later_backups, last_heartbeats, expected) in rows {
            let facts = PruneFacts { last_heartbeats, ..facts_of([old_backups(), later_backups].concat()) };
            let candidates: Vec<_> = facts.backups.iter().collect();
            assert_eq!(joined(window_bases_on_branches(&facts, &candidates, 7 * DAY)), expected, "{name}");
        }
    }

    #[test]
    fn only_a_candidate_can_be_a_base() {
        let facts = PruneFacts { last_heartbeats: vec![heartbeat(&[250], 0)], ..facts_of(old_backups()) };
        let all_but_b = [&facts.backups[0], &facts.backups[2]];
        assert_eq!(joined(window_bases_on_branches(&facts, &all_but_b, 7 * DAY)), "a");
    }
}
