//! From `kubectl apply` to a restored database, on a real cluster, which `e2e/test` starts.

mod apply_to_restore;
mod full_node;
mod mistakes;
mod plans;
mod validation;
