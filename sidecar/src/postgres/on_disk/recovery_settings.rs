//! The settings that make a stock PostgreSQL recover a restored backup and promote by itself.
//!
//! They live in a file that recovery deletes when it ends, and only `recovery.signal` includes that file. So none
//! lingers to surprise a later standby or backup of the restored cluster, even if something else deletes the signal.

use super::configuration::{Line, lines, quote};
use super::control::Capacity;
use super::history::{self, History};
use crate::postgres::lsn::{Lsn, Timeline};

pub const SETTINGS_PATH: &str = "pg_wal/tiptoe.conf";
pub const CONF_PATH: &str = "postgresql.conf";
pub const AUTO_CONF_PATH: &str = "postgresql.auto.conf";
pub const SIGNAL_PATH: &str = "recovery.signal";
pub const STANDBY_SIGNAL_PATH: &str = "standby.signal";

/// Stored with a backup but not restored. The restore makes the tablespace links itself, which the
/// map would put back to their old targets.
pub const NOT_RESTORED: &[&str] = &[SIGNAL_PATH, STANDBY_SIGNAL_PATH, "tablespace_map"];

/// Where a restore that leaves fetching to recovery keeps the backup's own WAL.
pub const OWN_WAL_PATH: &str = "pg_wal/tiptoe-backup";

const ARCHIVE_MODE: &str = "archive_mode";
const INHERITED_SETTINGS: &[&str] =
    &[ARCHIVE_MODE, "archive_cleanup_command", "primary_conninfo", "primary_slot_name", "restore_command"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum ArchiveMode {
    /// Turn it off, so that the copy never writes to its source's archive.
    #[default]
    Off,
    /// Leave it as the source had it.
    Keep,
}

pub const DATA_DIRECTORY_REMOVED: &str =
    "data_directory is commented out in postgresql.conf: it would start the source's directory";

/// How a restored online backup is to start.
pub struct Start<'a> {
    /// The timeline that the backup begins on.
    pub first: Option<Timeline>,
    pub history: &'a History,
    /// Where the last record to replay starts.
    pub last_record: Option<Lsn>,
    pub standby: bool,
    pub primary_conninfo: Option<&'a str>,
    /// The highest that the server had while it wrote the WAL to replay.
    pub capacity: Capacity,
    pub fetching: Option<Fetching>,
}

/// For a recovery that fetches its WAL as it goes.
pub struct Fetching {
    /// The words of a command that takes a file's name and a destination after them.
    pub command: Vec<String>,
    pub major_version: u32,
}

impl Start<'_> {
    /// Paths and contents, in the order to write them. `known` are all the cluster's timelines.
    pub fn history_files(&self, known: &[History]) -> Vec<(String, String)> {
        // PostgreSQL takes the first free number for its new timeline, so it must see all that are taken. A standby
        // would try to follow the highest, and gets its own alone. These go last, and win over their namesakes.
        let others = known.iter().filter(|_| !self.standby).cloned();
        let all = others.chain(self.history.legs().map(|(leg, _)| leg)).filter(|it| !it.forks.is_empty());
        all.map(|it| (format!("pg_wal/{}", history::file_name(it.timeline)), it.text())).collect()
    }

    /// Paths and contents. `auto_conf` comes from [`auto_conf`].
    pub fn settings_files(&self, auto_conf: Vec<u8>) -> [(&'static str, Vec<u8>); 2] {
        if self.standby {
            let added = standby_settings(self.primary_conninfo.unwrap_or_default()).into_bytes();
            return [(AUTO_CONF_PATH, [auto_conf, added].concat()), (STANDBY_SIGNAL_PATH, Vec::new())];
        }
        let timeline = Some(self.history.timeline).filter(|last| Some(*last) != self.first);
        let mut settings = settings(timeline, self.last_record);
        if self.capacity.allows_prepared_transactions() {
            // Without hot standby, only prepared transactions and their locks can outgrow the settings.
            let is_needed = |(name, _): &(&str, u32)| name.ends_with("transactions") || name.ends_with("transaction");
            settings += &assignments(self.capacity.above(Capacity::default()).filter(is_needed));
        }
        settings += &self.fetching.as_ref().map(Fetching::settings).unwrap_or_default();
        [(SETTINGS_PATH, settings.into_bytes()), (SIGNAL_PATH, include_line(SETTINGS_PATH).into_bytes())]
    }
}

