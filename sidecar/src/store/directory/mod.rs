//! A directory as a store. Each object is a file, whose path under the directory is the object's key.

mod not_found;
mod scan;
mod store;
mod write;

pub use self::store::DirectoryStore;
pub use self::write::PARTIAL_PREFIX;
