//! Keeping the few objects that every backup needs from being the oldest in the bucket.
//!
//! An expiry rule deletes by age, and would take the marker, the keys and the timelines' histories first. A pin needs
//! no such care, since it is always newer than the backup that it keeps.

use jiff::Timestamp;

use super::archive::Archive;
use super::format::names::{ClusterId, MARKER_KEY};
use super::{Repository, document};
use crate::reporting::error::Result;
use crate::store::Class;

impl Repository {
    /// Makes them all newer than `threshold`, which is a time by the store's clock that has passed.
    pub fn renew_essentials(&self, cluster: &ClusterId, threshold: Timestamp) -> Result<()> {
        if let Some(keyring) = &self.keyring {
            keyring.renew(threshold)?;
        }
        let histories = Archive { repository: self, cluster }.history_objects()?;
        let old_histories = histories.iter().filter(|object| object.modified <= threshold);
        for key in old_histories.map(|object| object.key.as_str()).chain([MARKER_KEY]) {
            let Some(body) = self.store.get(key, document::MAX_BYTES)? else { continue };
            match self.store.put(key, body.into(), Class::Metadata) {
                Err(failure) if failure.reason.is_transient() => return Err(failure),
                // Where the store refuses to overwrite, these may expire: the keys say that the repository is
                // encrypted, and each backup holds its own history.
                _ => {}
            }
        }
        Ok(())
    }
}
