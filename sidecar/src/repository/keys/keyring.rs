//! The keyring: the data keys that this process has unwrapped, and the user's keys that it unwraps them with.
//!
//! A data key is random and encrypts the repository's data. It is stored as a wrapping, which is an object that holds
//! it encrypted with a user's key. Whatever is sealed names its data key, and each wrapping is an object of its own. So
//! two first backups may each make a key on any store, and changing the user's key never replaces an object.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, RwLock, RwLockReadGuard};

use super::user_key::UserKey;
use super::wrapping::{KEYS_PREFIX, Wrapping, fetch_secret, list_wrappings, put_wrapping};
use crate::host::random;
use crate::reporting::error::{Failure, Reason, Result};
use crate::repository::format::encoding::cipher::Cipher;
use crate::repository::format::names::KeyId;
use crate::store::Store;

const NOT_POISONED: &str = "no panic holds this lock";

/// The user's keys that a keyring was given.
#[derive(Clone)]
pub(super) struct GivenKeys {
    pub current: UserKey,
    /// This is never the same as `current`.
    pub previous: Option<UserKey>,
}

impl GivenKeys {
    fn new(current: UserKey, previous: Option<UserKey>) -> Self {
        let previous = previous.filter(|previous| *previous != current);
        Self { current, previous }
    }

    /// The one of them that `wrapping` is encrypted with.
    fn key_for(&self, wrapping: &Wrapping) -> Option<&UserKey> {
        let mut keys = std::iter::once(&self.current).chain(&self.previous);
        keys.find(|key| key.id() == wrapping.user_key_id)
    }
}

/// The keys of one encrypted repository. All threads of a process share it.
pub struct Keyring {
    pub(super) store: Arc<dyn Store>,
    given_keys: RwLock<GivenKeys>,
    /// The secret of each data key that has been unwrapped or made. IDs sort by age.
    secrets: RwLock<BTreeMap<KeyId, Vec<u8>>>,
}

impl Keyring {
    /// Unwraps the stored data keys. Fails if the repository has some, and the user's keys open none of them.
    pub fn open(store: Arc<dyn Store>, current: UserKey, previous: Option<UserKey>) -> Result<Self> {
        let given_keys = RwLock::new(GivenKeys::new(current, previous));
        let keyring = Self { store, given_keys, secrets: RwLock::default() };
        let wrappings = keyring.load_data_keys()?;
        if !wrappings.is_empty() && keyring.newest().is_none() {
            return Err(keyring.wrong_user_key(&wrappings, &keyring.given_keys().current));
        }
        Ok(keyring)
    }

    /// Takes over these user's keys, and stores again any data key that the store has lost. If they open none of the
    /// wrappings, it fails and keeps the keys that it has.
    pub fn reload(&self, current: UserKey, previous: Option<UserKey>) -> Result<()> {
        let new_keys = GivenKeys::new(current, previous);
        let wrappings = list_wrappings(&*self.store)?;
        let opens_any = wrappings.iter().any(|wrapping| new_keys.key_for(wrapping).is_some());
        if !wrappings.is_empty() && !opens_any {
            return Err(self.wrong_user_key(&wrappings, &new_keys.current));
        }
        *self.given_keys.write().expect(NOT_POISONED) = new_keys;
        let wrappings = self.load_data_keys()?;
        self.put_back_lost_keys(&wrappings)
    }

    /// The data key for all that is written.
    pub fn newest(&self) -> Option<KeyId> {
        self.secrets().keys().next_back().cloned()
    }

    /// The cipher that a data key gives for one `purpose`. A key that is not known yet is looked for in the store,
    /// since another process may have added it.
    pub fn cipher(&self, id: &KeyId, purpose: &str) -> Result<Cipher> {
        if let Some(secret) = self.secret(id) {
            return Ok(Cipher::new(&secret, purpose));
        }
        let mut wrappings = self.load_data_keys()?;
        wrappings.retain(|wrapping| wrapping.data_key == *id);
        match self.secret(id) {
            Some(secret) => Ok(Cipher::new(&secret, purpose)),
            None if wrappings.is_empty() => Err(self.lost_data_key(id)),
            None => Err(self.wrong_user_key(&wrappings, &self.given_keys().current)),
        }
    }

