//! The files that tell PostgreSQL how to recover a restored online backup. This only makes their contents.
//!
//! The settings live in a file that recovery deletes when it ends, and only `recovery.signal` includes that file. So
//! none lingers to surprise a later standby or backup of the restored cluster, even if something else deletes the
//! signal.

use super::paths::{AUTO_CONF_PATH, OWN_WAL_PATH, SETTINGS_PATH, SIGNAL_PATH, STANDBY_SIGNAL_PATH, include_line};
use crate::postgres::lsn::{Lsn, Timeline};
use crate::postgres::on_disk::capacity::{
    self, CapacitySettings, MAX_LOCKS_PER_TRANSACTION, MAX_PREPARED_TRANSACTIONS,
};
use crate::postgres::on_disk::configuration::quote;
use crate::postgres::on_disk::wal::history::{self, History};

/// How a restored online backup is to start.
pub struct RecoverySetup<'a> {
    /// The timeline that the backup begins on.
    pub first: Option<Timeline>,
    /// The timeline that recovery is to end on, with its ancestors.
    pub history: &'a History,
    /// Where the last record to replay starts. With `None`, recovery replays all the WAL that it finds.
    pub last_record: Option<Lsn>,
    pub after_replay: AfterReplay,
    /// Where a standby is to stream from.
    pub primary_conninfo: Option<&'a str>,
    /// The highest settings that the server had while it wrote the WAL to replay.
    pub capacity: CapacitySettings,
    /// With `None`, all the WAL is in `pg_wal` before the server starts.
    pub fetching: Option<WalFetchCommand>,
    /// PostgreSQL's prefetcher asks for a page even when an earlier record, which it has seen but not yet replayed,
    /// replaces that page. Where reading a page means downloading it, that costs far more than it saves.
    pub turns_prefetch_off: bool,
}

/// What the server does once it has replayed the last record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AfterReplay {
    Promote,
    /// It serves reads, and is promoted by `pg_wal_replay_resume()`.
    Pause,
    StayStandby,
}

/// The `restore_command` of a recovery that fetches its WAL as it goes.
pub struct WalFetchCommand {
    /// The words of a command that takes a file's name and a destination after them.
    pub command: Vec<String>,
    /// The version of the server that will run it.
    pub major_version: u32,
}

/// A file for the caller to write into the restored cluster.
pub struct RecoveryFile {
    /// The path relative to the data directory.
    pub path: String,
    pub contents: Vec<u8>,
}

impl RecoveryFile {
    fn new(path: impl Into<String>, contents: impl Into<Vec<u8>>) -> Self {
        Self { path: path.into(), contents: contents.into() }
    }

    fn for_history(history: &History) -> Self {
        Self::new(format!("pg_wal/{}", history::file_name(history.timeline)), history.text())
    }
}

