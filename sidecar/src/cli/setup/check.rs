//! `tiptoe check`: try each thing that a backup needs, without starting one.

use std::time::Duration;

use serde_json::json;
use tiptoe_api::event::Warning;
use tiptoe_api::{duration, size};

use crate::backup;
use crate::backup::files::walk;
use crate::cli::options::repository::RepositoryArgs;
use crate::cli::options::source::SourceArgs;
use crate::cli::options::tuning::TuningArgs;
use crate::cli::output::report::Report;
use crate::cli::retention::prune::RetentionArgs;
use crate::host::io::buffer::AlignedBuf;
use crate::host::io::reader::{FileReader, ReadMethod};
use crate::host::random;
use crate::postgres::client::session::Session;
use crate::reporting::error::{Failure, Reason, Result, unreadable};
use crate::repository::Repository;
use crate::repository::backups::catalog::Catalog;
use crate::repository::format::record::Kind;
use crate::retention::expiry;
use crate::source::Source;
use crate::store::{Class, RANGE_SLACK_BYTES};

/// Someone is waiting for the answer.
const STORE_ATTEMPTS: u32 = 2;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: SourceArgs,

    #[command(flatten)]
    tuning: TuningArgs,

    /// How often a full backup is taken, to compare the retention with the bucket's expiry rules
    #[arg(long, value_name = "TIME", default_value = "7d", value_parser = duration::parse)]
    full_every: Duration,

    #[command(flatten)]
    retention: RetentionArgs,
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
    match Source::open_for_backup(&args.source.address()?) {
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
    match repository.open_with_attempts(STORE_ATTEMPTS).and_then(|it| Ok((probe_store(&it, &checks)?, it))) {
        Ok((finding, repository)) => {
            checks.record("store", Ok(finding));
            check_stored_backups(&repository, &mut checks);
            check_expiry_rules(&repository, args, &checks);
        }
        Err(failure) => checks.record("store", Err(failure)),
    }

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

fn probe_store(repository: &Repository, checks: &Checks) -> Result<String> {
    let (store, backups) = (repository.store(), repository.find(None, None)?.len());
    let (key, body) = (format!("tiptoe-probe-{}", random::hex::<8>()), random::bytes::<64>());
    store.put(&key, body.to_vec().into(), Class::Data)?;
    let intact =
        store.get_range(&key, 1, 32, &mut AlignedBuf::new(RANGE_SLACK_BYTES * 2)).map(|read| read == &body[1..33]);
    let deleted = store.delete(&key);
    if !intact? {
        let message = format!("{} gave back other bytes than it was sent", store.location());
        return Err(Failure::new(Reason::StoreRejected, message, "check any proxy or cache in front of the store"));
    }
    let verbs = match deleted {
        Ok(()) => "wrote, read, listed and deleted",
        Err(failure) if failure.reason.is_transient() => return Err(failure),
        Err(failure) => {
            let message =
                format!("backups will work, but nothing can be pruned or merged: {failure}; {}", failure.hint);
            checks.warn("store", &Warning::new("DeletingRefused", message));
            "wrote, read and listed"
        }
    };
    Ok(format!("{verbs} in {}; backups there: {backups}", store.location()))
}

/// Says nothing where every manifest can be read.
fn check_stored_backups(repository: &Repository, checks: &mut Checks) {
    let catalog = repository.find(None, None).and_then(|names| repository.catalog(&names)?.with_latest());
    match catalog {
        Ok(Catalog { superseded, .. }) => {
            if let Some(last) = superseded.last() {
                let (count, failure) = (superseded.len(), &last.failure);
                let message = format!(
                    "older backups that cannot be read: {count}, such as {}: {failure}; {}",
                    last.id, failure.hint
                );
                checks.warn("backups", &Warning::new("ManifestUnreadable", message));
            }
        }
        Err(failure) => checks.record("backups", Err(failure)),
    }
}

fn check_expiry_rules(repository: &Repository, args: &Args, checks: &Checks) {
    match expiry::check(repository, &args.retention.rules(), args.full_every) {
        Ok(None) => {}
        Ok(Some(warning)) => checks.warn("expiry", &warning),
        Err(failure) => {
            let hint = "allow s3:GetLifecycleConfiguration, or make sure yourself that no rule expires the repository";
            checks.print("expiry", "skipped", &failure.message, Some(hint));
        }
    }
}
