//! For a delta restore: deleting what the target holds and the backup does not.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::reporting::error::{Result, unwritable};

pub struct Leftovers {
    /// Paths that stay, with all that leads to them.
    kept: Vec<PathBuf>,
    /// Whatever lies directly in these stays too.
    shared: Vec<PathBuf>,
    /// The directories from the top down to the current one, and the names that the backup has not come to yet.
    open: Vec<(PathBuf, BTreeSet<OsString>)>,
}

/// Never follows a link. Removing what is not there succeeds.
pub fn remove(path: &Path) -> io::Result<()> {
    match path
        .symlink_metadata()
        .and_then(|found| if found.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) })
    {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        other => other,
    }
}

impl Leftovers {
    /// Clusters of other major versions may live in the `tablespaces` too.
    pub fn new(mut kept: Vec<PathBuf>, tablespaces: Vec<PathBuf>) -> Self {
        kept.extend(tablespaces.iter().cloned());
        Self { kept, shared: tablespaces, open: Vec::new() }
    }

    pub fn enter(&mut self, dir: &Path) -> Result<()> {
        let list = || fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<_>>();
        let is_shared = self.shared.iter().any(|shared| shared == dir);
        let names = if is_shared { BTreeSet::new() } else { list().map_err(|error| unwritable(dir, error))? };
        self.open.push((dir.to_owned(), names));
        Ok(())
    }

    /// The backup holds `path`. Calls come in the index's order, so it holds nothing more that sorts before it.
    pub fn pass(&mut self, path: &Path) -> Result<()> {
        let (Some(name), Some(at)) = (path.file_name(), self.open.iter().rposition(|it| Some(&*it.0) == path.parent()))
        else {
            return Ok(());
        };
        self.close_from(at + 1)?;
        while let Some(first) = self.open[at].1.first().filter(|first| first.as_os_str() <= name).cloned() {
            self.open[at].1.remove(&first);
            if first != name {
                self.discard(&self.open[at].0.join(first))?;
            }
        }
        Ok(())
    }

    /// Deletes all that is left in the open directories from that depth down.
    pub fn close_from(&mut self, depth: usize) -> Result<()> {
        let closed = self.open.split_off(depth.min(self.open.len()));
        closed.iter().try_for_each(|(dir, names)| names.iter().try_for_each(|name| self.discard(&dir.join(name))))
    }

    fn discard(&self, path: &Path) -> Result<()> {
        if path.ends_with("lost+found") || self.kept.iter().any(|kept| kept.starts_with(path)) {
            return Ok(());
        }
        remove(path).map_err(|error| unwritable(path, error))
    }
}
