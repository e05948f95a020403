//! Turning a frame's raw bytes into stored ones and back: compression, and then encryption where the repository has it.
//!
//! A *frame* is a unit of bytes that is encoded on its own, so that it can be fetched and decoded on its own.

use std::cell::RefCell;

use super::cipher::{Cipher, ObjectPosition, TAG_BYTES};
use super::codec::{Codec, EncodedFrame, Undecodable};

thread_local! {
    /// Holds a frame between its decryption and its decompression, so that decoding allocates nothing.
    static DECRYPTED: RefCell<Vec<u8>> = RefCell::default();
}

/// Encodes and decodes the frames that share one key: those of one attempt at a backup, or of one WAL object.
pub struct Coder {
    cipher: Option<Cipher>,
}

impl Coder {
    pub fn unencrypted() -> Self {
        Self { cipher: None }
    }

    pub fn encrypted(cipher: Cipher) -> Self {
        Self { cipher: Some(cipher) }
    }

    /// Returns the room that [`Self::encode_frame`] needs for its output.
    pub fn max_encoded_bytes(raw_bytes: usize) -> usize {
        Codec::max_encoded_bytes(raw_bytes) + TAG_BYTES
    }

    /// Encodes `raw` into the start of `out`. No `position` may be used twice, since it is the cipher's nonce.
    pub fn encode_frame(&self, codec: Codec, position: ObjectPosition, raw: &[u8], out: &mut [u8]) -> EncodedFrame {
        let compressed = codec.compress(raw, out);
        self.encrypt_frame(compressed, position, out)
    }

    /// Does the second half of [`Self::encode_frame`], for a frame that lies compressed at the start of `out`.
    pub fn encrypt_frame(&self, mut encoded: EncodedFrame, position: ObjectPosition, out: &mut [u8]) -> EncodedFrame {
        if let Some(cipher) = &self.cipher {
            encoded.stored_bytes = cipher.seal(position, out, encoded.stored_bytes);
        }
        encoded
    }

    /// Decodes the frame that was stored at `position`, which must fill `raw` exactly.
    pub fn decode_frame(
        &self,
        codec: Codec,
        position: ObjectPosition,
        stored: &[u8],
        raw: &mut [u8],
    ) -> Result<(), Undecodable> {
        let Some(cipher) = &self.cipher else {
            return codec.decompress(stored, raw);
        };
        DECRYPTED.with_borrow_mut(|scratch| {
            let compressed = cipher.open(position, stored, scratch).ok_or(Undecodable)?;
            codec.decompress(compressed, raw)
        })
    }
}
