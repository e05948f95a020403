//! What a backup builds on, and keeping all of it from prunes until the manifest is written.
//!
//! An incremental builds on a parent, the latest backup of the same source. Any backup may also reuse what dead runs
//! have stored: a run is the objects that one attempt uploads, and it is dead if that attempt wrote no manifest.

mod backup_basis;
mod claim;
mod commit;
mod earlier_work;
pub mod parent;

pub use self::backup_basis::BackupBasis;
pub use self::claim::{LeasedBasis, choose_and_lease};
pub use self::commit::ManifestCommit;
pub use self::parent::BackupKind;
