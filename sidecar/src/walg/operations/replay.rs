//! Giving a restored backup of wal-g's the WAL to replay, and the settings with which a stock PostgreSQL replays it.
//!
//! All the WAL goes into `pg_wal`, so the server needs neither tiptoe nor the store to recover. Until the restore has
//! finished, `pg_control` lies under another name, so that the directory cannot be started.

use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::ControlFlow;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use tiptoe_api::event::Warning;

use super::recovery::WalgRecovery;
use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::capacity::CapacitySettings;
use crate::postgres::on_disk::control::ControlFile;
use crate::postgres::on_disk::recovery_settings::{self, AUTO_CONF_PATH, CONF_PATH};
use crate::postgres::on_disk::wal::record::{WalRecord, WalRecordKind};
use crate::reporting::error::{Result, invalid_settings, unwritable};
use crate::reporting::observer::Observer;
use crate::restore::destination::claim::STAGED_CONTROL_PATH;
use crate::restore::destination::tablespaces::prepare_original_location;
use crate::restore::request::{RestoreRequest, StartupMode};

/// Writes the recovery's WAL into the data directory `dir`. Where that WAL creates tablespaces, their directories are
/// prepared and returned. A bare request may touch no other directory, so it is refused then.
pub fn stage_wal(recovery: &WalgRecovery, dir: &Path, request: &RestoreRequest) -> Result<Vec<PathBuf>> {
    let WalgRecovery { archive, backup, history, stop } = recovery;
    let mut created_tablespaces = Vec::new();
    let note_tablespace = |record: WalRecord| {
        created_tablespaces.extend(tablespace_created_by(record, backup.start()));
        ControlFlow::Continue(())
    };
    let write_segment = |segment: Lsn, wal: &[u8]| {
        let path = dir.join("pg_wal").join(archive.segment_name(history, segment));
        write_padded(&path, wal, archive.segment_bytes()).map_err(|error| unwritable(&path, error))
    };
    archive.scan_and_keep(history, backup.start()..stop.end, note_tablespace, write_segment)?;

    if request.startup_mode == StartupMode::Bare
        && let Some(location) = created_tablespaces.first()
    {
        let message = format!("a tablespace was created in {} during {}", location.display(), backup.name);
        return Err(invalid_settings(message, "restore it, or export another backup"));
    }
    for location in &created_tablespaces {
        prepare_original_location(location)?;
    }
    Ok(created_tablespaces)
}

/// The directory of the tablespace that a record creates. A record before `replay_start` is never replayed, and a
/// tablespace with no location lies inside the data directory, so neither counts.
fn tablespace_created_by(record: WalRecord, replay_start: Lsn) -> Option<PathBuf> {
    let WalRecordKind::CreateTablespace { location, .. } = record.kind else { return None };
    if location.is_empty() || record.start < replay_start {
        return None;
    }
    Some(location.into())
}

/// Writes the settings and the history files that make PostgreSQL replay the staged WAL, and stop where planned.
pub fn write_settings(
    recovery: &WalgRecovery,
    dir: &Path,
    request: &RestoreRequest,
    observer: &dyn Observer,
) -> Result<()> {
    let WalgRecovery { archive, backup, history, stop } = recovery;
    if let Some(changed) = recovery_settings::without_data_directory(&read_or_empty(dir, CONF_PATH)) {
        observer.warn(Warning::new("SettingRemoved", recovery_settings::DATA_DIRECTORY_REMOVED));
        replace_file(dir, CONF_PATH, &changed)?;
    }
    let start = recovery_settings::RecoverySetup {
        first: Some(archive.history_of(backup).timeline),
        history,
        last_record: Some(stop.last_record),
        after_replay: request.startup_mode.after_replay(),
        primary_conninfo: request.primary_conninfo.as_deref(),
        capacity: CapacitySettings::default(),
        fetching: None,
        turns_prefetch_off: false,
    };
    if let Some(control) = ControlFile::parse(read_or_empty(dir, STAGED_CONTROL_PATH))
        && let Some(changed) = control.with_recovery_point_on(history)
    {
        replace_file(dir, STAGED_CONTROL_PATH, &changed)?;
    }
    for file in start.timeline_history_files(archive.histories()) {
        replace_file(dir, &file.path, &file.contents)?;
    }
    let auto_conf =
        recovery_settings::auto_conf_without_ties(&read_or_empty(dir, AUTO_CONF_PATH), request.archive_mode);
    replace_file(dir, AUTO_CONF_PATH, &auto_conf)?;
    for file in start.settings_and_signal_files(auto_conf) {
        replace_file(dir, &file.path, &file.contents)?;
    }
    Ok(())
}

/// A backup need not hold every configuration file, so one that cannot be read counts as empty.
fn read_or_empty(dir: &Path, name: &str) -> Vec<u8> {
    fs::read(dir.join(name)).unwrap_or_default()
}

fn replace_file(dir: &Path, name: &str, contents: &[u8]) -> Result<()> {
    let path = dir.join(name);
    write_padded(&path, contents, contents.len() as u64).map_err(|error| unwritable(&path, error))
}

/// Writes a file of `file_bytes`, in which zeros follow `contents`.
fn write_padded(path: &Path, contents: &[u8], file_bytes: u64) -> io::Result<()> {
    let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?;
    file.write_all(contents)?;
    file.set_len(file_bytes)
}
