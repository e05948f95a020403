//! Compressing one frame, and undoing it. A frame decodes with nothing but its own bytes.

use std::cell::RefCell;

use serde::{Deserialize, Serialize};
use zstd::bulk::{Compressor, Decompressor};

/// Higher levels cost far more CPU than they save bytes on heap pages.
const ZSTD_LEVEL: i32 = 1;

thread_local! {
    static COMPRESSOR: RefCell<Compressor<'static>> = Compressor::new(ZSTD_LEVEL).expect("a valid level").into();
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = Decompressor::default().into();
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Codec {
    Lz4 = 1,
    Zstd = 2,
    None = 0,
}

impl Codec {
    pub fn from_byte(byte: u8) -> Option<Self> {
        [Self::None, Self::Lz4, Self::Zstd].into_iter().find(|codec| *codec as u8 == byte)
    }

    /// The room that [`Self::encode`] needs.
    pub fn max_encoded_bytes(raw_bytes: usize) -> usize {
        lz4_flex::block::get_maximum_output_size(raw_bytes)
    }

    /// Returns the codec used and the length. What does not shrink is stored as it is.
    pub fn encode(self, raw: &[u8], out: &mut [u8]) -> (Self, usize) {
        let len = match self {
            Self::Lz4 => Some(lz4_flex::block::compress_into(raw, out).expect("the caller made room")),
            Self::Zstd => COMPRESSOR.with_borrow_mut(|zstd| zstd.compress_to_buffer(raw, out).ok()),
            Self::None => None,
        };
        len.filter(|len| *len < raw.len()).map(|len| (self, len)).unwrap_or_else(|| {
            out[..raw.len()].copy_from_slice(raw);
            (Self::None, raw.len())
        })
    }

    /// Whether `stored` decoded to exactly `raw.len()` bytes.
    #[must_use]
    pub fn decode(self, stored: &[u8], raw: &mut [u8]) -> bool {
        let len = match self {
            Self::Lz4 => lz4_flex::block::decompress_into(stored, raw).ok(),
            Self::Zstd => DECOMPRESSOR.with_borrow_mut(|zstd| zstd.decompress_to_buffer(stored, raw).ok()),
            Self::None => (stored.len() == raw.len()).then(|| raw.copy_from_slice(stored)).map(|()| stored.len()),
        };
        len == Some(raw.len())
    }
}
