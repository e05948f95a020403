//! WAL summaries, which PostgreSQL 17 and later write when `summarize_wal` is on.
//!
//! A summary lists the blocks that a range of WAL changed. It has an entry for each fork of a relation, and an entry
//! lists its blocks in chunks of 65,536. The layout follows `common/blkreftable.c`.
//!
//! Summaries are read from `pg_wal/summaries` and not through SQL, which would make the server build a row for every
//! block.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Read, Seek, SeekFrom};

use crc_fast::{CrcAlgorithm, Digest};

use crate::postgres::lsn::{Lsn, Timeline, WalRange};
use crate::postgres::on_disk::fields::{u16_at, u32_at};
use crate::postgres::on_disk::relation::Relation;

const MAGIC: u32 = 0x652b_137b;
const ENTRY_BYTES: usize = 24;
const MAIN_FORK: u32 = 0;
const BLOCKS_PER_CHUNK: u64 = 1 << 16;
/// Block numbers have 32 bits, so this many chunks hold them all.
const MAX_CHUNKS: u32 = 1 << 16;
/// A chunk is made of 16-bit words.
const WORD_BYTES: usize = size_of::<u16>();
/// A chunk with this many words is a bitmap. In any other, each word is the offset of a block within the chunk.
const BITMAP_WORDS: usize = 4096;

/// Returns the WAL that a file in `pg_wal/summaries` covers, or `None` if the name is not a summary's.
pub fn range_of(file_name: &str) -> Option<WalRange> {
    let digits = file_name.strip_suffix(".summary")?;
    if digits.len() != 40 || !digits.is_ascii() {
        return None;
    }
    Some(WalRange {
        timeline: Timeline(u32::from_str_radix(&digits[..8], 16).ok()?),
        start: Lsn(u64::from_str_radix(&digits[8..24], 16).ok()?),
        end: Lsn(u64::from_str_radix(&digits[24..], 16).ok()?),
    })
}

/// Returns the name of the summary that covers exactly this WAL.
pub fn file_name(range: WalRange) -> String {
    format!("{:08X}{:016X}{:016X}.summary", range.timeline.0, range.start.0, range.end.0)
}

/// Returns the CRC that ends a summary, without checking it.
pub fn stated_crc(mut summary: impl Read + Seek) -> io::Result<u32> {
    let mut crc = [0; size_of::<u32>()];
    summary.seek(SeekFrom::End(-(crc.len() as i64)))?;
    summary.read_exact(&mut crc)?;
    Ok(u32::from_ne_bytes(crc))
}

/// Returns the CRC of every summary that names no block.
pub fn crc_of_empty() -> u32 {
    crc_fast::crc32_iscsi(&[&MAGIC.to_ne_bytes()[..], &[0; ENTRY_BYTES]].concat())
}

/// The blocks of main forks that some summaries say were changed.
///
/// The other forks are not logged in full, so a backup always reads them.
#[derive(Default)]
pub struct SummarizedChanges(HashMap<Relation, RelationChanges>);

impl SummarizedChanges {
    /// Reads one summary file and adds what it says. After an error the whole is of no use.
    pub fn add(&mut self, summary: impl Read) -> io::Result<()> {
        let mut reader = SummaryReader::new(summary);
        if u32_at(&reader.read_bytes(size_of::<u32>())?, 0) != MAGIC {
            return Err(malformed("it has an unknown format"));
        }
        while let Some(entry) = reader.read_entry()? {
            self.add_entry(&entry, &mut reader)?;
        }
        reader.check_crc()
    }

    /// Reads the chunks that follow `entry`, and keeps them if they are of a main fork.
    fn add_entry(&mut self, entry: &SummaryEntry, reader: &mut SummaryReader<impl Read>) -> io::Result<()> {
        let mut relation_changes = None;
        if entry.fork == MAIN_FORK {
            let changes = self.0.entry(entry.relation).or_insert_with(RelationChanges::none);
            changes.limit_block = changes.limit_block.min(entry.limit_block);
            relation_changes = Some(changes);
        }
        // The length of every chunk comes first, and then the chunks.
        let word_counts = reader.read_bytes(WORD_BYTES * entry.chunk_count as usize)?;
        for chunk_number in 0..entry.chunk_count {
            let word_count = u16_at(&word_counts, WORD_BYTES * chunk_number as usize);
            let chunk = reader.read_bytes(WORD_BYTES * usize::from(word_count))?;
            if let Some(changes) = &mut relation_changes {
                changes.add_chunk(chunk_number.into(), &chunk);
            }
        }
        Ok(())
    }

