//! Decoding every stored frame, once however many backups share it.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use tiptoe_api::plan::RESTORE_FETCH_BYTES;

use crate::concurrency::pipeline::{self, Abort, Submitter, Worker};
use crate::host::io::buffer::AlignedBuf;
use crate::reporting::error::{Result, unless_damage};
use crate::reporting::observer::Observer;
use crate::repository::backups::index::{Index, IndexReader};
use crate::repository::backups::stored::StoredFiles;
use crate::repository::format::frame::{Frame, MAX_FRAME_BYTES};
use crate::repository::format::path::RelPath;
use crate::repository::format::record::Record;
use crate::store::RANGE_SLACK_BYTES;

/// By the key of their pack, the offsets of the frames that are bad.
pub type BadFrames = HashMap<String, HashSet<u32>>;

/// Frames that lie in one range of one pack.
struct Batch {
    range: Range<u64>,
    frames: Vec<(RelPath, Frame)>,
}

struct Checker<'a> {
    files: &'a StoredFiles<'a>,
    observer: &'a dyn Observer,
    stored: AlignedBuf,
    raw: Vec<u8>,
}

/// Damage to the index itself is left for the resolver to find.
pub fn check_layer(
    files: &StoredFiles,
    layer: &Index,
    threads: u32,
    bad: &mut BadFrames,
    observer: &dyn Observer,
) -> Result<()> {
    let checker = |_| Checker {
        files,
        observer,
        stored: AlignedBuf::new(RESTORE_FETCH_BYTES as usize + RANGE_SLACK_BYTES),
        raw: vec![0; MAX_FRAME_BYTES],
    };
    pipeline::run(
        "verify",
        &Abort::default(),
        (0..threads).map(checker).collect(),
        |queue| submit_batches(files, layer, queue),
        |frames| {
            frames.iter().try_for_each(|frame| {
                bad.entry(files.key(frame.pack)?).or_default().insert(frame.pack_offset);
                Ok(())
            })
        },
    )
}

fn submit_batches(files: &StoredFiles, layer: &Index, queue: &Submitter<Checker>) -> Result<()> {
    let Ok(mut reader) = unless_damage(IndexReader::open(files, layer))? else { return Ok(()) };
    let (mut path, mut open) = (RelPath::default(), None::<Batch>);
    loop {
        let frame = match unless_damage(reader.next_record())? {
            Ok(None) => return open.map_or(Ok(()), |batch| queue.submit(batch)),
            Ok(Some(Record::Frame(frame))) if files.key(frame.pack).is_ok() => frame,
            Ok(Some(Record::Entry(entry))) => {
                path = entry.path;
                continue;
            }
            // A later backup may do without this segment, and still need the frames of the next.
            _ => continue,
        };
        let own = u64::from(frame.pack_offset)..frame.pack_end();
        let join = |range: &Range<u64>| range.start.min(own.start)..range.end.max(own.end);
        let is_apart = |batch: &mut Batch| {
            batch.frames[0].1.pack != frame.pack
                || join(&batch.range).end - join(&batch.range).start > RESTORE_FETCH_BYTES
        };
        open.take_if(is_apart).map(|batch| queue.submit(batch)).transpose()?;
        let batch = open.get_or_insert(Batch { range: own.clone(), frames: Vec::new() });
        batch.range = join(&batch.range);
        batch.frames.push((path.clone(), frame));
    }
}

impl Worker for Checker<'_> {
    type Task = Batch;
    type Output = Vec<Frame>;

    fn process(&mut self, Batch { range, frames }: Batch) -> Result<Vec<Frame>> {
        let len = (range.end - range.start) as usize;
        let stored = unless_damage(self.files.fetch(frames[0].1.pack, range.start, len, &mut self.stored))?;
        self.observer.advance(len as u64);
        let is_bad = |(path, frame): &(RelPath, Frame)| {
            let Ok(stored) = stored else { return true };
            let stored =
                &stored[(u64::from(frame.pack_offset) - range.start) as usize..][..frame.stored_bytes as usize];
            self.files.decode(path, frame, stored, &mut self.raw[..frame.raw_bytes as usize]).is_err()
        };
        Ok(frames.into_iter().filter(is_bad).map(|(_, frame)| frame).collect())
    }

    fn finish(self) -> Result<()> {
        Ok(())
    }
}
