//! Storing, finding and reading backups.
//!
//! - `writing` stores a backup's data and indexes, and `resuming` reuses what an attempt that died had stored.
//! - `catalog` adds, lists and chooses manifests, which are what makes a backup exist.
//! - `succession` follows a database from one cluster to the next, as through `pg_upgrade`.
//! - `inventory` tells from a listing whether a backup's objects are all there.
//! - `reading` gives any bytes of any file of a backup.

pub mod catalog;
pub mod inventory;
pub mod reading;
pub mod resuming;
pub mod succession;
pub mod writing;

// FORWARDERS
pub use self::reading::resolver;
pub use self::writing::uploads;

pub mod file_bytes {
    pub use super::reading::pack_range::GAP_BYTES;
}

pub mod stored {
    pub use super::reading::stored_files::StoredFiles;
}

pub mod run {
    pub use super::writing::run::Run;
    pub use crate::repository::format::run::RunRef;
}

pub mod index {
    #[cfg(test)]
    pub use super::reading::index_reader::IndexReader;
    pub use super::writing::index_writer::IndexWriter;

    #[deprecated(note = "use repository::format::index::IndexRef")]
    pub type Index = crate::repository::format::index::IndexRef;

    #[cfg(test)]
    #[deprecated(note = "use repository::format::index::RootRow::decode")]
    pub fn decode_root_row(input: &mut &[u8]) -> Option<crate::repository::format::index::RootRow> {
        crate::repository::format::index::RootRow::decode(input)
    }
}

pub mod pack {
    pub use super::writing::pack_writer::{FRAME_BYTES, PackWriter};

    #[cfg(test)]
    #[deprecated(note = "use repository::format::pack::PackFooter")]
    pub type Footer = crate::repository::format::pack::PackFooter;
}

pub mod unfinished {
    #[deprecated(note = "use repository::format::run::RunAnnouncement")]
    pub type Unfinished = crate::repository::format::run::RunAnnouncement;
    #[deprecated(note = "use repository::backups::resuming::dead_run::DeadRunReader")]
    pub type Salvage<'a> = super::resuming::dead_run::DeadRunReader<'a>;
}
