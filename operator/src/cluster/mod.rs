//! Working with the Kubernetes API.

pub mod leader;
pub mod names;
pub mod surroundings;
