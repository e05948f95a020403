//! All that a command prints.

pub mod backup_table;
pub mod impact;
pub mod report;
