//! One file on disk that a restore is writing.
//!
//! Several threads may write ranges of it at once, and share it through an `Arc`. The first to need it opens it, and
//! whoever lets go of it last makes it durable.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::OnceLock;

use rustix::fs::{Mode, OFlags};
use tiptoe_api::plan::RESTORE_WRITE_BYTES;

use crate::host::io::buffer::AlignedBuf;
use crate::host::io::reader::{FileReader, ReadMethod};
use crate::host::io::writer::FileWriter;
use crate::reporting::error::{Failure, Result, unreadable, unwritable};
use crate::repository::backups::reading::stored_files::StoredFiles;
use crate::repository::format::record::Entry;
use crate::restore::destination::attributes;

/// A new file is private until it is complete and gets the mode that the backup recorded.
const MODE_WHILE_WRITING: u32 = 0o600;

pub struct RestoredFile<'a> {
    /// The part of the backup that holds its contents.
    pub source: &'a StoredFiles<'a>,
    /// What the backup recorded of it.
    pub entry: Entry,
    /// Where it is written.
    pub path: PathBuf,
    /// Whether a delta restore found a file there to build on.
    pub existed: bool,
    /// This starts out empty, and then holds the outcome of opening the file.
    pub writer: OnceLock<Result<FileWriter>>,
}

impl RestoredFile<'_> {
    /// Creates or opens the file on the first call. Every later call gets the same writer, or the same failure.
    pub fn open_once(&self) -> Result<&FileWriter> {
        let opened = self.writer.get_or_init(|| self.open().map_err(|error| unwritable(&self.path, error)));
        opened.as_ref().map_err(Failure::clone)
    }

    fn open(&self) -> io::Result<FileWriter> {
        let file_bytes = self.entry.bytes();
        let writer = if self.existed {
            FileWriter::reopen(&self.path, file_bytes)?
        } else {
            FileWriter::create(&self.path, MODE_WHILE_WRITING)?
        };
        // A file that takes several writes gets its blocks first, so that they run in parallel and do not fragment it.
        if file_bytes > RESTORE_WRITE_BYTES {
            writer.reserve(file_bytes)?;
        }
        Ok(writer)
    }

    /// Reads up to `len` bytes of what is on disk at `offset`, and returns how many there were.
    pub fn read_existing(&self, buffer: &mut AlignedBuf, offset: u64, len: usize) -> Result<usize> {
        FileReader::open_with(ReadMethod::Direct, |flags| self.open_for_reading(flags))
            .and_then(|reader| reader.read_at(buffer, offset, len))
            .map_err(|error| unreadable(&self.path, error))
    }

    fn open_for_reading(&self, flags: OFlags) -> io::Result<File> {
        let descriptor = rustix::fs::open(&self.path, flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
        Ok(descriptor.into())
    }

    /// Gives the complete file its recorded attributes, and syncs it.
    pub fn make_durable(self) -> Result<()> {
        let writer = self.writer.into_inner().expect("every write range opens its file")?;
        attributes::apply_to_file(writer.file(), &self.entry.attributes)
            .map_err(|error| unwritable(&self.path, error))?;
        writer.finish().map_err(|error| unwritable(&self.path, error))
    }
}
