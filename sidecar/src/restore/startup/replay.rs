//! Setting a restored online backup up to recover by itself.
//!
//! Recovery replays the backup's own WAL, which was restored with its files, and then any archived WAL up to the
//! target. The archived WAL is either staged, which means written into `pg_wal` here, or fetched by recovery as it goes.

use std::path::Path;
use std::{fs, io};

use tiptoe_api::event::{Commit, Warning};

use super::added_files::{finish_added_directory, read_file, replace_file};
use super::archived_wal::ArchivedWal;
use super::created_tablespaces;
use super::ending::last_commit_of_backup;
use super::inspection::WalFindings;
use super::kept_wal::KeptWal;
use super::staging::WalStager;
use crate::archiving::fetch::PREFETCH_DURING_RECOVERY;
use crate::postgres::lsn::Lsn;
use crate::postgres::lsn::SegmentName;
use crate::postgres::on_disk::capacity;
use crate::postgres::on_disk::capacity::CapacitySettings;
use crate::postgres::on_disk::control::ControlFile;
use crate::postgres::on_disk::recovery_settings::{self, AUTO_CONF_PATH, WalFetchCommand};
use crate::postgres::on_disk::wal::history::History;
use crate::postgres::on_disk::wal::patch;
use crate::reporting::error::{Result, damaged, unwritable};
use crate::reporting::observer::Observer;
use crate::repository::backups::reading::stored_files::StoredFiles;
use crate::repository::format::manifest::{Manifest, OnlineDetails};
use crate::repository::format::path::RelPath;
use crate::restore::destination::claim::{STAGED_CONTROL_PATH, list_entries};
use crate::restore::destination::directories::Destination;
use crate::restore::destination::tree::DestinationTree;
use crate::restore::files::parallelism::RestoreParallelism;
use crate::restore::request::{RestoreRequest, StartupMode, WalDelivery};

/// PostgreSQL has `recovery_prefetch` from this version on.
const FIRST_VERSION_WITH_PREFETCH: u32 = 15;

/// All that is known of the recovery that a restored online backup will go through.
pub struct ReplaySetup<'a> {
    pub manifest: &'a Manifest,
    /// The part of `manifest` that only an online backup has.
    pub online: &'a OnlineDetails,
    /// `None` if recovery ends with the backup's own WAL.
    pub archived_wal: Option<ArchivedWal<'a>>,
    /// What was found in `archived_wal`.
    pub findings: WalFindings,
    /// Where `archived_wal` was kept while it was inspected, if anywhere.
    pub kept_wal: Option<KeptWal<'a>>,
    /// Whether the server will run on a mount that fetches pages as they are read.
    pub are_pages_deferred: bool,
    /// Every timeline of the cluster that the repository knows of.
    pub histories: &'a [History],
    pub request: &'a RestoreRequest,
}

