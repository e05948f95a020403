//! Fetching and decompressing one of wal-g's objects.
//!
//! The key's extension names the codec, and only the content shows whether the object is encrypted. tiptoe reads all
//! that wal-g writes unencrypted, and refuses the rest by name, so that they are not taken for damage.

use std::fmt::Display;
use std::io::{self, Read};

use crate::host::io::buffer::AlignedBuf;
use crate::reporting::error::{Failure, Reason, Result, damaged};
use crate::store::{Object, RANGE_SLACK_BYTES, Store};

/// What may follow a file's name in its key.
pub const CODEC_SUFFIXES: [&str; 7] = [".lz4", ".zst", "", ".br", ".lzma", ".lzo", ".gz"];
/// A streamed object is fetched in ranges of this size.
const RANGE_BYTES: usize = 4 << 20;
const LZ4_MAGIC: [u8; 4] = [0x04, 0x22, 0x4D, 0x18];
const ZSTD_MAGIC: [u8; 4] = [0x28, 0xB5, 0x2F, 0xFD];
/// The first byte of an LZMA stream gives its parameters, and wal-g always has the usual ones.
const LZMA_PROPERTIES: u8 = 0x5D;
/// A stream states the size of its dictionary, which is 8 MiB in wal-g's.
const MAX_LZMA_KIB: u32 = 72 << 10;
const BROTLI_BUFFER_BYTES: usize = 64 << 10;

/// Opens an object of any size, to be fetched and decompressed as it is read.
pub fn open_stream<'a>(store: &'a dyn Store, object: &'a Object) -> Result<Box<dyn Read + 'a>> {
    let buffer = AlignedBuf::new(RANGE_BYTES + RANGE_SLACK_BYTES);
    decompress(&object.key, ObjectRangeReader { store, object, fetched_bytes: 0, buffer, range: io::Cursor::default() })
}

/// Fetches an object and decompresses it to at most `max_bytes`. Returns `None` if there is no such object.
pub fn fetch_whole(store: &dyn Store, key: &str, max_bytes: u64) -> Result<Option<Vec<u8>>> {
    // Compression can make data larger.
    let Some(stored) = store.get(key, 2 * max_bytes)? else { return Ok(None) };
    let mut contents = Vec::new();
    let mut limited = decompress(key, &stored[..])?.take(max_bytes + 1);
    limited.read_to_end(&mut contents).map_err(|error| read_failure(key, error))?;
    if contents.len() as u64 > max_bytes {
        return Err(damaged(format_args!("{key} holds more than {max_bytes} bytes")));
    }
    Ok(Some(contents))
}

/// The failure for something that wal-g can read and tiptoe cannot.
pub fn unsupported(what: impl Display) -> Failure {
    Failure::new(Reason::RepositoryUnsupported, format!("{what}, which tiptoe does not read"), "fetch it with wal-g")
}

/// The failure for an error in reading an object. If the error wraps a failure, such as the store's, it is that one.
/// Any other error means that the object is damaged.
pub fn read_failure(key: &str, error: io::Error) -> Failure {
    match error.downcast::<Failure>() {
        Ok(failure) => failure,
        Err(error) => damaged(format_args!("{key} cannot be decoded: {error}")),
    }
}

fn decompress<'a>(key: &str, mut stored: impl Read + 'a) -> Result<Box<dyn Read + 'a>> {
    let extension = key.rsplit('.').next().unwrap_or_default();
    if let Some(codec) = unsupported_codec(extension) {
        return Err(unsupported(format_args!("{key} is compressed with {codec}")));
    }
    let mut magic = [0; 4];
    stored.read_exact(&mut magic).map_err(|error| read_failure(key, error))?;
    let stored = io::Cursor::new(magic).chain(stored);
    match extension {
        "lz4" if magic == LZ4_MAGIC => Ok(Box::new(lz4_flex::frame::FrameDecoder::new(stored))),
        "zst" if magic == ZSTD_MAGIC => {
            let decoder = zstd::Decoder::new(stored).map_err(|error| read_failure(key, error))?;
            Ok(Box::new(decoder))
        }
        "lzma" if magic[0] == LZMA_PROPERTIES => {
            let decoder = lzma_rust2::LzmaReader::new_mem_limit(io::BufReader::new(stored), MAX_LZMA_KIB, None);
            Ok(Box::new(decoder.map_err(|error| read_failure(key, error))?))
        }
        // brotli has no signature, so an encrypted object shows only as one that cannot be decoded.
        "br" => Ok(Box::new(brotli_decompressor::Decompressor::new(stored, BROTLI_BUFFER_BYTES))),
        "lz4" | "zst" | "lzma" if starts_openpgp_message(magic[0]) => {
            Err(unsupported(format_args!("{key} is encrypted with OpenPGP")))
        }
        "lz4" | "zst" | "lzma" => {
            Err(unsupported(format_args!("{key} is damaged, or encrypted with libsodium or a KMS")))
        }
        _ => Ok(Box::new(stored)),
    }
}

/// The name of the codec that an extension stands for, if it is one that only wal-g's forerunners wrote.
fn unsupported_codec(extension: &str) -> Option<&'static str> {
    match extension {
        "lzo" => Some("lzo"),
        "gz" => Some("gzip"),
        _ => None,
    }
}

/// An encrypted message starts with the packet of a session key (RFC 4880, 4.2).
fn starts_openpgp_message(first_byte: u8) -> bool {
    matches!(first_byte, 0x84..=0x86 | 0x8C | 0xC1 | 0xC3)
}

/// Reads an object's stored bytes, and fetches the next range whenever the last one is used up.
struct ObjectRangeReader<'a> {
    store: &'a dyn Store,
    object: &'a Object,
    fetched_bytes: u64,
    buffer: AlignedBuf,
    /// The range that was fetched last, and how much of it has been read.
    range: io::Cursor<Vec<u8>>,
}

impl Read for ObjectRangeReader<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let is_used_up = self.range.position() == self.range.get_ref().len() as u64;
        let next_bytes = (self.object.bytes - self.fetched_bytes).min(RANGE_BYTES as u64) as usize;
        if is_used_up && next_bytes > 0 {
            let fetched = self.store.get_range(&self.object.key, self.fetched_bytes, next_bytes, &mut self.buffer);
            self.range = io::Cursor::new(fetched.map_err(io::Error::other)?.to_vec());
            self.fetched_bytes += next_bytes as u64;
        }
        self.range.read(out)
    }
}
