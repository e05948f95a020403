//! `tiptoe export`

use std::io::{BufWriter, IsTerminal};

use crate::cli::options::repository::RepositoryArgs;
use crate::cli::output::report::Report;
use crate::reporting::error::{Result, invalid_settings};
use crate::repository::format::names::{BackupId, ClusterId};
use crate::repository::leases::reading::with_lease;
use crate::restore::export::export;
use crate::walg;
use crate::walg::coexistence::Neighbour;

#[derive(clap::Args)]
pub struct Args {
    /// [default: the latest]
    id: Option<BackupId>,

    /// The system identifier, where the repository holds several clusters
    #[arg(long, value_name = "ID")]
    cluster: Option<ClusterId>,
}

pub fn run(args: &Args, repository: &RepositoryArgs, report: &Report) -> Result<u8> {
    if std::io::stdout().is_terminal() || report.is_json() {
        return Err(invalid_settings(
            "standard output is for the tar alone",
            "pipe it to `tar -x -C DIR`, without --json",
        ));
    }
    let (repository, out) = (repository.open()?, BufWriter::with_capacity(1 << 20, std::io::stdout()));
    let neighbour = Neighbour::open(&repository, args.cluster.as_ref())?;
    if let Some(backup) = neighbour.select(args.id.as_ref())? {
        walg::export::export(&repository, &neighbour.catalog, &backup, out, report)?;
    } else {
        let manifest = repository.select(args.cluster.as_ref(), args.id.as_ref())?;
        with_lease(repository.lease_backup(&manifest), report, || export(&repository, &manifest, out))?;
    }
    report.end_progress();
    Ok(0)
}
