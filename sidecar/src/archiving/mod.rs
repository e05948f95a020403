//! What PostgreSQL's `archive_command` and `restore_command` run.

pub mod fetch;
pub mod push;
