//! Which files of a data directory belong in a backup. The rules are those of PostgreSQL's
//! `backup/basebackup.c`.

use crate::host::io::dir::Names;

/// Kept as empty directories, even where they are links: the server rebuilds their contents.
const EMPTIED: &[&str] =
    &["pg_dynshmem", "pg_notify", "pg_replslot", "pg_serial", "pg_snapshots", "pg_stat_tmp", "pg_subtrans", "pg_wal"];
const OMITTED: &[&str] = &[
    ".DS_Store",
    "backup_label",
    "backup_manifest",
    "current_logfiles.tmp",
    "postgresql.auto.conf.tmp",
    "postmaster.opts",
    "postmaster.pid",
    "tablespace_map",
];
const OMITTED_PREFIXES: &[&str] = &["pg_internal.init", "pgsql_tmp"];
/// A restored cluster cannot do without what lies under these.
const ESSENTIAL: &[&str] = &[
    "PG_VERSION",
    "base",
    "global",
    "pg_commit_ts",
    "pg_logical",
    "pg_multixact",
    "pg_tblspc",
    "pg_twophase",
    "pg_xact",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Treatment {
    Copy,
    Omit,
    EmptyDirectory,
}

/// What a backup of a running cluster does with `name` in the directory at the relative path `parent`.
pub fn treatment(parent: &[u8], name: &[u8], siblings: &Names) -> Treatment {
    let Ok(name) = std::str::from_utf8(name) else { return Treatment::Copy };
    let omitted = OMITTED.contains(&name)
        || OMITTED_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        // Stored separately, after everything else.
        || (parent == b"global" && name == "pg_control")
        || (is_database_dir(parent) && (is_temporary(name) || is_unlogged_data(name, siblings)));
    match () {
        () if omitted => Treatment::Omit,
        () if parent.is_empty() && EMPTIED.contains(&name) => Treatment::EmptyDirectory,
        () => Treatment::Copy,
    }
}

pub fn is_essential(path: &[u8]) -> bool {
    let top = path.split(|byte| *byte == b'/').next().unwrap_or_default();
    ESSENTIAL.iter().any(|name| name.as_bytes() == top)
}

/// The subdirectories that an emptied `pg_wal` needs.
pub fn wal_subdirectories(major_version: u32) -> &'static [&'static str] {
    if major_version >= 17 { &["archive_status", "summaries"] } else { &["archive_status"] }
}

/// This cluster's directory inside a tablespace, which other major versions may share.
pub fn tablespace_version_dir(major_version: u32, catalog_version: u32) -> String {
    format!("PG_{major_version}_{catalog_version}")
}

/// The OID of the tablespace that a path lies in.
pub fn tablespace_of(path: &[u8]) -> Option<u32> {
    std::str::from_utf8(path.strip_prefix(b"pg_tblspc/")?.split(|byte| *byte == b'/').next()?).ok()?.parse().ok()
}

/// The segment number of a relation file whose pages carry checksums.
///
/// The free space map is left out: it is not fully logged, and the server zeroes its bad pages.
pub fn checksummed_segment(parent: &[u8], name: &[u8]) -> Option<u32> {
    let file = RelationFile::parse(std::str::from_utf8(name).ok()?)?;
    ((parent == b"global" || is_database_dir(parent)) && file.fork != "fsm").then_some(file.segment)
}

/// `RelFileLocator` in `storage/relfilelocator.h`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Relation {
    pub tablespace: u32,
    pub database: u32,
    pub number: u32,
}

