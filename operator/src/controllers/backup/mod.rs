//! The `Backup` controller.
//!
//! The steps that it shares with Restores are in `lifecycle`. Only what is a Backup's own is here: choosing the
//! database, queueing, and the member Backups that it makes where its policy matches several databases.

mod clusters;
mod controller;
mod members;
mod start;
mod status;
#[cfg(test)]
mod tests;

pub use self::controller::BackupController;
