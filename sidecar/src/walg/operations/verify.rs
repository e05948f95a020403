//! Finding out whether wal-g's backups would restore.
//!
//! wal-g stores no fingerprints, so this can only check that each backup's archives decode and hold the files that it
//! lists, and that the WAL up to its end is sound. Damage is a finding. Any other failure stops the verification, since
//! nothing can be said then.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use super::recovery::plan_to_end_of_backup;
use crate::reporting::error::{Result, damaged, unless_damage};
use crate::reporting::observer::Observer;
use crate::repository::Repository;
use crate::repository::format::path::RelPath;
use crate::verify::findings::{BackupFinding, VerifyDepth};
use crate::walg::repository::backup::WalgBackup;
use crate::walg::repository::catalog::WalgCatalog;
use crate::walg::repository::wal_archive::WalgWalArchive;
use crate::walg::unpack::layer::WalgLayer;

const THREADS: u32 = 4;

/// The files of each backup whose tar archives are sound, by its name. A quick verification notes no files.
type SoundFiles<'b> = BTreeMap<&'b str, BTreeSet<RelPath>>;

pub struct WalgVerifier<'a> {
    pub repository: &'a Repository,
    pub catalog: &'a WalgCatalog<'a>,
    pub depth: VerifyDepth,
    pub observer: &'a dyn Observer,
}

impl WalgVerifier<'_> {
    /// `backups` are grouped by cluster, oldest first within each, and include each one's parent.
    pub fn verify(&self, backups: &[WalgBackup]) -> Result<Vec<BackupFinding>> {
        let mut findings = Vec::new();
        for of_cluster in backups.chunk_by(|earlier, later| earlier.cluster() == later.cluster()) {
            findings.extend(self.verify_cluster(of_cluster)?);
        }
        Ok(findings)
    }

    fn verify_cluster(&self, backups: &[WalgBackup]) -> Result<Vec<BackupFinding>> {
        // If the WAL archive is too damaged to open, that is a problem of every backup.
        let wal_archive = unless_damage(WalgWalArchive::open(self.repository, backups))?;
        let mut sound_files = SoundFiles::new();
        let mut findings = Vec::new();
        for (index, backup) in backups.iter().enumerate() {
            let outcome = unless_damage(self.check_backup(backup, &wal_archive, &mut sound_files))?;
            let problem = outcome.err().map(|failure| failure.message);
            findings.push(BackupFinding { id: backup.name.clone(), problems: Vec::from_iter(problem) });
            // Lists of files are large, so only those of the parents of this backup and later ones are kept.
            sound_files.retain(|name, _| is_parent_of_any(name, &backups[index..]));
        }
        Ok(findings)
    }

    /// A backup's files are noted as sound even if its WAL is not, since its children do not need that WAL.
    fn check_backup<'b>(
        &self,
        backup: &'b WalgBackup,
        wal_archive: &Result<WalgWalArchive>,
        sound_files: &mut SoundFiles<'b>,
    ) -> Result<()> {
        let files = self.check_files(backup, sound_files)?;
        sound_files.insert(&backup.name, files);
        match wal_archive {
            Ok(wal_archive) => self.check_wal(backup, wal_archive),
            Err(failure) => Err(failure.clone()),
        }
    }

    /// Returns the files that restoring the backup would give.
    fn check_files(&self, backup: &WalgBackup, sound_files: &SoundFiles) -> Result<BTreeSet<RelPath>> {
        let parent_files = match backup.sentinel.delta_from.as_deref() {
            Some(parent) => {
                sound_files.get(parent).ok_or_else(|| damaged(format_args!("{parent} is missing or damaged")))?
            }
            None => &BTreeSet::new(),
        };
        let layer = WalgLayer::open(self.catalog, backup)?;
        match self.depth {
            VerifyDepth::Quick => Ok(BTreeSet::new()),
            VerifyDepth::Deep => Ok(layer.unpack(None, parent_files, THREADS, self.observer)?.files),
        }
    }

    fn check_wal(&self, backup: &WalgBackup, wal_archive: &WalgWalArchive) -> Result<()> {
        let recovery = plan_to_end_of_backup(wal_archive, backup)?;
        let end = match self.depth {
            VerifyDepth::Quick => backup.start(),
            VerifyDepth::Deep => recovery.stop.end,
        };
        wal_archive.scan(&recovery.history, backup.start()..end, |_| ControlFlow::Continue(()))
    }
}

fn is_parent_of_any(name: &str, backups: &[WalgBackup]) -> bool {
    backups.iter().any(|backup| backup.sentinel.delta_from.as_deref() == Some(name))
}
