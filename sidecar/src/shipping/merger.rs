//! The thread that deletes the parts of finished blocks, several blocks at a time.

use std::time::Duration;

use super::{Shipper, TICK};
use crate::reporting::error::Result;
use crate::repository::Repository;
use crate::repository::archive::Archive;
use crate::repository::archive::writer::Mergeable;

/// The parts of blocks beyond this many are found again by the next full listing.
const MAX_WAITING_BLOCKS: usize = 1000;
const MAX_BATCH_DELAY: Duration = Duration::from_secs(40);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const MAX_RETRY: Duration = Duration::from_secs(3600);
/// Blocks that are at most this many segments apart share one listing.
const MAX_SEGMENTS_APART: u64 = 32;

pub fn enqueue(shipper: &Shipper, blocks: Vec<Mergeable>) {
    let mut state = shipper.state();
    state.mergeable.extend(blocks);
    state.mergeable.truncate(MAX_WAITING_BLOCKS);
}

pub fn run(shipper: &Shipper, repository: &Repository) {
    // In this time about eight pieces are stored, and they share the two requests of a sweep.
    let batch_delay = (4 * shipper.settings.max_delay).min(MAX_BATCH_DELAY);
    let (mut is_deleting_proven, mut retry) = (false, FIRST_RETRY);
    loop {
        std::thread::sleep(2 * TICK);
        let Some(server) = shipper.server() else { continue };
        if is_deleting_proven {
            if shipper.state().mergeable.is_empty() {
                continue;
            }
            std::thread::sleep(batch_delay);
        }
        let archive = Archive { repository, cluster: &server.segments.source.cluster_id() };
        let probe = if is_deleting_proven { Ok(()) } else { archive.try_deleting() };
        let outcome = probe.and_then(|()| delete_parts(shipper, repository));
        is_deleting_proven = outcome.is_ok();
        let Err(failure) = outcome else {
            (shipper.state().is_deleting_refused, retry) = (false, FIRST_RETRY);
            continue;
        };
        // A store that refuses everything for a while says nothing about deleting.
        let is_refused = !failure.reason.is_transient() && repository.exists().is_ok();
        if is_refused && !std::mem::replace(&mut shipper.state().is_deleting_refused, true) {
            tracing::warn!("small pieces of WAL are not merged for as long as deleting is refused: {failure}");
        }
        std::thread::sleep(retry);
        retry = (2 * retry).min(if is_refused { MAX_RETRY } else { MAX_BATCH_DELAY });
    }
}

/// After a failure, the blocks wait for the next call.
pub fn delete_parts(shipper: &Shipper, repository: &Repository) -> Result<()> {
    let Some(shipped) = shipper.shipped() else { return Ok(()) };
    let mut blocks = Vec::from(std::mem::take(&mut shipper.state().mergeable));
    blocks.sort_by_key(|block| (block.history.timeline, block.range.start));
    let are_near = |a: &Mergeable, b: &Mergeable| {
        a.history == b.history && b.range.start.since(a.range.end) <= MAX_SEGMENTS_APART * shipped.segment_bytes
    };
    let archive = Archive { repository, cluster: &shipped.cluster };
    let outcome = blocks.chunk_by(are_near).try_for_each(|near| {
        let end = near.iter().map(|block| block.range.end).max().unwrap_or_default();
        let verified_keys: Vec<_> = near.iter().filter_map(|block| block.verified_key.clone()).collect();
        archive.delete_covered_pieces(&near[0].history, shipped.segment_bytes, near[0].range.start..end, &verified_keys)
    });
    // A piece that was sound when it was written need not be so by the next attempt.
    let unverified = blocks.into_iter().map(|block| Mergeable { verified_key: None, ..block });
    outcome.inspect_err(|_| enqueue(shipper, unverified.collect()))
}
