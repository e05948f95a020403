//! What must hold before a delta restore. It destroys what the target held, so a mistyped path or a backup that
//! will not restore must not get that far.

use std::path::{Path, PathBuf};

use super::claim::{MARKER, RUNNING, names, refuse};
use super::directories::Target;
use super::tablespaces::real;
use crate::host::io::dir::Dir;
use crate::postgres::on_disk::control::Control;
use crate::reporting::error::{Result, damaged, unwritable};
use crate::repository::Repository;
use crate::repository::backups::resolver::Resolver;
use crate::repository::backups::stored::StoredFiles;
use crate::store::Location;
use crate::verify::Verifier;

const HINT: &str = "name the directory that holds an earlier state of this backup's source, or an empty one";

/// Changes nothing.
pub fn check(repository: &Repository, data: &StoredFiles, target: &Target, precious: &[PathBuf]) -> Result<()> {
    let (dir, backup) = (&target.dir, data.manifest);
    let own = if let Location::Directory(path) = repository.location() { Some(path) } else { None };
    for path in precious.iter().chain(own) {
        let path = real(path)?;
        if [dir].into_iter().chain(target.tablespaces.iter().map(|(_, dir)| dir)).any(|dir| path.starts_with(dir)) {
            return Err(refuse(dir, &format!("that would delete {}", path.display()), "move it out of the target"));
        }
    }
    let names = names(dir).map_err(|error| unwritable(dir, error))?;
    if names.contains(&dir.join("postmaster.pid")) {
        return Err(refuse(dir, RUNNING, "stop the server; if it has crashed, delete postmaster.pid"));
    }
    if names.is_empty() || names.contains(&dir.join(MARKER)) {
        return Ok(());
    }
    if let Some(cause) = why_unrelated(data, dir, &names)? {
        return Err(refuse(dir, &cause, HINT));
    }
    let marked = repository.marks()?.is_damaged(backup).then(|| "`tiptoe verify` or a restore found it so".to_owned());
    match Verifier::new(repository)?.problems(backup)?.into_iter().chain(marked).next() {
        Some(problem) => {
            Err(damaged(format_args!("backup {} would not restore, so nothing was changed: {problem}", backup.id)))
        }
        None => Ok(()),
    }
}

fn why_unrelated(data: &StoredFiles, dir: &Path, names: &[PathBuf]) -> Result<Option<String>> {
    let (backup, version) = (data.manifest, std::fs::read_to_string(dir.join("PG_VERSION")).ok());
    let system_id = Dir::open(dir).ok().and_then(|dir| Control::read(&dir).ok()).map(|it| it.system_id.to_string());
    Ok(match (&backup.postgres, version.as_deref().map(str::trim)) {
        _ if system_id.as_ref().is_some_and(|id| *id != backup.cluster.to_string()) => {
            system_id.map(|id| format!("it holds another cluster, {id}"))
        }
        (Some(_), None) => Some("it is not a PostgreSQL data directory".into()),
        (Some(postgres), Some(version)) if version == postgres.major_version.to_string() => None,
        (_, Some(version)) => Some(format!("it holds a cluster of PostgreSQL {version}")),
        (None, None) if dir == Path::new(&backup.source_path) => None,
        (None, None) => {
            let mut resolver = Resolver::open(data)?;
            while let Some(entry) = resolver.next_entry()? {
                if entry.path.parent().is_empty() && names.contains(&dir.join(entry.path.name())) {
                    return Ok(None);
                }
            }
            Some("it has nothing in common with the backup".into())
        }
    })
}