impl ReplaySetup<'_> {
    /// The timeline that recovery ends on, with its ancestors.
    pub fn history(&self) -> &History {
        self.archived_wal.as_ref().map_or(&self.online.history, |archived_wal| &archived_wal.history)
    }

    /// Where the last record to replay starts.
    pub fn last_record(&self) -> Option<Lsn> {
        match &self.archived_wal {
            Some(archived_wal) => self.findings.ending.earlier_last_record().or(Some(archived_wal.last_record)),
            None => self.online.last_record,
        }
    }

    /// The last commit to replay. If the archived WAL has none, this downloads the end of the backup's `own_wal`.
    pub fn last_commit(&self, own_wal: &StoredFiles) -> Option<Commit> {
        self.findings.ending.last_commit.or_else(|| last_commit_of_backup(self.online, own_wal))
    }

    /// Whether recovery is to fetch archived WAL, so that `pg_wal` holds no segment at first.
    pub fn is_wal_fetched_by_recovery(&self) -> bool {
        self.archived_wal.is_some() && self.request.wal_delivery() != WalDelivery::Staged
    }

    /// How much archived WAL the restore writes into `pg_wal`.
    pub fn staged_wal_bytes(&self) -> u64 {
        match self.request.wal_delivery() {
            WalDelivery::Staged => self.archived_wal.as_ref().map_or(0, ArchivedWal::bytes_on_disk),
            WalDelivery::Fetched { .. } => 0,
        }
    }

    /// How much the restore downloads in order to write that WAL.
    pub fn staged_wal_stored_bytes(&self) -> u64 {
        match self.request.wal_delivery() {
            WalDelivery::Staged => self.findings.stored_bytes,
            WalDelivery::Fetched { .. } => 0,
        }
    }

    /// Gives recovery all that it reads: the timelines' history files, the directories of tablespaces that it will
    /// create, and the archived WAL, unless it is to fetch that itself.
    pub fn put_wal_in_place(
        &self,
        tree: &DestinationTree,
        destination: &Destination,
        observer: &dyn Observer,
    ) -> Result<()> {
        self.prepare_timelines(tree)?;
        let Some(archived_wal) = &self.archived_wal else { return Ok(()) };

        let created = &self.findings.created_tablespaces;
        let patches = created_tablespaces::prepare(created, destination, tree, self.major_version())?;
        if let Some(contents) = patches.to_file() {
            replace_file(tree, &format!("pg_wal/{}", patch::FILE_NAME), &contents)?;
        }

        let own_wal_dir = tree.real_path(&RelPath::known(recovery_settings::OWN_WAL_PATH))?;
        let wal_dir = own_wal_dir.with_file_name("");
        if self.is_wal_fetched_by_recovery() {
            let cannot_write = |error| unwritable(&own_wal_dir, error);
            self.set_own_wal_aside(&wal_dir, &own_wal_dir, archived_wal.range.start).map_err(cannot_write)?;
            return finish_added_directory(tree, &own_wal_dir).map_err(cannot_write);
        }
        // The kept WAL is as the archive has it, without the changes for created tablespaces.
        if let Some(kept_wal) = self.kept_wal.filter(|_| created.is_empty()) {
            return kept_wal.move_into(&wal_dir, tree).map_err(|error| unwritable(&wal_dir, error));
        }
        let threads = RestoreParallelism::for_this_process(self.request.downloads).wal_threads;
        WalStager { archived_wal, tree, wal_dir: &wal_dir, patches: &patches, observer }.stage(threads)
    }

    /// Writes the history files, and has `pg_control` name the chosen timeline, which PostgreSQL then follows even
    /// without its `recovery.signal`.
    fn prepare_timelines(&self, tree: &DestinationTree) -> Result<()> {
        for file in self.recovery_setup(CapacitySettings::default()).timeline_history_files(self.histories) {
            replace_file(tree, &file.path, &file.contents)?;
        }
        if let Some(changed_control) = read_restored_control(tree)?.with_recovery_point_on(self.history())
            && self.request.startup_mode != StartupMode::Bare
        {
            replace_file(tree, STAGED_CONTROL_PATH, &changed_control)?;
        }
        Ok(())
    }

    /// Moves the backup's own segments from `wal_dir` into `own_wal_dir`, from where the fetch command serves them.
    /// With no segment in `pg_wal`, a server that has lost its `recovery.signal` refuses to start, instead of opening
    /// at the backup's end.
    fn set_own_wal_aside(&self, wal_dir: &Path, own_wal_dir: &Path, archived_from: Lsn) -> io::Result<()> {
        fs::create_dir(own_wal_dir)?;
        for path in list_entries(wal_dir)? {
            let name = path.file_name().unwrap_or_default();
            let segment = SegmentName::parse(&name.to_string_lossy(), self.manifest.wal_segment_bytes());
            let Some(segment) = segment else { continue };
            if segment.start < archived_from {
                fs::rename(&path, own_wal_dir.join(name))?;
            } else {
                // The archive has more of this segment than the backup has.
                fs::remove_file(&path)?;
            }
        }
        Ok(())
    }

    /// Writes the signal file and the settings that make PostgreSQL recover to the target when it starts.
    pub fn write_recovery_settings(&self, tree: &DestinationTree, observer: &dyn Observer) -> Result<()> {
        let capacity_at_backup = read_restored_control(tree)?.capacity;
        let mut auto_conf = read_file(tree, AUTO_CONF_PATH)?;

        // Recovery stops if a setting such as `max_connections` is lower than it was when the WAL was written.
        let raised_settings = capacity::as_config_lines(self.findings.capacity.higher_than(capacity_at_backup));
        if !raised_settings.is_empty() {
            let on_one_line = raised_settings.trim_end().replace('\n', ", ");
            let message = format!("postgresql.auto.conf sets {on_one_line}, as the source did after the backup");
            observer.warn(Warning::new("SettingsRaised", message));
            auto_conf.extend(raised_settings.into_bytes());
            replace_file(tree, AUTO_CONF_PATH, &auto_conf)?;
        }

        let highest_capacity = capacity_at_backup.at_least(self.findings.capacity);
        for file in self.recovery_setup(highest_capacity).settings_and_signal_files(auto_conf) {
            replace_file(tree, &file.path, &file.contents)?;
        }
        Ok(())
    }

    /// Describes this recovery to the code that knows PostgreSQL's files for it.
    fn recovery_setup(&self, capacity: CapacitySettings) -> recovery_settings::RecoverySetup<'_> {
        recovery_settings::RecoverySetup {
            first: self.online.wal_ranges.first().map(|range| range.timeline),
            history: self.history(),
            last_record: self.last_record(),
            after_replay: self.request.startup_mode.after_replay(),
            primary_conninfo: self.request.primary_conninfo.as_deref(),
            capacity,
            fetching: self.restore_command(),
            turns_prefetch_off: self.are_pages_deferred && self.major_version() >= FIRST_VERSION_WITH_PREFETCH,
        }
    }

    /// The command with which recovery fetches the archived WAL. `None` if it has none to fetch.
    fn restore_command(&self) -> Option<WalFetchCommand> {
        let archived_wal = self.archived_wal.as_ref()?;
        let WalDelivery::Fetched { command } = self.request.wal_delivery() else { return None };
        let mut command = command.to_vec();
        command.push(format!("--cluster={}", self.manifest.cluster));
        command.push(format!("--prefetch={PREFETCH_DURING_RECOVERY}"));
        command.push(format!("--restored-up-to={}", archived_wal.range.end));
        Some(WalFetchCommand { command, major_version: self.major_version() })
    }

    fn major_version(&self) -> u32 {
        self.manifest.postgres.as_ref().map_or(0, |postgres| postgres.major_version)
    }
}

fn read_restored_control(tree: &DestinationTree) -> Result<ControlFile> {
    let control_bytes = read_file(tree, STAGED_CONTROL_PATH)?;
    ControlFile::parse(control_bytes).ok_or_else(|| damaged("the backup's pg_control is malformed"))
}
