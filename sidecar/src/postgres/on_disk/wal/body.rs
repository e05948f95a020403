//! What a whole WAL record does to the database's pages and rows. Layouts follow `access/xlogrecord.h`.
//!
//! After its header, a record announces each page that it changes, then holds the data for each page, and ends with its
//! *main data*.

use bytes::Buf;

use super::record::{
    HEADER_BYTES, INFO_AT, RESOURCE_MANAGER_AT, XID_AT, XLR_BLOCK_ID_DATA_LONG, XLR_BLOCK_ID_DATA_SHORT,
    XLR_BLOCK_ID_ORIGIN, XLR_BLOCK_ID_TOPLEVEL_XID,
};
use super::transaction::TransactionLists;
use super::version::WalVersion;
use crate::postgres::on_disk::fields::u32_at;
use crate::postgres::on_disk::relation::Relation;

const BKPBLOCK_FORK_MASK: u8 = 0x0F;
const BKPBLOCK_HAS_IMAGE: u8 = 0x10;
const BKPBLOCK_WILL_INIT: u8 = 0x40;
const BKPBLOCK_SAME_REL: u8 = 0x80;
const BKPIMAGE_HAS_HOLE: u8 = 0x01;
const MAIN_FORKNUM: u8 = 0;

// These are from `access/rmgrlist.h` and `access/heapam_xlog.h`.
const RM_HEAP_ID: u8 = 10;
const XLOG_HEAP_OPMASK: u8 = 0x70;
const XLOG_HEAP_DELETE: u8 = 0x10;
const XLOG_HEAP_UPDATE: u8 = 0x20;
const XLOG_HEAP_HOT_UPDATE: u8 = 0x40;
const DELETE_FLAGS_AT: usize = 7;
/// The row was never visible: `INSERT ... ON CONFLICT` has taken it back.
const XLH_DELETE_IS_SUPER: u8 = 1 << 3;
/// An `UPDATE` has moved the row to another partition.
const XLH_DELETE_IS_PARTITION_MOVE: u8 = 1 << 4;

// These are from `catalog/pg_control.h` and `storage/standbydefs.h`.
const RM_XLOG_ID: u8 = 0;
const XLOG_CHECKPOINT_SHUTDOWN: u8 = 0x00;
const RM_STANDBY_ID: u8 = 8;
const XLOG_STANDBY_LOCK: u8 = 0x00;
/// Each lock in such a record is a transaction, a database and a relation.
const STANDBY_LOCK_BYTES: usize = 12;
const LOCKED_RELATION_AT: usize = 8;
const FIRST_NORMAL_OBJECT_ID: u32 = 16384;
const XLOG_RUNNING_XACTS: u8 = 0x10;
const SUBXID_OVERFLOW_AT: usize = 8;
const XLR_RMGR_INFO_MASK: u8 = 0xF0;

/// The bytes of a record that has passed its CRC, from its header on.
#[derive(Clone, Copy)]
pub struct RecordBytes<'a> {
    pub bytes: &'a [u8],
    pub version: WalVersion,
}

/// A page that a record changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PageReference {
    pub relation: Relation,
    pub is_main_fork: bool,
    /// This counts from the start of the fork.
    pub block: u32,
    /// Whether replay makes the page from the record alone, without reading what was there.
    pub is_replaced: bool,
}

/// What a record does to one row of a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum RowChange {
    Delete,
    Update,
}

/// The parts of a record that follow its header.
pub struct RecordBody<'a> {
    record: RecordBytes<'a>,
    pub pages: Vec<PageReference>,
    main_data: &'a [u8],
}

impl<'a> RecordBytes<'a> {
    /// The transaction or subtransaction that wrote the record, or 0.
    pub fn xid(self) -> u32 {
        u32_at(self.bytes, XID_AT)
    }

    /// Returns `None` if the body is malformed.
    pub fn body(self) -> Option<RecordBody<'a>> {
        let mut parser = BodyParser { rest: &self.bytes[HEADER_BYTES..], announced_bytes: 0, version: self.version };
        let mut pages: Vec<PageReference> = Vec::new();
        let mut main_data_bytes = 0;
        while parser.rest.len() > parser.announced_bytes + main_data_bytes {
            match parser.rest.try_get_u8().ok()? {
                XLR_BLOCK_ID_DATA_SHORT => main_data_bytes = parser.rest.try_get_u8().ok()?.into(),
                XLR_BLOCK_ID_DATA_LONG => main_data_bytes = parser.rest.try_get_u32_ne().ok()? as usize,
                XLR_BLOCK_ID_ORIGIN => parser.skip(size_of::<u16>())?,
                XLR_BLOCK_ID_TOPLEVEL_XID => parser.skip(size_of::<u32>())?,
                _block_id => pages.push(parser.take_page_reference(pages.last())?),
            }
        }
        let main_data = parser.rest.get(parser.announced_bytes..)?;
        Some(RecordBody { record: self, pages, main_data })
    }
}

