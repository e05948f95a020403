//! Walking a backup: making its directories, and cutting its files into windows that are written whole.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use rustix::fs::{Mode, OFlags};
use tiptoe_api::plan::RESTORE_WRITE_BYTES;

use crate::host::io::buffer::AlignedBuf;
use crate::host::io::reader::{FileReader, ReadMethod};
use crate::host::io::writer::FileWriter;
use crate::postgres::on_disk::{control, recovery_settings};
use crate::reporting::error::{Result, unreadable};
use crate::repository::backups::resolver::{Part, Resolver};
use crate::repository::backups::stored::StoredFiles;
use crate::repository::format::path::RelPath;
use crate::repository::format::record::{Entry, Kind};
use crate::restore::destination::claim::{MARKER, STAGED_CONTROL_PATH};
use crate::restore::destination::tree::Tree;

/// Whoever lets go of it last makes it durable.
pub struct TargetFile<'a> {
    pub source: &'a StoredFiles<'a>,
    pub entry: Entry,
    pub path: PathBuf,
    /// Whether a delta restore found a file there to build on.
    pub exists: bool,
    pub writer: OnceLock<Result<FileWriter>>,
}

pub struct Window<'a> {
    pub file: Arc<TargetFile<'a>>,
    /// Empty for an empty file.
    pub range: Range<u64>,
    /// Oldest layer first. The pages that none of them wants are in the target already.
    pub parts: Vec<Part>,
    /// Of a window that needs nothing.
    pub crc32c: Option<u32>,
}

impl Window<'_> {
    pub fn len(&self) -> usize {
        (self.range.end - self.range.start) as usize
    }

    pub fn wanted_bytes(&self) -> u64 {
        let of = |part: &Part| part.frame.pages_in(part.wanted).map(|(at, _)| part.frame.page_range(at).len()).sum();
        self.parts.iter().map(of).fold(0, |sum, bytes: usize| sum + bytes as u64)
    }

    /// Reads what the target holds here, and returns how much that is.
    pub fn read_existing(&self, buffer: &mut AlignedBuf) -> Result<usize> {
        let path = &self.file.path;
        let open =
            |flags| Ok(rustix::fs::open(path, flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?.into());
        FileReader::open_with(ReadMethod::Direct, open)
            .and_then(|file| file.read_at(buffer, self.range.start, self.len()))
            .map_err(|error| unreadable(path, error))
    }
}

pub fn walk<'a>(
    sets: &'a [StoredFiles<'a>],
    tree: &mut Tree,
    mut emit: impl FnMut(Window<'a>) -> Result<()>,
) -> Result<()> {
    for source in sets {
        let (mut resolver, is_cluster) = (Resolver::open(source)?, source.manifest.postgres.is_some());
        while let Some(entry) = resolver.next_entry()? {
            let is = |path: &str| path.as_bytes() == entry.path.as_bytes();
            if is(MARKER) || is_cluster && recovery_settings::NOT_RESTORED.iter().any(|path| is(path)) {
                continue;
            }
            let Kind::File { bytes } = entry.kind else {
                tree.add(&entry)?;
                continue;
            };
            let (path, exists) = match is_cluster && is(control::PATH) {
                true => (tree.real_path(&RelPath::known(STAGED_CONTROL_PATH))?, false),
                false => tree.add_file(&entry.path)?,
            };
            let file = Arc::new(TargetFile { source, entry, path, exists, writer: OnceLock::new() });
            // The last window takes this thread's own handle.
            let handles = std::iter::repeat_n(file, bytes.div_ceil(RESTORE_WRITE_BYTES).max(1) as usize);
            for (file, start) in handles.zip((0..).step_by(RESTORE_WRITE_BYTES as usize)) {
                let range = start..bytes.min(start + RESTORE_WRITE_BYTES);
                emit(Window { file, parts: resolver.parts(range.clone())?, range, crc32c: None })?;
            }
        }
        tree.remove_leftovers()?;
    }
    Ok(())
}
