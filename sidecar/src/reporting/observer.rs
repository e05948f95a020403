//! How running work tells the outside what it is doing.

use tiptoe_api::event::{Stage, Warning};
use tiptoe_api::plan::Plan;

/// Called from every thread, the readers included, so `advance` must be cheap.
pub trait Observer: Sync {
    fn plan(&self, plan: &Plan);
    fn stage(&self, stage: Stage);
    fn total(&self, bytes: u64);
    fn advance(&self, bytes: u64);
    fn warn(&self, warning: Warning);
}
