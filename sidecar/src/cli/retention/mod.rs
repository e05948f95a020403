//! The commands that decide which backups stay: `prune`, `delete`, `pin` and `unpin`.

pub mod delete;
pub mod outcome;
pub mod pin;
pub mod prune;
pub mod rules;
