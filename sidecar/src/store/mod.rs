//! Where a repository's objects live: an S3 bucket or a directory.
//!
//! Every call blocks, retries by itself, and ends within a bounded time. An object appears whole or
//! not at all, and is durable once `put` returns.

mod directory;
mod location;
pub mod s3;

use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;

pub use self::location::Location;
use crate::disk::ALIGN_BYTES;
use crate::disk::buffer::AlignedBuf;
use crate::error::{Failure, Reason, Result, damaged};

/// What a buffer for [`Store::get_range`] needs beyond the range's length, to align both ends.
pub const RANGE_SLACK_BYTES: usize = 2 * ALIGN_BYTES;

/// Where a directory keeps the objects that are still being written, and a killed process leaves them.
pub const PARTIAL_PREFIX: &str = "partial/";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// Small and often read; always in the store's default class.
    Metadata,
    /// Goes to the storage class that the user chose.
    Data,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Object {
    pub key: String,
    pub bytes: u64,
    /// By the store's clock.
    pub modified: Timestamp,
}

pub trait Store: Send + Sync {
    fn location(&self) -> &Location;

    fn put(&self, key: &str, body: Bytes, class: Class) -> Result<()>;

    /// Puts metadata, or returns `false` if the key is taken, perhaps by an earlier try of this very call. A store
    /// that has no conditional write replaces what is there.
    fn put_if_absent(&self, key: &str, body: Bytes) -> Result<bool>;

    /// `None` only when the store says for certain that there is no such object.
    fn get(&self, key: &str, max_bytes: u64) -> Result<Option<Vec<u8>>>;

    /// Returns exactly `len` bytes, somewhere inside `buffer`.
    fn get_range<'b>(&self, key: &str, offset: u64, len: usize, buffer: &'b mut AlignedBuf) -> Result<&'b [u8]>;

    /// Every object under a prefix that ends in `/`, sorted by key.
    fn list(&self, prefix: &str) -> Result<Vec<Object>>;

    /// Deleting what is not there succeeds.
    fn delete(&self, key: &str) -> Result<()>;

    /// While set, calls that wait on the network fail at once.
    fn set_abandoned(&self, _abandoned: bool) {}
}

pub fn open(location: &Location, options: &s3::Options) -> Result<Arc<dyn Store>> {
    Ok(match location {
        Location::Directory(path) => Arc::new(directory::Directory::new(path)),
        Location::S3 { bucket, prefix } => Arc::new(s3::S3::connect(bucket, prefix, options)?),
    })
}

pub fn missing(location: &Location, key: &str) -> Failure {
    Failure::new(
        Reason::ObjectMissing,
        format!("cannot read {location}/{key}: it does not exist"),
        "restore another backup, and check that no lifecycle rule or script deletes from the repository",
    )
}

pub fn too_short(location: &Location, key: &str) -> Failure {
    damaged(format_args!("{location}/{key} is shorter than its index says"))
}

fn too_long(location: &Location, key: &str, max_bytes: u64) -> Failure {
    damaged(format_args!("{location}/{key} is longer than {max_bytes} bytes"))
}
