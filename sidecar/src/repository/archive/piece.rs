//! A piece: one object of the archive, holding a range of one WAL segment.

use std::ops::Range;

use bytes::{Buf, BufMut};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use crate::host::io::buffer::AlignedBuf;
use crate::host::random;
use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::wal_record::{Meaning, WalRecord};
use crate::reporting::error::{Result, damaged};
use crate::repository::Repository;
use crate::repository::format::cipher::Slot;
use crate::repository::format::codec::Codec;
use crate::repository::format::coder::Coder;
use crate::repository::format::names::KeyId;
use crate::store::{Object, RANGE_SLACK_BYTES};

/// No piece crosses a multiple of this, nor the end of a segment.
pub const BLOCK_BYTES: u64 = 16 << 20;
const FRAME_BYTES: usize = 1 << 20;
/// Enough for a header with a few restore points.
const USUAL_HEAD_BYTES: u64 = 4096;
const MAX_HEAD_BYTES: u64 = 1 << 20;
const MAX_RESTORE_POINTS: usize = 100;

/// Cuts `range` where pieces are cut.
pub fn blocks(range: Range<Lsn>, segment_bytes: u64) -> impl DoubleEndedIterator<Item = Range<Lsn>> {
    let step = BLOCK_BYTES.min(segment_bytes);
    let numbers = if range.is_empty() { 0..0 } else { range.start.0 / step..range.end.0.div_ceil(step) };
    numbers.map(move |number| Lsn(number * step).max(range.start)..Lsn(number * step).plus(step).min(range.end))
}

/// What its writer knew of the WAL before it. Of several pieces with one start, the lowest link counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Link {
    /// That was gone, or shipping began here.
    Fresh,
    /// That was stored.
    Next,
    /// That was being stored at the same time, and may never have arrived.
    Ahead,
}

impl Link {
    fn name(self) -> &'static str {
        match self {
            Self::Next => "next",
            Self::Ahead => "ahead",
            Self::Fresh => "fresh",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Piece {
    pub segment: Lsn,
    pub range: Range<Lsn>,
    pub link: Link,
    pub object: Object,
}

/// Enough to find a target without fetching the WAL itself. They cover the records that end in the piece.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Notes {
    /// The latest commit or abort so far.
    pub last_commit: Option<Timestamp>,
    /// By the primary's clock: all that was committed by then ends in this piece or before.
    pub complete_until: Option<Timestamp>,
    /// The lowest and the highest that ended.
    pub xids: Option<(u32, u32)>,
    pub restore_points: Vec<String>,
    /// It may hold anything: a record was cut, or there were too many restore points.
    pub is_unsure: bool,
}

impl Notes {
    pub fn add(&mut self, record: WalRecord) {
        match record.meaning {
            Meaning::TransactionEnd { time, xid } => {
                self.last_commit = self.last_commit.max(Some(time));
                if let Some(xid) = xid {
                    self.xids = Some(self.xids.map_or((xid, xid), |(low, high)| (low.min(xid), high.max(xid))));
                }
            }
            Meaning::RestorePoint { .. } if self.restore_points.len() == MAX_RESTORE_POINTS => self.is_unsure = true,
            Meaning::RestorePoint { name } => self.restore_points.push(name),
            _ => {}
        }
    }

