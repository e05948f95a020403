//! The random keys that encrypt data, each stored wrapped by the user's key.
//!
//! Whatever is sealed names its data key, and each wrapping is an object of its own. So two first backups may each
//! make a key on any store, and rotation never replaces an object.

use std::collections::BTreeMap;
use std::sync::{Arc, RwLock};

use serde::{Deserialize, Serialize};

use super::cipher::Cipher;
use super::document;
use super::names::KeyId;
use super::user_key::UserKey;
use crate::error::{Failure, Reason, Result, damaged};
use crate::random;
use crate::store::{Class, Store};

pub(super) const PREFIX: &str = "keys/";

#[derive(Serialize, Deserialize)]
struct Wrapping {
    salt: String,
    #[serde(with = "hex")]
    sealed: Vec<u8>,
}

pub struct Keyring {
    store: Arc<dyn Store>,
    current: UserKey,
    previous: Option<UserKey>,
    data_keys: RwLock<BTreeMap<KeyId, Vec<u8>>>,
}

fn object_key(id: &KeyId, user: &UserKey) -> String {
    format!("{PREFIX}{id}.{}.json", user.id())
}

impl Keyring {
    /// Fails if the repository has keys, and none of them opens.
    pub fn open(store: Arc<dyn Store>, current: UserKey, previous: Option<UserKey>) -> Result<Self> {
        let previous = previous.filter(|previous| *previous != current);
        let keyring = Self { store, current, previous, data_keys: RwLock::default() };
        let stored = keyring.load()?;
        if !stored.is_empty() && keyring.newest().is_none() {
            return Err(keyring.wrong_key(&stored));
        }
        Ok(keyring)
    }

    /// Unwraps what the user's keys open, and returns every wrapping: a data key, and the ID of a user's key.
    fn load(&self) -> Result<Vec<(KeyId, String)>> {
        let parse = |key: &str| {
            let (id, user) = key.strip_prefix(PREFIX)?.strip_suffix(".json")?.split_once('.')?;
            Some((id.parse().ok()?, user.to_owned()))
        };
        let stored: Vec<(KeyId, String)> = self.store.list(PREFIX)?.iter().filter_map(|o| parse(&o.key)).collect();
        for user in [Some(&self.current), self.previous.as_ref()].into_iter().flatten() {
            for (id, _) in stored.iter().filter(|(_, user_id)| *user_id == user.id()) {
                // A rotation may have removed it since.
                if let Some(secret) = self.unwrap(id, user)? {
                    self.data_keys.write().expect("no panic holds this lock").insert(id.clone(), secret);
                }
            }
        }
        Ok(stored)
    }

    fn unwrap(&self, id: &KeyId, user: &UserKey) -> Result<Option<Vec<u8>>> {
        let key = object_key(id, user);
        let Some(Wrapping { salt, sealed }) = document::get(&*self.store, &key)? else { return Ok(None) };
        let secret = user.cipher(&format!("key {id} {salt}")).open_once(&sealed);
        secret.map(Some).ok_or_else(|| damaged(format_args!("{}/{key} was tampered with", self.store.location())))
    }

    fn wrap(&self, id: &KeyId, secret: &[u8]) -> Result<()> {
        let salt = random::hex::<16>();
        let sealed = self.current.cipher(&format!("key {id} {salt}")).seal_once(secret);
        self.store.put(&object_key(id, &self.current), document::encode(&Wrapping { salt, sealed }), Class::Metadata)
    }

    fn wrong_key(&self, stored: &[(KeyId, String)]) -> Failure {
        let mut wanted: Vec<_> = stored.iter().map(|(_, user)| user.as_str()).collect();
        wanted.sort_unstable();
        wanted.dedup();
        let (location, given) = (self.store.location(), self.current.id());
        Failure::new(
            Reason::KeyWrong,
            format!("the encryption key is wrong: {location} needs key {}, and this is {given}", wanted.join(" or ")),
            "give the repository's key with --key-file (encryption.secretRef in a policy); after changing keys, \
             also give the old one with --previous-key-file (previousKey in the Secret)",
        )
    }

    /// The key for all that is written.
    pub fn newest(&self) -> Option<KeyId> {
        self.data_keys.read().expect("no panic holds this lock").keys().next_back().cloned()
    }

    fn secret(&self, id: &KeyId) -> Option<Vec<u8>> {
        self.data_keys.read().expect("no panic holds this lock").get(id).cloned()
    }

    pub fn cipher(&self, id: &KeyId, purpose: &str) -> Result<Cipher> {
        if let Some(secret) = self.secret(id) {
            return Ok(Cipher::new(&secret, purpose));
        }
        let mut stored = self.load()?;
        stored.retain(|(other, _)| other == id);
        match self.secret(id) {
            Some(secret) => Ok(Cipher::new(&secret, purpose)),
            None if stored.is_empty() => Err(damaged(format_args!("{}/{PREFIX} lacks {id}", self.store.location()))),
            None => Err(self.wrong_key(&stored)),
        }
    }

    pub fn add_data_key(&self) -> Result<()> {
        let (id, secret) = (KeyId::after(self.newest().as_ref()), random::bytes::<32>());
        self.wrap(&id, &secret)?;
        self.data_keys.write().expect("no panic holds this lock").insert(id, secret.into());
        Ok(())
    }

    /// Moves every data key from the previous user's key to the current one, and returns how many there were.
    pub fn rotate(&self) -> Result<usize> {
        let Some(previous) = &self.previous else { return Ok(0) };
        let mut moving = self.load()?;
        moving.retain(|(_, user)| *user == previous.id());
        for (id, secret) in moving.iter().filter_map(|(id, _)| Some((id, self.secret(id)?))) {
            self.wrap(id, &secret)?;
            if self.unwrap(id, &self.current)? != Some(secret) {
                return Err(damaged(format_args!("{} did not keep key {id}", self.store.location())));
            }
        }
        if !moving.is_empty() {
            // Whoever had the previous key may have kept the old data keys, but learns nothing of later backups.
            self.add_data_key()?;
        }
        // The old wrappings go last, so one of the two keys alone opens everything at any moment.
        moving.iter().try_for_each(|(id, _)| self.store.delete(&object_key(id, previous)))?;
        Ok(moving.len())
    }
}
