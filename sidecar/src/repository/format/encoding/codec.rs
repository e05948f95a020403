//! Compressing and decompressing one frame, which is the unit of bytes that is stored and fetched.
//!
//! A frame decompresses with nothing but its own bytes, and is never stored longer than it was.

use std::cell::RefCell;

use bytes::{Buf, BufMut};
use serde::{Deserialize, Serialize};
use zstd::bulk::{Compressor, Decompressor};

use super::planes::PlaneDecoder;

/// Higher levels cost far more CPU than they save bytes on heap pages.
const ZSTD_LEVEL: i32 = 1;
/// A frame of [`Codec::Planes`] starts with the codec of its stream and that stream's length.
const STREAM_HEADER_BYTES: usize = 5;

thread_local! {
    static COMPRESSOR: RefCell<Compressor<'static>> = Compressor::new(ZSTD_LEVEL).expect("a valid level").into();
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = Decompressor::default().into();
    static PLANE_DECODER: RefCell<PlaneDecoder> = RefCell::default();
    static STREAM: RefCell<Vec<u8>> = RefCell::default();
}

// The numbers are stored in frame records, and `--help` lists the variants in this order. A doc comment on a variant
// would show up there too.
/// A method of compression.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Codec {
    Lz4 = 1,
    Zstd = 2,
    None = 0,
    // This is one of the others, applied to the stream that the page transform has made. Nobody can ask for it by name.
    #[value(skip)]
    #[serde(skip)]
    Planes = 3,
}

/// How a frame was written to the start of an output buffer.
#[derive(Clone, Copy, Debug)]
pub struct EncodedFrame {
    /// This is [`Codec::None`] if the codec that was asked for did not shrink the bytes.
    pub codec: Codec,
    pub stored_bytes: usize,
}

/// The stored bytes are not a frame of the expected length.
#[derive(Debug)]
pub struct Undecodable;

impl Codec {
    pub fn from_byte(byte: u8) -> Option<Self> {
        [Self::None, Self::Lz4, Self::Zstd, Self::Planes].into_iter().find(|codec| *codec as u8 == byte)
    }

    /// Returns the room that [`Self::compress`] needs for its output.
    pub fn max_encoded_bytes(raw_bytes: usize) -> usize {
        lz4_flex::block::get_maximum_output_size(raw_bytes)
    }

    /// Compresses `raw` into the start of `out`. What does not shrink is copied as it is.
    pub fn compress(self, raw: &[u8], out: &mut [u8]) -> EncodedFrame {
        let compressed_bytes = match self {
            Self::Lz4 => Some(lz4_flex::block::compress_into(raw, out).expect("the caller made room")),
            Self::Zstd => COMPRESSOR.with_borrow_mut(|zstd| zstd.compress_to_buffer(raw, out).ok()),
            Self::None | Self::Planes => None,
        };
        if let Some(stored_bytes) = compressed_bytes
            && stored_bytes < raw.len()
        {
            return EncodedFrame { codec: self, stored_bytes };
        }
        out[..raw.len()].copy_from_slice(raw);
        EncodedFrame { codec: Self::None, stored_bytes: raw.len() }
    }

    /// Compresses the `stream` that the page transform has made of `raw_bytes` into the start of `out`. Returns `None`
    /// if the frame could come out longer than its pages.
    pub fn compress_stream(self, stream: &[u8], raw_bytes: usize, out: &mut [u8]) -> Option<EncodedFrame> {
        if STREAM_HEADER_BYTES + stream.len() > raw_bytes {
            return None;
        }
        let (mut header, body) = out.split_at_mut(STREAM_HEADER_BYTES);
        let encoded = self.compress(stream, body);
        header.put_u8(encoded.codec as u8);
        header.put_u32_le(stream.len() as u32);
        Some(EncodedFrame { codec: Self::Planes, stored_bytes: STREAM_HEADER_BYTES + encoded.stored_bytes })
    }

    /// Decompresses `stored`, which must fill `raw` exactly.
    pub fn decompress(self, stored: &[u8], raw: &mut [u8]) -> Result<(), Undecodable> {
        let decompressed_bytes = match self {
            Self::Lz4 => lz4_flex::block::decompress_into(stored, raw).ok(),
            Self::Zstd => DECOMPRESSOR.with_borrow_mut(|zstd| zstd.decompress_to_buffer(stored, raw).ok()),
            Self::None if stored.len() == raw.len() => {
                raw.copy_from_slice(stored);
                Some(stored.len())
            }
            Self::None => None,
            Self::Planes => decompress_stream(stored, raw).map(|()| raw.len()),
        };
        if decompressed_bytes == Some(raw.len()) { Ok(()) } else { Err(Undecodable) }
    }
}

/// Undoes [`Codec::compress_stream`], and then the page transform.
fn decompress_stream(mut stored: &[u8], raw: &mut [u8]) -> Option<()> {
    let codec = Codec::from_byte(stored.try_get_u8().ok()?).filter(|codec| *codec != Codec::Planes)?;
    let stream_bytes = stored.try_get_u32_le().ok()? as usize;
    if stream_bytes > raw.len() {
        return None;
    }
    STREAM.with_borrow_mut(|room| {
        // The room only grows, so that it is not zeroed for each frame.
        room.resize(room.len().max(stream_bytes), 0);
        let stream = &mut room[..stream_bytes];
        codec.decompress(stored, stream).ok()?;
        PLANE_DECODER.with_borrow_mut(|decoder| decoder.decode(stream, raw))
    })
}