impl RecoverySetup<'_> {
    /// Returns the history files for `pg_wal`, in the order to write them. `known` are all the cluster's timelines.
    pub fn timeline_history_files(&self, known: &[History]) -> Vec<RecoveryFile> {
        // PostgreSQL takes the first free number for its new timeline, so it must see all that are taken. A standby
        // would try to follow the highest, and so gets its own alone.
        let mut histories = if self.after_replay == AfterReplay::StayStandby { Vec::new() } else { known.to_vec() };
        // The copy's own go last, so that they overwrite those of other timelines with the same number.
        histories.extend(self.history.spans().map(|span| span.history));
        // A timeline with no ancestors has no file.
        histories.iter().filter(|history| !history.forks.is_empty()).map(RecoveryFile::for_history).collect()
    }

    /// Returns the file with the settings and then the signal file, in the order to write them.
    ///
    /// `auto_conf` is the copy's `postgresql.auto.conf`, with its ties to the source already cut. Only a standby's
    /// settings go into it, since they must last.
    pub fn settings_and_signal_files(&self, mut auto_conf: Vec<u8>) -> [RecoveryFile; 2] {
        if self.after_replay == AfterReplay::StayStandby {
            let settings = standby_settings(self.primary_conninfo.unwrap_or_default());
            auto_conf.extend_from_slice(settings.as_bytes());
            return [RecoveryFile::new(AUTO_CONF_PATH, auto_conf), RecoveryFile::new(STANDBY_SIGNAL_PATH, "")];
        }
        let mut settings = self.target_settings();
        match self.after_replay {
            AfterReplay::Pause => settings.push_str(&self.pause_settings()),
            _ => settings.push_str(&self.capacity_settings()),
        }
        if self.turns_prefetch_off {
            settings.push_str("recovery_prefetch = off\n");
        }
        if let Some(fetch_command) = &self.fetching {
            // These come later in the file, and so override the commands among the target's settings.
            settings.push_str(&fetch_command.settings());
        }
        [RecoveryFile::new(SETTINGS_PATH, settings), RecoveryFile::new(SIGNAL_PATH, include_line(SETTINGS_PATH))]
    }

    /// Returns the settings that make the server replay up to the last record and then promote.
    fn target_settings(&self) -> String {
        let stays_on_first_timeline = self.first == Some(self.history.timeline);
        let timeline = if stays_on_first_timeline { "current".to_owned() } else { self.history.timeline.0.to_string() };
        // With a target, missing WAL is fatal instead of a silent early promotion. The other targets are cleared first,
        // since PostgreSQL refuses to clear one after another is set.
        let target = self.last_record.map(|lsn| lsn.to_string()).unwrap_or_default();
        format!(
            "# Written by tiptoe restore, and deleted when recovery ends.
restore_command = 'false'
archive_cleanup_command = ''
recovery_min_apply_delay = 0
hot_standby = off
recovery_target = ''
recovery_target_name = ''
recovery_target_time = ''
recovery_target_xid = ''
recovery_target_lsn = '{target}'
recovery_target_inclusive = on
recovery_target_timeline = '{timeline}'
recovery_target_action = 'promote'
recovery_end_command = 'rm -f {SETTINGS_PATH}'
"
        )
    }

    /// Returns the settings that override those for promoting. A server that serves reads during recovery needs as much
    /// capacity as its source had.
    fn pause_settings(&self) -> String {
        let mut settings = String::from("hot_standby = on\nrecovery_target_action = 'pause'\n");
        if self.last_record.is_none() {
            // With no target at all, the server would run out of WAL and promote.
            settings.push_str("recovery_target = 'immediate'\n");
        }
        settings + &capacity::as_config_lines(self.capacity.nonzero())
    }

    /// Without hot standby, only prepared transactions and their locks can outgrow the copy's own settings.
    fn capacity_settings(&self) -> String {
        if !self.capacity.allows_prepared_transactions() {
            return String::new();
        }
        let needed_names = [MAX_PREPARED_TRANSACTIONS, MAX_LOCKS_PER_TRANSACTION];
        capacity::as_config_lines(self.capacity.nonzero().filter(|setting| needed_names.contains(&setting.name)))
    }
}

impl WalFetchCommand {
    /// Returns the settings that make recovery run the command, and clean up after it at the end.
    fn settings(&self) -> String {
        let words: Vec<String> = self.command.iter().map(|word| quote_for_restore_command(word)).collect();
        let restore_command = quote(&format!("{} %f %p", words.join(" ")));
        let end_command = quote(&format!("rm -rf {SETTINGS_PATH} {OWN_WAL_PATH} pg_wal/tiptoe-prefetch"));
        let mut settings = format!("restore_command = {restore_command}\nrecovery_end_command = {end_command}\n");
        if self.major_version >= 17 {
            // The command removes the WAL that has been replayed, which a summarizer would wait for.
            settings.push_str("summarize_wal = off\n");
        }
        settings
    }
}

/// PostgreSQL expands each `%` in the command, and then hands it to a shell.
fn quote_for_restore_command(word: &str) -> String {
    let escaped = word.replace('\'', r"'\''").replace('%', "%%");
    format!("'{escaped}'")
}

/// The empty values override those in `postgresql.conf`, where Patroni keeps the source's own.
fn standby_settings(primary_conninfo: &str) -> String {
    let quoted_conninfo = quote(primary_conninfo);
    format!(
        "archive_cleanup_command = ''
primary_slot_name = ''
restore_command = ''
recovery_target = ''
recovery_target_lsn = ''
recovery_target_name = ''
recovery_target_time = ''
recovery_target_xid = ''
recovery_target_timeline = 'latest'
primary_conninfo = {quoted_conninfo}
"
    )
}
