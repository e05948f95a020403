//! What keeps a prune from deleting a backup: leases, pins and marks.

pub mod lease;
pub mod marks;
pub mod reading;
