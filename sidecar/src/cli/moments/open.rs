//! `tiptoe open`: a private server at any moment.

use super::options::{ProgramArgs, ScratchArgs};
use super::serving::{Served, ServerArgs};
use crate::cli::options::repository::RepositoryArgs;
use crate::cli::options::target::TargetArgs;
use crate::cli::output::report::Report;
use crate::open::moment::Moment;
use crate::reporting::error::Result;

#[derive(clap::Args)]
pub struct OpenArgs {
    #[command(flatten)]
    server: ServerArgs,

    #[command(flatten)]
    programs: ProgramArgs,

    #[command(flatten)]
    scratch: ScratchArgs,

    #[command(flatten)]
    target: TargetArgs,
}

pub fn run(args: &OpenArgs, repository: &RepositoryArgs, report: &Report) -> Result<u8> {
    let context = args.scratch.context(repository, report)?;
    let pg_bin = args.programs.pg_bin.as_deref();
    let moment = args.scratch.open_at(&context, &args.target, |request| Moment::open(&context, request, pg_bin))?;
    let server = args.server.start(|settings| moment.start(settings)).map_err(|failure| moment.explain(failure))?;
    let served =
        Served { programs: &moment.cluster.programs, summary: Some(&moment.scratch.summary), check_files: &|| Ok(()) };
    args.server.serve(&server, &served, report).map_err(|failure| moment.explain(failure))
}
