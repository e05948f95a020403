//! Grouping an index's frames into fetches, each one range of one pack.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use tiptoe_api::plan::RESTORE_FETCH_BYTES;

use crate::disk::writer::FileWriter;
use crate::error::{Result, damaged};
use crate::repository::record::{Entry, Frame};

const MAX_RAW_BYTES: u64 = 64 << 20;
/// A fetch's files are all open at once.
const MAX_PIECES: usize = 64;

/// Whoever lets go of it last makes it durable.
pub struct TargetFile {
    pub entry: Entry,
    pub path: PathBuf,
    pub writer: OnceLock<Result<FileWriter>>,
}

/// Consecutive frames of one file; none for an empty file.
pub struct Piece {
    pub file: Arc<TargetFile>,
    pub frames: Vec<Frame>,
}

#[derive(Default)]
pub struct Fetch {
    pub pieces: Vec<Piece>,
    pub stored_bytes: u64,
    raw_bytes: u64,
    /// Run, pack and offset of the byte after the range.
    end: Option<(u16, u32, u64)>,
}

impl Fetch {
    fn can_take(&self, frame: &Frame) -> bool {
        self.end.is_none_or(|end| end == (frame.run, frame.pack, frame.pack_offset.into()))
            && self.stored_bytes + u64::from(frame.stored_bytes) <= RESTORE_FETCH_BYTES
            && self.raw_bytes < MAX_RAW_BYTES
    }
}

pub struct Grouper<S> {
    submit: S,
    fetch: Fetch,
    /// Held back until its last frame is known, so that this thread never keeps a file alive.
    piece: Option<Piece>,
    /// How much of the current file the frames so far cover.
    covered_bytes: u64,
}

impl<S: FnMut(Fetch) -> Result<()>> Grouper<S> {
    pub fn new(submit: S) -> Self {
        Self { submit, fetch: Fetch::default(), piece: None, covered_bytes: 0 }
    }

    pub fn start_file(&mut self, entry: Entry, path: PathBuf) -> Result<()> {
        self.end_file()?;
        let file = Arc::new(TargetFile { entry, path, writer: OnceLock::new() });
        (self.piece, self.covered_bytes) = (Some(Piece { file, frames: Vec::new() }), 0);
        Ok(())
    }

    pub fn add_frame(&mut self, frame: Frame) -> Result<()> {
        let piece = self.piece.as_mut().ok_or_else(|| damaged("an index holds a frame of no file"))?;
        let end = frame.file_offset() + u64::from(frame.raw_bytes);
        if frame.file_offset() != self.covered_bytes || end > piece.file.entry.bytes() {
            return Err(damaged(format_args!("the frames of {} do not fit together", piece.file.entry.path)));
        }
        if !self.fetch.can_take(&frame) {
            if !piece.frames.is_empty() {
                self.fetch.pieces.push(Piece { file: piece.file.clone(), frames: std::mem::take(&mut piece.frames) });
            }
            (self.submit)(std::mem::take(&mut self.fetch))?;
        }
        self.covered_bytes = end;
        self.fetch.stored_bytes += u64::from(frame.stored_bytes);
        self.fetch.raw_bytes += u64::from(frame.raw_bytes);
        self.fetch.end = Some((frame.run, frame.pack, u64::from(frame.pack_offset) + u64::from(frame.stored_bytes)));
        piece.frames.push(frame);
        Ok(())
    }

    pub fn end_file(&mut self) -> Result<()> {
        let Some(piece) = self.piece.take() else { return Ok(()) };
        if self.covered_bytes != piece.file.entry.bytes() {
            return Err(damaged(format_args!("the index lacks the end of {}", piece.file.entry.path)));
        }
        self.fetch.pieces.push(piece);
        if self.fetch.pieces.len() < MAX_PIECES { Ok(()) } else { (self.submit)(std::mem::take(&mut self.fetch)) }
    }

    pub fn finish(mut self) -> Result<()> {
        self.end_file()?;
        (self.submit)(self.fetch)
    }
}
