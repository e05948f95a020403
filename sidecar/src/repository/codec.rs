//! Compressing one frame, and undoing it. A frame decodes with nothing but its own bytes.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Codec {
    Lz4 = 1,
    None = 0,
}

impl Codec {
    pub fn from_byte(byte: u8) -> Option<Self> {
        [Self::None, Self::Lz4].into_iter().find(|codec| *codec as u8 == byte)
    }

    /// The room that [`Self::encode`] needs.
    pub fn max_encoded_bytes(raw_bytes: usize) -> usize {
        lz4_flex::block::get_maximum_output_size(raw_bytes)
    }

    /// Returns the codec used and the length. What does not shrink is stored as it is.
    pub fn encode(self, raw: &[u8], out: &mut [u8]) -> (Self, usize) {
        if self == Self::Lz4 {
            let len = lz4_flex::block::compress_into(raw, out).expect("the caller made room");
            if len < raw.len() {
                return (self, len);
            }
        }
        out[..raw.len()].copy_from_slice(raw);
        (Self::None, raw.len())
    }

    /// Whether `stored` decoded to exactly `raw.len()` bytes.
    #[must_use]
    pub fn decode(self, stored: &[u8], raw: &mut [u8]) -> bool {
        match self {
            Self::Lz4 => lz4_flex::block::decompress_into(stored, raw).is_ok_and(|len| len == raw.len()),
            Self::None if stored.len() == raw.len() => {
                raw.copy_from_slice(stored);
                true
            }
            Self::None => false,
        }
    }
}
