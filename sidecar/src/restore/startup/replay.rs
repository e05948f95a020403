//! Setting a restored online backup up to recover by itself.

use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use tiptoe_api::event::Warning;

use super::added::{hand_over, read, replace};
use super::staging::{Inspection, Staging};
use crate::archiving::fetch::PREFETCH_DURING_RECOVERY;
use crate::host::io::writer::sync_dir;
use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::control::{Capacity, Control};
use crate::postgres::on_disk::history::History;
use crate::postgres::on_disk::recovery_settings::{self, Fetching};
use crate::postgres::on_disk::wal_patch::{self, WalPatches};
use crate::reporting::error::{Result, damaged, unwritable};
use crate::reporting::observer::Observer;
use crate::repository::format::manifest::{Manifest, Online};
use crate::repository::format::path::RelPath;
use crate::repository::format::record::Attributes;
use crate::restore::Request;
use crate::restore::destination::claim::{self, STAGED_CONTROL_PATH};
use crate::restore::destination::directories::Target;
use crate::restore::destination::tree::{Tree, make_link};
use crate::restore::destination::{attributes, leftovers};
use crate::restore::files::parallelism::Parallelism;

pub struct Replay<'a> {
    pub manifest: &'a Manifest,
    pub online: &'a Online,
    pub staging: Option<Staging<'a>>,
    pub inspection: Inspection,
    pub histories: &'a [History],
    pub request: &'a Request,
}

pub fn restored_control(tree: &Tree) -> Result<Control> {
    Control::parse(read(tree, STAGED_CONTROL_PATH)?).ok_or_else(|| damaged("the backup's pg_control is malformed"))
}

