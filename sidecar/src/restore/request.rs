//! What the user asks of a restore, apart from which backup and which recovery target.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use crate::postgres::on_disk::recovery_settings::{AfterReplay, ArchiveMode};
use crate::repository::format::manifest::Tablespace;

/// Where a backup is to be restored, and how.
#[derive(Default)]
pub struct RestoreRequest {
    /// The directory to restore into, as the user named it.
    pub destination: PathBuf,
    pub tablespaces: Vec<TablespaceMapping>,
    /// Each tablespace without a mapping goes to a directory under this one, named by its OID.
    pub tablespaces_under: Option<PathBuf>,
    pub tablespace_links: TablespaceLinks,
    /// How many downloads may run at once.
    pub downloads: u32,
    pub mode: RestoreMode,
    /// Paths that a delta restore must not delete, such as the key file.
    pub protected_paths: Vec<PathBuf>,
    /// Whether only to say what would be fetched and written.
    pub dry_run: bool,
    pub check_space: bool,
    /// Whether the destination lies on a Kubernetes node's own disk, of which some must stay free.
    pub spares_node_disk: bool,
    pub startup_mode: StartupMode,
    pub primary_conninfo: Option<String>,
    pub archive_mode: ArchiveMode,
    /// See [`WalDelivery`].
    pub fetch_command: Option<Vec<String>>,
}

/// What a restore does about files that the destination already holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RestoreMode {
    /// There must be none, except those of a restore that did not finish.
    #[default]
    Fresh,
    /// Pages that match the backup are kept, and what the backup lacks is deleted.
    Delta,
}

/// What the restored cluster is set up to do when PostgreSQL starts on it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StartupMode {
    /// It recovers to its target and becomes a primary.
    #[default]
    Promote,
    /// It recovers to its target and waits there, open for reading, until it is told to become a primary.
    Pause,
    /// It recovers and then follows a primary.
    Standby,
    /// Its settings stay as they were, and recovery is left to the user.
    Bare,
}

/// Where the links in `pg_tblspc` lead.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TablespaceLinks {
    /// To the directories that the restore writes the tablespaces to.
    #[default]
    ToRestoredDirectories,
    /// To the source's paths, where the server will have those directories mounted.
    ToOriginalLocations,
}

/// How the archived WAL gets to PostgreSQL's recovery.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WalDelivery<'a> {
    /// The restore writes all of it into `pg_wal`.
    Staged,
    /// Recovery fetches it as it goes, by running this `tiptoe wal fetch` with further options.
    Fetched { command: &'a [String] },
}

impl StartupMode {
    /// What PostgreSQL is to do once it has replayed the restore's WAL.
    pub fn after_replay(self) -> AfterReplay {
        match self {
            Self::Promote | Self::Bare => AfterReplay::Promote,
            Self::Pause => AfterReplay::Pause,
            Self::Standby => AfterReplay::StayStandby,
        }
    }
}

impl RestoreRequest {
    pub fn wal_delivery(&self) -> WalDelivery<'_> {
        match &self.fetch_command {
            Some(command) => WalDelivery::Fetched { command },
            None => WalDelivery::Staged,
        }
    }
}

/// `OLD=NEW`, where `OLD` is a tablespace's original location or its OID, and `NEW` is where it is to go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TablespaceMapping(String);

impl FromStr for TablespaceMapping {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if !text.contains('=') || text.starts_with('=') || text.ends_with('=') {
            return Err("write OLD=NEW, such as /mnt/fast=/mnt/restored-fast");
        }
        Ok(Self(text.to_owned()))
    }
}

impl TablespaceMapping {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Where this mapping sends `tablespace`, or `None` if it is about another.
    pub fn new_location(&self, tablespace: &Tablespace) -> Option<&Path> {
        // Either path may itself hold `=`, so each one is tried as the divider.
        for (divider, _) in self.0.match_indices('=') {
            let old = &self.0[..divider];
            if Path::new(old) == Path::new(&tablespace.location) || old == tablespace.oid.to_string() {
                return Some(Path::new(&self.0[divider + 1..]));
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mapping_names_a_tablespace_by_its_location_or_its_oid() {
        let tablespace = Tablespace { oid: 16384, location: "/mnt/a=b".into() };
        for (text, expected) in [
            ("16384=/new", Some("/new")),
            ("/mnt/a=b=/new=er", Some("/new=er")),
            ("/mnt/a=b/=/new", Some("/new")),
            ("/mnt/a=/new", None),
            ("16385=/new", None),
        ] {
            let mapping: TablespaceMapping = text.parse().unwrap();
            assert_eq!(mapping.new_location(&tablespace), expected.map(Path::new), "{text}");
        }
    }
}
