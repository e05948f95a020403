//! The source: the directory that is backed up, or whose WAL is shipped.
//!
//! A source is a running PostgreSQL cluster, a stopped one, or plain files. This module finds out which, and proves
//! that a running cluster's directory belongs to the server that we logged in to. It writes nothing there.

mod address;
mod checks;
pub mod configuration;
mod configuration_access;
mod directory;
mod open;

pub use self::address::{SourceAddress, SourceMode};
pub use self::directory::{Source, SourceCluster, follow_link};
pub use self::open::OpenedSource;
