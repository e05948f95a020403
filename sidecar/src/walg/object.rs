//! Reading wal-g's objects: the extension names the codec, and only the content shows encryption.

use std::io::{self, Read};

use crate::host::io::buffer::AlignedBuf;
use crate::reporting::error::{Failure, Reason, Result, damaged};
use crate::store::{Object, RANGE_SLACK_BYTES, Store};

const RANGE_BYTES: usize = 4 << 20;
const OTHER_CODECS: [(&str, &str); 4] = [("br", "brotli"), ("lzma", "lzma"), ("lzo", "lzo"), ("gz", "gzip")];
/// What may follow a file's name in its key.
pub const SUFFIXES: [&str; 7] = [".lz4", ".zst", "", ".br", ".lzma", ".lzo", ".gz"];

/// Fetches an object range by range.
struct Ranges<'a> {
    store: &'a dyn Store,
    object: &'a Object,
    offset: u64,
    buffer: AlignedBuf,
    unread: io::Cursor<Vec<u8>>,
}

impl Read for Ranges<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let len = (self.object.bytes - self.offset).min(RANGE_BYTES as u64) as usize;
        if self.unread.position() == self.unread.get_ref().len() as u64 && len > 0 {
            let range = self.store.get_range(&self.object.key, self.offset, len, &mut self.buffer);
            self.unread = io::Cursor::new(range.map_err(io::Error::other)?.to_vec());
            self.offset += len as u64;
        }
        self.unread.read(out)
    }
}

pub fn unsupported(what: impl std::fmt::Display) -> Failure {
    Failure::new(Reason::RepositoryUnsupported, format!("{what}, which tiptoe does not read"), "fetch it with wal-g")
}

/// The store's own failure where that is the cause, and otherwise damage.
pub fn failure_of(key: &str, error: io::Error) -> Failure {
    error.downcast().unwrap_or_else(|error| damaged(format_args!("{key} cannot be decoded: {error}")))
}

pub fn stream<'a>(store: &'a dyn Store, object: &'a Object) -> Result<Box<dyn Read + 'a>> {
    let buffer = AlignedBuf::new(RANGE_BYTES + RANGE_SLACK_BYTES);
    decode(&object.key, Ranges { store, object, offset: 0, buffer, unread: io::Cursor::default() })
}

/// `None` if there is no such object.
pub fn whole(store: &dyn Store, key: &str, max_bytes: u64) -> Result<Option<Vec<u8>>> {
    let Some(stored) = store.get(key, 2 * max_bytes)? else { return Ok(None) };
    let mut raw = Vec::new();
    decode(key, &stored[..])?.take(max_bytes + 1).read_to_end(&mut raw).map_err(|error| failure_of(key, error))?;
    if raw.len() as u64 > max_bytes {
        return Err(damaged(format_args!("{key} holds more than {max_bytes} bytes")));
    }
    Ok(Some(raw))
}

fn decode<'a>(key: &str, mut stored: impl Read + 'a) -> Result<Box<dyn Read + 'a>> {
    let extension = key.rsplit('.').next().unwrap_or_default();
    if let Some((_, codec)) = OTHER_CODECS.iter().find(|(known, _)| *known == extension) {
        return Err(unsupported(format_args!("{key} is compressed with {codec}")));
    }
    let mut magic = [0; 4];
    stored.read_exact(&mut magic).map_err(|error| failure_of(key, error))?;
    let stored = io::Cursor::new(magic).chain(stored);
    match (extension, magic) {
        ("lz4", [0x04, 0x22, 0x4D, 0x18]) => Ok(Box::new(lz4_flex::frame::FrameDecoder::new(stored))),
        ("zst", [0x28, 0xB5, 0x2F, 0xFD]) => Ok(Box::new(zstd::Decoder::new(stored).map_err(|e| failure_of(key, e))?)),
        // A message starts with a session key's packet (RFC 4880, 4.2).
        ("lz4" | "zst", [0x84..=0x86 | 0x8C | 0xC1 | 0xC3, ..]) => {
            Err(unsupported(format_args!("{key} is encrypted with OpenPGP")))
        }
        ("lz4" | "zst", _) => Err(unsupported(format_args!("{key} is damaged, or encrypted with libsodium or a KMS"))),
        _ => Ok(Box::new(stored)),
    }
}
