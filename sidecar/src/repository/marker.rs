//! Creating a repository, and checking that it is encrypted exactly if the user gave a key.
//!
//! The *marker* is the object `tiptoe.json`, which gives the repository's format and cipher. It may be missing from a
//! repository that holds backups, since a bucket's expiry rule can delete it.

use super::Repository;
use super::format::document;
use super::format::marker::{self, Encryption};
use super::format::names::{self, MARKER_KEY};
use super::keys::wrapping::KEYS_PREFIX;
use crate::reporting::error::{Failure, Reason, Result};
use crate::store::ObjectClass;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum MarkerPresence {
    Present,
    Missing,
}

impl Repository {
    /// Whether anything was ever written here.
    pub fn exists(&self) -> Result<bool> {
        if self.check_marker()? == MarkerPresence::Present {
            return Ok(true);
        }
        Ok(!self.find_backups(None, None)?.is_empty())
    }

    /// Creates the repository if there is none, and moves it off the user's previous key.
    pub fn prepare_for_writing(&self) -> Result<()> {
        let presence = self.check_marker()?;
        self.prepare_keys_for_writing()?;
        if presence == MarkerPresence::Missing {
            self.create_marker()?;
        }
        Ok(())
    }

    fn create_marker(&self) -> Result<()> {
        let encryption = self.encryption();
        if let Err(refusal) = self.store.put(MARKER_KEY, marker::encode(encryption).into(), ObjectClass::Metadata) {
            // A store that never overwrites refuses the second of two first writers, such as a shipper and a backup.
            let is_written_by_another =
                !refusal.reason.is_transient() && self.check_marker()? == MarkerPresence::Present;
            return if is_written_by_another { Ok(()) } else { Err(refusal) };
        }
        // Of two first writers, the one with a key wins.
        if encryption == Encryption::Off && self.holds_data_keys()? {
            self.store.delete(MARKER_KEY)?;
        }
        self.check_marker()?;
        Ok(())
    }

    /// Reads the marker again, and fails unless the repository is still encrypted as it was when it was opened.
    pub(super) fn check_marker(&self) -> Result<MarkerPresence> {
        self.check_marker_against(self.encryption())
    }

    /// Fails unless this release can read the repository, and it is encrypted as `expected`.
    pub(super) fn check_marker_against(&self, expected: Encryption) -> Result<MarkerPresence> {
        let location = self.location();
        let stored_marker = self.store.get(MARKER_KEY, document::MAX_BYTES)?;
        let actual = match &stored_marker {
            Some(json) => marker::decode(&format!("{location}/{MARKER_KEY}"), json)?,
            None => self.infer_encryption(expected)?,
        };
        match (actual, expected) {
            (Encryption::On, Encryption::Off) => Err(Failure::new(
                Reason::KeyMissing,
                format!("cannot open {location}: it is encrypted, and no key was given"),
                "give its key with --key-file or TIPTOE_KEY_FILE (encryption.secretRef in a policy)",
            )),
            (Encryption::Off, Encryption::On) => Err(Failure::new(
                Reason::RepositoryNotEncrypted,
                format!("cannot open {location} with a key: it is not encrypted"),
                "leave the key out, or start an encrypted repository under another prefix",
            )),
            _ if stored_marker.is_some() => Ok(MarkerPresence::Present),
            _ => Ok(MarkerPresence::Missing),
        }
    }

    /// Tells from its contents whether a repository without a marker is encrypted. An empty one is as `expected`.
    fn infer_encryption(&self, expected: Encryption) -> Result<Encryption> {
        // Manifests are looked at before keys, since a first backup that is running writes its key before its manifest.
        let by_manifests = self.encryption_of_manifests()?.unwrap_or(expected);
        if by_manifests == Encryption::On || self.holds_data_keys()? {
            return Ok(Encryption::On);
        }
        Ok(Encryption::Off)
    }

    /// Returns `None` if there is no manifest to tell by.
    fn encryption_of_manifests(&self) -> Result<Option<Encryption>> {
        let Some(backup) = self.find_backups(None, None)?.pop() else {
            return Ok(None);
        };
        let key = names::manifest_key(&backup.cluster, &backup.id);
        let Some(json) = self.store.get(&key, document::MAX_BYTES)? else {
            return Ok(None);
        };
        Ok(Some(if document::is_envelope(&json) { Encryption::On } else { Encryption::Off }))
    }

    fn holds_data_keys(&self) -> Result<bool> {
        Ok(!self.store.list(KEYS_PREFIX)?.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};

    use super::*;
    use crate::repository::keys::user_key::UserKeys;
    use crate::testing::simulation::store::{Bucket, Fate, Interruption, SimulatedStore};

    #[test]
    fn two_first_writers_both_succeed_on_a_store_that_never_overwrites() {
        let prepare = |bucket: &Arc<Mutex<Bucket>>, interruption| {
            let store = Arc::new(SimulatedStore::new(bucket, interruption));
            Repository::open(store, UserKeys::default())?.prepare_for_writing()
        };
        for after_steps in 0..30 {
            let bucket = Arc::new(Mutex::new(Bucket { refuses_overwriting: true, ..Bucket::default() }));
            let rivals_bucket = bucket.clone();
            let happen = Box::new(move || {
                prepare(&rivals_bucket, None).unwrap();
                Fate::LivesOn
            });
            assert_eq!(prepare(&bucket, Some(Interruption { after_steps, happen })), Ok(()), "after {after_steps}");
        }
    }
}