impl Fetching {
    fn settings(&self) -> String {
        let for_shell = |word: &String| format!("'{}'", word.replace('\'', r"'\''").replace('%', "%%"));
        let words: Vec<_> = self.command.iter().map(for_shell).collect();
        let command = quote(&format!("{} %f %p", words.join(" ")));
        let cleanup = quote(&format!("rm -rf {SETTINGS_PATH} {OWN_WAL_PATH} pg_wal/tiptoe-prefetch"));
        // The command removes the WAL that has been replayed, which a summarizer would wait for.
        let summarizer = if self.major_version >= 17 { "summarize_wal = off\n" } else { "" };
        format!("restore_command = {command}\nrecovery_end_command = {cleanup}\n{summarizer}")
    }
}

pub fn assignments(settings: impl Iterator<Item = (&'static str, u32)>) -> String {
    settings.map(|(name, value)| format!("{name} = {value}\n")).collect()
}

fn include_line(path: &str) -> String {
    format!("include_if_exists = '{path}'\n")
}

/// `timeline` is the last record's, if replay starts on another.
fn settings(timeline: Option<Timeline>, last_record: Option<Lsn>) -> String {
    let timeline = timeline.map_or("current".to_owned(), |timeline| timeline.0.to_string());
    // With a target, missing WAL is fatal instead of a silent early promotion. The other targets are
    // cleared first, since PostgreSQL refuses to clear one after another is set.
    let target = last_record.map_or(String::new(), |lsn| lsn.to_string());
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

fn setting_name(line: &[u8]) -> String {
    Line::parse(line).map(|line| line.name).unwrap_or_default()
}

/// Whether a line of this file turns archiving on.
pub fn turns_archiving_on(conf: &[u8]) -> bool {
    let is_off = |value: &str| ["off", "false", "no", "0"].contains(&&*value.to_ascii_lowercase());
    lines(conf).filter_map(Line::parse).any(|line| line.name == ARCHIVE_MODE && !is_off(&line.value))
}

/// Whether this configuration, or a file that it includes, could name an archive or a primary.
pub fn may_have_ties(conf: &[u8]) -> bool {
    lines(conf).map(setting_name).any(|name| INHERITED_SETTINGS.contains(&&*name) || name.starts_with("include"))
}

/// `None` if it is not set. Unlike other settings, `postgresql.auto.conf` cannot override this one.
pub fn without_data_directory(conf: &[u8]) -> Option<Vec<u8>> {
    let comment_out =
        |line: &[u8]| [if setting_name(line) == "data_directory" { &b"#"[..] } else { b"" }, line].concat();
    Some(lines(conf).map(comment_out).collect::<Vec<_>>().join(&b'\n')).filter(|changed| changed != conf)
}

/// The source's `postgresql.auto.conf` without its ties to the source's primary and archive.
pub fn auto_conf(inherited: &[u8], archive_mode: ArchiveMode) -> Vec<u8> {
    let is_kept = |text: &&[u8]| match Line::parse(text) {
        None => !text.trim_ascii().is_empty(),
        Some(line) if line.include().is_some() => ![SETTINGS_PATH, SIGNAL_PATH].contains(&&*line.value),
        Some(line) if line.name == ARCHIVE_MODE => archive_mode == ArchiveMode::Keep,
        Some(line) => !INHERITED_SETTINGS.contains(&&*line.name) && !line.name.starts_with("recovery_target"),
    };
    let archiving = if archive_mode == ArchiveMode::Off { "archive_mode = 'off'\n" } else { "" };
    let ours = format!("{archiving}{}", include_line(SIGNAL_PATH));
    let kept: Vec<&[u8]> = lines(inherited).filter(is_kept).chain([ours.as_bytes()]).collect();
    kept.join(&b'\n')
}

/// The blanks override `postgresql.conf`, where Patroni keeps the source's own.
fn standby_settings(primary_conninfo: &str) -> String {
    let quoted = quote(primary_conninfo);
    let targets = ["", "_lsn", "_name", "_time", "_xid"].map(|kind| format!("recovery_target{kind} = ''\n")).concat();
    format!(
        "archive_cleanup_command = ''\nprimary_slot_name = ''\nrestore_command = ''\n{targets}\
         recovery_target_timeline = 'latest'\nprimary_conninfo = {quoted}\n"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ties_to_the_source_are_cut_once_however_often_a_cluster_is_restored() {
        let inherited =
            b"work_mem = '8MB'\r\nPrimary_Conninfo='password=x'\nrecovery_target_time = 'now'\narchive_mode on";
        let expected = b"work_mem = '8MB'\r\narchive_mode = 'off'\ninclude_if_exists = 'recovery.signal'\n";
        assert_eq!(auto_conf(inherited, ArchiveMode::Off), expected);
        assert_eq!(auto_conf(expected, ArchiveMode::Off), expected);
        let kept = b"work_mem = '8MB'\r\narchive_mode on\ninclude_if_exists = 'recovery.signal'\n";
        assert_eq!(auto_conf(inherited, ArchiveMode::Keep), kept);
    }
}
