//! Rewriting a restored cluster's configuration files, so that the copy has no ties to its source.
//!
//! A copy must not start on its source's data directory, write to its source's WAL archive, or follow its source's
//! primary. A bare restore is guarded only against the first, and otherwise keeps its settings as they were.

use tiptoe_api::event::Warning;

use super::added_files::{read_file, replace_file};
use super::self_contained::{ConfigurationEditor, ConfigurationFiles, copied_configuration};
use crate::postgres::on_disk::configuration::SETTINGS_NAME;
use crate::postgres::on_disk::control::ControlFile;
use crate::postgres::on_disk::files;
use crate::postgres::on_disk::recovery_settings::{self, AUTO_CONF_PATH, ArchiveMode, CONF_PATH};
use crate::reporting::error::Result;
use crate::reporting::observer::Observer;
use crate::repository::format::manifest::{CopiedConfiguration, Manifest};
use crate::restore::destination::directories::Destination;
use crate::restore::destination::tree::DestinationTree;
use crate::restore::request::StartupMode;

/// Configuration files are edited in memory, so a larger file is left alone unless it is one of the two main ones.
const MAX_FILE_BYTES: u64 = 1 << 20;

const ARCHIVING_OFF: &str = "archive_mode is turned off in postgresql.auto.conf, which outranks every other file, so \
                             that the copy does not write to its source's archive; to leave it on, pass --archive-mode keep";

/// Whether the backup's file at `path`, which is `bytes` long, is one that [`adapt_files`] may have to change.
pub fn is_configuration_file(backup: &Manifest, path: &str, bytes: u64) -> bool {
    if path == AUTO_CONF_PATH || path == SETTINGS_NAME {
        return true;
    }
    if bytes > MAX_FILE_BYTES {
        return false;
    }
    let is_named_so = path.ends_with(".conf") && !files::is_essential(path.as_bytes());
    let was_named_so_on_source = |copy: &CopiedConfiguration| copy.path == path && copy.source.ends_with(".conf");
    is_named_so || copied_configuration(backup).iter().any(was_named_so_on_source)
}

/// Reads the restored configuration files at `paths`, and writes those that must change or be added. Returns all of
/// them as they then are. `control_bytes` are the contents of the restored `pg_control`.
pub fn adapt_files<'p>(
    destination: &Destination,
    tree: &DestinationTree,
    paths: impl Iterator<Item = &'p String>,
    control_bytes: &[u8],
    observer: &dyn Observer,
) -> Result<ConfigurationFiles> {
    let mut restored = ConfigurationFiles::new();
    for path in paths {
        restored.insert(path.clone(), read_file(tree, path)?);
    }

    let mut adapted = restored.clone();
    comment_out_data_directory(&mut adapted, observer);
    if destination.request.startup_mode != StartupMode::Bare {
        let capacity = ControlFile::parse(control_bytes.to_vec()).map(|control| control.capacity).unwrap_or_default();
        ConfigurationEditor { destination, tree, capacity, observer }.make_self_contained(&mut adapted);
        if may_have_ties(destination.manifest, &restored) {
            cut_ties(&restored, &mut adapted, destination.request.archive_mode, observer);
        }
    }

    for (path, contents) in &adapted {
        if restored.get(path) != Some(contents) {
            replace_file(tree, path, contents)?;
        }
    }
    Ok(adapted)
}

fn comment_out_data_directory(files: &mut ConfigurationFiles, observer: &dyn Observer) {
    let Some(contents) = files.get_mut(CONF_PATH) else { return };
    if let Some(changed) = recovery_settings::without_data_directory(contents) {
        observer.warn(Warning::new("SettingRemoved", recovery_settings::DATA_DIRECTORY_REMOVED));
        *contents = changed;
    }
}

/// A stopped cluster that is seen neither to archive nor to follow a primary has no ties, and comes back byte for byte.
fn may_have_ties(backup: &Manifest, restored: &ConfigurationFiles) -> bool {
    let shows_ties = |path| restored.get(path).is_some_and(|contents| recovery_settings::may_have_ties(contents));
    let are_settings_unseen = !restored.contains_key(CONF_PATH);
    backup.online().is_some() || shows_ties(CONF_PATH) || shows_ties(AUTO_CONF_PATH) || are_settings_unseen
}

/// Overrides the source's settings for archiving and replication in `postgresql.auto.conf`.
fn cut_ties(
    restored: &ConfigurationFiles,
    adapted: &mut ConfigurationFiles,
    archive_mode: ArchiveMode,
    observer: &dyn Observer,
) {
    let was_archiving = restored.values().any(|contents| recovery_settings::turns_archiving_on(contents));
    if was_archiving && archive_mode == ArchiveMode::Off {
        observer.warn(Warning::new("ArchiveModeOff", ARCHIVING_OFF));
    }
    let auto_conf = adapted.entry(AUTO_CONF_PATH.into()).or_default();
    *auto_conf = recovery_settings::auto_conf_without_ties(auto_conf, archive_mode);
}
