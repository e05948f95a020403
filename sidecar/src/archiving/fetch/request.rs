//! What one call of `restore_command` asks for, and how it can end short of an error.

use std::path::Path;

use crate::postgres::lsn::Lsn;
use crate::repository::format::names::ClusterId;

/// One file that PostgreSQL's recovery is waiting for.
#[derive(Clone, Copy)]
pub struct FetchRequest<'a> {
    /// The file's name, which PostgreSQL gives as `%f`.
    pub name: &'a str,
    /// Where the file is to go, which PostgreSQL gives as `%p`.
    pub destination: &'a Path,
    /// The cluster, if the user has named one.
    pub cluster: Option<&'a ClusterId>,
    /// How many of the following segments to fetch as well, for later calls.
    pub prefetch_segments: u32,
    /// This is set for the recovery of a restore that left the WAL in the archive. It is the end of the WAL that the
    /// restore has chosen, and has found to be there.
    pub restored_up_to: Option<Lsn>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum FetchOutcome {
    /// The whole file is at its destination.
    Delivered,
    Absent,
}
