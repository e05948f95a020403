//! The settings that make a stock PostgreSQL recover a restored backup and promote by itself.
//!
//! They live in a file that recovery deletes when it ends, so none lingers to surprise a later
//! standby or backup of the restored cluster.

use super::history::{self, History};
use super::lsn::{Lsn, Timeline};

pub const SETTINGS_PATH: &str = "pg_wal/tiptoe.conf";
pub const CONF_PATH: &str = "postgresql.conf";
pub const AUTO_CONF_PATH: &str = "postgresql.auto.conf";
pub const SIGNAL_PATH: &str = "recovery.signal";
pub const STANDBY_SIGNAL_PATH: &str = "standby.signal";

/// Stored with a backup but not restored. The restore makes the tablespace links itself, which the
/// map would put back to their old targets.
pub const NOT_RESTORED: &[&str] = &[SIGNAL_PATH, STANDBY_SIGNAL_PATH, "tablespace_map"];

const INHERITED_SETTINGS: &[&str] =
    &["archive_mode", "archive_cleanup_command", "primary_conninfo", "primary_slot_name", "restore_command"];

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
        [(SETTINGS_PATH, settings(timeline, self.last_record).into_bytes()), (SIGNAL_PATH, Vec::new())]
    }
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

fn lines(conf: &[u8]) -> impl Iterator<Item = &[u8]> {
    conf.split(|byte| *byte == b'\n')
}

fn setting_name(line: &[u8]) -> String {
    String::from_utf8_lossy(line).trim().split(['=', ' ', '\t']).next().unwrap_or_default().to_ascii_lowercase()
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
pub fn auto_conf(inherited: &[u8]) -> Vec<u8> {
    let include = format!("include_if_exists = '{SETTINGS_PATH}'");
    let is_kept = |line: &&[u8]| {
        let (text, name) = (line.trim_ascii(), setting_name(line));
        !text.is_empty()
            && text != include.as_bytes()
            && !INHERITED_SETTINGS.contains(&&*name)
            && !name.starts_with("recovery_target")
    };
    let ours = format!("archive_mode = 'off'\n{include}\n");
    let kept: Vec<&[u8]> = lines(inherited).filter(is_kept).chain([ours.as_bytes()]).collect();
    kept.join(&b'\n')
}

/// The blanks override `postgresql.conf`, where Patroni keeps the source's own.
fn standby_settings(primary_conninfo: &str) -> String {
    let quoted = primary_conninfo.replace('\\', r"\\").replace('\'', "''").replace('\n', r"\n");
    let targets = ["", "_lsn", "_name", "_time", "_xid"].map(|kind| format!("recovery_target{kind} = ''\n")).concat();
    format!(
        "archive_cleanup_command = ''\nprimary_slot_name = ''\nrestore_command = ''\n{targets}\
         recovery_target_timeline = 'latest'\nprimary_conninfo = '{quoted}'\n"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ties_to_the_source_are_cut_once_however_often_a_cluster_is_restored() {
        let inherited =
            b"work_mem = '8MB'\r\nPrimary_Conninfo='password=x'\nrecovery_target_time = 'now'\narchive_mode on";
        let expected = b"work_mem = '8MB'\r\narchive_mode = 'off'\ninclude_if_exists = 'pg_wal/tiptoe.conf'\n";
        assert_eq!(auto_conf(inherited), expected);
        assert_eq!(auto_conf(expected), expected);
    }
}
