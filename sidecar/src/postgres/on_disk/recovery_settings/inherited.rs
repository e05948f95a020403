//! Cutting the ties that a restored copy inherits in its configuration.
//!
//! A tie is a setting that would make the copy act on what belongs to its source: write to its archive, clean that
//! archive up, stream from its primary, or start in its data directory.

use super::paths::{SETTINGS_PATH, SIGNAL_PATH, include_line};
use crate::postgres::on_disk::configuration::{ConfigLine, lines};

const ARCHIVE_MODE: &str = "archive_mode";
/// These name an archive or a primary, or turn archiving on.
const TIE_SETTINGS: &[&str] =
    &[ARCHIVE_MODE, "archive_cleanup_command", "primary_conninfo", "primary_slot_name", "restore_command"];

/// The warning to give when [`without_data_directory`] has changed a file.
pub const DATA_DIRECTORY_REMOVED: &str =
    "data_directory is commented out in postgresql.conf: it would start the source's directory";

/// What a restore does with the `archive_mode` that the copy inherits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum ArchiveMode {
    /// Turn it off, so that the copy never writes to its source's archive.
    #[default]
    Off,
    /// Leave it as the source had it.
    Keep,
}

/// Whether a line of this configuration file turns archiving on.
pub fn turns_archiving_on(conf: &[u8]) -> bool {
    parsed_lines(conf).any(|line| line.name == ARCHIVE_MODE && !means_off(&line.value))
}

fn means_off(value: &str) -> bool {
    ["off", "false", "no", "0"].iter().any(|spelling| value.eq_ignore_ascii_case(spelling))
}

/// Whether this configuration file, or a file that it includes, could name an archive or a primary.
pub fn may_have_ties(conf: &[u8]) -> bool {
    parsed_lines(conf).any(|line| TIE_SETTINGS.contains(&line.name.as_str()) || line.name.starts_with("include"))
}

fn parsed_lines(conf: &[u8]) -> impl Iterator<Item = ConfigLine> {
    lines(conf).filter_map(ConfigLine::parse)
}

/// Returns `postgresql.conf` with `data_directory` commented out, or `None` if the file does not set it.
///
/// Unlike other settings, this one cannot be overridden in `postgresql.auto.conf`.
pub fn without_data_directory(conf: &[u8]) -> Option<Vec<u8>> {
    let edited_lines: Vec<Vec<u8>> = lines(conf).map(comment_out_data_directory).collect();
    let edited = edited_lines.join(&b'\n');
    (edited != conf).then_some(edited)
}

fn comment_out_data_directory(text: &[u8]) -> Vec<u8> {
    match ConfigLine::parse(text) {
        Some(line) if line.name == "data_directory" => [b"#", text].concat(),
        _ => text.to_vec(),
    }
}

/// Returns the source's `postgresql.auto.conf` without its ties to the source's primary and archive.
///
/// The result ends by including `recovery.signal`, through which a restore brings in its settings for recovery.
pub fn auto_conf_without_ties(inherited: &[u8], archive_mode: ArchiveMode) -> Vec<u8> {
    let archive_mode_line = match archive_mode {
        ArchiveMode::Off => "archive_mode = 'off'\n",
        ArchiveMode::Keep => "",
    };
    let added_lines = format!("{archive_mode_line}{}", include_line(SIGNAL_PATH));
    let mut kept_lines: Vec<&[u8]> = lines(inherited).filter(|text| is_kept(text, archive_mode)).collect();
    kept_lines.push(added_lines.as_bytes());
    kept_lines.join(&b'\n')
}

/// Whether a line of the source's `postgresql.auto.conf` stays in the copy's.
fn is_kept(text: &[u8], archive_mode: ArchiveMode) -> bool {
    let Some(line) = ConfigLine::parse(text) else {
        let is_blank = text.trim_ascii().is_empty();
        return !is_blank;
    };
    if line.include().is_some() {
        let is_from_earlier_restore = line.value == SETTINGS_PATH || line.value == SIGNAL_PATH;
        return !is_from_earlier_restore;
    }
    if line.name == ARCHIVE_MODE {
        return archive_mode == ArchiveMode::Keep;
    }
    !TIE_SETTINGS.contains(&line.name.as_str()) && !line.name.starts_with("recovery_target")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ties_to_the_source_are_cut_once_however_often_a_cluster_is_restored() {
        let inherited =
            b"work_mem = '8MB'\r\nPrimary_Conninfo='password=x'\nrecovery_target_time = 'now'\narchive_mode on";

        let not_archiving = b"work_mem = '8MB'\r\narchive_mode = 'off'\ninclude_if_exists = 'recovery.signal'\n";
        assert_eq!(auto_conf_without_ties(inherited, ArchiveMode::Off), not_archiving);
        assert_eq!(auto_conf_without_ties(not_archiving, ArchiveMode::Off), not_archiving);

        let still_archiving = b"work_mem = '8MB'\r\narchive_mode on\ninclude_if_exists = 'recovery.signal'\n";
        assert_eq!(auto_conf_without_ties(inherited, ArchiveMode::Keep), still_archiving);
    }
}
