//! The repository's use of its keys: choosing one to encrypt with, and following a change of the user's key.
//!
//! Objects are encrypted with *data keys*, which the repository stores wrapped by the *user's key*. The *keyring* holds
//! the data keys that this process has unwrapped. A repository that is not encrypted has no keyring.

use std::collections::BTreeSet;

use super::Repository;
use super::format::encoding::coder::Coder;
use super::format::marker::Encryption;
use super::format::names::{ClusterId, KeyId, RunId};
use super::keys::user_key::UserKeys;
use crate::reporting::error::{Result, damaged};

impl Repository {
    pub(super) fn encryption(&self) -> Encryption {
        if self.keyring.is_some() { Encryption::On } else { Encryption::Off }
    }

    /// Wraps every data key with the user's current key, and makes sure that there is a data key to write with.
    pub(super) fn prepare_keys_for_writing(&self) -> Result<()> {
        let Some(keyring) = &self.keyring else {
            return Ok(());
        };
        let outdated_wrappings = keyring.move_to_current_key()?;
        // A store that never deletes must not stop every backup for as long as the previous key is given.
        if let Err(failure) = keyring.remove(&outdated_wrappings) {
            tracing::warn!("the previous key still opens older backups: {failure}");
        }
        if keyring.newest().is_none() {
            keyring.add_data_key()?;
        }
        Ok(())
    }

    /// Moves the data keys from the user's previous key to the current one, and returns how many moved. Returns `None`
    /// if the repository has no data key at all.
    pub fn rotate_keys(&self) -> Result<Option<usize>> {
        let Some(keyring) = &self.keyring else {
            return Ok(None);
        };
        if keyring.newest().is_none() {
            return Ok(None);
        }
        let outdated_wrappings = keyring.move_to_current_key()?;
        keyring.remove(&outdated_wrappings)?;
        let moved_keys: BTreeSet<_> = outdated_wrappings.iter().map(|wrapping| &wrapping.data_key).collect();
        Ok(Some(moved_keys.len()))
    }

    /// Lets a process that runs for long take over the user's keys as they are at present, and puts back data keys that
    /// the store has lost. If the keys are wrong it fails, and the process goes on with the data keys that it has.
    pub fn reload_keys(&self, keys: UserKeys) -> Result<()> {
        match (&self.keyring, keys.current) {
            (Some(keyring), Some(current)) => keyring.reload(current, keys.previous),
            _ => Ok(()),
        }
    }

    /// Returns the data key to encrypt new objects with, or `None` if the repository is not encrypted.
    pub(super) fn key_for_writing(&self) -> Option<KeyId> {
        let keyring = self.keyring.as_ref()?;
        Some(keyring.newest().expect("the repository was prepared for writing"))
    }

    /// Returns what encodes and decodes bytes under `data_key`, with a key that is derived for `purpose`. The purpose
    /// must hold a random value that nothing else is encrypted with.
    pub(super) fn coder(&self, data_key: Option<&KeyId>, purpose: &str) -> Result<Coder> {
        match (&self.keyring, data_key) {
            (Some(keyring), Some(data_key)) => Ok(Coder::encrypted(keyring.cipher(data_key, purpose)?)),
            (None, None) => Ok(Coder::unencrypted()),
            _ => Err(damaged(format_args!("{purpose} is not encrypted as the repository is"))),
        }
    }

    /// Returns the coder for the objects of one run, which is one attempt at a backup.
    pub(super) fn run_coder(&self, cluster: &ClusterId, run: &RunId, data_key: Option<&KeyId>) -> Result<Coder> {
        self.coder(data_key, &format!("run {cluster} {run}"))
    }
}
