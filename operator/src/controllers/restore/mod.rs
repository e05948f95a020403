//! The `Restore` controller. Each Restore stands alone, so one that fails holds up no other.
//!
//! The steps that it shares with Backups are in `lifecycle`. Only what is a Restore's own is here.

mod controller;
mod status;
#[cfg(test)]
mod tests;

pub use self::controller::run;
