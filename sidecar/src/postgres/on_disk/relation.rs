//! Telling from a file's path which table or index it belongs to.
//!
//! PostgreSQL calls both a relation. A relation has up to four forks, of which the main one holds its rows, and each
//! fork is cut into numbered files, its segments. In every function, `parent` is the path of the file's directory
//! relative to the data directory.

use super::fields::u32_at;
use crate::host::io::dir::Names;

// These are from `catalog/pg_tablespace.dat`.
const DEFAULT_TABLESPACE_OID: u32 = 1663;
const GLOBAL_TABLESPACE_OID: u32 = 1664;
/// All that `initdb` makes has a lower OID than this, which is `FirstNormalObjectId` in `access/transam.h`.
pub const FIRST_USER_OID: u32 = 16384;

/// Identifies a relation's files, as `RelFileLocator` in `storage/relfilelocator.h` does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Relation {
    pub tablespace: u32,
    /// This is 0 for a catalog that all databases share.
    pub database: u32,
    /// The number that the names of its files start with.
    pub number: u32,
}

impl Relation {
    /// How long it is in a WAL record.
    pub const WAL_BYTES: usize = 12;

    pub fn from_wal(bytes: &[u8]) -> Self {
        Self { tablespace: u32_at(bytes, 0), database: u32_at(bytes, 4), number: u32_at(bytes, 8) }
    }

    /// The path of its first file. `version_dir` is the name of the cluster's directory inside a tablespace.
    pub fn path(self, version_dir: &str) -> String {
        let Self { tablespace, database, number } = self;
        match tablespace {
            GLOBAL_TABLESPACE_OID => format!("global/{number}"),
            DEFAULT_TABLESPACE_OID => format!("base/{database}/{number}"),
            _ => format!("pg_tblspc/{tablespace}/{version_dir}/{database}/{number}"),
        }
    }
}

/// Returns the number of the relation that a file of any fork belongs to, and `None` for any other file.
pub fn number_of_file(parent: &[u8], name: &[u8]) -> Option<u32> {
    let file = RelationFileName::parse(std::str::from_utf8(name).ok()?)?;
    let holds_relations = parent == b"global" || is_database_dir(parent);
    file.number.parse().ok().filter(|_| holds_relations)
}

/// One file of a relation's main fork.
pub struct MainForkFile {
    pub relation: Relation,
    /// The file's place within the fork, counted from 0.
    pub segment: u32,
}

impl MainForkFile {
    /// Returns `None` for any other kind of file.
    pub fn identify(parent: &[u8], name: &[u8]) -> Option<Self> {
        let components: Vec<&str> = std::str::from_utf8(parent).ok()?.split('/').collect();
        let file = RelationFileName::parse(std::str::from_utf8(name).ok()?)?;
        if file.fork != RelationFork::Main {
            return None;
        }
        let number = file.number.parse().ok()?;
        let relation = match components[..] {
            ["global"] => Relation { tablespace: GLOBAL_TABLESPACE_OID, database: 0, number },
            ["base", database] => {
                Relation { tablespace: DEFAULT_TABLESPACE_OID, database: database.parse().ok()?, number }
            }
            ["pg_tblspc", tablespace, _version_dir, database] => {
                Relation { tablespace: tablespace.parse().ok()?, database: database.parse().ok()?, number }
            }
            _ => return None,
        };
        Some(Self { relation, segment: file.segment })
    }
}

/// Returns the segment number of a relation file whose pages carry checksums, and `None` for any other file.
///
/// The free space map is left out: it is not fully logged, and the server zeroes its bad pages.
pub fn checksummed_segment(parent: &[u8], name: &[u8]) -> Option<u32> {
    let file = RelationFileName::parse(std::str::from_utf8(name).ok()?)?;
    let holds_relations = parent == b"global" || is_database_dir(parent);
    (holds_relations && file.fork != RelationFork::FreeSpaceMap).then_some(file.segment)
}

/// Whether recovery would throw the file away, since it belongs to a temporary or an unlogged relation.
///
/// `siblings` are the names of all that is in `parent`.
pub(super) fn is_discarded_by_recovery(parent: &[u8], name: &str, siblings: &Names) -> bool {
    is_database_dir(parent) && (is_temporary(name) || is_unlogged_data(name, siblings))
}

/// Whether the directory holds one database's relations, in the default tablespace or in another.
fn is_database_dir(path: &[u8]) -> bool {
    let components: Vec<&str> = std::str::from_utf8(path).unwrap_or_default().split('/').collect();
    match components[..] {
        ["base", database] | ["pg_tblspc", _, _, database] => is_number(database),
        _ => false,
    }
}

/// A temporary relation's file is named like `t3_16384`, where 3 stands for the session that owns it.
fn is_temporary(name: &str) -> bool {
    let Some((backend, file_name)) = name.strip_prefix('t').and_then(|rest| rest.split_once('_')) else {
        return false;
    };
    is_number(backend) && RelationFileName::parse(file_name).is_some()
}

/// Only an unlogged relation has an init fork. Recovery resets the relation from it, so no other is worth keeping.
fn is_unlogged_data(name: &str, siblings: &Names) -> bool {
    let Some(file) = RelationFileName::parse(name) else {
        return false;
    };
    file.fork != RelationFork::Init && siblings.contains(format!("{}_init", file.number).as_bytes())
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// `ForkNumber` in `common/relpath.h`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum RelationFork {
    Main,
    FreeSpaceMap,
    VisibilityMap,
    Init,
}

/// The parts of a name like `16384`, `16384.2` or `16384_vm`.
struct RelationFileName<'a> {
    number: &'a str,
    fork: RelationFork,
    segment: u32,
}

impl<'a> RelationFileName<'a> {
    fn parse(name: &'a str) -> Option<Self> {
        let (stem, segment) = name.split_once('.').unwrap_or((name, "0"));
        let (number, fork) = match stem.split_once('_') {
            None => (stem, RelationFork::Main),
            Some((number, "fsm")) => (number, RelationFork::FreeSpaceMap),
            Some((number, "vm")) => (number, RelationFork::VisibilityMap),
            Some((number, "init")) => (number, RelationFork::Init),
            Some(_) => return None,
        };
        if !is_number(number) || !is_number(segment) {
            return None;
        }
        Some(Self { number, fork, segment: segment.parse().ok()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_relation_files_carry_checksums() {
        assert_eq!(checksummed_segment(b"base/5", b"16384.3"), Some(3));
        assert_eq!(checksummed_segment(b"global", b"1262_vm"), Some(0));
        for (parent, name) in [("base/5", "16384_fsm"), ("base/5", "pg_filenode.map"), ("pg_xact", "0000")] {
            assert_eq!(checksummed_segment(parent.as_bytes(), name.as_bytes()), None, "{name}");
        }
    }

    #[test]
    fn a_main_fork_is_identified_in_every_kind_of_tablespace() {
        let directories = [("base/5", 1663, 5), ("global", 1664, 0), ("pg_tblspc/9/PG_18_1/5", 9, 5)];
        for (parent, tablespace, database) in directories {
            let file = MainForkFile::identify(parent.as_bytes(), b"77.2").unwrap();
            assert_eq!(file.relation, Relation { tablespace, database, number: 77 });
            assert_eq!(file.segment, 2);
            assert!(MainForkFile::identify(parent.as_bytes(), b"77_vm").is_none());
        }
        assert!(MainForkFile::identify(b"pg_xact", b"0000").is_none());
    }
}