impl Replay<'_> {
    pub fn history(&self) -> &History {
        self.staging.as_ref().map_or(&self.online.history, |staging| &staging.history)
    }

    pub fn last_record(&self) -> Option<Lsn> {
        self.staging.as_ref().map(|staging| staging.last_record).or(self.online.last_record)
    }

    /// Whether recovery is to fetch archived WAL, so that `pg_wal` holds no segment at first.
    pub fn is_fetching(&self) -> bool {
        self.staging.is_some() && self.request.fetch_command.is_some()
    }

    pub fn stage(&self, tree: &Tree, target: &Target, observer: &dyn Observer) -> Result<()> {
        for (path, text) in self.start(Capacity::default()).history_files(self.histories) {
            replace(tree, &path, text.as_bytes())?;
        }
        if let Some(changed) = restored_control(tree)?.leading_to(self.history()).filter(|_| !self.request.bare) {
            replace(tree, STAGED_CONTROL_PATH, &changed)?;
        }
        let Some(staging) = &self.staging else { return Ok(()) };
        let patches = self.prepare_created_tablespaces(tree, target)?;
        if let Some(contents) = patches.to_file() {
            replace(tree, &format!("pg_wal/{}", wal_patch::FILE_NAME), &contents)?;
        }
        let own_wal_dir = tree.real_path(&RelPath::known(recovery_settings::OWN_WAL_PATH))?;
        if self.is_fetching() {
            let set_aside = self.set_own_wal_aside(tree, &own_wal_dir, staging.range.start);
            return set_aside.map_err(|error| unwritable(&own_wal_dir, error));
        }
        let threads = Parallelism::for_this_process(self.request.downloads).wal_threads;
        staging.stage(&own_wal_dir.with_file_name(""), threads, &patches, |file| hand_over(file, tree), observer)
    }

    /// Returns what must change in the WAL for those that do not go to their original paths.
    fn prepare_created_tablespaces(&self, tree: &Tree, target: &Target) -> Result<WalPatches> {
        let mut patches = WalPatches::default();
        let first_created = target.tablespaces.len() - self.inspection.tablespaces.len();
        let (of_backup, placed) = target.tablespaces.split_at(first_created);
        for (created, (oid, dir)) in self.inspection.tablespaces.iter().zip(placed) {
            if of_backup.iter().all(|(_, other)| other != dir) {
                self.empty_tablespace(tree, dir).map_err(|error| unwritable(dir, error))?;
            }
            let link = &target.links[oid];
            if link != Path::new(&created.location) {
                let path = tree.real_path(&RelPath::known(&format!("pg_tblspc/{oid}")))?;
                make_link(link.as_os_str(), &path, &tree.new_file_attributes()).map_err(|it| unwritable(&path, it))?;
                patches.extend(&created.patches);
            }
        }
        Ok(patches)
    }

    /// A delta restore finds the cluster's own later files there. Other major versions may share the directory.
    fn empty_tablespace(&self, tree: &Tree, dir: &Path) -> io::Result<()> {
        let major_version = self.manifest.postgres.as_ref().map_or(0, |postgres| postgres.major_version);
        let own_prefix = format!("PG_{major_version}_");
        let is_own =
            |path: &&PathBuf| path.file_name().is_some_and(|it| it.as_bytes().starts_with(own_prefix.as_bytes()));
        claim::names(dir)?.iter().filter(is_own).try_for_each(|path| leftovers::remove(path))?;
        give_to_owner(tree, dir)
    }

    /// With no segment in `pg_wal`, a server that has lost its `recovery.signal` refuses to start, instead of opening
    /// at the backup's end. The archive has more of the segments from `anchor` on.
    fn set_own_wal_aside(&self, tree: &Tree, own_wal_dir: &Path, anchor: Lsn) -> io::Result<()> {
        fs::create_dir(own_wal_dir)?;
        for path in claim::names(&own_wal_dir.with_file_name(""))? {
            let name = path.file_name().unwrap_or_default();
            match Lsn::of_segment(&name.to_string_lossy(), self.manifest.wal_segment_bytes()) {
                Some((_, segment)) if segment < anchor => fs::rename(&path, own_wal_dir.join(name))?,
                Some(_) => fs::remove_file(&path)?,
                None => {}
            }
        }
        give_to_owner(tree, own_wal_dir)
    }

    pub fn configure(&self, tree: &Tree, observer: &dyn Observer) -> Result<()> {
        let at_backup = restored_control(tree)?.capacity;
        let mut auto_conf = read(tree, recovery_settings::AUTO_CONF_PATH)?;
        let raised = recovery_settings::assignments(self.inspection.capacity.above(at_backup));
        if !raised.is_empty() {
            let settings = raised.trim_end().replace('\n', ", ");
            let message = format!("postgresql.auto.conf sets {settings}, as the source did after the backup");
            observer.warn(Warning::new("SettingsRaised", message));
            auto_conf.extend(raised.into_bytes());
            replace(tree, recovery_settings::AUTO_CONF_PATH, &auto_conf)?;
        }
        let files = self.start(at_backup.at_least(self.inspection.capacity)).settings_files(auto_conf);
        files.iter().try_for_each(|(path, contents)| replace(tree, path, contents))
    }

    fn start(&self, capacity: Capacity) -> recovery_settings::Start<'_> {
        let fetching = self.staging.as_ref().zip(self.request.fetch_command.clone()).map(|(staging, mut command)| {
            command.push(format!("--cluster={}", self.manifest.cluster));
            command.push(format!("--prefetch={PREFETCH_DURING_RECOVERY}"));
            command.push(format!("--restored-up-to={}", staging.range.end));
            Fetching { command, major_version: self.manifest.postgres.as_ref().map_or(0, |it| it.major_version) }
        });
        recovery_settings::Start {
            first: self.online.wal_ranges.first().map(|range| range.timeline),
            history: self.history(),
            last_record: self.last_record(),
            standby: self.request.standby,
            primary_conninfo: self.request.primary_conninfo.as_deref(),
            capacity,
            fetching,
        }
    }
}

fn give_to_owner(tree: &Tree, dir: &Path) -> io::Result<()> {
    let wanted = Attributes { mode: 0o700, ..tree.new_file_attributes() };
    attributes::apply(&File::open(dir)?, &wanted, true).and_then(|()| sync_dir(dir))
}
