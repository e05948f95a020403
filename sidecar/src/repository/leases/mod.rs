//! What keeps a prune from deleting a backup, and what tells it that one is damaged.
//!
//! - A *lease* is an object that a running process keeps writing. It names the backups and runs (one attempt's objects)
//!   that the process is using, or is about to delete.
//! - A *mark* is an object that stays until it is removed: a pin, or a note that a backup is damaged.

pub mod claims;
pub mod lease;
pub mod marks;
pub mod reading;
pub mod snapshot;
