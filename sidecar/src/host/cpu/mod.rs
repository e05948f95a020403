//! Leaving the CPUs to the database.

pub mod cgroup;
pub mod hold;
pub mod share;
