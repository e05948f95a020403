//! Guessing the names of a cluster's superusers from its files, since there is no asking a server without one.
//!
//! Every version of every row of `pg_authid` counts, dead or alive, so a name is only worth trying. Layouts follow
//! `cache/relmapper.c`, `storage/bufpage.h`, `access/htup_details.h` and `catalog/pg_authid.h`.

use super::fields::{u16_at, u32_at};

/// The file that says where the shared catalogs are stored.
pub const SHARED_MAP_PATH: &str = "global/pg_filenode.map";
const PG_AUTHID_OID: u32 = 1260;
const BOOTSTRAP_SUPERUSER_OID: u32 = 10;

/// The map has a magic number and a count, and then pairs of an OID and a file's number.
const MAP_PAIRS_AT: usize = 8;
const PAGE_LOWER_AT: usize = 12;
const LINE_POINTERS_AT: usize = 24;
const LP_NORMAL: u32 = 1;
const TUPLE_DATA_OFFSET_AT: usize = 22;
// These are offsets in a row's data.
const NAME_AT: usize = 4;
const IS_SUPERUSER_AT: usize = 68;
const CAN_LOG_IN_AT: usize = 72;

/// Returns the path of `pg_authid`, given the contents of the file at [`SHARED_MAP_PATH`].
pub fn roles_path(shared_map: &[u8]) -> Option<String> {
    let mut pairs = shared_map.get(MAP_PAIRS_AT..)?.chunks_exact(2 * size_of::<u32>());
    let pair = pairs.find(|pair| u32_at(pair, 0) == PG_AUTHID_OID)?;
    Some(format!("global/{}", u32_at(pair, size_of::<u32>())))
}

/// Returns each name under which a superuser could once log in. Those of the role that `initdb` made come first.
pub fn candidates(roles: &[u8], block_bytes: usize) -> Vec<String> {
    let mut rows: Vec<&[u8]> = roles.chunks_exact(block_bytes).flat_map(rows_of).collect();
    rows.retain(|row| row.len() > CAN_LOG_IN_AT && row[IS_SUPERUSER_AT] != 0 && row[CAN_LOG_IN_AT] != 0);
    rows.sort_by_key(|row| u32_at(row, 0) != BOOTSTRAP_SUPERUSER_OID);
    let mut names = Vec::new();
    for row in rows {
        let name = row[NAME_AT..IS_SUPERUSER_AT].split(|byte| *byte == 0).next().unwrap_or_default();
        let name = String::from_utf8_lossy(name).into_owned();
        if !names.contains(&name) {
            names.push(name);
        }
    }
    names
}

/// The data of each row on a page. A line pointer has 15 bits of offset, 2 of state and 15 of length.
fn rows_of(page: &[u8]) -> impl Iterator<Item = &[u8]> {
    let line_pointers = page.get(LINE_POINTERS_AT..usize::from(u16_at(page, PAGE_LOWER_AT))).unwrap_or_default();
    let line_pointers = line_pointers.chunks_exact(size_of::<u32>()).map(|pointer| u32_at(pointer, 0));
    line_pointers.filter(|pointer| (pointer >> 15) & 3 == LP_NORMAL).filter_map(|pointer| {
        let tuple = page.get((pointer & 0x7FFF) as usize..)?.get(..(pointer >> 17) as usize)?;
        tuple.get(usize::from(*tuple.get(TUPLE_DATA_OFFSET_AT)?)..)
    })
}
