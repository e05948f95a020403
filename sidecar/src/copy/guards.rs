//! Refusing, before anything is written, to copy from nothing, onto itself, or into another cluster's repository.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::reporting::error::{Failure, Reason, Result, invalid_settings, unless_damage};
use crate::repository::copies::received::RECEIVED_PREFIX;
use crate::repository::format::marker::Encryption;
use crate::repository::format::names::{ClusterId, MANIFESTS_PREFIX};
use crate::repository::keys::wrapping::{KEYS_PREFIX, Wrapping, list_wrappings};
use crate::repository::marker::read_marker;
use crate::repository::{Repository, archive};
use crate::store::{Location, Object, ScanRequest};

const CHOOSE_ANOTHER: &str = "give the copy an empty prefix of its own, best in another bucket";

/// What a few listings show of a repository.
#[derive(PartialEq)]
struct RepositorySample {
    /// The first object of each of several folders, with the time of its writing. No copy has the same times.
    first_objects: Vec<Object>,
    clusters: BTreeSet<String>,
    data_keys: BTreeSet<String>,
    /// This is `None` if there is no marker that can be read.
    marked_encryption: Option<Encryption>,
}

impl RepositorySample {
    fn take(repository: &Repository) -> Result<Self> {
        let store = repository.store();
        let mut first_objects = Vec::new();
        for prefix in [RECEIVED_PREFIX, MANIFESTS_PREFIX, KEYS_PREFIX, archive::PREFIX] {
            first_objects.extend(store.scan(ScanRequest::under(prefix).in_pages_of(1)).next().transpose()?);
        }
        let mut clusters = BTreeSet::from_iter(store.folders(MANIFESTS_PREFIX)?);
        clusters.extend(store.folders(archive::PREFIX)?);
        let data_keys =
            list_wrappings(store)?.iter().map(|wrapping: &Wrapping| wrapping.data_key.to_string()).collect();
        let marker = unless_damage(read_marker(store))?.unwrap_or(None);
        Ok(Self { first_objects, clusters, data_keys, marked_encryption: marker.map(|marker| marker.encryption) })
    }

    fn is_copy(&self) -> bool {
        self.first_objects.first().is_some_and(|object| object.key.starts_with(RECEIVED_PREFIX))
    }

    /// Returns `None` for a repository that holds nothing yet.
    fn encryption(&self) -> Option<Encryption> {
        if !self.data_keys.is_empty() {
            return Some(Encryption::On);
        }
        self.marked_encryption.or((!self.clusters.is_empty()).then_some(Encryption::Off))
    }
}

/// Whether buckets of the same name at the source and at the destination are known to be one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Endpoints {
    Same,
    MayDiffer,
}

/// Fails unless `destination` may become a copy of `source`, or is one already.
pub fn check_may_copy(source: &Repository, destination: &Repository, endpoints: Endpoints) -> Result<()> {
    let refuse = |cause: &str| {
        let message = format!("cannot copy {} to {}: {cause}", source.location(), destination.location());
        Err(invalid_settings(message, CHOOSE_ANOTHER))
    };
    if do_overlap(source.location(), destination.location(), endpoints) {
        return refuse("that is the repository itself, or one lies inside the other");
    }
    let of_source = RepositorySample::take(source)?;
    if of_source.clusters.is_empty() {
        let message = format!("there are no backups and no WAL at {}", source.location());
        return Err(Failure::new(Reason::BackupNotFound, message, "check its address, or take a backup first"));
    }
    let of_destination = RepositorySample::take(destination)?;
    // Two endpoints may have buckets of one name, and one endpoint may have two names, so the contents must tell.
    if of_source == of_destination {
        return refuse("that is the repository itself");
    }
    // A copy may keep a cluster that the source has let expire, as after pg_upgrade.
    let may_keep_others = of_destination.is_copy() && !of_destination.clusters.is_disjoint(&of_source.clusters);
    if let Some(other) = of_destination.clusters.difference(&of_source.clusters).next().filter(|_| !may_keep_others) {
        return refuse(&format!("that is the repository of another cluster, {other}"));
    }
    let has_other_keys =
        !of_destination.data_keys.is_empty() && of_destination.data_keys.is_disjoint(&of_source.data_keys);
    if has_other_keys
        || of_destination.encryption().is_some_and(|encryption| Some(encryption) != of_source.encryption())
    {
        return refuse("that is another repository, which is not encrypted in the same way");
    }
    if !of_destination.is_copy() && has_unrelated_directories(source, destination)? {
        return refuse("that is another repository, with backups of its own");
    }
    destination.check_store_can_lock()
}

/// Backups of plain directories have no system identifier, so only a backup that both hold shows two to be related.
fn has_unrelated_directories(source: &Repository, destination: &Repository) -> Result<bool> {
    let prefix = format!("{MANIFESTS_PREFIX}{}/", ClusterId::from_system_id(None));
    let (of_source, of_destination) = (source.store().list(&prefix)?, destination.store().list(&prefix)?);
    let is_shared = |own: &Object| of_source.iter().any(|other| other.key == own.key && other.bytes == own.bytes);
    Ok(!of_destination.is_empty() && !of_destination.iter().any(is_shared))
}

fn do_overlap(source: &Location, destination: &Location, endpoints: Endpoints) -> bool {
    let (source, destination) = match (source, destination) {
        (Location::Directory(source), Location::Directory(destination)) => {
            (resolve_links(source), resolve_links(destination))
        }
        _ if endpoints == Endpoints::Same => (source.to_string().into(), destination.to_string().into()),
        _ => return false,
    };
    source.starts_with(&destination) || destination.starts_with(&source)
}

/// Resolves the links in as much of `path` as exists.
fn resolve_links(path: &Path) -> PathBuf {
    let resolve = |existing: &Path| Some(existing.canonicalize().ok()?.join(path.strip_prefix(existing).ok()?));
    path.ancestors().find_map(resolve).unwrap_or_else(|| path.to_owned())
}
