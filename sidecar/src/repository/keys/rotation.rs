//! Moving a repository from the user's previous key to the current one.
//!
//! Data is encrypted with random data keys, and each is stored as a wrapping: an object that holds it encrypted with a
//! user's key. So only wrappings change. The new ones are written and read back before any old one is removed, so that
//! at every moment one of the user's two keys alone opens everything.

use super::keyring::Keyring;
use super::user_key::UserKey;
use super::wrapping::{Wrapping, fetch_secret, wrapping_key};
use crate::reporting::error::{Result, damaged};
use crate::repository::format::names::KeyId;

impl Keyring {
    /// Wraps with the current key every data key that the previous key wraps. Returns the previous key's wrappings,
    /// which the caller removes afterwards.
    pub fn move_to_current_key(&self) -> Result<Vec<Wrapping>> {
        let given_keys = self.given_keys();
        let Some(previous) = &given_keys.previous else { return Ok(Vec::new()) };
        let mut outdated = self.load_data_keys()?;
        outdated.retain(|wrapping| wrapping.user_key_id == previous.id());
        for wrapping in &outdated {
            self.move_data_key(&wrapping.data_key, &given_keys.current)?;
        }
        // Whoever had the previous key may have kept the old data keys, but must learn nothing of later backups.
        let newest = self.newest();
        if outdated.iter().any(|wrapping| Some(&wrapping.data_key) == newest.as_ref()) {
            self.add_data_key()?;
        }
        Ok(outdated)
    }

    fn move_data_key(&self, id: &KeyId, current: &UserKey) -> Result<()> {
        let Some(secret) = self.secret(id) else { return Ok(()) };
        // An earlier attempt may have got this far. A wrapping that cannot be read is written again.
        if self.is_stored_under(current, id, &secret).unwrap_or(false) {
            return Ok(());
        }
        self.wrap_with_current_key(id, &secret)?;
        if !self.is_stored_under(current, id, &secret)? {
            return Err(damaged(format_args!("{} did not keep key {id}", self.store.location())));
        }
        Ok(())
    }

    /// Whether the store holds a wrapping from which `user_key` gives this data key's `secret`.
    fn is_stored_under(&self, user_key: &UserKey, id: &KeyId, secret: &[u8]) -> Result<bool> {
        let object_key = wrapping_key(id, &user_key.id());
        let stored_secret = fetch_secret(&*self.store, &object_key, id, user_key)?;
        Ok(stored_secret.as_deref() == Some(secret))
    }

    /// Deletes these wrappings, and stops at the first failure.
    pub fn remove(&self, wrappings: &[Wrapping]) -> Result<()> {
        for wrapping in wrappings {
            self.store.delete(&wrapping.object.key)?;
        }
        Ok(())
    }
}
