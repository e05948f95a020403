//! What a WAL record means for recovery. Layouts follow `access/xlogrecord.h` and `access/xact.h`.

use jiff::Timestamp;

use super::control::Capacity;
use crate::postgres::lsn::Lsn;
use crate::postgres::{u32_at, u64_at};

pub(crate) const HEADER_BYTES: usize = 24;
/// A header and the longest body that is looked at, which holds a path.
pub(crate) const HEAD_BYTES: usize = HEADER_BYTES + 1100;
const RM_XLOG_ID: u8 = 0;
const RM_XACT_ID: u8 = 1;
const RM_TBLSPC_ID: u8 = 5;
/// 2000-01-01, where PostgreSQL's time begins.
const EPOCH_MICROS: i64 = 946_684_800_000_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Meaning {
    /// A commit or an abort. A prepared transaction's has no XID in its header.
    TransactionEnd {
        time: Timestamp,
        xid: Option<u32>,
    },
    RestorePoint {
        name: String,
    },
    CreateTablespace {
        oid: u32,
        location: String,
        /// Where the location starts, counted from the record's start as if it crossed no page.
        location_offset: usize,
    },
    /// The server was started with these.
    SettingsChanged {
        capacity: Capacity,
        is_wal_level_minimal: bool,
    },
    /// The rest of the segment is padding.
    Switch,
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WalRecord {
    pub start: Lsn,
    /// With its padding.
    pub end: Lsn,
    /// Where the record before it starts.
    pub previous: Lsn,
    pub meaning: Meaning,
}

/// Whether the body of a record that starts with these bytes could matter.
pub(crate) fn may_matter(head: &[u8]) -> bool {
    head.get(16..18).is_none_or(|kind| matches!(kind, [_, RM_XACT_ID | RM_TBLSPC_ID] | [0x60..0x80, RM_XLOG_ID]))
}

/// `head` is the header, and the start of the body where that may matter.
pub(crate) fn meaning(head: &[u8]) -> Meaning {
    let text = |skip: usize| {
        let bytes = main_data(head)?.get(skip..)?.split(|byte| *byte == 0).next()?;
        Some(String::from_utf8_lossy(bytes).into_owned())
    };
    let known = match (head[17], head[16] & 0xF0) {
        (RM_XLOG_ID, 0x40) => Some(Meaning::Switch),
        (RM_XLOG_ID, 0x70) => text(8).map(|name| Meaning::RestorePoint { name }),
        // `xl_parameter_change` in `access/xlog_internal.h`.
        (RM_XLOG_ID, 0x60) => main_data(head).filter(|data| data.len() >= 24).map(|data| Meaning::SettingsChanged {
            capacity: Capacity::read(data),
            is_wal_level_minimal: u32_at(data, 20) == 0,
        }),
        (RM_TBLSPC_ID, 0x00) => text(4).zip(main_data(head)).map(|(location, data)| Meaning::CreateTablespace {
            oid: u32_at(data, 0),
            location,
            location_offset: head.len() - data.len() + 4,
        }),
        (RM_XACT_ID, info) if matches!(info & 0x70, 0x00 | 0x20 | 0x30 | 0x40) => {
            let micros = main_data(head).filter(|data| data.len() >= 8).map(|data| u64_at(data, 0) as i64);
            let time = micros.and_then(|it| Timestamp::from_microsecond(it.checked_add(EPOCH_MICROS)?).ok());
            time.map(|time| Meaning::TransactionEnd { time, xid: Some(u32_at(head, 4)).filter(|xid| *xid != 0) })
        }
        _ => None,
    };
    known.unwrap_or(Meaning::Other)
}

/// Of a record that refers to no block.
fn main_data(head: &[u8]) -> Option<&[u8]> {
    let mut body = &head[HEADER_BYTES..];
    loop {
        match body.first()? {
            // `XLR_BLOCK_ID_DATA_SHORT`, `_DATA_LONG`, `_ORIGIN` and `_TOPLEVEL_XID`.
            255 => return body.get(2..),
            254 => return body.get(5..),
            253 => body = body.get(3..)?,
            252 => body = body.get(5..)?,
            _ => return None,
        }
    }
}
