//! The one memory budget: every buffer of a backup or restore is counted here.
//!
//! A *pack* is an object that holds compressed data, and is filled in memory before it is uploaded. An *index* says
//! where in the packs each file's bytes are, and is written in *segments*. The index of an incremental backup is a
//! *layer* over its parent's. A full backup and the incrementals that build on it are a *chain*.

use super::figures::Plan;
use crate::size::MIB;

/// What the process takes beside its buffers: code, stacks, TLS sessions, socket buffers and directory listings.
pub const PROCESS_BYTES: u64 = 40 * MIB;
/// The size of a huge page on x86_64, and on arm64 with 4 KiB pages.
pub const HUGE_PAGE_BYTES: u64 = 2 * MIB;
/// An index segment or a pack's trailer is closed once it reaches this size.
pub const INDEX_SEGMENT_BYTES: u64 = MIB;
/// A segment of an incremental's index is closed once it reaches this size.
pub const LAYER_SEGMENT_BYTES: u64 = MIB / 8;
/// The most backups that a chain can have, the full one included.
pub const MAX_CHAIN_BACKUPS: u64 = 200;
/// The most that a restore asks of the store at once.
pub const RESTORE_FETCH_BYTES: u64 = 8 * MIB;
/// The most that a restore holds of small ranges that several downloads share.
pub const RESTORE_SHARED_BYTES: u64 = 32 * MIB;
/// The most that a restore writes at once.
pub const RESTORE_WRITE_BYTES: u64 = 4 * MIB;

impl Plan {
    /// A reader's buffer is whole huge pages. In small pages, a direct read of 1 MiB has 256 scattered parts, which
    /// is more than many devices take in one request.
    pub fn read_buffer_bytes(&self) -> u64 {
        self.read_size_bytes.next_multiple_of(HUGE_PAGE_BYTES)
    }

    /// Each reader fills one pack while each uploader sends another.
    pub fn pack_buffers(&self) -> u32 {
        self.readers + self.uploaders
    }

    /// WAL has small packs of its own, so that busy readers can never starve it of buffers.
    pub fn wal_pack_bytes(&self) -> u64 {
        (self.part_size_bytes / MIB / 8).max(3) * MIB
    }

    /// One thread fills a pack of WAL while each uploader sends another.
    pub fn wal_pack_buffers(&self) -> u32 {
        1 + self.uploaders
    }

    /// How much WAL a backup reads at once.
    pub fn wal_read_bytes(&self) -> u64 {
        MIB
    }

    /// After this many backups in a chain the next is a full one, since an incremental holds a segment of each.
    pub fn max_chain_backups(&self) -> u64 {
        (self.part_size_bytes / 2 / LAYER_SEGMENT_BYTES).clamp(20, MAX_CHAIN_BACKUPS)
    }

    /// Adds up all the buffers of a backup.
    pub fn buffer_bytes(&self) -> u64 {
        let readers = u64::from(self.readers) * (self.read_buffer_bytes() + INDEX_SEGMENT_BYTES);
        let packs = u64::from(self.pack_buffers()) * self.part_size_bytes;
        let wal = self.wal_read_bytes() + u64::from(self.wal_pack_buffers()) * self.wal_pack_bytes();
        let index = 4 * INDEX_SEGMENT_BYTES + self.max_chain_backups() * LAYER_SEGMENT_BYTES;
        readers + packs + wal + index
    }

    /// Adds up all the buffers of a restore.
    pub fn restore_buffer_bytes(&self) -> u64 {
        u64::from(self.downloads) * (RESTORE_FETCH_BYTES + RESTORE_WRITE_BYTES) + RESTORE_SHARED_BYTES
    }
}
