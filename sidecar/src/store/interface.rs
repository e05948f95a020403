//! What every kind of store can do.
//!
//! Every call blocks, retries by itself, and ends within a bounded time. An object appears whole or not at all, and is
//! durable once `put` returns. Its key is its path within the repository.

use bytes::Bytes;

use super::location::Location;
use super::lock::Lock;
use super::object::{ExpiryRule, Object, ObjectClass, Objects, ScanRequest, WriteOutcome};
use super::versions::Versions;
use crate::host::io::ALIGN_BYTES;
use crate::host::io::buffer::AlignedBuf;
use crate::reporting::error::Result;

/// What a buffer for [`Store::get_range`] needs beyond the range's length, to align both ends.
pub const RANGE_SLACK_BYTES: usize = 2 * ALIGN_BYTES;

/// The most keys that S3's `DeleteObjects` takes.
pub const MAX_DELETE_KEYS: usize = 1000;

/// The objects of one repository.
pub trait Store: Send + Sync {
    fn location(&self) -> &Location;

    /// Writes an object, in place of any that has the key.
    fn put(&self, key: &str, body: Bytes, class: ObjectClass) -> Result<()>;

    /// Puts an object in one request, and takes the store's word for it. The caller checks that it arrived, or can do
    /// without it.
    fn put_unconfirmed(&self, key: &str, body: Bytes, class: ObjectClass) -> Result<()> {
        self.put(key, body, class)
    }

    /// Puts metadata unless the key is taken. A store that has no conditional write replaces what is there.
    fn put_if_absent(&self, key: &str, body: Bytes) -> Result<WriteOutcome>;

    /// Reads a whole object, and fails if it is longer than `max_bytes`. Returns `None` only when the store says for
    /// certain that there is no such object.
    fn get(&self, key: &str, max_bytes: u64) -> Result<Option<Vec<u8>>>;

    /// Reads exactly `len` bytes from `offset` on, and returns the part of `buffer` that holds them. The buffer needs
    /// room for [`RANGE_SLACK_BYTES`] more. An object that is missing or too short is a failure.
    fn get_range<'b>(&self, key: &str, offset: u64, len: usize, buffer: &'b mut AlignedBuf) -> Result<&'b [u8]>;

    /// Lists objects in the order of their keys, in memory that does not grow with their number.
    fn scan(&self, request: ScanRequest) -> Objects<'_>;

    /// Returns every object under a prefix that ends in `/`, sorted by key. It is for prefixes that stay small.
    fn list(&self, prefix: &str) -> Result<Vec<Object>> {
        let mut objects = self.scan(ScanRequest::under(prefix)).collect::<Result<Vec<_>>>()?;
        objects.sort();
        Ok(objects)
    }

    /// Returns the names of the folders that lie directly under `prefix`, at one small request each.
    fn folders(&self, prefix: &str) -> Result<Vec<String>> {
        let mut folders = Vec::new();
        let mut request = ScanRequest::under(prefix).in_pages_of(1);
        while let Some(object) = self.scan(request.clone()).next().transpose()? {
            let mut resume_after = object.key.clone();
            if let Some((folder, _)) = object.key[prefix.len()..].split_once('/') {
                folders.push(folder.to_owned());
                // Every name that tiptoe writes sorts before a tilde, so this skips the rest of the folder.
                resume_after = resume_after.max(format!("{prefix}{folder}/~"));
            }
            request = request.after(resume_after);
        }
        // A name that sorts after the tilde has shown its folder once more.
        folders.dedup();
        Ok(folders)
    }

    /// Deletes an object. Deleting what is not there succeeds.
    fn delete(&self, key: &str) -> Result<()>;

    /// Deletes many objects. Where the store can, this takes one request for each [`MAX_DELETE_KEYS`] of them.
    fn delete_all(&self, keys: &[String]) -> Result<()> {
        for key in keys {
            self.delete(key)?;
        }
        Ok(())
    }

    /// Returns the rules by which the store itself deletes objects of the repository. Fails where the store does not
    /// show its rules to these credentials.
    fn expiry_rules(&self) -> Result<Vec<ExpiryRule>> {
        Ok(Vec::new())
    }

    /// Returns `None` for a kind of store that never keeps old versions of objects.
    fn versions(&self) -> Option<&dyn Versions> {
        None
    }

    /// Whether objects here can have locks, as far as the store shows that to these credentials. Call this after
    /// reading or writing something.
    fn shows_locks(&self) -> bool {
        self.versions().is_some_and(|versions| versions.has_shown_versions() && versions.has_object_lock() == Ok(true))
    }

    /// Reads the lock of an object. Returns `None` if it never had one, or if there is no such object.
    fn lock_of(&self, key: &str) -> Result<Option<Lock>> {
        self.versions().map_or(Ok(None), |versions| versions.read_lock(key, None))
    }

    /// While this is set, calls that wait on the network fail at once, on every thread.
    fn set_abandoned(&self, _abandoned: bool) {}
}
