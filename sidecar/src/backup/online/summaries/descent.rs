//! Deciding whether a server has had the WAL of the parent, the backup that an incremental builds on. It does no I/O.
//!
//! Positions and timelines do not prove that. A cluster can be rolled back to a snapshot and run past the parent again,
//! on the same timeline and with no gap in its summaries. So each backup notes the server's newest summary, and the next
//! looks for it:
//!
//! - In the same data directory it must be the very same file. One that was written again has another time.
//! - After a failover it is the standby's own. That must name the same WAL and the same blocks, of which there must be
//!   some. The standby must have been running since before the parent, so that it cannot have been rolled back since.
//!
//! That covers the WAL up to the end of that summary. A snapshot from between there and the parent's end starts with a
//! checkpoint, at which PostgreSQL ends a summary, so no summary may end there.

use jiff::Timestamp;

use crate::postgres::lsn::{Lsn, WalRange};
use crate::postgres::on_disk::wal::history::History;
use crate::postgres::on_disk::wal::summaries;
use crate::repository::format::manifest::{OnlineDetails, SummaryFile};

/// What the server that is being backed up shows of its past.
pub struct ServerLineage<'a> {
    /// When its postmaster started.
    pub started_at: Timestamp,
    pub history: &'a History,
    /// Where the new backup's WAL starts.
    pub backup_start: Lsn,
    /// The WAL that each of its summaries covers.
    pub summarized: Vec<WalRange>,
    /// Its summary with the name that the parent noted, if it has one.
    pub parents_summary: Option<SummaryFile>,
}

impl ServerLineage<'_> {
    /// Fails, with a reason for people, unless the server has had all the WAL up to the parent's end.
    pub fn check_descent(&self, parent: &OnlineDetails, parent_started_at: Timestamp) -> Result<(), String> {
        if self.started_at != parent.postmaster_started_at {
            return self.check_descent_from_another_run(parent, parent_started_at);
        }
        // A snapshot of a virtual machine's memory takes even a running server back.
        if self.parents_summary != parent.last_summary {
            return Err("the WAL summary that the parent noted is gone, or was written again".into());
        }
        Ok(())
    }

    fn check_descent_from_another_run(
        &self,
        parent: &OnlineDetails,
        parent_started_at: Timestamp,
    ) -> Result<(), String> {
        let doubt = |why: &str| Err(format!("the parent is from another run of the server, {why}"));
        if !self.history.includes_wal_of(&parent.history, parent.end()) || self.backup_start < parent.end() {
            return doubt("and ends in WAL that this one has not had");
        }
        let reaches_parent =
            |noted: &&SummaryFile| parent.wal_ranges.first().is_some_and(|wal| wal.start <= noted.wal.end);
        let Some(noted) = parent.last_summary.as_ref().filter(reaches_parent) else {
            return doubt("and noted no WAL summary that reaches its start");
        };
        let Some(found) = self.parents_summary.as_ref().filter(|found| found.crc == noted.crc) else {
            return doubt("whose last WAL summary this one lacks");
        };
        let is_same_file = found.modified_at == noted.modified_at;
        let has_failed_over = self.history.timeline > parent.history.timeline && self.started_at < parent_started_at;
        let is_standbys_own = has_failed_over && noted.crc != summaries::crc_of_empty();
        if !is_same_file && !is_standbys_own {
            return doubt("and this one may have been rolled back");
        }
        let ends_during_parent = |summary: &WalRange| noted.wal.end < summary.end && summary.end < parent.end();
        if self.summarized.iter().any(ends_during_parent) {
            return doubt("and this one had a checkpoint before the parent's end");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::postgres::lsn::Timeline;

    fn time(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn summary(end: u64, crc: u32, written_second: i64) -> SummaryFile {
        let wal = WalRange { timeline: Timeline(1), start: Lsn(0x10), end: Lsn(end) };
        SummaryFile { wal, crc, modified_at: time(written_second) }
    }

    /// The parent's server started at second 10. The parent began at second 100, with WAL from 0x100 to 0x200.
    fn descends(noted: SummaryFile, found: SummaryFile, started_second: i64, history_text: &str) -> bool {
        let no_files = json!({"runs": [], "layers": []});
        let parent = serde_json::from_value(json!({
            "standby": false, "postmasterStartedAt": time(10), "history": History::without_forks(Timeline(1)),
            "walRanges": [{"timeline": 1, "start": "0/100", "end": "0/200"}], "lastRecord": null,
            "wal": no_files, "control": no_files, "lastSummary": noted,
        }));
        let timeline = Timeline(1 + history_text.lines().count() as u32);
        let lineage = ServerLineage {
            started_at: time(started_second),
            history: &History::parse(timeline, history_text.as_bytes()).unwrap(),
            backup_start: Lsn(0x900),
            summarized: vec![found.wal],
            parents_summary: Some(found),
        };
        lineage.check_descent(&parent.unwrap(), time(100)).is_ok()
    }

    #[test]
    fn only_the_noted_summary_proves_descent() {
        let noted = summary(0x100, 7, 101);
        let rewritten = summary(0x100, 7, 150);
        let early = summary(0x80, 7, 90);
        let empty = |second| summary(0x100, summaries::crc_of_empty(), second);
        for (what, noted, found, started_second, history, expected) in [
            ("the same run", &noted, &noted, 10, "", true),
            ("a rollback with the server's memory", &noted, &rewritten, 10, "", false),
            ("a restart", &noted, &noted, 200, "", true),
            ("a rollback of the disk", &noted, &rewritten, 200, "", false),
            ("a summary that stops short of the parent", &early, &early, 200, "", false),
            ("a failover", &noted, &rewritten, 20, "1 0/300", true),
            ("another server on the same timeline", &noted, &rewritten, 20, "", false),
            ("a standby that started after the parent", &noted, &rewritten, 200, "1 0/300", false),
            ("a fork within the parent", &noted, &rewritten, 20, "1 0/180", false),
            ("other blocks", &noted, &summary(0x100, 8, 150), 20, "1 0/300", false),
            ("no blocks", &empty(101), &empty(150), 20, "1 0/300", false),
        ] {
            assert_eq!(descends(noted.clone(), found.clone(), started_second, history), expected, "{what}");
        }
    }
}
