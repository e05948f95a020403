//! The thread that deletes the parts of finished blocks, several blocks at a time.
//!
//! WAL is divided into blocks of at most 16 MiB. While a block is being written it is stored in small pieces, its
//! parts, and when it is full it is stored again as one piece. Deleting the parts only tidies up, so a failure here
//! never holds up shipping.

use std::time::Duration;

use super::TICK;
use crate::reporting::error::{Failure, Result};
use crate::repository::Repository;
use crate::repository::archive::{Archive, MergeableBlock};
use crate::shipping::shipper::Shipper;
use crate::shipping::state::ShippedWal;

/// The parts of blocks beyond this many are found again by the next full listing.
const MAX_WAITING_BLOCKS: usize = 1000;
/// The longest that a finished block waits for others to join it.
const MAX_GATHERING_DELAY: Duration = Duration::from_secs(40);
const FIRST_RETRY_PAUSE: Duration = Duration::from_secs(1);
const MAX_RETRY_PAUSE: Duration = MAX_GATHERING_DELAY;
const MAX_RETRY_PAUSE_WHILE_REFUSED: Duration = Duration::from_secs(3600);
/// Blocks that are at most this many segments apart share one listing.
const MAX_SEGMENTS_APART: u64 = 32;

/// Gives this thread blocks whose parts can be deleted.
pub fn enqueue(shipper: &Shipper, blocks: Vec<MergeableBlock>) {
    let mut state = shipper.lock_state();
    state.mergeable_blocks.extend(blocks);
    state.mergeable_blocks.truncate(MAX_WAITING_BLOCKS);
}

pub fn run(shipper: &Shipper, repository: &Repository) {
    // In this time about eight pieces are stored, and they share one request to list and one to delete.
    let gathering_delay = (4 * shipper.settings.max_delay).min(MAX_GATHERING_DELAY);
    let mut is_deleting_proven = false;
    let mut retry_pause = FIRST_RETRY_PAUSE;
    loop {
        std::thread::sleep(2 * TICK);
        let Some(server) = shipper.server_position() else { continue };
        let outcome = if is_deleting_proven {
            if shipper.lock_state().mergeable_blocks.is_empty() {
                continue;
            }
            std::thread::sleep(gathering_delay);
            delete_waiting_parts(shipper, repository)
        } else {
            // The uploader must learn early if deleting is refused, so this does not wait for a block to finish.
            let archive = Archive { repository, cluster: &server.wal_directory.source.cluster_id() };
            archive.check_may_delete().and_then(|()| delete_waiting_parts(shipper, repository))
        };
        is_deleting_proven = outcome.is_ok();
        match outcome {
            Ok(()) => {
                shipper.lock_state().is_deleting_refused = false;
                retry_pause = FIRST_RETRY_PAUSE;
            }
            Err(failure) => retry_pause = back_off(shipper, repository, &failure, retry_pause),
        }
    }
}

/// Notes whether `failure` means that deleting is refused, sleeps for `pause`, and returns the next pause.
fn back_off(shipper: &Shipper, repository: &Repository, failure: &Failure, pause: Duration) -> Duration {
    // A store that refuses everything for a while says nothing about deleting.
    let is_refused = !failure.reason.is_transient() && repository.exists().is_ok();
    if is_refused {
        let was_refused = std::mem::replace(&mut shipper.lock_state().is_deleting_refused, true);
        if !was_refused {
            tracing::warn!("small pieces of WAL are not merged for as long as deleting is refused: {failure}");
        }
    }
    std::thread::sleep(pause);
    let max_pause = if is_refused { MAX_RETRY_PAUSE_WHILE_REFUSED } else { MAX_RETRY_PAUSE };
    (2 * pause).min(max_pause)
}

/// Deletes the parts of every block that is waiting. After a failure, the blocks wait for the next call.
pub fn delete_waiting_parts(shipper: &Shipper, repository: &Repository) -> Result<()> {
    let Some(shipped) = shipper.shipped_wal() else { return Ok(()) };
    let mut blocks = Vec::from(std::mem::take(&mut shipper.lock_state().mergeable_blocks));
    blocks.sort_by_key(|block| (block.history.timeline, block.range.start));
    let outcome = delete_parts(repository, &shipped, &blocks);
    if outcome.is_err() {
        // A piece that was sound when it was written need not be so by the next attempt.
        for block in &mut blocks {
            block.verified_key = None;
        }
        enqueue(shipper, blocks);
    }
    outcome
}

/// `blocks` are sorted by timeline and position.
fn delete_parts(repository: &Repository, shipped: &ShippedWal, blocks: &[MergeableBlock]) -> Result<()> {
    let archive = Archive { repository, cluster: &shipped.cluster };
    let max_bytes_apart = MAX_SEGMENTS_APART * shipped.segment_bytes;
    let are_near = |earlier: &MergeableBlock, later: &MergeableBlock| {
        earlier.history == later.history && later.range.start.since(earlier.range.end) <= max_bytes_apart
    };
    for group in blocks.chunk_by(are_near) {
        let first = &group[0];
        let end = group.iter().map(|block| block.range.end).max().unwrap_or_default();
        let verified_keys: Vec<_> = group.iter().filter_map(|block| block.verified_key.clone()).collect();
        archive.delete_covered_pieces(&first.history, shipped.segment_bytes, first.range.start..end, &verified_keys)?;
    }
    Ok(())
}
