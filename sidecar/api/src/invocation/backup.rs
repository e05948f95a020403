//! The command line of `tiptoe backup`. A *cluster* is PostgreSQL's, and is named by its system identifier.

use std::time::Duration;

use super::choices::{CheckpointMode, Compression, RequestedBackupType};
use super::command_line::{Argument, CommandLine, Invocation};
use super::options::{OutputOptions, RepositoryOptions, RetentionOptions, TuningOptions};

/// Takes one backup, and then applies retention. The database's login comes from the environment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BackupInvocation {
    /// `None` leaves it to the server to say.
    pub data_directory: Option<String>,
    /// The directory that stands for `/`, for the data directory and for every link in it.
    pub root: Option<String>,
    /// The paths at which the server has a volume that is not mounted under `root`.
    pub unmounted_paths: Vec<String>,
    /// Whether only a running server will do.
    pub online_only: bool,
    /// Whether to fail on a standby that is not streaming or is far behind.
    pub refuses_stale_standby: bool,
    pub skips_page_checksums: bool,

    /// If a backup with this ID exists already, the command reports it and reads nothing.
    pub id: Option<String>,
    pub backup_type: Option<RequestedBackupType>,
    /// How often [`RequestedBackupType::Auto`] takes a full backup.
    pub full_every: Option<Duration>,
    pub checkpoint: Option<CheckpointMode>,
    pub compression: Option<Compression>,
    pub skips_page_transform: bool,
    /// Whether to keep the backup from being pruned or deleted.
    pub pin: bool,

    /// Any other cluster is refused. The order matters: if a later one is found, it has replaced the first.
    pub expected_clusters: Vec<String>,
    /// These clusters share the repository but live on elsewhere, so they are never taken for replaced.
    pub coexisting_clusters: Vec<String>,

    /// Text in the name of the enclosing cgroup, whose CPU weight the command sets. That name may be unknown until
    /// the process starts, so this alone becomes an [`Argument::Template`].
    pub own_cgroup: Option<String>,
    /// Text in the name of the database's cgroup, whose CPU weight the command measures its own by.
    pub database_cgroup: Option<String>,

    pub tuning: TuningOptions,
    pub retention: RetentionOptions,
    pub repository: RepositoryOptions,
    pub output: OutputOptions,
}

impl Invocation for BackupInvocation {
    fn arguments(&self) -> Vec<Argument> {
        let mut line = CommandLine::new(&["backup"]);
        line.optional("root", self.root.as_ref());
        line.repeated("unmounted", &self.unmounted_paths);
        line.optional("mode", self.online_only.then_some("online"));
        line.switch("refuse-stale-standby", self.refuses_stale_standby);
        line.switch("no-page-checksums", self.skips_page_checksums);

        line.optional("id", self.id.as_ref());
        line.choice("type", self.backup_type);
        line.duration("full-every", self.full_every);
        line.choice("checkpoint", self.checkpoint);
        line.choice("compression", self.compression);
        line.switch("no-page-transform", self.skips_page_transform);
        line.switch("pin", self.pin);

        line.repeated("expect-cluster", &self.expected_clusters);
        line.repeated("beside-cluster", &self.coexisting_clusters);

        line.template("own-cgroup", self.own_cgroup.as_deref());
        line.optional("database-cgroup", self.database_cgroup.as_ref());

        self.tuning.add_to(&mut line);
        self.retention.add_to(&mut line);
        self.repository.add_to(&mut line);
        self.output.add_to(&mut line);
        line.finish(self.data_directory.as_deref())
    }
}
