//! Deciding where each tablespace goes.

use std::path::{Component, Path, PathBuf};
use std::str::FromStr;

use crate::reporting::error::{Result, damaged, invalid_settings};
use crate::repository::format::manifest::Tablespace;

/// `OLD=NEW`, where `OLD` is a tablespace's original location or its OID.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping(String);

impl FromStr for Mapping {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        let sound = text.contains('=') && !text.starts_with('=') && !text.ends_with('=');
        sound.then(|| Self(text.to_owned())).ok_or("write OLD=NEW, such as /mnt/fast=/mnt/restored-fast")
    }
}

impl Mapping {
    /// Either path may itself hold `=`, so each one is tried as the divider.
    pub fn new_location(&self, tablespace: &Tablespace) -> Option<&Path> {
        let is_it = |old: &str| Path::new(old) == Path::new(&tablespace.location) || old == tablespace.oid.to_string();
        let (at, _) = self.0.match_indices('=').find(|(at, _)| is_it(&self.0[..*at]))?;
        Some(Path::new(&self.0[at + 1..]))
    }
}

/// Absolute and free of links and `..`, so that what is checked is what is later written to.
pub fn real(path: &Path) -> Result<PathBuf> {
    let refuse = |error| invalid_settings(format!("cannot restore into {path:?}: {error}"), "name a directory");
    let mut real = PathBuf::new();
    for part in std::path::absolute(path).map_err(refuse)?.components() {
        if part == Component::ParentDir {
            real.pop();
        } else {
            real.push(part);
            real = real.canonicalize().unwrap_or(real);
        }
    }
    Ok(real)
}

pub fn refuse_unused_mappings(tablespaces: &[Tablespace], mappings: &[Mapping]) -> Result<()> {
    let is_unused =
        |mapping: &&Mapping| tablespaces.iter().all(|tablespace| mapping.new_location(tablespace).is_none());
    let Some(unused) = mappings.iter().find(is_unused) else { return Ok(()) };
    let known: Vec<_> = tablespaces.iter().map(|it| format!("{} (OID {})", it.location, it.oid)).collect();
    let known = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
    let message = format!("--tablespace {} matches no tablespace of the backup", unused.0);
    Err(invalid_settings(message, format!("it has: {known}")))
}

/// Each tablespace's OID and directory.
pub fn place(
    tablespaces: &[Tablespace],
    mappings: &[Mapping],
    under: Option<&Path>,
    target: &Path,
) -> Result<Vec<(u32, PathBuf)>> {
    let mut placed: Vec<(u32, PathBuf)> = Vec::new();
    for tablespace in tablespaces {
        if !tablespace.location.starts_with('/') {
            return Err(damaged(format_args!("tablespace {} has no absolute location", tablespace.oid)));
        }
        let mapped = mappings.iter().rev().find_map(|mapping| mapping.new_location(tablespace));
        let by_oid = under.map(|under| under.join(tablespace.oid.to_string()));
        let dir = real(mapped.or(by_oid.as_deref()).unwrap_or(Path::new(&tablespace.location)))?;
        if target.starts_with(&dir) || placed.iter().any(|(_, other)| other.starts_with(&dir) || dir.starts_with(other))
        {
            let message =
                format!("tablespace {} cannot go to {}: that overlaps another", tablespace.oid, dir.display());
            return Err(invalid_settings(message, "give each tablespace a directory of its own with --tablespace"));
        }
        placed.push((tablespace.oid, dir));
    }
    Ok(placed)
}
