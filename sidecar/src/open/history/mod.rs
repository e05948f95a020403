//! Finding what was dropped, truncated, or deleted or updated in bulk, by name.
//!
//! WAL knows tables only by their files. So `scan` first reads it for the commits that removed files or changed many
//! rows. Then `stepping` has a standby replay the WAL from one such commit to the next, and `naming` asks its catalogs
//! what those files were just before, and what had become of them just after.

mod naming;
mod scan;
mod stepping;

use std::path::Path;

use jiff::Timestamp;
use serde::Serialize;
use tiptoe_api::event::Warning;

use self::naming::Namer;
use self::stepping::SteppedStandby;
use super::moment::{Moment, MomentRequest};
use super::prepare::OpenContext;
use crate::postgres::lsn::Lsn;
use crate::reporting::error::{Result, invalid_settings};

pub struct HistoryRequest<'a> {
    pub since: Timestamp,
    pub database: Option<&'a str>,
    /// A delete or an update of fewer rows of one table is left out.
    pub min_rows: u64,
    /// The directory of PostgreSQL's programs, if the user has named one.
    pub pg_bin: Option<&'a Path>,
}

/// One thing that a committed transaction did to one table, or to a whole database.
#[derive(Clone, Debug, Serialize)]
pub struct CommittedChange {
    pub xid: u32,
    pub time: Timestamp,
    pub database: String,
    /// `schema.name` as it was before the transaction. It is `None` if the database itself was dropped.
    pub relation: Option<String>,
    pub kind: ChangeKind,
    /// WAL does not say how many rows a drop or a truncation took.
    pub rows: Option<u64>,
    /// Where the first record that cannot be rolled back starts. A recovery that stops before it has what was lost.
    pub lsn: Lsn,
    /// These give a new database the owner, the encoding and the locale of the one that was changed.
    #[serde(skip)]
    pub createdb_options: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum ChangeKind {
    Drop,
    Truncate,
    Delete,
    Update,
}

/// Gives `emit` the changes of each transaction in turn, in the order of their commits.
pub fn list_changes(
    context: &OpenContext,
    moment: &MomentRequest,
    request: &HistoryRequest,
    mut emit: impl FnMut(Vec<CommittedChange>),
) -> Result<()> {
    let manifest = moment.recovery.manifest;
    let Some(online) = manifest.online() else {
        let message = format!("backup {} is not of a running server, and no WAL follows it", manifest.id);
        return Err(invalid_settings(message, "take a backup of the running server, and ship its WAL"));
    };
    let mut moment = Moment::open(context, moment, request.pg_bin)?;
    moment.cluster.preload_nothing();
    let wal = moment.wal.as_ref().expect("the backup is of a running server");
    let findings = scan::scan(wal, online.end(), request)?;
    let Some(queryable_from) = findings.queryable_from.filter(|_| !findings.commits.is_empty()) else {
        return Ok(());
    };

    let standby = SteppedStandby::start(&moment, wal, queryable_from, findings.capacity)?;
    let mut namer = Namer::new(standby, request.database);
    for commit in &findings.commits {
        match namer.changes_of(commit) {
            Ok(changes) => emit(changes),
            Err(failure) => {
                namer.standby.server.check_running().map_err(|failure| moment.explain(failure))?;
                if let Some(failure) = moment.scratch.directory.last_failure() {
                    return Err(failure);
                }
                let message = format!("transaction {} at {} is left out: {}", commit.xid, commit.time, failure.message);
                context.observer.warn(Warning::new("TransactionUnnamed", message));
            }
        }
    }
    Ok(())
}
