//! Writing the content of one tar entry to a file, or only reading it through if there is no file to write.
//!
//! Errors in reading the archive and in writing the file come back through the same `io::Result`. One in writing wraps
//! a failure that names the file, so that a full disk is not taken for a damaged archive.

use std::fs::{DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::increment;
use crate::reporting::error::{Result, unwritable};

const MIN_BUFFER_BYTES: u64 = 8 << 10;
const MAX_BUFFER_BYTES: u64 = 1 << 20;

/// What the tar entry of a regular file holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum EntryContent {
    WholeFile,
    /// The pages that have changed since an earlier backup, whose copy of the file is on the disk already.
    Increment,
}

/// Makes a directory and its parents, for PostgreSQL's user alone.
pub fn make_dirs(path: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(|error| unwritable(path, error))
}

/// A file that is being unpacked, and whose errors name it.
pub(super) struct UnpackedFileWriter {
    file: File,
    path: PathBuf,
}

impl UnpackedFileWriter {
    /// Creates the file and its directory if need be. What the file holds is kept only for an increment.
    pub fn open(path: PathBuf, content: EntryContent) -> Result<Self> {
        make_dirs(path.parent().expect("a file lies in a directory"))?;
        let is_replaced = content == EntryContent::WholeFile;
        let opened = File::options().write(true).create(true).truncate(is_replaced).mode(0o600).open(&path);
        let file = opened.map_err(|error| unwritable(&path, error))?;
        Ok(Self { file, path })
    }

    fn write_page(&self, page: &[u8], offset: u64) -> io::Result<()> {
        self.file.write_all_at(page, offset).map_err(|error| self.wrap_error(error))
    }

    fn set_len(&self, bytes: u64) -> io::Result<()> {
        self.file.set_len(bytes).map_err(|error| self.wrap_error(error))
    }

    fn wrap_error(&self, error: io::Error) -> io::Error {
        io::Error::other(unwritable(&self.path, error))
    }
}

impl Write for UnpackedFileWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes).map_err(|error| self.wrap_error(error))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Copies an entry that holds a whole file, and fails unless it has the `entry_bytes` that its header gives.
pub(super) fn copy_whole_file(
    mut entry: impl Read,
    entry_bytes: u64,
    writer: Option<UnpackedFileWriter>,
) -> io::Result<()> {
    let copied_bytes = match writer {
        Some(writer) => {
            let buffer_bytes = entry_bytes.clamp(MIN_BUFFER_BYTES, MAX_BUFFER_BYTES) as usize;
            let mut buffered = io::BufWriter::with_capacity(buffer_bytes, writer);
            let copied_bytes = io::copy(&mut entry, &mut buffered)?;
            buffered.flush()?;
            copied_bytes
        }
        None => io::copy(&mut entry, &mut io::sink())?,
    };
    if copied_bytes != entry_bytes {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(())
}

/// Writes an entry's changed pages over those of the file, and gives the file its new size.
pub(super) fn apply_increment(entry: impl Read, writer: Option<UnpackedFileWriter>) -> io::Result<()> {
    let Some(writer) = writer else {
        increment::read_pages(entry, |_, _| Ok(()))?;
        return Ok(());
    };
    let file_bytes = increment::read_pages(entry, |page, offset| writer.write_page(page, offset))?;
    writer.set_len(file_bytes)
}