impl RecordBody<'_> {
    /// Returns `None` unless the record deletes or updates a row, which is then on its first page.
    pub fn row_change(&self) -> Option<RowChange> {
        if self.record.bytes[RESOURCE_MANAGER_AT] != RM_HEAP_ID {
            return None;
        }
        match self.record.bytes[INFO_AT] & XLOG_HEAP_OPMASK {
            XLOG_HEAP_UPDATE | XLOG_HEAP_HOT_UPDATE => Some(RowChange::Update),
            XLOG_HEAP_DELETE => match *self.main_data.get(DELETE_FLAGS_AT)? {
                flags if flags & XLH_DELETE_IS_SUPER != 0 => None,
                flags if flags & XLH_DELETE_IS_PARTITION_MOVE != 0 => Some(RowChange::Update),
                _ => Some(RowChange::Delete),
            },
            _ => None,
        }
    }

    /// Whether the record tells a standby of every running transaction, so that it can take queries from here on.
    pub fn lets_standby_open(&self) -> bool {
        match (self.record.bytes[RESOURCE_MANAGER_AT], self.record.bytes[INFO_AT] & XLR_RMGR_INFO_MASK) {
            (RM_XLOG_ID, XLOG_CHECKPOINT_SHUTDOWN) => true,
            (RM_STANDBY_ID, XLOG_RUNNING_XACTS) => self.main_data.get(SUBXID_OVERFLOW_AT) == Some(&0),
            _ => false,
        }
    }

    /// Returns the transactions of which the record says that they hold an exclusive lock on a system catalog.
    pub fn catalog_lockers(&self) -> Vec<u32> {
        let kind = (self.record.bytes[RESOURCE_MANAGER_AT], self.record.bytes[INFO_AT] & XLR_RMGR_INFO_MASK);
        if kind != (RM_STANDBY_ID, XLOG_STANDBY_LOCK) {
            return Vec::new();
        }
        // The locks follow their count.
        let locks = self.main_data.get(size_of::<u32>()..).unwrap_or_default().chunks_exact(STANDBY_LOCK_BYTES);
        let on_catalogs = locks.filter(|lock| u32_at(lock, LOCKED_RELATION_AT) < FIRST_NORMAL_OBJECT_ID);
        on_catalogs.map(|lock| u32_at(lock, 0)).collect()
    }

    /// The record must be one that ends a transaction. Returns `None` if it is malformed.
    pub fn transaction_lists(&self) -> Option<TransactionLists> {
        TransactionLists::parse(self.record.bytes[INFO_AT], self.main_data, self.record.version)
    }
}

struct BodyParser<'a> {
    rest: &'a [u8],
    /// How much data the pages so far have announced.
    announced_bytes: usize,
    version: WalVersion,
}

impl BodyParser<'_> {
    fn skip(&mut self, bytes: usize) -> Option<()> {
        self.rest.split_off(..bytes).map(drop)
    }

    /// Takes an `XLogRecordBlockHeader` without its ID. It may say that the relation is that of the `previous` one.
    fn take_page_reference(&mut self, previous: Option<&PageReference>) -> Option<PageReference> {
        let flags = self.rest.try_get_u8().ok()?;
        self.announced_bytes += usize::from(self.rest.try_get_u16_ne().ok()?);
        if flags & BKPBLOCK_HAS_IMAGE != 0 {
            self.take_image_header()?;
        }
        let relation = if flags & BKPBLOCK_SAME_REL != 0 {
            previous?.relation
        } else {
            Relation::from_wal(self.rest.split_off(..Relation::WAL_BYTES)?)
        };
        Some(PageReference {
            relation,
            is_main_fork: flags & BKPBLOCK_FORK_MASK == MAIN_FORKNUM,
            block: self.rest.try_get_u32_ne().ok()?,
            is_replaced: flags & (BKPBLOCK_HAS_IMAGE | BKPBLOCK_WILL_INIT) != 0,
        })
    }

    /// An image's header has its length, where its hole starts, and flags. If it is compressed, the hole's length follows.
    fn take_image_header(&mut self) -> Option<()> {
        self.announced_bytes += usize::from(self.rest.try_get_u16_ne().ok()?);
        self.skip(size_of::<u16>())?;
        let flags = self.rest.try_get_u8().ok()?;
        let compression_flags = if self.version >= WalVersion::POSTGRES_15 { 0x1C } else { 0x02 };
        if flags & BKPIMAGE_HAS_HOLE != 0 && flags & compression_flags != 0 {
            self.skip(size_of::<u16>())?;
        }
        Some(())
    }
}
