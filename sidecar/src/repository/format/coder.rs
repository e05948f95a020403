//! From raw bytes to stored ones and back: compression, and then encryption where the repository has it.

use std::cell::RefCell;

use super::cipher::{Cipher, Slot, TAG_BYTES};
use super::codec::Codec;
use super::names::KeyId;
use crate::reporting::error::{Result, damaged};
use crate::repository::Repository;

thread_local! {
    static DECRYPTED: RefCell<Vec<u8>> = RefCell::default();
}

/// For one run.
pub struct Coder(Option<Cipher>);

impl Repository {
    /// `purpose` holds a random value that nothing else is sealed with.
    pub(crate) fn coder(&self, key: Option<&KeyId>, purpose: &str) -> Result<Coder> {
        match (&self.keyring, key) {
            (Some(keyring), Some(key)) => Ok(Coder(Some(keyring.cipher(key, purpose)?))),
            (None, None) => Ok(Coder(None)),
            _ => Err(damaged(format_args!("{purpose} is not encrypted as the repository is"))),
        }
    }
}

impl Coder {
    /// The room that [`Self::encode`] needs.
    pub fn max_encoded_bytes(raw_bytes: usize) -> usize {
        Codec::max_encoded_bytes(raw_bytes) + TAG_BYTES
    }

    /// Returns the codec used and the length. No slot may be encoded twice.
    pub fn encode(&self, codec: Codec, slot: Slot, raw: &[u8], out: &mut [u8]) -> (Codec, usize) {
        let (codec, len) = codec.encode(raw, out);
        (codec, self.0.as_ref().map_or(len, |cipher| cipher.seal(slot, out, len)))
    }

    /// Whether `stored` decoded to exactly `raw.len()` bytes.
    #[must_use]
    pub fn decode(&self, codec: Codec, slot: Slot, stored: &[u8], raw: &mut [u8]) -> bool {
        let Some(cipher) = &self.0 else { return codec.decode(stored, raw) };
        DECRYPTED.with_borrow_mut(|scratch| cipher.open(slot, stored, scratch).is_some_and(|it| codec.decode(it, raw)))
    }
}
