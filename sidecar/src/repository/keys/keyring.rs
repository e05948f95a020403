//! The random keys that encrypt data, each stored wrapped by the user's key.
//!
//! Whatever is sealed names its data key, and each wrapping is an object of its own. So two first backups may each
//! make a key on any store, and rotation never replaces an object.

use std::collections::BTreeMap;
use std::sync::{Arc, RwLock};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::user_key::UserKey;
use crate::host::random;
use crate::reporting::error::{Failure, Reason, Result, damaged};
use crate::repository::document;
use crate::repository::format::cipher::Cipher;
use crate::repository::format::names::KeyId;
use crate::store::{Class, Object, Store};

pub(crate) const PREFIX: &str = "keys/";

#[derive(Serialize, Deserialize)]
struct WrappedKey {
    salt: String,
    #[serde(with = "hex")]
    sealed: Vec<u8>,
}

/// An object under `keys/`: `KEY.USER.json`, or a spare copy of it named `KEY.USER.RANDOM.json`.
pub struct Wrapping {
    pub data_key: KeyId,
    user_key_id: String,
    object: Object,
}

impl Wrapping {
    fn parse(object: Object) -> Option<Self> {
        let mut parts = object.key.strip_prefix(PREFIX)?.strip_suffix(".json")?.split('.');
        Some(Self { data_key: parts.next()?.parse().ok()?, user_key_id: parts.next()?.to_owned(), object })
    }
}

#[derive(Clone)]
struct GivenKeys {
    current: UserKey,
    previous: Option<UserKey>,
}

impl GivenKeys {
    fn new(current: UserKey, previous: Option<UserKey>) -> Self {
        Self { previous: previous.filter(|previous| *previous != current), current }
    }

    fn opening(&self, wrapping: &Wrapping) -> Option<&UserKey> {
        [&self.current].into_iter().chain(&self.previous).find(|key| key.id() == wrapping.user_key_id)
    }
}

pub struct Keyring {
    store: Arc<dyn Store>,
    given: RwLock<GivenKeys>,
    data_keys: RwLock<BTreeMap<KeyId, Vec<u8>>>,
}

fn object_key(id: &KeyId, user_key_id: &str) -> String {
    format!("{PREFIX}{id}.{user_key_id}.json")
}

impl Keyring {
    /// Fails if the repository has keys, and none of them opens.
    pub fn open(store: Arc<dyn Store>, current: UserKey, previous: Option<UserKey>) -> Result<Self> {
        let given = RwLock::new(GivenKeys::new(current, previous));
        let keyring = Self { store, given, data_keys: RwLock::default() };
        let stored = keyring.load()?;
        if !stored.is_empty() && keyring.newest().is_none() {
            return Err(keyring.wrong_key(&stored, &keyring.given().current));
        }
        Ok(keyring)
    }

    pub fn reload(&self, current: UserKey, previous: Option<UserKey>) -> Result<()> {
        let (given, stored) = (GivenKeys::new(current, previous), self.wrappings()?);
        if !stored.is_empty() && stored.iter().all(|wrapping| given.opening(wrapping).is_none()) {
            return Err(self.wrong_key(&stored, &given.current));
        }
        *self.given.write().expect("no panic holds this lock") = given;
        self.put_back_lost_keys(&self.load()?)
    }

    fn given(&self) -> GivenKeys {
        self.given.read().expect("no panic holds this lock").clone()
    }

    fn wrappings(&self) -> Result<Vec<Wrapping>> {
        Ok(self.store.list(PREFIX)?.into_iter().filter_map(Wrapping::parse).collect())
    }

    /// Unwraps what the user's keys open, and returns every wrapping.
    fn load(&self) -> Result<Vec<Wrapping>> {
        let (given, stored) = (self.given(), self.wrappings()?);
        for copies in stored.chunk_by(|a, b| a.data_key == b.data_key) {
            let (id, mut damage) = (&copies[0].data_key, None);
            for wrapping in copies {
                let Some(user_key) = given.opening(wrapping).filter(|_| self.secret(id).is_none()) else { continue };
                match self.unwrap(&wrapping.object.key, id, user_key) {
                    Ok(Some(secret)) => self.remember(id.clone(), secret),
                    // A rotation has removed it since.
                    Ok(None) => {}
                    Err(failure) if failure.reason.is_damage() => damage = Some(failure),
                    Err(failure) => return Err(failure),
                }
            }
            damage.filter(|_| self.secret(id).is_none()).map_or(Ok(()), Err)?;
        }
        Ok(stored)
    }

    fn unwrap(&self, key: &str, id: &KeyId, user_key: &UserKey) -> Result<Option<Vec<u8>>> {
        let Some(WrappedKey { salt, sealed }) = document::get(&*self.store, key)? else { return Ok(None) };
        let secret = user_key.cipher(&format!("key {id} {salt}")).open_once(&sealed);
        secret.map(Some).ok_or_else(|| damaged(format_args!("{}/{key} was tampered with", self.store.location())))
    }

    fn wrap(&self, id: &KeyId, secret: &[u8]) -> Result<()> {
        let (current, salt) = (self.given().current, random::hex::<16>());
        let sealed = current.cipher(&format!("key {id} {salt}")).seal_once(secret);
        self.store.put(&object_key(id, &current.id()), document::encode(&WrappedKey { salt, sealed }), Class::Metadata)
    }

    fn wrong_key(&self, stored: &[Wrapping], given: &UserKey) -> Failure {
        let mut wanted: Vec<_> = stored.iter().map(|wrapping| wrapping.user_key_id.as_str()).collect();
        wanted.sort_unstable();
        wanted.dedup();
        let (location, given) = (self.store.location(), given.id());
        Failure::new(
            Reason::KeyWrong,
            format!("the encryption key is wrong: {location} needs key {}, and this is {given}", wanted.join(" or ")),
            "give the repository's key with --key-file (encryption.secretRef in a policy); after changing keys, \
             also give the old one with --previous-key-file (previousKey in the Secret)",
        )
    }

