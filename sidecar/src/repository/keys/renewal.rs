//! Writing the wrapped data keys again, so that a bucket's expiry rule never takes them before the data they encrypt.
//!
//! A wrapping is an object that holds one data key, encrypted with a user's key. Losing the last copy of it loses the
//! data, so a sound copy stays in the store at every step.

use bytes::Bytes;
use jiff::Timestamp;

use super::keyring::Keyring;
use super::wrapping::{Wrapping, list_wrappings, new_spare_wrapping_key, wrapping_key};
use crate::reporting::error::Result;
use crate::store::ObjectClass;

impl Keyring {
    /// Writes each wrapping again that is not newer than `threshold`, so that no expiry rule takes it sooner than what
    /// was written by then. It also stores again any data key that the store has lost.
    pub fn renew(&self, threshold: Timestamp) -> Result<()> {
        let wrappings = list_wrappings(&*self.store)?;
        self.put_back_lost_keys(&wrappings)?;
        for copies in wrappings.chunk_by(are_copies) {
            if copies.iter().all(|copy| copy.object.modified <= threshold) {
                self.write_again(copies)?;
            }
        }
        Ok(())
    }

    /// Replaces the `copies` of one wrapping with a new one. A spare copy goes first, so that a write that is cut short
    /// never destroys the only one. Where the store refuses to overwrite, the spare stays.
    fn write_again(&self, copies: &[Wrapping]) -> Result<()> {
        let Some(body) = self.fetch_first_sound_copy(copies)? else { return Ok(()) };
        let Wrapping { data_key, user_key_id, .. } = &copies[0];
        let usual_key = wrapping_key(data_key, user_key_id);
        let spare_key = new_spare_wrapping_key(data_key, user_key_id);
        self.store.put(&spare_key, body.clone(), ObjectClass::Metadata)?;
        let is_overwritten = self.store.put(&usual_key, body, ObjectClass::Metadata).is_ok();

        let listed_keys = copies.iter().map(|copy| &copy.object.key);
        let mut needless_spares: Vec<_> = listed_keys.filter(|key| **key != usual_key).collect();
        if is_overwritten {
            needless_spares.push(&spare_key);
        }
        for key in needless_spares {
            // A spare that cannot be deleted does no harm.
            if self.store.delete(key).is_err() {
                break;
            }
        }
        Ok(())
    }

    fn fetch_first_sound_copy(&self, copies: &[Wrapping]) -> Result<Option<Bytes>> {
        let mut first_sound = None;
        for copy in copies {
            let body = copy.fetch_if_sound(&*self.store)?;
            first_sound = first_sound.or(body);
        }
        Ok(first_sound)
    }
}

/// Whether both hold the same data key under the same user's key.
fn are_copies(left: &Wrapping, right: &Wrapping) -> bool {
    left.data_key == right.data_key && left.user_key_id == right.user_key_id
}
