//! Finding out whether wal-g's backups would restore.

use std::collections::{BTreeMap, BTreeSet};

use super::archives::Layer;
use super::catalog::{Backup, Catalog};
use super::log::Log;
use super::recovery;
use crate::reporting::error::{Result, damaged, unless_damage};
use crate::reporting::observer::Observer;
use crate::repository::Repository;
use crate::repository::format::path::RelPath;

const THREADS: u32 = 4;

/// Each backup's name, and what is wrong with it. `backups` are oldest first, and include each one's parent.
pub fn verify(
    repository: &Repository,
    catalog: &Catalog,
    backups: &[Backup],
    is_deep: bool,
    observer: &dyn Observer,
) -> Result<Vec<(String, Vec<String>)>> {
    let (mut findings, none) = (Vec::new(), BTreeSet::new());
    for backups in backups.chunk_by(|a, b| a.cluster() == b.cluster()) {
        let log = unless_damage(Log::open(repository, backups))?;
        // The files of each backup whose archives are sound.
        let mut sound = BTreeMap::<&str, BTreeSet<RelPath>>::new();
        for (at, backup) in backups.iter().enumerate() {
            let mut check = || {
                let parent = backup.sentinel.delta_from.as_deref();
                let unsound = || damaged(format_args!("{} is missing or damaged", parent.unwrap_or_default()));
                let before = parent.map_or(Ok(&none), |parent| sound.get(parent).ok_or_else(unsound))?;
                let layer = Layer::open(catalog, backup)?;
                let files = if is_deep { layer.unpack(None, before, THREADS, observer)?.files } else { none.clone() };
                sound.insert(&backup.name, files);
                let log = log.as_ref().map_err(Clone::clone)?;
                let it = recovery::to_its_end(log, backup)?;
                let end = if is_deep { it.stop.end } else { backup.start() };
                log.scan(&it.history, backup.start()..end, |_| std::ops::ControlFlow::Continue(()), |_, _| Ok(()))
            };
            let problem = unless_damage(check())?.err().map(|failure| failure.message);
            findings.push((backup.name.clone(), Vec::from_iter(problem)));
            sound.retain(|name, _| backups[at..].iter().any(|it| it.sentinel.delta_from.as_deref() == Some(name)));
        }
    }
    Ok(findings)
}
