//! The checks of `tiptoe check` that concern the source, which is the directory to back up and its server.

use tiptoe_api::event::Warning;
use tiptoe_api::size;

use super::checklist::{CheckSubject, Checklist};
use crate::backup::files::walk::{unless_vanished, walk_source};
use crate::host::io::reader::{FileReader, ReadMethod};
use crate::host::planning::{TunedPlan, TuningOverrides};
use crate::postgres::client::session::Session;
use crate::reporting::error::{Result, unreadable};
use crate::repository::format::record::EntryKind;
use crate::source::{OpenedSource, Source, SourceAddress};
use crate::store::Location;

/// A plan's first reasons are those for its I/O mode and its read size.
const REASONS_ABOUT_READS: usize = 2;

/// Checks the login, the files, and how they would be read.
pub fn check_source(
    address: &SourceAddress,
    repository_location: Option<&Location>,
    tuning: &TuningOverrides,
    checklist: &mut Checklist,
) {
    let Some(source) = check_database(address, checklist) else {
        checklist.skip(CheckSubject::Directory, "fix the above first", None);
        checklist.skip(CheckSubject::Reads, "fix the above first", None);
        return;
    };
    check_directory(&source, repository_location, checklist);
    check_reads(&source, tuning, checklist);
}

/// Opens the source as a backup would, and returns it if that works. The session is closed again.
fn check_database(address: &SourceAddress, checklist: &mut Checklist) -> Option<Source> {
    let OpenedSource { source, session } = match OpenedSource::open_for_backup(address) {
        Ok(opened) => opened,
        Err(failure) => {
            checklist.fail(CheckSubject::Database, failure);
            return None;
        }
    };
    checklist.pass(CheckSubject::Database, &describe_source(&source, session.as_ref()));
    for warning in source.warnings(session.as_ref()) {
        checklist.warn(CheckSubject::Database, &warning.message);
    }
    Some(source)
}

fn describe_source(source: &Source, session: Option<&Session>) -> String {
    let Some(cluster) = &source.cluster else {
        return "this is not a PostgreSQL data directory, and would be copied as plain files".into();
    };
    let Some(session) = session else {
        return format!("PostgreSQL {} is stopped, so no login is needed", cluster.major_version);
    };
    format!(
        "logged in to PostgreSQL {} at {} with every grant; it runs on {} and gave a temporary slot",
        cluster.major_version,
        session.server.address,
        source.dir.path().display(),
    )
}

fn check_directory(source: &Source, repository_location: Option<&Location>, checklist: &mut Checklist) {
    if let Some(location) = repository_location
        && let Err(failure) = source.refuse_repository_inside(location)
    {
        checklist.fail(CheckSubject::Directory, failure);
        return;
    }
    let warn = |warning: Warning| checklist.warn(CheckSubject::Directory, &warning.message);
    match open_every_file(source, &warn) {
        Ok(ReadableFiles { count, bytes }) => {
            let message = format!("{} in {count} files can be read", size::format(bytes));
            checklist.pass(CheckSubject::Directory, &message);
        }
        Err(failure) => checklist.fail(CheckSubject::Directory, failure),
    }
}

#[derive(Default)]
struct ReadableFiles {
    count: u64,
    bytes: u64,
}

/// Opens each file that a backup would read, and lists `pg_wal`. No file's contents are read.
fn open_every_file(source: &Source, warn: &dyn Fn(Warning)) -> Result<ReadableFiles> {
    let mut readable = ReadableFiles::default();
    walk_source(source, warn, &mut |dir, entry| {
        if let EntryKind::File { .. } = entry.kind {
            let name = entry.path.name();
            unless_vanished(FileReader::open(dir, name, ReadMethod::Buffered), dir, name)?;
            readable.count += 1;
            readable.bytes += entry.bytes();
        }
        Ok(())
    })?;
    if source.cluster.is_some() {
        let wal_dir = source.wal_dir()?;
        wal_dir.list().map_err(|error| unreadable(wal_dir.path(), error))?;
    }
    Ok(readable)
}

/// Makes the plan that a backup would, and says how it reads.
fn check_reads(source: &Source, tuning: &TuningOverrides, checklist: &mut Checklist) {
    match tuning.plan_for_this_machine(Some(&source.dir)) {
        Ok(TunedPlan { plan, warnings }) => {
            for warning in &warnings {
                checklist.warn(CheckSubject::Reads, &warning.message);
            }
            checklist.pass(CheckSubject::Reads, &plan.reasons[..REASONS_ABOUT_READS].join("; "));
        }
        Err(failure) => checklist.fail(CheckSubject::Reads, failure),
    }
}
