//! The lists in a record that ends a transaction. Layouts follow `xl_xact_commit` and `xl_xact_abort` in
//! `access/xact.h`: a time, a word of flags, and then one part for each flag that is set.

use bytes::Buf;

use super::version::WalVersion;
use crate::postgres::on_disk::fields::u32_at;
use crate::postgres::on_disk::relation::Relation;

/// This bit of the record's info byte says that the word of flags is there.
const XLOG_XACT_HAS_INFO: u8 = 0x80;
const XACT_XINFO_HAS_DBINFO: u32 = 1 << 0;
const XACT_XINFO_HAS_SUBXACTS: u32 = 1 << 1;
const XACT_XINFO_HAS_RELFILELOCATORS: u32 = 1 << 2;
const XACT_XINFO_HAS_INVALS: u32 = 1 << 3;
const XACT_XINFO_HAS_TWOPHASE: u32 = 1 << 4;
const XACT_XINFO_HAS_DROPPED_STATS: u32 = 1 << 8;

const DATABASE_INFO_BYTES: usize = 8;
// These describe `SharedInvalRelcacheMsg` in `storage/sinval.h`.
const INVALIDATION_BYTES: usize = 16;
const SHAREDINVALRELCACHE_ID: i8 = -2;
const INVALIDATED_RELATION_AT: usize = 8;

/// What a commit or an abort lists.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct TransactionLists {
    /// The subtransactions that end with it. Those that were rolled back earlier are not among them.
    pub subtransactions: Vec<u32>,
    /// The relations whose files go. After a commit, those are the ones that were dropped, truncated or rewritten.
    pub removed_files: Vec<Relation>,
    /// The OIDs of the relations whose definitions it touched.
    pub touched_relations: Vec<u32>,
    /// The transaction's ID, if it was a prepared one.
    pub prepared_xid: Option<u32>,
}

impl TransactionLists {
    /// Parses the record's main `data`, given the `info` byte of its header. Returns `None` if it is malformed.
    pub fn parse(info: u8, data: &[u8], version: WalVersion) -> Option<Self> {
        let mut rest = data.get(size_of::<i64>()..)?;
        let flags = if info & XLOG_XACT_HAS_INFO != 0 { rest.try_get_u32_ne().ok()? } else { 0 };
        let has = |flag: u32| flags & flag != 0;
        let mut lists = Self::default();
        if has(XACT_XINFO_HAS_DBINFO) {
            rest.split_off(..DATABASE_INFO_BYTES)?;
        }
        if has(XACT_XINFO_HAS_SUBXACTS) {
            lists.subtransactions = take_list(&mut rest, size_of::<u32>())?.map(|xid| u32_at(xid, 0)).collect();
        }
        if has(XACT_XINFO_HAS_RELFILELOCATORS) {
            lists.removed_files = take_list(&mut rest, Relation::WAL_BYTES)?.map(Relation::from_wal).collect();
        }
        if has(XACT_XINFO_HAS_DROPPED_STATS) {
            let statistics_key_bytes = if version >= WalVersion::POSTGRES_18 { 16 } else { 12 };
            take_list(&mut rest, statistics_key_bytes).map(drop)?;
        }
        if has(XACT_XINFO_HAS_INVALS) {
            let messages = take_list(&mut rest, INVALIDATION_BYTES)?;
            let of_relations = messages.filter(|message| message[0] as i8 == SHAREDINVALRELCACHE_ID);
            lists.touched_relations = of_relations.map(|message| u32_at(message, INVALIDATED_RELATION_AT)).collect();
        }
        if has(XACT_XINFO_HAS_TWOPHASE) {
            lists.prepared_xid = Some(rest.try_get_u32_ne().ok()?);
        }
        Some(lists)
    }
}

/// Takes a count, and that many items, off the front of `rest`.
fn take_list<'a>(rest: &mut &'a [u8], item_bytes: usize) -> Option<impl Iterator<Item = &'a [u8]> + use<'a>> {
    let count = rest.try_get_u32_ne().ok()? as usize;
    let items = rest.split_off(..count.checked_mul(item_bytes)?)?;
    Some(items.chunks_exact(item_bytes))
}
