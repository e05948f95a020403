//! Where a repository's objects live: an S3 bucket or a directory.
//!
//! Every call blocks, retries by itself, and ends within a bounded time. An object appears whole or
//! not at all, and is durable once `put` returns.

mod directory;
mod directory_scan;
mod location;
pub mod s3;

use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;

pub use self::location::Location;
use crate::host::io::ALIGN_BYTES;
use crate::host::io::buffer::AlignedBuf;
use crate::reporting::error::{Failure, Reason, Result, damaged};

/// What a buffer for [`Store::get_range`] needs beyond the range's length, to align both ends.
pub const RANGE_SLACK_BYTES: usize = 2 * ALIGN_BYTES;

/// Where a directory keeps the objects that are still being written, and a killed process leaves them.
pub const PARTIAL_PREFIX: &str = "partial/";

/// The most that S3's `DeleteObjects` takes.
pub const MAX_DELETE_KEYS: usize = 1000;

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

/// Which objects to list.
#[derive(Clone, Debug)]
pub struct Scan {
    /// It ends in `/`.
    pub prefix: String,
    /// Only keys that sort after this one are listed. It need not exist.
    pub after: Option<String>,
    /// How many objects one request asks for.
    pub page_objects: u16,
}

impl Scan {
    pub fn of(prefix: impl Into<String>) -> Self {
        Self { prefix: prefix.into(), after: None, page_objects: 1000 }
    }

    pub fn after(self, key: impl Into<String>) -> Self {
        Self { after: Some(key.into()), ..self }
    }

    /// For a caller that will stop after about that many objects.
    pub fn in_pages_of(self, page_objects: u16) -> Self {
        Self { page_objects, ..self }
    }
}

/// A listing that is fetched as it is read. It ends after its first error.
pub type Objects<'a> = Box<dyn Iterator<Item = Result<Object>> + 'a>;

/// A rule of the bucket's that deletes objects of the repository by their age.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExpiryRule {
    pub name: String,
    /// A rule that names a date deletes every object from then on, and counts as 0 days.
    pub days: u32,
    /// The start of the keys that it covers, within the repository.
    pub key_prefix: String,
}

pub trait Store: Send + Sync {
    fn location(&self) -> &Location;

    fn put(&self, key: &str, body: Bytes, class: Class) -> Result<()>;

    /// Puts metadata in one request, and takes the store's word for it. The caller checks that it arrived, or can do
    /// without it.
    fn put_unconfirmed(&self, key: &str, body: Bytes) -> Result<()> {
        self.put(key, body, Class::Metadata)
    }

    /// Puts metadata, or returns `false` if the key is taken, perhaps by an earlier try of this very call. A store
    /// that has no conditional write replaces what is there.
    fn put_if_absent(&self, key: &str, body: Bytes) -> Result<bool>;

    /// `None` only when the store says for certain that there is no such object.
    fn get(&self, key: &str, max_bytes: u64) -> Result<Option<Vec<u8>>>;

    /// Returns exactly `len` bytes, somewhere inside `buffer`.
    fn get_range<'b>(&self, key: &str, offset: u64, len: usize, buffer: &'b mut AlignedBuf) -> Result<&'b [u8]>;

    /// Lists in the order of the keys, in memory that does not grow with their number.
    fn scan(&self, scan: Scan) -> Objects<'_>;

    /// Every object under a prefix that ends in `/`, sorted by key. It is for prefixes that stay small.
    fn list(&self, prefix: &str) -> Result<Vec<Object>> {
        let mut objects = self.scan(Scan::of(prefix)).collect::<Result<Vec<_>>>()?;
        objects.sort();
        Ok(objects)
    }

    /// The names of the folders that lie directly under `prefix`, at one small request each.
    fn folders(&self, prefix: &str) -> Result<Vec<String>> {
        let mut folders = Vec::new();
        let mut scan = Scan::of(prefix).in_pages_of(1);
        while let Some(object) = self.scan(scan.clone()).next().transpose()? {
            let Some((folder, _)) = object.key[prefix.len()..].split_once('/') else {
                scan = scan.after(object.key);
                continue;
            };
            // Every name that tiptoe writes sorts before a tilde.
            scan = scan.after(format!("{prefix}{folder}/~").max(object.key.clone()));
            folders.push(folder.to_owned());
        }
        folders.dedup();
        Ok(folders)
    }

    /// Deleting what is not there succeeds.
    fn delete(&self, key: &str) -> Result<()>;

    /// Where the store can, this takes one request for each [`MAX_DELETE_KEYS`] objects.
    fn delete_all(&self, keys: &[String]) -> Result<()> {
        keys.iter().try_for_each(|key| self.delete(key))
    }

    /// Fails where the store does not show its rules to these credentials.
    fn expiry_rules(&self) -> Result<Vec<ExpiryRule>> {
        Ok(Vec::new())
    }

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
