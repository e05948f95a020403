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
pub use self::paths::{
    AUTO_CONF_PATH, CONF_PATH, NOT_RESTORED, OWN_WAL_PATH, SIGNAL_PATH, STANDBY_SIGNAL_PATH, include_line,
};
pub use self::setup::{AfterReplay, RecoverySetup, WalFetchCommand};
