//! Dividing the memory that the plan has for packs, so that a backup takes as much whatever the size of its source.

use tiptoe_api::plan::Plan;
use tiptoe_api::size::MIB;

/// The last packs upload with nothing to overlap them. So a small backup has smaller packs, about this many for each
/// reader, but no smaller than [`SMALL_PACK_BYTES`].
const PACKS_PER_READER: u64 = 128;
const SMALL_PACK_BYTES: u64 = 8 * MIB;
/// Unless the user asks for larger ones, a pack takes no more than two small ones, of which there are twice as many.
const LARGE_PACK_BYTES: u64 = 2 * SMALL_PACK_BYTES;
/// Each planned pack gives up a fifth of its room, and at most this, for a reader's page transform to work in.
const MAX_TRANSFORM_BYTES: u64 = MIB;

#[derive(Debug, PartialEq, Eq)]
pub struct BufferSizes {
    pub pack_bytes: u64,
    pub pack_count: u64,
    /// With a second buffer, a reader compresses one read while it waits for the next.
    pub buffers_per_reader: usize,
}

impl BufferSizes {
    /// `is_part_size_chosen` says that the plan's part size is the user's own.
    pub fn choose(plan: &Plan, is_part_size_chosen: bool, source_bytes: u64) -> Self {
        let readers = u64::from(plan.readers);
        let planned_count = u64::from(plan.pack_buffers());
        let room_per_pack = plan.part_size_bytes - (plan.part_size_bytes / 5).min(MAX_TRANSFORM_BYTES);
        let largest_bytes = if is_part_size_chosen { room_per_pack } else { room_per_pack.min(LARGE_PACK_BYTES) };
        let pack_bytes = (source_bytes / readers / PACKS_PER_READER).max(SMALL_PACK_BYTES).min(largest_bytes);
        // Smaller packs need more spares to ride out a slow upload.
        let pack_count = (planned_count * largest_bytes / pack_bytes).min(2 * planned_count);

        let spare_bytes = planned_count * room_per_pack - pack_count * pack_bytes;
        let has_room_to_read_ahead = spare_bytes >= readers * plan.read_buffer_bytes();
        Self { pack_bytes, pack_count, buffers_per_reader: if has_room_to_read_ahead { 2 } else { 1 } }
    }
}

#[cfg(test)]
mod tests {
    use tiptoe_api::plan::{self, Machine, Settings};
    use tiptoe_api::size::GIB;

    use super::*;

    #[test]
    fn packs_take_the_same_memory_for_any_source_and_stay_within_the_plan() {
        let machine = Machine { vcpus: 4, memory_bytes: 64 * GIB, ..Machine::default() };
        let settings = Settings { readers: Some(2), uploaders: Some(1), ..Settings::default() };
        // Each row has the part size in MiB, whether the user chose it, the source in GiB, and what follows.
        for (part_mib, is_chosen, source_gib, pack_mib, pack_count, buffers_per_reader) in [
            (64, false, 1, 8, 6, 2),
            (64, false, 3, 12, 4, 2),
            (64, false, 10_000, 16, 3, 2),
            (64, true, 1, 8, 6, 2),
            (64, true, 10_000, 63, 3, 1),
            (5, false, 1, 4, 3, 1),
        ] {
            let plan = Plan { part_size_bytes: part_mib * MIB, ..plan::plan(&machine, &settings).unwrap() };
            let expected = BufferSizes { pack_bytes: pack_mib * MIB, pack_count, buffers_per_reader };
            assert_eq!(BufferSizes::choose(&plan, is_chosen, source_gib * GIB), expected, "{part_mib} {source_gib}");
        }
    }
}
