//! What goes into a store's calls and comes out of them.
//!
//! An object is a named string of bytes. Its *key* is its path within the repository, with `/` between the parts.

use jiff::Timestamp;

use crate::reporting::error::Result;

/// The most that S3 lists in one request.
const DEFAULT_PAGE_OBJECTS: u16 = 1000;

/// Which storage class an object is written to, in a store that has several, and whether it may be locked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ObjectClass {
    /// The object is small and often read, so it is always in the store's default class.
    Metadata,
    /// The object goes to the storage class that the user chose.
    Data,
    /// The object is metadata that is soon replaced or deleted, and that no restore needs, so it is never locked.
    Ephemeral,
}

/// What a listing says of an object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Object {
    pub key: String,
    pub bytes: u64,
    /// When it was written, by the store's clock.
    pub modified: Timestamp,
    /// Whether its storage class is one that must be thawed for reading. It may have been.
    pub is_cold: bool,
}

impl Object {
    /// Describes an object that needs no thawing.
    pub fn new(key: String, bytes: u64, modified: Timestamp) -> Self {
        Self { key, bytes, modified, is_cold: false }
    }
}

/// A listing that is fetched as it is read. It ends after its first error.
pub type Objects<'a> = Box<dyn Iterator<Item = Result<Object>> + 'a>;

/// Which objects to list.
#[derive(Clone, Debug)]
pub struct ScanRequest {
    /// Only keys that start with this are listed. It ends in `/`.
    pub prefix: String,
    /// Only keys that sort after this one are listed. No object need have it.
    pub after: Option<String>,
    /// How many objects one request asks for.
    pub page_objects: u16,
}

impl ScanRequest {
    /// Asks for every object under `prefix`, at any depth.
    pub fn under(prefix: impl Into<String>) -> Self {
        Self { prefix: prefix.into(), after: None, page_objects: DEFAULT_PAGE_OBJECTS }
    }

    /// Leaves out `key` and all that sorts before it.
    pub fn after(self, key: impl Into<String>) -> Self {
        Self { after: Some(key.into()), ..self }
    }

    /// Whether `key` sorts after where the listing is to start. Some stores ignore that part of a request.
    pub fn is_past_start(&self, key: &str) -> bool {
        self.after.as_deref().is_none_or(|after_key| key > after_key)
    }

    /// Makes the requests smaller, for a caller that will stop after about that many objects.
    pub fn in_pages_of(self, page_objects: u16) -> Self {
        Self { page_objects, ..self }
    }
}

/// A rule of the bucket's that deletes objects of the repository by their age.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExpiryRule {
    pub name: String,
    /// A rule that names a date deletes every object from then on, and counts as 0 days.
    pub days: u32,
    /// The start of the keys that it covers, within the repository.
    pub key_prefix: String,
}

/// How a write ended that was not to replace an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteOutcome {
    Written,
    /// The object that was there has been kept. An earlier try of this very write may have put it there.
    KeyTaken,
}