    fn lost_key(&self, id: &KeyId) -> Failure {
        Failure::new(
            Reason::KeyLost,
            format!(
                "data key {id} is missing from {}/{PREFIX}, and what it encrypts is lost without it",
                self.store.location()
            ),
            "bring that object back from an older version or a copy of the bucket, and check the bucket's expiry rules; \
             else take a new backup, and remove the lost ones with `tiptoe delete`",
        )
    }

    /// The key for all that is written.
    pub fn newest(&self) -> Option<KeyId> {
        self.data_keys.read().expect("no panic holds this lock").keys().next_back().cloned()
    }

    fn secret(&self, id: &KeyId) -> Option<Vec<u8>> {
        self.data_keys.read().expect("no panic holds this lock").get(id).cloned()
    }

    fn remember(&self, id: KeyId, secret: Vec<u8>) {
        self.data_keys.write().expect("no panic holds this lock").insert(id, secret);
    }

    pub fn cipher(&self, id: &KeyId, purpose: &str) -> Result<Cipher> {
        if let Some(secret) = self.secret(id) {
            return Ok(Cipher::new(&secret, purpose));
        }
        let mut stored = self.load()?;
        stored.retain(|wrapping| wrapping.data_key == *id);
        match self.secret(id) {
            Some(secret) => Ok(Cipher::new(&secret, purpose)),
            None if stored.is_empty() => Err(self.lost_key(id)),
            None => Err(self.wrong_key(&stored, &self.given().current)),
        }
    }

    pub fn add_data_key(&self) -> Result<()> {
        let (id, secret) = (KeyId::after(self.newest().as_ref()), random::bytes::<32>());
        self.wrap(&id, &secret)?;
        self.remember(id, secret.into());
        Ok(())
    }

    /// Wraps every data key of the previous user's key with the current one, and returns the old wrappings. The
    /// caller removes those last, so that one of the two keys alone opens everything at any moment.
    pub fn move_to_current_key(&self) -> Result<Vec<Wrapping>> {
        let GivenKeys { current, previous: Some(previous) } = self.given() else { return Ok(Vec::new()) };
        let mut outdated = self.load()?;
        outdated.retain(|wrapping| wrapping.user_key_id == previous.id());
        for id in outdated.iter().map(|wrapping| &wrapping.data_key) {
            let Some(secret) = self.secret(id) else { continue };
            let is_moved = || {
                Ok::<_, Failure>(self.unwrap(&object_key(id, &current.id()), id, &current)?.as_ref() == Some(&secret))
            };
            if is_moved() != Ok(true) {
                self.wrap(id, &secret)?;
                if !is_moved()? {
                    return Err(damaged(format_args!("{} did not keep key {id}", self.store.location())));
                }
            }
        }
        // Whoever had the previous key may have kept the old data keys, but learns nothing of later backups.
        if outdated.iter().any(|wrapping| Some(&wrapping.data_key) == self.newest().as_ref()) {
            self.add_data_key()?;
        }
        Ok(outdated)
    }

    pub fn remove(&self, wrappings: &[Wrapping]) -> Result<()> {
        wrappings.iter().try_for_each(|wrapping| self.store.delete(&wrapping.object.key))
    }

    fn put_back_lost_keys(&self, stored: &[Wrapping]) -> Result<()> {
        let known = self.data_keys.read().expect("no panic holds this lock").clone();
        for (id, secret) in known.iter().filter(|(id, _)| stored.iter().all(|wrapping| wrapping.data_key != **id)) {
            tracing::warn!("data key {id} is missing from {}, and is put back", self.store.location());
            self.wrap(id, secret)?;
        }
        Ok(())
    }

    /// Writes each wrapping again that is not newer than `threshold`, so that no expiry rule takes it sooner than
    /// what was written by then.
    pub fn renew(&self, threshold: Timestamp) -> Result<()> {
        let stored = self.wrappings()?;
        self.put_back_lost_keys(&stored)?;
        for copies in stored.chunk_by(|a, b| a.data_key == b.data_key && a.user_key_id == b.user_key_id) {
            if copies.iter().all(|copy| copy.object.modified <= threshold) {
                self.write_again(copies)?;
            }
        }
        Ok(())
    }

    /// A spare copy goes first, so that a write that is cut short never destroys the only one. Where the store
    /// refuses to overwrite, the spare stays.
    fn write_again(&self, copies: &[Wrapping]) -> Result<()> {
        let mut sound = None;
        for Wrapping { object, .. } in copies {
            let stored = self.store.get(&object.key, document::MAX_BYTES)?;
            sound = sound.or(stored.filter(|json| document::decode::<WrappedKey>(&object.key, json).is_ok()));
        }
        let Some(body) = sound.map(bytes::Bytes::from) else { return Ok(()) };
        let Wrapping { data_key, user_key_id, .. } = &copies[0];
        let usual_key = object_key(data_key, user_key_id);
        let spare_key = object_key(data_key, &format!("{user_key_id}.{}", random::hex::<8>()));
        self.store.put(&spare_key, body.clone(), Class::Metadata)?;
        let mut needless: Vec<_> =
            copies.iter().map(|copy| &copy.object.key).filter(|key| **key != usual_key).collect();
        if self.store.put(&usual_key, body, Class::Metadata).is_ok() {
            needless.push(&spare_key);
        }
        // A spare that cannot be deleted does no harm.
        needless.into_iter().try_for_each(|key| self.store.delete(key)).ok();
        Ok(())
    }
}
