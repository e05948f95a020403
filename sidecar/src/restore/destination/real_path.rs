//! Resolving a path that the user gave, so that the directory that is checked is the one that is later written to.

use std::path::{Component, Path, PathBuf};

use crate::reporting::error::{Result, invalid_settings};

/// Makes `path` absolute and free of links and `..`. Unlike `canonicalize`, it accepts a path that does not exist yet.
pub fn resolve_real_path(path: &Path) -> Result<PathBuf> {
    let absolute = std::path::absolute(path)
        .map_err(|error| invalid_settings(format!("cannot restore into {path:?}: {error}"), "name a directory"))?;
    let mut real = PathBuf::new();
    for component in absolute.components() {
        if component == Component::ParentDir {
            real.pop();
        } else {
            real.push(component);
            real = real.canonicalize().unwrap_or(real);
        }
    }
    Ok(real)
}
