//! The repository's manifests, each of which makes one backup exist: adding, removing, loading and choosing them.

mod commit;
mod leasing;
mod loading;
mod selection;
mod superseded;

pub use self::commit::id_taken;
pub use self::loading::{LoadedManifests, UnreadableManifest};
pub use self::superseded::{BackupCatalog, SupersededManifest};
