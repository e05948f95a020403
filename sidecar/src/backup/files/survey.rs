//! Measuring the source without reading it: its size, and how much of it is in the page cache.
//!
//! Before a backup, this also finds most obstacles before any work is done.

use std::ops::Add;

use super::tasks::{Batcher, Piece, Task};
use super::walk::walk;
use crate::concurrency::pipeline::{self, Abort, Worker};
use crate::host::io::cache;
use crate::host::io::dir::Dir;
use crate::host::io::reader::ReadMethod;
use crate::reporting::error::Result;
use crate::source::Source;

/// Counting cached pages takes time in proportion to their number, so large files are shared out too.
const TASK_BYTES: usize = 1 << 30;

#[derive(Clone, Copy)]
pub struct Survey {
    pub bytes: u64,
    /// `None` where the kernel will not tell this user.
    pub cached_bytes: Option<u64>,
}

impl Survey {
    const NOTHING: Self = Self { bytes: 0, cached_bytes: Some(0) };
}

impl Add for Survey {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            bytes: self.bytes + other.bytes,
            cached_bytes: self.cached_bytes.zip(other.cached_bytes).map(|(a, b)| a + b),
        }
    }
}

pub fn survey(source: &Source, threads: u32) -> Result<Survey> {
    let mut total = Survey::NOTHING;
    pipeline::run(
        "survey",
        &Abort::default(),
        (0..threads).map(|_| Surveyor).collect(),
        |queue| {
            let mut batcher = Batcher::new(TASK_BYTES, ReadMethod::Direct, |task| queue.submit(task));
            walk(source, &drop, &mut |dir, entry| if entry.bytes() > 0 { batcher.add(dir, entry) } else { Ok(()) })?;
            batcher.flush()
        },
        |part| {
            total = total + part;
            Ok(())
        },
    )?;
    Ok(total)
}

struct Surveyor;

fn look_at(dir: &Dir, piece: &Piece) -> Result<Survey> {
    let Some(file) = piece.open(dir, ReadMethod::Direct)? else { return Ok(Survey::NOTHING) };
    let cached_bytes = file.cached_bytes(&piece.range).ok().filter(|_| cache::is_visible(piece.entry.attributes.uid));
    Ok(Survey { bytes: piece.range.end - piece.range.start, cached_bytes })
}

impl Worker for Surveyor {
    type Task = Task;
    type Output = Survey;

    fn process(&mut self, task: Task) -> Result<Survey> {
        task.pieces.iter().try_fold(Survey::NOTHING, |total, piece| Ok(total + look_at(&task.dir, piece)?))
    }

    fn finish(self) -> Result<()> {
        Ok(())
    }
}
