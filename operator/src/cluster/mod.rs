//! Working with the Kubernetes API. Nothing here knows what a policy, a Backup or a Restore should do next.

pub mod cache;
pub mod events;
pub mod leader;
pub mod logs;
pub mod names;
pub mod namespace_rules;
pub mod pods;
pub mod requests;
pub mod selectors;
pub mod wording;
