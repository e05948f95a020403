//! `tiptoe check`: try each thing that a backup needs, without starting one.

use serde_json::json;
use tiptoe_api::event::Warning;
use tiptoe_api::size;

use super::report::Report;
use super::repository_args::RepositoryArgs;
use super::source_args::SourceArgs;
use super::tuning_args::TuningArgs;
use crate::backup::source::Source;
use crate::backup::{self, walk};
use crate::disk::buffer::AlignedBuf;
use crate::disk::reader::{FileReader, ReadMethod};
use crate::error::{Failure, Reason, Result, unreadable};
use crate::postgres::session::Session;
use crate::random;
use crate::repository::Repository;
use crate::repository::record::Kind;
use crate::store::{Class, RANGE_SLACK_BYTES};

/// Someone is waiting for the answer.
const STORE_ATTEMPTS: u32 = 2;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: SourceArgs,

    #[command(flatten)]
    tuning: TuningArgs,
}

struct Checks<'a> {
    report: &'a Report,
    failures: Vec<Failure>,
}

impl Checks<'_> {
    fn print(&self, name: &str, status: &str, message: &str, hint: Option<&str>) {
        if self.report.is_json() {
            self.report
                .json(&json!({"event": "check", "name": name, "status": status, "message": message, "hint": hint}));
        } else {
            self.report.text(format_args!("{status:<8} {name:<9} {message}"));
            hint.into_iter().for_each(|hint| self.report.text(format_args!("{:<18} hint: {hint}", "")));
        }
    }

    fn record(&mut self, name: &str, outcome: Result<String>) {
        match outcome {
            Ok(message) => self.print(name, "ok", &message, None),
            Err(failure) => {
                self.print(name, "failed", &failure.message, Some(&failure.hint));
                self.failures.push(failure);
            }
        }
    }

    fn warn(&self, name: &str, warning: &Warning) {
        self.print(name, "warning", &warning.message, None);
    }
}

pub fn run(args: &Args, repository: &RepositoryArgs, report: &Report) -> Result<u8> {
    let mut checks = Checks { report, failures: Vec::new() };
    match Source::open(&args.source.address()?) {
        Ok((source, session)) => {
            checks.record("database", Ok(describe(&source, session.as_ref())));
            source.warnings(session.as_ref()).iter().for_each(|warning| checks.warn("database", warning));
            drop(session);
            let outside = repository.location().map_or(Ok(()), |at| backup::refuse_repository_inside(&source, &at));
            let files = outside.and_then(|()| open_every_file(&source, &|warning| checks.warn("directory", &warning)));
            checks.record("directory", files);
            let plan = args.tuning.for_this_machine(Some(&source.dir)).map(|tuned| {
                tuned.warnings.iter().for_each(|warning| checks.warn("reads", warning));
                tuned.plan.reasons[..2].join("; ")
            });
            checks.record("reads", plan);
        }
        Err(failure) => {
            checks.record("database", Err(failure));
            ["directory", "reads"].iter().for_each(|name| checks.print(name, "skipped", "fix the above first", None));
        }
    }
    checks.record("store", probe_store(repository));

    // Retrying is worth it only if every failure may pass by itself.
    let worst = checks.failures.into_iter().min_by_key(|failure| failure.reason.is_transient());
    worst.map_or(Ok(()), Err)?;
    if report.is_json() {
        report.json(&json!({"event": "ready"}));
    } else {
        report.text("ready to back up");
    }
    Ok(0)
}

fn describe(source: &Source, session: Option<&Session>) -> String {
    match (&source.cluster, session) {
        (Some(cluster), Some(session)) => format!(
            "logged in to PostgreSQL {} at {} with every grant; it runs on {} and gave a temporary slot",
            cluster.major_version,
            session.server.address,
            source.dir.path().display(),
        ),
        (Some(cluster), None) => format!("PostgreSQL {} is stopped, so no login is needed", cluster.major_version),
        (None, _) => "this is not a PostgreSQL data directory, and would be copied as plain files".into(),
    }
}

fn open_every_file(source: &Source, warn: &dyn Fn(Warning)) -> Result<String> {
    let (mut files, mut bytes) = (0u64, 0);
    walk::walk(source, warn, &mut |dir, entry| {
        if let Kind::File { .. } = entry.kind {
            let name = entry.path.name();
            walk::unless_vanished(FileReader::open(dir, name, ReadMethod::Buffered), dir, name)?;
            (files, bytes) = (files + 1, bytes + entry.bytes());
        }
        Ok(())
    })?;
    if source.cluster.is_some() {
        let wal = source.wal_dir()?;
        wal.list().map_err(|error| unreadable(wal.path(), error))?;
    }
    Ok(format!("{} in {files} files can be read", size::format(bytes)))
}

fn probe_store(repository: &RepositoryArgs) -> Result<String> {
    let store = repository.store(STORE_ATTEMPTS)?;
    let backups = Repository::open(store.clone(), repository.keys()?)?.find(None, None)?.len();
    let (key, body) = (format!("tiptoe-probe-{}", random::hex::<8>()), random::bytes::<64>());
    store.put(&key, body.to_vec().into(), Class::Data)?;
    let intact =
        store.get_range(&key, 1, 32, &mut AlignedBuf::new(RANGE_SLACK_BYTES * 2)).map(|read| read == &body[1..33]);
    let deleted = store.delete(&key);
    if !intact? {
        let message = format!("{} gave back other bytes than it was sent", store.location());
        return Err(Failure::new(Reason::StoreRejected, message, "check any proxy or cache in front of the store"));
    }
    deleted.map(|()| format!("wrote, read, listed and deleted in {}; backups there: {backups}", store.location()))
}
