//! `tiptoe restore`

use std::path::PathBuf;

use tiptoe_api::event::Event;
use tiptoe_api::plan::Settings;
use tiptoe_api::size;

use super::report::Report;
use super::repository_args::RepositoryArgs;
use super::tuning_args::make_plan;
use crate::disk::machine;
use crate::error::Result;
use crate::observer::Observer;
use crate::repository::names::{BackupId, ClusterId};
use crate::restore::tablespaces::Mapping;
use crate::{backup, restore};

#[derive(clap::Args)]
pub struct Args {
    /// Missing, empty, or left by a restore that did not finish
    target_dir: PathBuf,

    /// [default: the latest]
    #[arg(long, value_name = "ID")]
    backup: Option<BackupId>,

    /// The system identifier, where the repository holds several clusters
    #[arg(long, value_name = "ID")]
    cluster: Option<ClusterId>,

    /// Put a tablespace elsewhere; OLD is its location or OID
    #[arg(long, value_name = "OLD=NEW")]
    tablespace: Vec<Mapping>,

    /// Parallel downloads [default: the CPUs, held to 10..128]
    #[arg(long, value_name = "N")]
    downloads: Option<u32>,
}

pub fn run(args: Args, repository: &RepositoryArgs, report: &Report) -> Result<u8> {
    let plan = make_plan(&machine::detect(), &Settings { downloads: args.downloads, ..Settings::default() })?;
    let repository = repository.open()?;
    let manifest = repository.select(args.cluster.as_ref(), args.backup.as_ref())?;
    let still_true = manifest.warnings.iter().filter(|warning| warning.reason == "ConfigurationOutside").cloned();
    still_true.chain(backup::corruption_warning(&manifest.corruption)).for_each(|warning| report.warn(warning));

    let request = restore::Request { target: args.target_dir, tablespaces: args.tablespace, downloads: plan.downloads };
    let summary = restore::restore(&repository.read(&manifest), &request, report)?;
    let mut text = format!(
        "restored backup {} into {}: {} in {} files, {:.1} s",
        summary.id,
        request.target.display(),
        size::format(summary.written_bytes),
        summary.files,
        summary.seconds,
    );
    if let Some(postgres) = &manifest.postgres {
        text += &format!("\nstart PostgreSQL {} on it with pg_ctl start", postgres.major_version);
    }
    report.result(&Event::Restore(summary), &text);
    Ok(0)
}
