//! How running work tells the outside what it is doing.

use tiptoe_api::event::{Stage, Warning};
use tiptoe_api::plan::Plan;

/// Receives the progress and the warnings of a backup, a restore or a check. Any thread may call it.
pub trait Observer: Sync {
    /// Gives the sizes and the parallelism that a backup is about to run with.
    fn plan(&self, plan: &Plan);

    /// Says that a stage has begun.
    fn stage(&self, stage: Stage);

    /// Says how many bytes there are to do, and starts counting from zero.
    fn total(&self, bytes: u64);

    /// Says that this many more bytes are done. The readers call it, so it must be cheap.
    fn advance(&self, bytes: u64);

    fn warn(&self, warning: Warning);
}
