//! Finding out, without restoring, which backups would restore and how far the WAL archive would take them.
//!
//! Damage is a finding, and the check goes on. Any other failure, such as a store that is down, ends it, since nothing
//! can be said then.

pub mod backups;
pub mod findings;
mod frames;
mod verifier;
pub mod wal;

pub use self::verifier::Verifier;
