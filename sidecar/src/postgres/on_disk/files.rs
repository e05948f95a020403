//! Which files of a data directory belong in a backup. The rules are those of PostgreSQL's `backup/basebackup.c`.
//!
//! Every path here is relative to the data directory, whose own path is empty.

use super::relation;
use crate::host::io::dir::Names;

/// These are kept as empty directories, even where they are links, since the server rebuilds their contents.
const EMPTIED_DIRS: &[&str] =
    &["pg_dynshmem", "pg_notify", "pg_replslot", "pg_serial", "pg_snapshots", "pg_stat_tmp", "pg_subtrans", "pg_wal"];
const OMITTED_NAMES: &[&str] = &[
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
const ESSENTIAL_NAMES: &[&str] = &[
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

/// How much of a file or a directory goes into a backup.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BackupInclusion {
    Copy,
    Omit,
    /// The directory is recorded, and its contents are not.
    EmptyDirectory,
}

/// Decides what a backup of a running cluster does with `name` in the directory `parent`.
///
/// `siblings` are the names of all that is in `parent`.
pub fn inclusion_in_online_backup(parent: &[u8], name: &[u8], siblings: &Names) -> BackupInclusion {
    // PostgreSQL's own names are ASCII, so no rule applies to one that is not even UTF-8.
    let Ok(name) = std::str::from_utf8(name) else {
        return BackupInclusion::Copy;
    };
    // The control file is stored separately, after everything else.
    let is_control_file = parent == b"global" && name == "pg_control";
    if is_omitted_everywhere(name) || is_control_file || relation::is_discarded_by_recovery(parent, name, siblings) {
        return BackupInclusion::Omit;
    }
    if parent.is_empty() && EMPTIED_DIRS.contains(&name) {
        return BackupInclusion::EmptyDirectory;
    }
    BackupInclusion::Copy
}

fn is_omitted_everywhere(name: &str) -> bool {
    OMITTED_NAMES.contains(&name) || OMITTED_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

/// Whether the path lies in a part of the data directory that a restored cluster cannot do without.
pub fn is_essential(path: &[u8]) -> bool {
    let top_name = first_component(path);
    ESSENTIAL_NAMES.iter().any(|name| name.as_bytes() == top_name)
}

/// Whether the server renames files of another length over those in `parent`, while WAL does not say so.
///
/// It does that to `postgresql.auto.conf` and to `pg_logical/replorigin_checkpoint`.
pub fn may_be_replaced(parent: &[u8]) -> bool {
    matches!(parent, b"" | b"pg_logical")
}

/// Returns the subdirectories that an emptied `pg_wal` needs.
pub fn wal_subdirectories(major_version: u32) -> &'static [&'static str] {
    if major_version >= 17 { &["archive_status", "summaries"] } else { &["archive_status"] }
}

/// Returns the name of this cluster's directory inside a tablespace, which other major versions may share.
pub fn tablespace_version_dir(major_version: u32, catalog_version: u32) -> String {
    format!("PG_{major_version}_{catalog_version}")
}

/// Returns the OID of the tablespace that a path under `pg_tblspc` lies in.
pub fn tablespace_of(path: &[u8]) -> Option<u32> {
    let oid = first_component(path.strip_prefix(b"pg_tblspc/")?);
    std::str::from_utf8(oid).ok()?.parse().ok()
}

fn first_component(path: &[u8]) -> &[u8] {
    path.split(|byte| *byte == b'/').next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::BackupInclusion::*;
    use super::*;
    use crate::host::io::dir::Root;

    #[test]
    fn files_are_treated_by_name_and_place() {
        let dir = tempfile::tempdir().unwrap();
        // Its init fork makes relation 77 an unlogged one.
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
            let inclusion = inclusion_in_online_backup(parent.as_bytes(), name.as_bytes(), &siblings);
            assert_eq!(inclusion, expected, "{parent}/{name}");
        }
    }
}
