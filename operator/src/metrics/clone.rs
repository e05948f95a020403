//! The metrics of Clones, which are read from their statuses.

use kube::ResourceExt;
use prometheus::{GaugeVec, Opts, Registry};
use tiptoe_crds::clone::DatabaseClone;

use crate::reporting::clock;
use crate::reporting::conditions::{ConditionStatus, ConditionType};

const LABELS: [&str; 2] = ["namespace", "clone"];

/// Adds both metrics to the registry, with a sample for each Clone whose status has the value.
pub fn register(registry: &Registry, clones: &[&DatabaseClone]) -> prometheus::Result<()> {
    let ready = GaugeVec::new(Opts::new("tiptoe_clone_ready", "Whether the Clone takes connections."), &LABELS)?;
    let expiry = GaugeVec::new(Opts::new("tiptoe_clone_expiry_timestamp_seconds", "When the Clone expires."), &LABELS)?;
    for clone in clones {
        let Some(status) = &clone.status else { continue };
        let labels = [clone.namespace().unwrap_or_default(), clone.name_any()];
        if let Some(condition) = ConditionType::Ready.find_in(&status.conditions) {
            ready.with_label_values(&labels).set(f64::from(ConditionStatus::True.matches(&condition.status)));
        }
        if let Some(expiry_time) = &status.expiry_time {
            expiry.with_label_values(&labels).set(clock::from_api(expiry_time).as_second() as f64);
        }
    }
    registry.register(Box::new(ready))?;
    registry.register(Box::new(expiry))
}
