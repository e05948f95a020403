//! The command line of `tiptoe restore`. A *cluster* is PostgreSQL's, and is named by its system identifier.

use jiff::Timestamp;

use super::choices::ArchiveMode;
use super::command_line::{Argument, CommandLine, Invocation};
use super::options::{OutputOptions, RepositoryOptions};

/// Writes a data directory on which PostgreSQL recovers, by default to the latest point that the repository holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RestoreInvocation {
    /// The data directory to write.
    pub target_directory: String,
    pub tablespaces: Vec<TablespaceMapping>,
    /// Every tablespace that has no mapping goes in a directory of its own under this one.
    pub tablespaces_under: Option<String>,
    /// Whether to link to the tablespaces' original locations, where the server will have their volumes mounted.
    pub keep_tablespace_links: bool,
    /// Whether to keep the pages that the directory already holds, and delete what the backup lacks.
    pub delta: bool,
    /// Whether the directory lies on a node's own disk, of which some must stay free.
    pub spares_node_disk: bool,

    /// The backup to start from. With no recovery target, recovery stops at its end.
    pub backup_id: Option<String>,
    pub cluster: Option<String>,
    /// The timeline's number, or its ID where two have the same number.
    pub timeline: Option<String>,
    pub recovery_target: Option<RecoveryTarget>,
    /// Whether PostgreSQL is to wait at the target, open for reading, instead of being promoted.
    pub pauses_at_target: bool,

    pub archive_mode: Option<ArchiveMode>,
    /// `Some` makes the copy a standby, which cannot have a recovery target.
    pub standby: Option<StandbyOptions>,

    pub repository: RepositoryOptions,
    pub output: OutputOptions,
}

/// Where to write one of the backup's tablespaces.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TablespaceMapping {
    /// The tablespace's location as the source saw it, or its OID.
    pub original_location: String,
    pub directory: String,
}

/// Where recovery stops. Where `exclusive` is set, it stops just before that point.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RecoveryTarget {
    /// Recovery replays all that was committed by then.
    Time(Timestamp),
    /// Recovery replays every record that starts at or before a position, such as `16/B374D848`.
    Lsn { lsn: String, exclusive: bool },
    /// Recovery replays up to the latest `pg_create_restore_point()` of that name.
    RestorePoint { name: String, exclusive: bool },
    /// Recovery replays up to the end of that transaction.
    Transaction { xid: u64, exclusive: bool },
}

/// How a restored standby goes on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StandbyOptions {
    pub primary_conninfo: Option<String>,
}

impl Invocation for RestoreInvocation {
    fn arguments(&self) -> Vec<Argument> {
        let mut line = CommandLine::new(&["restore"]);
        for TablespaceMapping { original_location, directory } in &self.tablespaces {
            line.value("tablespace", format_args!("{original_location}={directory}"));
        }
        line.optional("tablespaces-under", self.tablespaces_under.as_ref());
        line.switch("keep-tablespace-links", self.keep_tablespace_links);
        line.switch("delta", self.delta);
        line.switch("spare-node-disk", self.spares_node_disk);

        line.optional("backup", self.backup_id.as_ref());
        line.optional("cluster", self.cluster.as_ref());
        line.optional("timeline", self.timeline.as_ref());
        if let Some(target) = &self.recovery_target {
            target.add_to(&mut line);
        }

        line.optional("target-action", self.pauses_at_target.then_some("pause"));

        line.choice("archive-mode", self.archive_mode);
        line.switch("standby", self.standby.is_some());
        if let Some(standby) = &self.standby {
            line.optional("primary-conninfo", standby.primary_conninfo.as_ref());
        }

        self.repository.add_to(&mut line);
        self.output.add_to(&mut line);
        line.finish(Some(&self.target_directory))
    }
}

impl RecoveryTarget {
    pub(super) fn add_to(&self, line: &mut CommandLine) {
        match self {
            Self::Time(time) => line.value("target-time", time),
            Self::Lsn { lsn, .. } => line.value("target-lsn", lsn),
            Self::RestorePoint { name, .. } => line.value("target-name", name),
            Self::Transaction { xid, .. } => line.value("target-xid", xid),
        }
        line.switch("exclusive", self.is_exclusive());
    }

    fn is_exclusive(&self) -> bool {
        match self {
            Self::Time(_) => false,
            Self::Lsn { exclusive, .. }
            | Self::RestorePoint { exclusive, .. }
            | Self::Transaction { exclusive, .. } => *exclusive,
        }
    }
}
