//! The manifest: the small JSON document that makes a backup exist.
//!
//! It names all that a restore needs, so no backup depends on another's manifest.

mod backup;
mod cluster;
mod file_set;
mod run_report;

pub use self::backup::{Manifest, ParentRef, ReplacedCluster};
pub use self::cluster::{
    ClusterDetails, CopiedConfiguration, CorruptPage, Corruption, OnlineDetails, SummaryFile, Tablespace,
};
pub use self::file_set::{FileSet, MAX_ENTRIES};