    /// Returns a test of whether the summarized WAL left a block of the relation's main fork alone.
    pub fn untouched(&self, relation: Relation) -> impl Fn(u64) -> bool + '_ {
        // Relation 0 stands for a database that was created, moved or dropped.
        let is_database_replaced = self.0.contains_key(&Relation { number: 0, ..relation });
        let relation_changes = self.0.get(&relation);
        move |block| !is_database_replaced && relation_changes.is_none_or(|changes| !changes.contains(block))
    }
}

/// The changed blocks of one relation's main fork.
struct RelationChanges {
    /// The relation was once this short, so no block from here on is as it was.
    limit_block: u32,
    /// A bit for each block, by chunk, so that a block number that is merely claimed costs little memory.
    bitmaps: BTreeMap<u64, Vec<u64>>,
}

impl RelationChanges {
    fn none() -> Self {
        Self { limit_block: u32::MAX, bitmaps: BTreeMap::new() }
    }

    /// Marks every block that a chunk of a summary lists.
    fn add_chunk(&mut self, chunk_number: u64, chunk: &[u8]) {
        let (words, _) = chunk.as_chunks::<WORD_BYTES>();
        let words = words.iter().copied().map(u16::from_ne_bytes);
        if words.len() != BITMAP_WORDS {
            for offset in words {
                self.mark(chunk_number, offset.into());
            }
            return;
        }
        for (word_index, word) in words.enumerate() {
            for bit in 0..16 {
                if (word >> bit) & 1 == 1 {
                    self.mark(chunk_number, 16 * word_index + bit);
                }
            }
        }
    }

    /// Marks the block at `offset` within a chunk. A bitmap grows only as far as its highest block.
    fn mark(&mut self, chunk_number: u64, offset: usize) {
        let bitmap = self.bitmaps.entry(chunk_number).or_default();
        let index = offset / 64;
        if bitmap.len() <= index {
            bitmap.resize(index + 1, 0);
        }
        bitmap[index] |= 1 << (offset % 64);
    }

    fn contains(&self, block: u64) -> bool {
        if block >= self.limit_block.into() {
            return true;
        }
        let Some(bitmap) = self.bitmaps.get(&(block / BLOCKS_PER_CHUNK)) else {
            return false;
        };
        let offset = (block % BLOCKS_PER_CHUNK) as usize;
        bitmap.get(offset / 64).is_some_and(|bits| (bits >> (offset % 64)) & 1 == 1)
    }
}

/// `BlockRefTableSerializedEntry`, which comes before the chunks of one fork of one relation.
struct SummaryEntry {
    relation: Relation,
    fork: u32,
    /// The shortest that the fork was cut to, in blocks, or `u32::MAX` if it was not.
    limit_block: u32,
    chunk_count: u32,
}

/// Reads a summary file, and keeps the CRC of all that it has read.
struct SummaryReader<R> {
    file: R,
    crc: Digest,
}

impl<R: Read> SummaryReader<R> {
    fn new(file: R) -> Self {
        Self { file, crc: Digest::new(CrcAlgorithm::Crc32Iscsi) }
    }

    fn read_bytes(&mut self, count: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; count];
        self.file.read_exact(&mut bytes)?;
        self.crc.update(&bytes);
        Ok(bytes)
    }

    /// Returns `None` at the entry of zeros that follows the last real one.
    fn read_entry(&mut self) -> io::Result<Option<SummaryEntry>> {
        let bytes = self.read_bytes(ENTRY_BYTES)?;
        if bytes == [0; ENTRY_BYTES] {
            return Ok(None);
        }
        let entry = SummaryEntry {
            relation: Relation {
                tablespace: u32_at(&bytes, 0),
                database: u32_at(&bytes, 4),
                number: u32_at(&bytes, 8),
            },
            fork: u32_at(&bytes, 12),
            limit_block: u32_at(&bytes, 16),
            chunk_count: u32_at(&bytes, 20),
        };
        if entry.chunk_count > MAX_CHUNKS {
            return Err(malformed("it claims too many chunks"));
        }
        Ok(Some(entry))
    }

    /// Reads the CRC that ends the file, and compares it with that of all before it.
    fn check_crc(mut self) -> io::Result<()> {
        let mut stated_crc = [0; size_of::<u32>()];
        self.file.read_exact(&mut stated_crc)?;
        if u32::from_ne_bytes(stated_crc) != self.crc.finalize() as u32 {
            return Err(malformed("it fails its CRC"));
        }
        Ok(())
    }
}

fn malformed(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why)
}
