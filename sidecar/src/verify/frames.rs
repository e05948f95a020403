//! Fetching and decoding every frame of one layer, to find those that are corrupt.
//!
//! A *layer* is the index that one backup of a chain wrote. It lists the *frames* (compressed groups of pages) that the
//! backup stored, which lie in objects called *packs*. Damage to the index itself is passed over here, since resolving
//! the backup's files finds it.

use std::collections::{HashMap, HashSet};

use tiptoe_api::plan::RESTORE_FETCH_BYTES;

use crate::concurrency::pipeline::{self, Abort, Submitter, Worker};
use crate::host::io::buffer::AlignedBuf;
use crate::reporting::error::{Result, unless_damage};
use crate::reporting::observer::Observer;
use crate::repository::backups::reading::index_reader::IndexReader;
use crate::repository::backups::reading::pack_range::{self, JoinLimits, PackRange};
use crate::repository::backups::reading::stored_files::StoredFiles;
use crate::repository::format::frame::{FileFrame, Frame, MAX_FRAME_BYTES};
use crate::repository::format::index::IndexRef;
use crate::repository::format::path::RelPath;
use crate::repository::format::record::Record;

/// Nearly all of a pack is wanted, so only the size of a thread's buffer limits a request.
const JOIN_LIMITS: JoinLimits =
    JoinLimits { max_gap_bytes: JoinLimits::UNLIMITED, max_range_bytes: RESTORE_FETCH_BYTES };

/// The frames that could not be fetched or decoded, or did not match their fingerprints.
#[derive(Default)]
pub struct CorruptFrames {
    offsets_by_pack_key: HashMap<String, HashSet<u32>>,
}

impl CorruptFrames {
    pub fn contains(&self, pack_key: &str, frame: &Frame) -> bool {
        self.offsets_by_pack_key.get(pack_key).is_some_and(|offsets| offsets.contains(&frame.pack_offset))
    }

    fn add_all(&mut self, files: &StoredFiles, frames: &[Frame]) -> Result<()> {
        for frame in frames {
            let pack_key = files.pack_key(frame.pack)?;
            self.offsets_by_pack_key.entry(pack_key).or_default().insert(frame.pack_offset);
        }
        Ok(())
    }
}

/// Checks the frames of `layer` on `threads` threads, and adds the bad ones to `corrupt`.
pub fn check_layer(
    files: &StoredFiles,
    layer: &IndexRef,
    threads: u32,
    corrupt: &mut CorruptFrames,
    observer: &dyn Observer,
) -> Result<()> {
    let checkers = (0..threads).map(|_| FrameChecker::new(files, observer)).collect();
    pipeline::run(
        "verify",
        &Abort::default(),
        checkers,
        |queue| submit_frame_groups(files, layer, queue),
        |frames| corrupt.add_all(files, &frames),
    )
}

/// Frames that one request fetches.
struct FrameGroup {
    range: PackRange,
    frames: Vec<FileFrame>,
}

/// Reads the layer's index, and submits all its frames, in groups.
fn submit_frame_groups(files: &StoredFiles, layer: &IndexRef, queue: &Submitter<FrameChecker>) -> Result<()> {
    let Ok(mut reader) = unless_damage(IndexReader::open(files, layer))? else {
        return Ok(());
    };
    let mut current_path = RelPath::default();
    let mut open_group: Option<FrameGroup> = None;
    while let Some(next) = next_frame(files, &mut reader, &mut current_path)? {
        if let Some(group) = &mut open_group
            && let Some(joined) = group.range.joined_with(&next.frame, JOIN_LIMITS)
        {
            group.range = joined;
            group.frames.push(next);
            continue;
        }
        let new_group = FrameGroup { range: PackRange::of_frame(&next.frame), frames: vec![next] };
        if let Some(full_group) = open_group.replace(new_group) {
            queue.submit(full_group)?;
        }
    }
    if let Some(last_group) = open_group {
        queue.submit(last_group)?;
    }
    Ok(())
}

/// Returns the index's next frame that can be looked for, or `None` at its end. `current_path` follows the entries that
/// it passes.
fn next_frame(files: &StoredFiles, reader: &mut IndexReader, current_path: &mut RelPath) -> Result<Option<FileFrame>> {
    loop {
        match unless_damage(reader.next_record())? {
            Ok(None) => return Ok(None),
            Ok(Some(Record::Entry(entry))) => *current_path = entry.path,
            Ok(Some(Record::Frame(frame))) => {
                let is_in_known_pack = files.pack_key(frame.pack).is_ok();
                if is_in_known_pack {
                    return Ok(Some(FileFrame { path: current_path.clone(), frame }));
                }
            }
            // A later backup may do without this segment of the index, and still need the frames of the next.
            Err(_damage) => {}
        }
    }
}

/// One thread that fetches and decodes groups of frames, into buffers that it reuses.
struct FrameChecker<'a> {
    files: &'a StoredFiles<'a>,
    observer: &'a dyn Observer,
    fetch_buffer: AlignedBuf,
    decode_buffer: Vec<u8>,
}

impl<'a> FrameChecker<'a> {
    fn new(files: &'a StoredFiles<'a>, observer: &'a dyn Observer) -> Self {
        Self {
            files,
            observer,
            fetch_buffer: pack_range::buffer_for_ranges_up_to(JOIN_LIMITS.max_range_bytes),
            decode_buffer: vec![0; MAX_FRAME_BYTES],
        }
    }
}

impl Worker for FrameChecker<'_> {
    type Task = FrameGroup;
    type Output = Vec<Frame>;

    /// Returns the group's corrupt frames. That is all of them if their pack is missing or too short.
    fn process(&mut self, group: FrameGroup) -> Result<Vec<Frame>> {
        let fetched = unless_damage(self.files.fetch_range(group.range, &mut self.fetch_buffer))?;
        self.observer.advance(group.range.bytes());
        let Ok(fetched) = fetched else {
            return Ok(group.frames.into_iter().map(|unfetched| unfetched.frame).collect());
        };
        let mut corrupt = Vec::new();
        for FileFrame { path, frame } in group.frames {
            let raw = &mut self.decode_buffer[..frame.raw_bytes as usize];
            if self.files.decode_frame(&path, &frame, &fetched, raw).is_err() {
                corrupt.push(frame);
            }
        }
        Ok(corrupt)
    }

    fn finish(self) -> Result<()> {
        Ok(())
    }
}
