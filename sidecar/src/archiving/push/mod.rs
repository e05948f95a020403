//! `archive_command`: storing one file of `pg_wal` in the WAL archive.
//!
//! Success means that the file is durably in the archive, by this call or from before, since PostgreSQL may then
//! remove it. If the archive holds other contents for the same name, the push fails.

mod segment;

use std::path::Path;

use self::segment::{is_segment_name, malformed_file, push_segment};
use super::cluster::choose_cluster;
use super::file_name::check_wal_file_name;
use super::timelines::add_unambiguous_history;
use crate::host::io::dir::Dir;
use crate::postgres::on_disk::wal::history::{self, History};
use crate::reporting::error::{Result, unreadable};
use crate::repository::Repository;
use crate::repository::archive::Archive;
use crate::repository::format::encoding::codec::Codec;
use crate::repository::format::names::ClusterId;

/// Archives the file at `path`: a segment, a timeline history, or another small file such as a backup history.
/// A segment's header names its cluster, so `cluster` matters only for the others.
pub fn push_file(repository: &Repository, path: &Path, cluster: Option<&ClusterId>, codec: Codec) -> Result<()> {
    let name = &*path.file_name().unwrap_or_default().to_string_lossy();
    check_wal_file_name(name)?;
    let wal_dir = Dir::open(path.parent().unwrap_or(path)).map_err(|error| unreadable(path, error))?;
    if is_segment_name(name) {
        return push_segment(repository, &wal_dir, name, codec);
    }
    let bytes = wal_dir.read_small(name).map_err(|error| unreadable(path, error))?;
    let cluster = choose_cluster(repository, cluster, path)?;
    repository.prepare_for_writing()?;
    push_small_file(Archive { repository, cluster: &cluster }, name, bytes)
}

fn push_small_file(archive: Archive, name: &str, bytes: Vec<u8>) -> Result<()> {
    let Some(timeline) = history::timeline_of(name.as_ref()) else { return archive.add_file(name, bytes) };
    let Some(history) = History::parse(timeline, &bytes) else {
        return Err(malformed_file(name, "it is not a timeline history"));
    };
    add_unambiguous_history(archive, &history, Some(&bytes))
}
