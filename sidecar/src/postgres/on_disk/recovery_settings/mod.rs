//! The settings that make a stock PostgreSQL recover a restored backup and promote by itself.
//!
//! `setup` writes the settings for recovery, and `inherited` cuts the ties to its source that a copy's own
//! configuration has.

mod inherited;
mod paths;
mod setup;

pub use self::inherited::{
    ArchiveMode, DATA_DIRECTORY_REMOVED, auto_conf_without_ties, may_have_ties, turns_archiving_on,
    without_data_directory,
};
pub use self::paths::{AUTO_CONF_PATH, CONF_PATH, NOT_RESTORED, OWN_WAL_PATH, SIGNAL_PATH, STANDBY_SIGNAL_PATH};
pub use self::setup::{RecoverySetup, WalFetchCommand};

// FORWARDERS

#[deprecated(note = "use RecoverySetup")]
pub type Start<'a> = RecoverySetup<'a>;
#[deprecated(note = "use WalFetchCommand")]
pub type Fetching = WalFetchCommand;

#[deprecated(note = "use auto_conf_without_ties")]
pub fn auto_conf(inherited: &[u8], archive_mode: ArchiveMode) -> Vec<u8> {
    auto_conf_without_ties(inherited, archive_mode)
}

#[deprecated(note = "use capacity::as_config_lines")]
pub fn assignments(settings: impl Iterator<Item = (&'static str, u32)>) -> String {
    super::capacity::as_config_lines(settings.map(|(name, value)| super::capacity::CapacitySetting { name, value }))
}
