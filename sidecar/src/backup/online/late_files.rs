//! The late files: those that the backup of a running cluster stores from memory, after it has stopped.
//!
//! They are `backup_label`, `tablespace_map`, `pg_control`, the timeline history files, and the configuration files
//! that lie outside the data directory. They go into packs, which are objects of compressed pages, beside the WAL.

use std::collections::BTreeMap;

use super::session_holder::BackupStop;
use crate::backup::context::BackupContext;
use crate::host::io::buffer::Pool;
use crate::host::io::dir::Dir;
use crate::postgres::on_disk::control;
use crate::postgres::on_disk::wal::history;
use crate::reporting::error::Result;
use crate::repository::backups::writing::index_writer::IndexWriter;
use crate::repository::backups::writing::pack_writer::PackWriter;
use crate::repository::format::index::IndexRef;
use crate::repository::format::path::RelPath;
use crate::repository::format::record::{Attributes, Entry, EntryKind};
use crate::source::Source;
use crate::source::configuration::InMemoryEntry;

/// The late files by path, which is the order that an index needs.
pub type LateFiles = BTreeMap<RelPath, InMemoryEntry>;

const OWNER_ONLY_MODE: u16 = 0o600;

pub fn collect_late_files(source: &Source, wal_dir: &Dir, stop: &BackupStop) -> Result<LateFiles> {
    let mut late_files = LateFiles::new();
    let mut add_file = |path: &str, contents: Vec<u8>| {
        late_files.insert(RelPath::known(path), InMemoryEntry::File(contents));
    };
    add_file("backup_label", stop.server_reply.label.clone().into_bytes());
    add_file(control::PATH, stop.last_control.bytes.clone());
    for file in history::read_history_files(wal_dir)? {
        add_file(&format!("pg_wal/{}", history::file_name(file.timeline)), file.contents);
    }
    if !stop.server_reply.tablespace_map.is_empty() {
        add_file("tablespace_map", stop.server_reply.tablespace_map.clone().into_bytes());
    }
    late_files.extend(source.configuration.files.clone());
    Ok(late_files)
}

/// Queues the files for upload, and returns the index that lists them.
pub fn store_late_files(context: &BackupContext, pack_buffers: &Pool, late_files: &LateFiles) -> Result<IndexRef> {
    let run = &context.basis.wal_run;
    let mut pack = PackWriter::new(context.uploads, run, pack_buffers);
    let mut index = IndexWriter::new(context.uploads, run);
    for (path, late_file) in late_files {
        match late_file {
            InMemoryEntry::File(contents) => {
                let kind = EntryKind::File { bytes: contents.len() as u64 };
                let entry = Entry { path: path.clone(), kind, attributes: file_attributes(context, path) };
                let frame_records = pack.append_all(&entry, 0, contents)?;
                index.add(&entry, 0, &frame_records)?;
            }
            InMemoryEntry::Directory => {
                let attributes = directory_attributes(context.new_file_attributes);
                let entry = Entry { path: path.clone(), kind: EntryKind::Directory, attributes };
                index.add(&entry, 0, &[])?;
            }
        }
    }
    pack.finish()?;
    index.finish()
}

/// Only the owner may read a configuration file, since the server refuses a private key that its group may read.
fn file_attributes(context: &BackupContext, path: &RelPath) -> Attributes {
    let is_configuration = context.source.configuration.files.contains_key(path);
    if is_configuration {
        Attributes { mode: OWNER_ONLY_MODE, ..context.new_file_attributes }
    } else {
        context.new_file_attributes
    }
}

/// Whoever may read the files may enter the directory.
fn directory_attributes(file_attributes: Attributes) -> Attributes {
    let read_bits = file_attributes.mode & 0o444;
    let enter_bits = read_bits >> 2;
    Attributes { mode: file_attributes.mode | enter_bits, ..file_attributes }
}