    /// Makes and stores a new data key, which becomes the newest.
    pub fn add_data_key(&self) -> Result<()> {
        let id = KeyId::after(self.newest().as_ref());
        let secret = random::bytes::<32>();
        self.wrap_with_current_key(&id, &secret)?;
        self.remember_secret(id, secret.into());
        Ok(())
    }

    /// Unwraps every stored data key that the user's keys open, and returns all wrappings, opened or not.
    pub(super) fn load_data_keys(&self) -> Result<Vec<Wrapping>> {
        let given_keys = self.given_keys();
        let wrappings = list_wrappings(&*self.store)?;
        for of_one_key in wrappings.chunk_by(|left, right| left.data_key == right.data_key) {
            self.load_data_key(of_one_key, &given_keys)?;
        }
        Ok(wrappings)
    }

    /// Tries the `wrappings` of one data key until its secret is known. A damaged one fails this only if no other
    /// gives the secret.
    fn load_data_key(&self, wrappings: &[Wrapping], given_keys: &GivenKeys) -> Result<()> {
        let id = &wrappings[0].data_key;
        let mut last_damage = None;
        for wrapping in wrappings {
            if self.is_unwrapped(id) {
                break;
            }
            let Some(user_key) = given_keys.key_for(wrapping) else { continue };
            match fetch_secret(&*self.store, &wrapping.object.key, id, user_key) {
                Ok(Some(secret)) => self.remember_secret(id.clone(), secret),
                // A rotation has removed the wrapping since it was listed.
                Ok(None) => {}
                Err(failure) if failure.reason.is_damage() => last_damage = Some(failure),
                Err(failure) => return Err(failure),
            }
        }
        match last_damage {
            Some(failure) if !self.is_unwrapped(id) => Err(failure),
            _ => Ok(()),
        }
    }

    /// Stores again each data key that this process knows, and that has no wrapping among the listed ones.
    pub(super) fn put_back_lost_keys(&self, wrappings: &[Wrapping]) -> Result<()> {
        let secrets = self.secrets().clone();
        for (id, secret) in &secrets {
            let is_stored = wrappings.iter().any(|wrapping| wrapping.data_key == *id);
            if !is_stored {
                tracing::warn!("data key {id} is missing from {}, and is put back", self.store.location());
                self.wrap_with_current_key(id, secret)?;
            }
        }
        Ok(())
    }

    pub(super) fn wrap_with_current_key(&self, id: &KeyId, secret: &[u8]) -> Result<()> {
        put_wrapping(&*self.store, id, secret, &self.given_keys().current)
    }

    pub(super) fn given_keys(&self) -> GivenKeys {
        self.given_keys.read().expect(NOT_POISONED).clone()
    }

    fn secrets(&self) -> RwLockReadGuard<'_, BTreeMap<KeyId, Vec<u8>>> {
        self.secrets.read().expect(NOT_POISONED)
    }

    pub(super) fn secret(&self, id: &KeyId) -> Option<Vec<u8>> {
        self.secrets().get(id).cloned()
    }

    fn is_unwrapped(&self, id: &KeyId) -> bool {
        self.secrets().contains_key(id)
    }

    fn remember_secret(&self, id: KeyId, secret: Vec<u8>) {
        self.secrets.write().expect(NOT_POISONED).insert(id, secret);
    }

    fn wrong_user_key(&self, wrappings: &[Wrapping], given: &UserKey) -> Failure {
        let needed_ids: BTreeSet<_> = wrappings.iter().map(|wrapping| wrapping.user_key_id.as_str()).collect();
        let needed = Vec::from_iter(needed_ids).join(" or ");
        let location = self.store.location();
        Failure::new(
            Reason::KeyWrong,
            format!("the encryption key is wrong: {location} needs key {needed}, and this is {}", given.id()),
            "give the repository's key with --key-file (encryption.secretRef in a policy); after changing keys, \
             also give the old one with --previous-key-file (previousKey in the Secret)",
        )
    }

    fn lost_data_key(&self, id: &KeyId) -> Failure {
        let location = self.store.location();
        Failure::new(
            Reason::KeyLost,
            format!("data key {id} is missing from {location}/{KEYS_PREFIX}, and what it encrypts is lost without it"),
            "bring that object back from an older version or a copy of the bucket, and check the bucket's expiry rules; \
             else take a new backup, and remove the lost ones with `tiptoe delete`",
        )
    }
}
