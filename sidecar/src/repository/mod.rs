//! The repository's format, on top of any store. `docs/format.md` specifies it.
//!
//! Data is immutable, and a manifest is written only after all that it refers to is durable.
//! So a listed backup is always whole, and a dead run leaves nothing but unreferenced data.

pub mod archive;
pub mod backups;
mod document;
mod essentials;
pub mod format;
pub mod keys;
pub mod leases;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use self::format::cipher;
use self::format::names::{self, BackupName, KeyId, MARKER_KEY};
use self::keys::keyring::{self, Keyring};
use self::keys::user_key::UserKeys;
use self::leases::lease;
use crate::reporting::error::{Failure, Reason, Result, damaged};
use crate::store::{Class, Location, Store};

pub const FORMAT: u32 = 1;
/// For small requests, which wait on the store and not on a CPU.
pub const REQUESTS_AT_ONCE: usize = 16;

/// It holds no random value, so two first backups may race to write it on any store.
#[derive(Serialize, Deserialize)]
struct Marker {
    format: u32,
    #[serde(default)]
    encryption: Option<String>,
}

pub struct Repository {
    store: Arc<dyn Store>,
    /// Present exactly if the repository is encrypted, or will be.
    keyring: Option<Keyring>,
    pub lease_timeout: Duration,
    /// This machine's clock, which a simulation replaces.
    pub clock: Arc<dyn Fn() -> Timestamp + Send + Sync>,
}

impl Repository {
    /// Writes nothing. A location with no repository opens as one with no backups.
    pub fn open(store: Arc<dyn Store>, keys: UserKeys) -> Result<Self> {
        let clock = Arc::new(Timestamp::now);
        let mut repository = Self { store, keyring: None, lease_timeout: lease::DEFAULT_TIMEOUT, clock };
        repository.check_marker(keys.current.is_some())?;
        let open = |current| Keyring::open(repository.store.clone(), current, keys.previous);
        repository.keyring = keys.current.map(open).transpose()?;
        Ok(repository)
    }

    /// Returns whether there is a marker. Without one, what the repository holds says whether it is encrypted.
    fn check_marker(&self, has_key: bool) -> Result<bool> {
        let (location, marker) = (self.location(), self.store.get(MARKER_KEY, document::MAX_BYTES)?);
        let is_encrypted = match &marker {
            Some(json) => is_encrypted(&format!("{location}/{MARKER_KEY}"), json)?,
            // In this order, since a first backup that is running writes its key before its manifest.
            None => self.are_manifests_encrypted()?.unwrap_or(has_key) || !self.store.list(keyring::PREFIX)?.is_empty(),
        };
        match (is_encrypted, has_key) {
            (true, false) => Err(Failure::new(
                Reason::KeyMissing,
                format!("cannot open {location}: it is encrypted, and no key was given"),
                "give its key with --key-file or TIPTOE_KEY_FILE (encryption.secretRef in a policy)",
            )),
            (false, true) => Err(Failure::new(
                Reason::RepositoryNotEncrypted,
                format!("cannot open {location} with a key: it is not encrypted"),
                "leave the key out, or start an encrypted repository under another prefix",
            )),
            _ => Ok(marker.is_some()),
        }
    }

    /// `None` if there is no manifest to tell by.
    fn are_manifests_encrypted(&self) -> Result<Option<bool>> {
        let Some(BackupName { cluster, id }) = self.find(None, None)?.pop() else { return Ok(None) };
        let stored = self.store.get(&names::manifest_key(&cluster, &id), document::MAX_BYTES)?;
        Ok(stored.map(|json| document::is_envelope(&json)))
    }

    pub fn now(&self) -> Timestamp {
        (self.clock)()
    }

    pub fn location(&self) -> &Location {
        self.store.location()
    }

    pub fn store(&self) -> &dyn Store {
        &*self.store
    }

    /// Creates the repository if there is none, and moves it off the previous key.
    pub fn prepare_for_writing(&self) -> Result<()> {
        let has_marker = self.check_marker(self.keyring.is_some())?;
        if let Some(keyring) = &self.keyring {
            // A store that never deletes must not stop every backup for as long as the previous key is given.
            if let Err(failure) = keyring.remove(&keyring.move_to_current_key()?) {
                tracing::warn!("the previous key still opens older backups: {failure}");
            }
            if keyring.newest().is_none() {
                keyring.add_data_key()?;
            }
        }
        if has_marker {
            return Ok(());
        }
        let marker = Marker { format: FORMAT, encryption: self.keyring.as_ref().map(|_| cipher::NAME.to_owned()) };
        self.store.put(MARKER_KEY, serde_json::to_vec(&marker).expect("plain data").into(), Class::Metadata)?;
        // Of two first writers, the one with a key wins.
        if self.keyring.is_none() && !self.store.list(keyring::PREFIX)?.is_empty() {
            self.store.delete(MARKER_KEY)?;
        }
        self.check_marker(self.keyring.is_some()).map(drop)
    }

    /// Whether anything was ever written here.
    pub fn exists(&self) -> Result<bool> {
        Ok(self.check_marker(self.keyring.is_some())? || !self.find(None, None)?.is_empty())
    }

    /// Returns how many data keys moved from the previous key to the current one; `None` if there are none at all.
    pub fn rotate_keys(&self) -> Result<Option<usize>> {
        let Some(keyring) = self.keyring.as_ref().filter(|keyring| keyring.newest().is_some()) else { return Ok(None) };
        let outdated = keyring.move_to_current_key()?;
        keyring.remove(&outdated)?;
        Ok(Some(outdated.iter().map(|wrapping| &wrapping.data_key).collect::<BTreeSet<_>>().len()))
    }

    /// For a process that runs for long. It takes over the user's keys as they are now, and puts back data keys that
    /// the store has lost. If the keys are wrong it fails, and goes on with the data keys that it has.
    pub fn reload_keys(&self, keys: UserKeys) -> Result<()> {
        let Some((keyring, current)) = self.keyring.as_ref().zip(keys.current) else { return Ok(()) };
        keyring.reload(current, keys.previous)
    }

    fn key_for_writing(&self) -> Option<KeyId> {
        self.keyring.as_ref().map(|keyring| keyring.newest().expect("the repository was prepared for writing"))
    }
}

fn is_encrypted(name: &str, marker: &[u8]) -> Result<bool> {
    document::check_format(name, marker)?;
    let marker: Marker =
        serde_json::from_slice(marker).map_err(|e| damaged(format_args!("{name} is malformed: {e}")))?;
    match marker.encryption {
        Some(other) if other != cipher::NAME => {
            let message = format!("cannot open {name}: it is encrypted with {other}, which this release cannot read");
            Err(Failure::new(Reason::RepositoryUnsupported, message, "upgrade tiptoe"))
        }
        cipher => Ok(cipher.is_some()),
    }
}
