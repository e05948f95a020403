//! `tiptoe verify`

use serde_json::json;
use tiptoe_api::event::{Event, Warning};
use tiptoe_api::plan::Settings;

use crate::cli::options::repository::RepositoryArgs;
use crate::cli::options::tuning::make_plan;
use crate::cli::output::report::Report;
use crate::host::machine;
use crate::reporting::error::{Failure, Reason, Result};
use crate::reporting::observer::Observer;
use crate::repository::Repository;
use crate::repository::archive::Archive;
use crate::repository::format::manifest::Manifest;
use crate::repository::format::names::{BackupId, BackupName, ClusterId};
use crate::repository::leases::lease::{Claims, Intent};
use crate::repository::leases::reading::with_lease;
use crate::verify::{self, Verifier};
use crate::walg::coexistence::Neighbour;

#[derive(clap::Args)]
pub struct Args {
    /// [default: every backup]
    id: Option<BackupId>,

    /// Only this system identifier
    #[arg(long, value_name = "ID")]
    cluster: Option<ClusterId>,

    /// Read the indexes alone, and check that every object that they need is there
    #[arg(long)]
    quick: bool,

    /// Also decode every frame and match its fingerprints; this is the default
    #[arg(long, conflicts_with = "quick")]
    deep: bool,
}

type Finding = (BackupId, Vec<String>);

pub fn run(args: &Args, repository: &RepositoryArgs, report: &Report) -> Result<u8> {
    let (repository, cluster) = (repository.open()?, args.cluster.as_ref());
    let names = repository.find(cluster, args.id.as_ref())?;
    let mut findings = Neighbour::open(&repository, cluster)?.verify(args.id.as_ref(), !args.quick, report)?;
    if names.is_empty() && findings.is_empty() {
        return Err(repository.no_backup(cluster, args.id.as_ref()));
    }
    if !names.is_empty() {
        let lease = repository.lease(Intent::Use, Claims::of(&repository.manifests(&names).0));
        let lease = lease.and_then(|lease| lease.outwait_deleters().map(|()| lease));
        let own = with_lease(lease, report, || verify(args, &repository, &names, report))?;
        findings.extend(own.into_iter().map(|(id, problems)| (id.to_string(), problems)));
    }

    report.end_progress();
    for (id, problems) in &findings {
        let text = if problems.is_empty() {
            format!("ok       {id}")
        } else {
            format!("damaged  {id}\n  {}", problems.join("\n  "))
        };
        report.either(text, &json!({"event": "verified", "id": id, "ok": problems.is_empty(), "problems": problems}));
    }
    let archive_problems =
        if args.id.is_none() { verify_archives(args, &repository, &names, report)? } else { Vec::new() };
    let hurt: Vec<_> = findings.iter().filter(|(_, problems)| !problems.is_empty()).collect();
    if let Some((_, problems)) = hurt.first() {
        let ids: Vec<_> = hurt.iter().map(|(id, _)| id.as_str()).collect();
        let message = format!("these backups would not restore: {}; {}", ids.join(", "), problems[0]);
        return Err(Failure::new(Reason::RepositoryDamaged, message, "back up now; it will not build on the damage"));
    }
    if let Some(problem) = archive_problems.first() {
        let message = format!("the WAL archive is damaged: {problem}");
        return Err(Failure::new(
            Reason::RepositoryDamaged,
            message,
            "back up now, so that later moments can be restored",
        ));
    }
    let text = format!(
        "backups checked: {}; {}",
        findings.len(),
        if args.quick { "nothing is missing" } else { "all would restore" }
    );
    report.either(text, &json!({"event": "verify", "backups": findings.len(), "deep": !args.quick}));
    Ok(0)
}

/// Prints the windows, and returns the problems.
fn verify_archives(args: &Args, repository: &Repository, names: &[BackupName], report: &Report) -> Result<Vec<String>> {
    let mut problems = Vec::new();
    for names in names.chunk_by(|a, b| a.cluster == b.cluster) {
        let found = verify::wal::check(
            Archive { repository, cluster: &names[0].cluster },
            &repository.manifests(names).0,
            !args.quick,
        )?;
        found.windows.into_iter().for_each(|it| report.either(format!("window   {it}"), &Event::Window(it)));
        for problem in &found.problems {
            report.either(format_args!("damaged  {problem}"), &json!({"event": "walDamaged", "problem": problem}));
        }
        problems.extend(found.problems);
    }
    Ok(problems)
}

fn verify(args: &Args, repository: &Repository, names: &[BackupName], report: &Report) -> Result<Vec<Finding>> {
    // Loaded again, since a prune may have taken some before the lease was there.
    let (manifests, unreadable) = repository.manifests(names);
    let unreadable = unreadable.into_iter().map(|(id, failure)| match failure.reason.is_damage() {
        true => Ok((id, vec![failure.message])),
        false => Err(failure),
    });
    let mut findings: Vec<Finding> = unreadable.collect::<Result<_>>()?;
    let (mut verifier, marks) = (Verifier::new(repository)?, repository.marks()?);
    if !args.quick {
        verifier.decode_frames(&manifests, make_plan(&machine::detect(), &Settings::default())?.downloads, report)?;
    }
    let note = |manifest: &Manifest, damaged: bool| {
        if let Err(failure) = repository.set_damaged(manifest, damaged) {
            report
                .warn(Warning::new("NotRecorded", format!("later backups will not know of this: {}", failure.message)));
        }
    };
    let mut hurt = Vec::new();
    for manifest in &manifests {
        let mut problems = verifier.problems(manifest)?;
        match (problems.is_empty(), marks.is_damaged(manifest)) {
            (false, _) => hurt.push(manifest.clone()),
            (true, true) if args.quick => problems.push("damage was found earlier; verify it without --quick".into()),
            (true, true) => note(manifest, false),
            (true, false) => {}
        }
        findings.push((manifest.id.clone(), problems));
    }
    // What hurts the backup that was asked about may hurt others of its chain.
    if let ([asked], Some(_)) = (&hurt.clone()[..], &args.id) {
        let (others, _) = repository.manifests(&repository.find(Some(&asked.cluster), None)?);
        let shares = |other: &Manifest| other.id != asked.id && other.data.runs[0].id == asked.data.runs[0].id;
        verifier.list_again()?;
        for other in others.into_iter().filter(shares) {
            let problems = verifier.problems(&other)?;
            if !problems.is_empty() {
                findings.push((other.id.clone(), problems));
                hurt.push(other);
            }
        }
    }
    hurt.iter().for_each(|manifest| note(manifest, true));
    Ok(findings)
}