    pub fn latest_time(&self) -> Option<Timestamp> {
        self.last_commit.max(self.complete_until)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Header {
    start: Lsn,
    data_key: Option<KeyId>,
    /// XXH3 of all the WAL, in hexadecimal.
    hash: String,
    notes: Notes,
}

fn hash(raw: &[u8]) -> String {
    format!("{:016x}", XxHash3_64::oneshot(raw))
}

impl Piece {
    /// From a key that ends in `SEGMENT/FROM-TO-LINK-RANDOM.wal`.
    pub(super) fn parse(object: Object) -> Option<Self> {
        let mut parts = object.key.strip_suffix(".wal")?.rsplit('/');
        let [from, to, link, _] = parts.next()?.split('-').collect::<Vec<_>>()[..] else { return None };
        let segment = u64::from_str_radix(parts.next()?, 16).ok().filter(|at| Lsn(*at) < Lsn::BEYOND_REACH)?;
        let position = |offset| segment.checked_add(u32::from_str_radix(offset, 16).ok()?.into()).map(Lsn);
        let link = [Link::Next, Link::Ahead, Link::Fresh].into_iter().find(|it| it.name() == link)?;
        let range = position(from)?..position(to)?;
        (1..=BLOCK_BYTES).contains(&range.end.since(range.start)).then_some(Self {
            segment: Lsn(segment),
            range,
            link,
            object,
        })
    }
}

/// WAL on its way into the archive.
#[derive(Clone, Copy)]
pub struct NewPiece<'a> {
    pub segment: Lsn,
    pub start: Lsn,
    pub raw: &'a [u8],
    pub link: Link,
    pub notes: &'a Notes,
}

impl NewPiece<'_> {
    pub fn range(&self) -> Range<Lsn> {
        self.start..self.start.plus(self.raw.len() as u64)
    }
}

impl Repository {
    /// `folder` is the segment's. The caller must confirm that the store holds the piece that is returned.
    pub(super) fn put_piece(&self, folder: &str, piece: &NewPiece, codec: Codec) -> Result<Piece> {
        let NewPiece { segment, start, raw, link, notes } = *piece;
        let (from, to) = (start.since(segment), start.since(segment) + raw.len() as u64);
        let key = format!("{folder}{from:08X}-{to:08X}-{}-{}.wal", link.name(), random::hex::<16>());
        let header = Header { start, data_key: self.key_for_writing(), hash: hash(raw), notes: notes.clone() };
        let (coder, header) = (self.coder(header.data_key.as_ref(), &key)?, self.seal_document(&key, &header)?);
        let frame_room = 5 + Coder::max_encoded_bytes(FRAME_BYTES.min(raw.len()));
        let mut body = AlignedBuf::new(4 + header.len() + raw.len().div_ceil(FRAME_BYTES) * frame_room);
        let mut len = 4 + header.len();
        body[..len].copy_from_slice(&[&(header.len() as u32).to_le_bytes()[..], &header].concat());
        for (raw, object) in raw.chunks(FRAME_BYTES).zip(0..) {
            let (mut prefix, out) = body[len..].split_at_mut(5);
            let (codec, stored_bytes) = coder.encode(codec, Slot { object, offset: 0 }, raw, out);
            prefix.put_u8(codec as u8);
            prefix.put_u32_le(stored_bytes as u32);
            len += 5 + stored_bytes;
        }
        // Stores bill other classes for at least 128 KiB and 30 days, and most pieces are smaller and live shorter.
        self.store.put_unconfirmed(&key, bytes::Bytes::from_owner(body).slice(..len))?;
        let object = Object { key, bytes: len as u64, modified: self.now() };
        Ok(Piece { segment, range: piece.range(), link, object })
    }

    fn with_head<T>(&self, piece: &Piece, bytes: u64, read: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
        let len = bytes.min(piece.object.bytes).max(1) as usize;
        read(self.store.get_range(&piece.object.key, 0, len, &mut AlignedBuf::new(len + RANGE_SLACK_BYTES))?)
    }

    /// Takes the header off the front of `stored`; `None` if that is too short.
    fn take_header(&self, piece: &Piece, stored: &mut &[u8]) -> Result<Option<Header>> {
        let Some(json) = stored.try_get_u32_le().ok().and_then(|len| stored.split_off(..len as usize)) else {
            return Ok(None);
        };
        Ok(Some(self.open_document::<Header>(&piece.object.key, json)?)
            .filter(|header| header.start == piece.range.start))
    }

    fn malformed(&self, piece: &Piece) -> crate::reporting::error::Failure {
        damaged(format_args!("{}/{} does not hold the WAL that it was written with", self.location(), piece.object.key))
    }

    pub fn notes(&self, piece: &Piece) -> Result<Notes> {
        let read = |bytes| self.with_head(piece, bytes, |mut stored| self.take_header(piece, &mut stored)).transpose();
        let header = read(USUAL_HEAD_BYTES).or_else(|| read(MAX_HEAD_BYTES));
        Ok(header.ok_or_else(|| self.malformed(piece))??.notes)
    }

    /// All the piece's WAL, checked.
    pub fn read_piece(&self, piece: &Piece) -> Result<Vec<u8>> {
        self.with_head(piece, MAX_HEAD_BYTES + 2 * BLOCK_BYTES, |mut stored| {
            let header = self.take_header(piece, &mut stored)?.ok_or_else(|| self.malformed(piece))?;
            let coder = self.coder(header.data_key.as_ref(), &piece.object.key)?;
            let mut raw = vec![0; piece.range.end.since(piece.range.start) as usize];
            let decoded = raw.chunks_mut(FRAME_BYTES).zip(0..).try_for_each(|(raw, object)| {
                let (codec, len) = (Codec::from_byte(stored.try_get_u8().ok()?)?, stored.try_get_u32_le().ok()?);
                coder.decode(codec, Slot { object, offset: 0 }, stored.split_off(..len as usize)?, raw).then_some(())
            });
            if decoded.is_some() && hash(&raw) == header.hash { Ok(raw) } else { Err(self.malformed(piece)) }
        })
    }
}
