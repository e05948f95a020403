//! The repository's JSON objects. Each starts with its format and ends in a checksum of its own text.

use aws_lc_rs::digest::{SHA256, digest};
use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::format::names::KeyId;
use super::{FORMAT, Repository};
use crate::host::random;
use crate::reporting::error::{Failure, Reason, Result, damaged};
use crate::store::{Class, Store};

pub(super) const MAX_BYTES: u64 = 16 << 20;
const CHECKSUM_FIELD: &str = "\"checksum\": \"";

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    body: T,
}

/// What stands in a document's place in an encrypted repository.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Envelope {
    data_key: KeyId,
    salt: String,
    #[serde(with = "hex")]
    sealed: Vec<u8>,
}

fn checksum_line(head: &str) -> String {
    format!("{CHECKSUM_FIELD}{}\"\n}}\n", hex::encode(digest(&SHA256, head.as_bytes())))
}

pub(super) fn encode(body: &impl Serialize) -> Bytes {
    let json = serde_json::to_string_pretty(&Versioned { format: FORMAT, body }).expect("documents are plain data");
    let head = format!("{},\n  ", json.strip_suffix("\n}").expect("an object ends so"));
    format!("{head}{}", checksum_line(&head)).into()
}

/// The format is looked at before all else, so that a newer one is not mistaken for damage.
pub(super) fn check_format(name: &str, json: &[u8]) -> Result<()> {
    #[derive(Deserialize)]
    struct Anything {}
    match serde_json::from_slice::<Versioned<Anything>>(json) {
        Ok(Versioned { format: FORMAT, .. }) => Ok(()),
        Ok(Versioned { format, .. }) => {
            let message = format!("cannot open {name}: it has format {format}, and this release reads {FORMAT}");
            Err(Failure::new(Reason::RepositoryUnsupported, message, "upgrade tiptoe"))
        }
        Err(error) => Err(damaged(format_args!("{name} is malformed: {error}"))),
    }
}

pub(super) fn decode<T: DeserializeOwned>(name: &str, json: &[u8]) -> Result<T> {
    check_format(name, json)?;
    let unusable = |cause: &dyn std::fmt::Display| damaged(format_args!("{name} cannot be used: {cause}"));
    let text = std::str::from_utf8(json).map_err(|error| unusable(&error))?;
    let (head, tail) = text.split_at(text.rfind(CHECKSUM_FIELD).ok_or_else(|| unusable(&"it has no checksum"))?);
    if tail != checksum_line(head) {
        return Err(unusable(&"it does not match its checksum"));
    }
    serde_json::from_str(text).map_err(|error| unusable(&error))
}

pub(super) fn is_envelope(json: &[u8]) -> bool {
    serde_json::from_slice::<Envelope>(json).is_ok()
}

/// A document that is never encrypted.
pub(super) fn get<T: DeserializeOwned>(store: &dyn Store, key: &str) -> Result<Option<T>> {
    store.get(key, MAX_BYTES)?.map(|json| decode(&format!("{}/{key}", store.location()), &json)).transpose()
}

impl Repository {
    /// Encrypted if the repository is, and then bound to its key.
    pub(super) fn seal_document(&self, key: &str, body: &impl Serialize) -> Result<Bytes> {
        let plain = encode(body);
        let Some((keyring, data_key)) = self.keyring.as_ref().zip(self.key_for_writing()) else { return Ok(plain) };
        let salt = random::hex::<16>();
        let sealed = keyring.cipher(&data_key, &format!("document {key} {salt}"))?.seal_once(&plain);
        Ok(encode(&Envelope { data_key, salt, sealed }))
    }

    pub(super) fn open_document<T: DeserializeOwned>(&self, key: &str, json: &[u8]) -> Result<T> {
        let name = format!("{}/{key}", self.location());
        let Some(keyring) = &self.keyring else { return decode(&name, json) };
        let Envelope { data_key, salt, sealed } = decode(&name, json)?;
        let plain = keyring.cipher(&data_key, &format!("document {key} {salt}"))?.open_once(&sealed);
        decode(&name, &plain.ok_or_else(|| damaged(format_args!("{name} was tampered with or moved")))?)
    }

    pub(super) fn put_document(&self, key: &str, body: &impl Serialize) -> Result<()> {
        self.store.put(key, self.seal_document(key, body)?, Class::Metadata)
    }

    pub(super) fn get_document<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.store.get(key, MAX_BYTES)?.map(|json| self.open_document(key, &json)).transpose()
    }

    /// For what later backups can do without, and so must not be held up by.
    pub(super) fn get_document_unless_key_lost<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        match self.get_document(key) {
            Err(failure) if failure.reason == Reason::KeyLost => Ok(None),
            outcome => outcome,
        }
    }
}
