//! What a WAL record means for recovery. Layouts follow `access/xlogrecord.h` and `access/xact.h`.
//!
//! Only a few kinds of record matter to tiptoe, and only their first bytes. A record's *head* is its header, followed
//! by the start of its body where [`may_be_notable`] says that the body could matter.

use jiff::Timestamp;

use super::transaction::TransactionLists;
use super::version::WalVersion;
use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::capacity::CapacitySettings;
use crate::postgres::on_disk::fields::{u32_at, u64_at};

/// Each record is padded so that the next starts on a multiple of this.
pub const RECORD_ALIGN_BYTES: usize = 8;
pub(super) const HEADER_BYTES: usize = 24;
/// A head has room for the longest body that is looked at, which holds a path.
const USUAL_HEAD_BYTES: usize = HEADER_BYTES + 1100;

// These are offsets in `XLogRecord`.
pub(super) const LENGTH_AT: usize = 0;
pub(super) const XID_AT: usize = 4;
pub(super) const PREVIOUS_AT: usize = 8;
pub(super) const INFO_AT: usize = 16;
pub(super) const RESOURCE_MANAGER_AT: usize = 17;
/// The CRC covers the body, and then the header up to here.
pub(super) const CRC_AT: usize = 20;

// A resource manager is the part of the server that writes and replays a record. These are from `access/rmgrlist.h`.
const RM_XLOG_ID: u8 = 0;
const RM_XACT_ID: u8 = 1;
const RM_DBASE_ID: u8 = 4;
const RM_TBLSPC_ID: u8 = 5;

/// These bits of a header's info byte say which of its resource manager's operations the record is.
const XLR_RMGR_INFO_MASK: u8 = 0xF0;
// These operations are from `catalog/pg_control.h`.
const XLOG_SWITCH: u8 = 0x40;
const XLOG_PARAMETER_CHANGE: u8 = 0x60;
const XLOG_RESTORE_POINT: u8 = 0x70;
// This one is from `commands/tablespace.h`.
const XLOG_TBLSPC_CREATE: u8 = 0x00;
// These are from `access/xact.h`.
const XLOG_XACT_OPMASK: u8 = 0x70;
const XLOG_XACT_COMMIT: u8 = 0x00;
const XLOG_XACT_ABORT: u8 = 0x20;
const XLOG_XACT_COMMIT_PREPARED: u8 = 0x30;
const XLOG_XACT_ABORT_PREPARED: u8 = 0x40;

// Each part of a body is announced by one of these, or by the number of a block that the record changes.
pub(super) const XLR_BLOCK_ID_DATA_SHORT: u8 = 255;
pub(super) const XLR_BLOCK_ID_DATA_LONG: u8 = 254;
pub(super) const XLR_BLOCK_ID_ORIGIN: u8 = 253;
pub(super) const XLR_BLOCK_ID_TOPLEVEL_XID: u8 = 252;

/// PostgreSQL counts time from 2000-01-01, which is this long after the Unix epoch.
const POSTGRES_EPOCH_MICROS: i64 = 946_684_800_000_000;

/// A whole record that has passed its CRC.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WalRecord {
    pub start: Lsn,
    /// Where the record ends, with its padding.
    pub end: Lsn,
    /// Where the record before it starts.
    pub previous: Lsn,
    pub kind: WalRecordKind,
}

/// The kinds of record that tiptoe tells apart, each with what it needs of the body.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WalRecordKind {
    /// A transaction has committed or aborted.
    TransactionEnd {
        time: Timestamp,
        /// This is `None` if the record is malformed.
        xid: Option<u32>,
        is_commit: bool,
    },
    /// `DROP DATABASE` removes the database's files with this record, which comes before its commit.
    DropDatabase {
        xid: u32,
        oid: u32,
    },
    /// Someone has called `pg_create_restore_point`.
    RestorePoint {
        name: String,
    },
    CreateTablespace {
        oid: u32,
        /// The tablespace's directory. It is empty for a tablespace inside `pg_tblspc`.
        location: String,
        /// Where the location starts, counted from the record's start as if the record crossed no page.
        location_offset: usize,
    },
    /// The server was started with these settings.
    SettingsChanged {
        capacity: CapacitySettings,
        is_wal_level_minimal: bool,
    },
    /// The server has moved on to the next segment, and the rest of this one is padding.
    Switch,
    Other,
}

/// Whether the body of a record that starts with these bytes could matter. It could if they are too few to tell.
pub(super) fn may_be_notable(head: &[u8]) -> bool {
    let Some(&resource_manager) = head.get(RESOURCE_MANAGER_AT) else {
        return true;
    };
    match resource_manager {
        RM_XACT_ID | RM_DBASE_ID | RM_TBLSPC_ID => true,
        RM_XLOG_ID => matches!(operation(head), XLOG_PARAMETER_CHANGE | XLOG_RESTORE_POINT),
        _ => false,
    }
}

/// How much of a record that starts with these bytes, and that may be notable, its head must hold.
pub(super) fn max_head_bytes(head: &[u8]) -> usize {
    // The ID of a prepared transaction comes after lists of any length.
    let is_read_whole =
        head.get(RESOURCE_MANAGER_AT) == Some(&RM_XACT_ID) && ends_prepared_transaction(operation(head));
    if is_read_whole { usize::MAX } else { USUAL_HEAD_BYTES }
}

