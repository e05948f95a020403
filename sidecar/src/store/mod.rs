//! Where a repository's objects live: an S3 bucket or a directory. [`Store`] is what both can do.

mod directory;
mod failures;
mod interface;
mod location;
mod object;
pub mod s3;

use std::sync::Arc;

pub use self::directory::PARTIAL_PREFIX;
pub use self::failures::{missing, too_short};
pub use self::interface::{MAX_DELETE_KEYS, RANGE_SLACK_BYTES, Store};
pub use self::location::Location;
pub use self::object::{ExpiryRule, Object, ObjectClass, Objects, ScanRequest, WriteOutcome};
use crate::reporting::error::Result;

/// Returns the store at `location`, which this does not touch yet. A directory ignores `s3_options`.
pub fn open(location: &Location, s3_options: &s3::S3Options) -> Result<Arc<dyn Store>> {
    match location {
        Location::Directory(path) => Ok(Arc::new(directory::DirectoryStore::new(path))),
        Location::S3 { bucket, prefix } => Ok(Arc::new(s3::S3Store::new(bucket, prefix, s3_options)?)),
    }
}