/// The relation and the segment number of a file in a main fork.
pub fn main_fork(parent: &[u8], name: &[u8]) -> Option<(Relation, u32)> {
    // `DEFAULTTABLESPACE_OID` and `GLOBALTABLESPACE_OID`.
    let (tablespace, database) = match std::str::from_utf8(parent).ok()?.split('/').collect::<Vec<_>>()[..] {
        ["base", database] => ("1663", database),
        ["global"] => ("1664", "0"),
        ["pg_tblspc", tablespace, _, database] => (tablespace, database),
        _ => return None,
    };
    let file = RelationFile::parse(std::str::from_utf8(name).ok()?).filter(|file| file.fork == "main")?;
    let (tablespace, database) = (tablespace.parse().ok()?, database.parse().ok()?);
    Some((Relation { tablespace, database, number: file.number.parse().ok()? }, file.segment))
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_database_dir(path: &[u8]) -> bool {
    let path = std::str::from_utf8(path).unwrap_or_default();
    match path.split('/').collect::<Vec<_>>()[..] {
        ["base", oid] | ["pg_tblspc", _, _, oid] => is_number(oid),
        _ => false,
    }
}

fn is_temporary(name: &str) -> bool {
    let parts = name.strip_prefix('t').and_then(|rest| rest.split_once('_'));
    parts.is_some_and(|(backend, file)| is_number(backend) && RelationFile::parse(file).is_some())
}

/// Recovery resets an unlogged relation from its init fork, so only that fork is worth keeping.
fn is_unlogged_data(name: &str, siblings: &Names) -> bool {
    RelationFile::parse(name)
        .is_some_and(|file| file.fork != "init" && siblings.contains(format!("{}_init", file.number).as_bytes()))
}

/// A name like `16384`, `16384.2` or `16384_vm`.
struct RelationFile<'a> {
    number: &'a str,
    fork: &'a str,
    segment: u32,
}

impl<'a> RelationFile<'a> {
    fn parse(name: &'a str) -> Option<Self> {
        let (stem, segment) = name.split_once('.').unwrap_or((name, "0"));
        let (number, fork) = match stem.split_once('_') {
            None => (stem, "main"),
            Some(parts @ (_, "fsm" | "vm" | "init")) => parts,
            Some(_) => return None,
        };
        (is_number(number) && is_number(segment)).then_some(Self { number, fork, segment: segment.parse().ok()? })
    }
}

/// Whether the server renames files of another length over those in `parent`, and WAL does not say so. Such are
/// `postgresql.auto.conf` and `replorigin_checkpoint`.
pub fn may_be_replaced(parent: &[u8]) -> bool {
    matches!(parent, b"" | b"pg_logical")
}

#[cfg(test)]
mod tests {
    use super::Treatment::*;
    use super::*;
    use crate::host::io::dir::Root;

    #[test]
    fn files_are_treated_by_name_and_place() {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("77_init"), "").unwrap();
        let siblings = Root::open(dir.path()).unwrap().resolve("/".as_ref()).unwrap().list().unwrap();
        for (parent, name, expected) in [
            ("base/5", "77", Omit),
            ("base/5", "77_vm.1", Omit),
            ("base/5", "77_init", Copy),
            ("base/5", "777", Copy),
            ("log", "77", Copy),
            ("pg_tblspc/9/PG_18_1/5", "t3_90.1", Omit),
            ("base/5", "t3_x", Copy),
            ("base", "pgsql_tmp", Omit),
            ("global", "pg_internal.init.4242", Omit),
            ("", "pg_replslot", EmptyDirectory),
            ("extra", "pg_replslot", Copy),
            ("", "backup_label.old", Copy),
        ] {
            assert_eq!(treatment(parent.as_bytes(), name.as_bytes(), &siblings), expected, "{parent}/{name}");
        }
    }

    #[test]
    fn only_relation_files_carry_checksums() {
        assert_eq!(checksummed_segment(b"base/5", b"16384.3"), Some(3));
        assert_eq!(checksummed_segment(b"global", b"1262_vm"), Some(0));
        for (parent, name) in [("base/5", "16384_fsm"), ("base/5", "pg_filenode.map"), ("pg_xact", "0000")] {
            assert_eq!(checksummed_segment(parent.as_bytes(), name.as_bytes()), None, "{name}");
        }
    }
}
