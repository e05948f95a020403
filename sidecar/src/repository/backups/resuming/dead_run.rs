//! Finding out which frames a dead run stored, so that a new backup can refer to them instead of storing them again.
//!
//! A *dead run* is the objects of an attempt at a backup that wrote no manifest. Its *frames* (compressed groups of a
//! file's pages) lie in objects called *packs*. It has no index to rely on, but each pack ends in a *trailer* that
//! lists its own frames. A damaged pack is passed over, and its pages are then stored again.

use std::collections::VecDeque;
use std::ops::Range;

use crate::concurrency::pipeline::{self, Abort};
use crate::host::io::buffer::AlignedBuf;
use crate::reporting::error::{Result, unless_damage};
use crate::repository::format::encoding::cipher::ObjectPosition;
use crate::repository::format::encoding::coder::Coder;
use crate::repository::format::encoding::fingerprint::Fingerprinter;
use crate::repository::format::frame::{FileFrame, Frame};
use crate::repository::format::names::{self, ClusterId, RunObjectKind, RunObjectName};
use crate::repository::format::pack::{self, PackFooter};
use crate::repository::format::path::{FilePosition, RelPath};
use crate::repository::format::run::RunAnnouncement;
use crate::repository::{REQUESTS_AT_ONCE, Repository};
use crate::store::{Object, RANGE_SLACK_BYTES, Store};

/// Gives one dead run's frames in the order of their paths and offsets.
///
/// It holds the trailers of only those packs that span the current position, which are as many as the run had reading
/// threads. To that end it reads each trailer twice: at first only to learn where the pack starts.
pub struct DeadRunReader<'a> {
    trailers: TrailerReader<'a>,
    /// The packs that start after the current position. The one that is needed next comes last.
    waiting_packs: Vec<WaitingPack>,
    /// For each pack that spans the current position, this has its remaining frames in order.
    open_packs: Vec<VecDeque<FileFrame>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct WaitingPack {
    first_frame: FilePosition,
    object: Object,
}

impl<'a> DeadRunReader<'a> {
    /// `objects` are those that a listing shows of the run.
    pub fn open(
        repository: &'a Repository,
        cluster: &ClusterId,
        run: &RunAnnouncement,
        objects: &[Object],
    ) -> Result<Self> {
        let trailers = TrailerReader {
            store: repository.store(),
            coder: repository.run_coder(cluster, &run.id, run.data_key.as_ref())?,
            fingerprinter: Fingerprinter::new(&run.fingerprint_key),
        };
        let abort = Abort::default();
        let located = pipeline::map(objects, REQUESTS_AT_ONCE, |object| {
            abort.check().ok()?;
            abort.on_failure(trailers.locate_pack(object))?
        });
        abort.check()?;
        let mut waiting_packs: Vec<WaitingPack> = located.into_iter().flatten().collect();
        waiting_packs.sort_by(|left, right| right.cmp(left));
        Ok(Self { trailers, waiting_packs, open_packs: Vec::new() })
    }

    /// Returns the frames that lie wholly inside `range` of the file at `path`, and forgets all that start earlier.
    /// Calls must come in ascending order.
    pub fn take_frames(&mut self, path: &RelPath, range: &Range<u64>) -> Result<Vec<Frame>> {
        let is_reached = |other_path: &RelPath, offset: u64| (other_path, offset) < (path, range.end);
        let is_pack_reached = |pack: &mut WaitingPack| is_reached(&pack.first_frame.path, pack.first_frame.offset);
        let is_frame_reached = |next: &mut FileFrame| is_reached(&next.path, next.frame.first_offset());

        while let Some(pack) = self.waiting_packs.pop_if(is_pack_reached) {
            if let Some(frames) = self.trailers.read_frames(&pack.object)? {
                self.open_packs.push(frames.into());
            }
        }
        let mut found = Vec::new();
        for frames in &mut self.open_packs {
            while let Some(FileFrame { path: frame_path, frame }) = frames.pop_front_if(is_frame_reached) {
                if frame_path == *path && frame.first_offset() >= range.start && frame.end_offset() <= range.end {
                    found.push(frame);
                }
            }
        }
        self.open_packs.retain(|frames| !frames.is_empty());
        Ok(found)
    }
}

/// Reads the trailers of one run's packs. Its methods give `None` for any object that is not a sound pack, and fail
/// only if the store does.
struct TrailerReader<'a> {
    store: &'a dyn Store,
    coder: Coder,
    fingerprinter: Fingerprinter,
}

/// Some bytes of an object, and where in it they start.
struct ObjectBytes {
    offset: u64,
    bytes: Vec<u8>,
}

impl TrailerReader<'_> {
    /// Finds where in the backup the pack's first frame belongs.
    fn locate_pack(&self, object: &Object) -> Result<Option<WaitingPack>> {
        let frames = self.read_frames(object)?.unwrap_or_default();
        let Some(FileFrame { path, frame }) = frames.into_iter().next() else {
            return Ok(None);
        };
        let first_frame = FilePosition { path, offset: frame.first_offset() };
        Ok(Some(WaitingPack { first_frame, object: object.clone() }))
    }

    /// Returns the pack's frames, sorted by path and offset.
    fn read_frames(&self, object: &Object) -> Result<Option<Vec<FileFrame>>> {
        let Some(RunObjectName { number, kind: RunObjectKind::Pack, .. }) = names::parse_run_object_key(&object.key)
        else {
            return Ok(None);
        };
        let Some(stored_footer) = self.fetch_ending_at(object, object.bytes, PackFooter::BYTES)? else {
            return Ok(None);
        };
        let Some(footer) = PackFooter::decode(&stored_footer.bytes) else {
            return Ok(None);
        };
        let Some(trailer) = self.fetch_ending_at(object, stored_footer.offset, footer.stored_bytes as usize)? else {
            return Ok(None);
        };
        Ok(self.decode_trailer(number, &footer, &trailer))
    }

    /// Fetches the `len` bytes of `object` that come before the offset `end`.
    fn fetch_ending_at(&self, object: &Object, end: u64, len: usize) -> Result<Option<ObjectBytes>> {
        let Some(offset) = end.checked_sub(len as u64) else {
            return Ok(None);
        };
        let mut buffer = AlignedBuf::new(len + RANGE_SLACK_BYTES);
        match unless_damage(self.store.get_range(&object.key, offset, len, &mut buffer))? {
            Ok(bytes) => Ok(Some(ObjectBytes { offset, bytes: bytes.to_vec() })),
            Err(_damage) => Ok(None),
        }
    }

    fn decode_trailer(&self, pack_number: u32, footer: &PackFooter, stored: &ObjectBytes) -> Option<Vec<FileFrame>> {
        let position = ObjectPosition { object: pack_number, offset: stored.offset.try_into().ok()? };
        let mut raw = vec![0; footer.raw_bytes as usize];
        self.coder.decode_frame(footer.codec, position, &stored.bytes, &mut raw).ok()?;
        if self.fingerprinter.fingerprint(&raw) != footer.fingerprint {
            return None;
        }
        let mut frames = pack::parse_trailer(&raw, pack_number)?;
        frames.sort_by(|left, right| {
            (&left.path, left.frame.first_offset()).cmp(&(&right.path, right.frame.first_offset()))
        });
        Some(frames)
    }
}
