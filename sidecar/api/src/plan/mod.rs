//! The sizing rules: from facts about a machine to a *plan*, which gives read size, readers and memory, with reasons.
//!
//! Facts rank in this order: explicit settings, the device under the data directory, the node's labels, and safe
//! defaults. The operator applies the rules to labels alone, which fixes the pod's memory. The sidecar applies them
//! again to the real machine, and fits the result inside that memory.

mod figures;
mod fit;
mod inputs;
mod limits;
mod memory;
mod rules;
#[cfg(test)]
mod tests;

pub use figures::{CPU_WEIGHT, FLOOR_PERCENT, LATENCY_BUDGET_PERCENT, Plan, PlanError};
pub use inputs::{Device, IoMode, Machine, Settings};
pub use memory::{
    HUGE_PAGE_BYTES, INDEX_SEGMENT_BYTES, LAYER_SEGMENT_BYTES, MAX_CHAIN_BACKUPS, PROCESS_BYTES, RESTORE_FETCH_BYTES,
    RESTORE_SHARED_BYTES, RESTORE_WRITE_BYTES,
};
pub use rules::plan;
