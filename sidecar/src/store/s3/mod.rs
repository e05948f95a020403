//! An S3 bucket as a store. Each object is one PUT, so no multipart upload is ever left behind.
//!
//! `bucket` times requests out and repeats them, and each kind of call has a file of its own.

mod bucket;
mod client;
mod deletion;
mod error;
mod folder_listing;
mod lifecycle;
mod listing;
mod listing_page;
mod locks;
mod problem;
mod read;
mod seaweedfs;
mod time;
mod version_listing;
mod versions;
mod write;

pub use aws_sdk_s3::config::Credentials as S3Credentials;
use bytes::Bytes;

pub(super) use self::bucket::S3Store;
use super::interface::Store;
use super::location::Location;
use super::object::{ExpiryRule, ObjectClass, Objects, ScanRequest, WriteOutcome};
use super::versions::Versions;
use crate::host::io::buffer::AlignedBuf;
use crate::reporting::error::Result;

impl Store for S3Store {
    fn location(&self) -> &Location {
        &self.location
    }

    fn put(&self, key: &str, body: Bytes, class: ObjectClass) -> Result<()> {
        self.write_and_confirm(key, &body, class)
    }

    fn put_unconfirmed(&self, key: &str, body: Bytes, class: ObjectClass) -> Result<()> {
        self.write_unconfirmed(key, &body, class)
    }

    fn put_if_absent(&self, key: &str, body: Bytes) -> Result<WriteOutcome> {
        self.write_if_absent(key, &body)
    }

    fn get(&self, key: &str, max_bytes: u64) -> Result<Option<Vec<u8>>> {
        self.read_object(key, None, max_bytes)
    }

    fn get_range<'b>(&self, key: &str, offset: u64, len: usize, buffer: &'b mut AlignedBuf) -> Result<&'b [u8]> {
        self.read_range(key, None, offset, &mut buffer[..len])?;
        Ok(&buffer[..len])
    }

    fn scan(&self, request: ScanRequest) -> Objects<'_> {
        self.list_objects(request)
    }

    fn delete(&self, key: &str) -> Result<()> {
        self.delete_object(key)
    }

    fn delete_all(&self, keys: &[String]) -> Result<()> {
        self.delete_objects(keys)
    }

    fn expiry_rules(&self) -> Result<Vec<ExpiryRule>> {
        self.read_expiry_rules()
    }

    fn versions(&self) -> Option<&dyn Versions> {
        Some(self)
    }

    fn set_abandoned(&self, abandoned: bool) {
        self.patience.set_abandoned(abandoned);
    }
}
