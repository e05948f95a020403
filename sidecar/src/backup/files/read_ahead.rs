//! Reading a file's ranges in order, each while the one before it is being worked on.
//!
//! Every read waits for a permit, which it keeps until the work on its bytes is done. A backup that is held back for
//! the database's sake does not read ahead, since that would only add a thread to wake for each read.

use std::ops::Range;
use std::thread;
use std::time::Instant;

use crossbeam_channel::bounded;

use crate::backup::context::BackupContext;
use crate::backup::governor::pace::ReadPermit;
use crate::concurrency::pipeline;
use crate::host::io::buffer::AlignedBuf;
use crate::host::io::reader::FileReader;
use crate::reporting::error::{Failure, Result};

/// The file to read.
pub struct RangeSource<'a> {
    pub context: &'a BackupContext<'a>,
    pub file: &'a FileReader,
    /// This names the file in the failure of a read.
    pub describe_error: &'a (dyn Fn(std::io::Error) -> Failure + Sync),
}

/// A range that lies at the start of a buffer.
struct FilledBuffer<'a> {
    range: Range<u64>,
    buffer: &'a mut AlignedBuf,
    permit: ReadPermit<'a>,
    filled_at: Instant,
}

impl<'a> FilledBuffer<'a> {
    /// Passes the range's offset and bytes to `work`, and returns the buffer for another read.
    fn consume(mut self, work: &mut impl FnMut(u64, &mut [u8]) -> Result<()>) -> Result<&'a mut AlignedBuf> {
        self.permit.leave_out(self.filled_at.elapsed());
        work(self.range.start, &mut self.buffer[..(self.range.end - self.range.start) as usize])?;
        drop(self.permit);
        Ok(self.buffer)
    }
}

impl<'a> RangeSource<'a> {
    /// Calls `work` with the offset and the bytes of each range. Reading ahead takes a second buffer.
    pub fn read_each(
        &self,
        ranges: Vec<Range<u64>>,
        buffers: &'a mut [AlignedBuf],
        mut work: impl FnMut(u64, &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        if buffers.len() > 1 && ranges.len() > 1 && !self.context.request.pace.is_limiting_readers() {
            return self.read_on_another_thread(ranges, buffers, work);
        }
        let mut buffer = &mut buffers[0];
        for range in ranges {
            buffer = self.fill(range, buffer)?.consume(&mut work)?;
        }
        Ok(())
    }

    fn read_on_another_thread(
        &self,
        ranges: Vec<Range<u64>>,
        buffers: &'a mut [AlignedBuf],
        mut work: impl FnMut(u64, &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        let abort = self.context.uploads.abort;
        let (give_back, free_buffers) = bounded(buffers.len());
        let (pass_on, filled_buffers) = bounded(buffers.len());
        for buffer in buffers {
            give_back.send(buffer).expect("the channel has room for every buffer");
        }
        // Each side ends once the other has dropped its channels. A failure also ends a wait for a permit.
        thread::scope(|scope| {
            pipeline::spawn(scope, "read-ahead", move || {
                for (range, buffer) in ranges.into_iter().zip(free_buffers) {
                    let Some(filled) = abort.on_failure(self.fill(range, buffer)) else { break };
                    pass_on.send(filled).ok();
                }
            });
            for filled in filled_buffers {
                let Some(buffer) = abort.on_failure(filled.consume(&mut work)) else { break };
                give_back.send(buffer).ok();
            }
            drop(give_back);
        });
        abort.check()
    }

    fn fill(&self, range: Range<u64>, buffer: &'a mut AlignedBuf) -> Result<FilledBuffer<'a>> {
        let context = self.context;
        let len = (range.end - range.start) as usize;
        let permit = context.request.pace.wait_for_permit(len, context.uploads.abort)?;
        let found_bytes = context.read(self.file, buffer, range.start, len).map_err(self.describe_error)?;
        // A file that has shrunk keeps the length that the walk saw, and replay truncates it again.
        buffer[found_bytes..len].fill(0);
        Ok(FilledBuffer { range, buffer, permit, filled_at: Instant::now() })
    }
}
