//! What PostgreSQL's `archive_command` and `restore_command` run: pushing one file to the WAL archive, and fetching
//! one from it.
//!
//! PostgreSQL runs both in the data directory, and gives them only a file's name and a path. Which cluster and which
//! timeline history those belong to must be worked out here.

mod cluster;
pub mod fetch;
mod file_name;
pub mod push;
mod timelines;