/// Tells what kind of record starts with `head`. One whose body is malformed counts as [`WalRecordKind::Other`].
pub(super) fn classify(head: &[u8], version: WalVersion) -> WalRecordKind {
    let kind = match (head[RESOURCE_MANAGER_AT], operation(head)) {
        (RM_XLOG_ID, XLOG_SWITCH) => Some(WalRecordKind::Switch),
        (RM_XLOG_ID, XLOG_RESTORE_POINT) => parse_restore_point(head),
        (RM_XLOG_ID, XLOG_PARAMETER_CHANGE) => parse_parameter_change(head),
        (RM_TBLSPC_ID, XLOG_TBLSPC_CREATE) => parse_create_tablespace(head),
        (RM_XACT_ID, operation) if ends_transaction(operation) => parse_transaction_end(head, version),
        (RM_DBASE_ID, operation) if drops_database(operation, version) => parse_drop_database(head),
        _ => None,
    };
    kind.unwrap_or(WalRecordKind::Other)
}

fn operation(head: &[u8]) -> u8 {
    head[INFO_AT] & XLR_RMGR_INFO_MASK
}

fn ends_transaction(operation: u8) -> bool {
    matches!(
        operation & XLOG_XACT_OPMASK,
        XLOG_XACT_COMMIT | XLOG_XACT_ABORT | XLOG_XACT_COMMIT_PREPARED | XLOG_XACT_ABORT_PREPARED
    )
}

fn ends_prepared_transaction(operation: u8) -> bool {
    matches!(operation & XLOG_XACT_OPMASK, XLOG_XACT_COMMIT_PREPARED | XLOG_XACT_ABORT_PREPARED)
}

/// `XLOG_DBASE_DROP` in `commands/dbcommands_xlog.h` has had two values.
fn drops_database(operation: u8, version: WalVersion) -> bool {
    operation == if version >= WalVersion::POSTGRES_15 { 0x20 } else { 0x10 }
}

/// `xl_dbase_drop_rec` starts with the database's OID.
fn parse_drop_database(head: &[u8]) -> Option<WalRecordKind> {
    let oid_field = main_data(head)?.get(..size_of::<u32>())?;
    Some(WalRecordKind::DropDatabase { xid: u32_at(head, XID_AT), oid: u32_at(oid_field, 0) })
}

/// `xl_restore_point` in `access/xlog_internal.h` holds a time and then the name.
fn parse_restore_point(head: &[u8]) -> Option<WalRecordKind> {
    const NAME_AT: usize = 8;
    let name = c_string_at(main_data(head)?, NAME_AT)?;
    Some(WalRecordKind::RestorePoint { name })
}

/// `xl_parameter_change` in `access/xlog_internal.h` holds the capacity settings and then `wal_level`.
fn parse_parameter_change(head: &[u8]) -> Option<WalRecordKind> {
    const WAL_LEVEL_AT: usize = 20;
    const WAL_LEVEL_MINIMAL: u32 = 0;
    let data = main_data(head)?.get(..WAL_LEVEL_AT + size_of::<u32>())?;
    Some(WalRecordKind::SettingsChanged {
        capacity: CapacitySettings::read(data),
        is_wal_level_minimal: u32_at(data, WAL_LEVEL_AT) == WAL_LEVEL_MINIMAL,
    })
}

/// `xl_tblspc_create_rec` in `commands/tablespace.h` holds the OID and then the location.
fn parse_create_tablespace(head: &[u8]) -> Option<WalRecordKind> {
    const LOCATION_AT: usize = 4;
    let data = main_data(head)?;
    let location = c_string_at(data, LOCATION_AT)?;
    let data_offset = head.len() - data.len();
    Some(WalRecordKind::CreateTablespace { oid: u32_at(data, 0), location, location_offset: data_offset + LOCATION_AT })
}

/// Both `xl_xact_commit` and `xl_xact_abort` start with the time.
fn parse_transaction_end(head: &[u8], version: WalVersion) -> Option<WalRecordKind> {
    let data = main_data(head)?;
    let time_field = data.get(..size_of::<i64>())?;
    let postgres_micros = u64_at(time_field, 0) as i64;
    let time = Timestamp::from_microsecond(postgres_micros.checked_add(POSTGRES_EPOCH_MICROS)?).ok()?;
    let xid = if ends_prepared_transaction(operation(head)) {
        TransactionLists::parse(head[INFO_AT], data, version).and_then(|lists| lists.prepared_xid)
    } else {
        Some(u32_at(head, XID_AT))
    };
    let is_commit = matches!(operation(head) & XLOG_XACT_OPMASK, XLOG_XACT_COMMIT | XLOG_XACT_COMMIT_PREPARED);
    Some(WalRecordKind::TransactionEnd { time, xid: xid.filter(|xid| *xid != 0), is_commit })
}

/// Returns the text from `offset` up to the next zero byte, or to the end. Returns `None` if `data` ends before it.
fn c_string_at(data: &[u8], offset: usize) -> Option<String> {
    let text = data.get(offset..)?.split(|byte| *byte == 0).next()?;
    Some(String::from_utf8_lossy(text).into_owned())
}

/// Returns the resource manager's own part of the body, up to the end of `head`.
///
/// Returns `None` for a record that refers to a block, which no notable record does.
fn main_data(head: &[u8]) -> Option<&[u8]> {
    let mut body = &head[HEADER_BYTES..];
    loop {
        // Each ID is followed by one field of a fixed size: a length, an origin or an XID.
        let (&id, after_id) = body.split_first()?;
        match id {
            XLR_BLOCK_ID_DATA_SHORT => return after_id.get(size_of::<u8>()..),
            XLR_BLOCK_ID_DATA_LONG => return after_id.get(size_of::<u32>()..),
            XLR_BLOCK_ID_ORIGIN => body = after_id.get(size_of::<u16>()..)?,
            XLR_BLOCK_ID_TOPLEVEL_XID => body = after_id.get(size_of::<u32>()..)?,
            _ => return None,
        }
    }
}
