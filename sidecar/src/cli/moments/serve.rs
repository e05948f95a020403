//! The two hidden commands with which a pod runs a private server in the database's own image.
//!
//! `tiptoe copy-self` puts this program where that image's container can run it. There, `tiptoe serve` starts a server on
//! a directory that another container has restored or mounts for it. It reads no repository, and so needs no key.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::options::ProgramArgs;
use super::serving::{Served, ServerArgs};
use crate::cli::output::report::Report;
use crate::open::fuse::handover;
use crate::open::server::private_server::PrivateCluster;
use crate::open::server::programs::Programs;
use crate::reporting::error::{Result, damaged, unreadable, unwritable};

const LOG_POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct ServeArgs {
    /// The data directory, as an absolute path. Its settings are replaced
    #[arg(long)]
    dir: PathBuf,

    /// Have the `tiptoe mount --hand-over` behind this socket mount the directory first
    #[arg(long, value_name = "SOCKET")]
    mounted_by: Option<PathBuf>,

    /// A directory that holds a further extension, in lib and share; may be repeated
    #[arg(long, value_name = "DIR")]
    extension_dir: Vec<PathBuf>,

    #[command(flatten)]
    programs: ProgramArgs,

    #[command(flatten)]
    server: ServerArgs,
}

pub fn run_copy_self(destination: &Path) -> Result<u8> {
    fs::copy("/proc/self/exe", destination).map_err(|error| unwritable(destination, error))?;
    Ok(0)
}

pub fn run_serve(args: &ServeArgs, report: &Report) -> Result<u8> {
    let dir = args.dir.clone();
    fs::create_dir_all(&dir).map_err(|error| unwritable(&dir, error))?;
    let connection = args.mounted_by.as_ref().map(|socket| handover::ask(socket, &dir)).transpose()?;

    let version_path = dir.join("PG_VERSION");
    let version = fs::read_to_string(&version_path).map_err(|error| unreadable(&version_path, error))?;
    let major_version = version.trim().parse().map_err(|_| damaged("the backup's PG_VERSION is malformed"))?;
    let mut programs = Programs::find(major_version, args.programs.pg_bin.as_deref(), None)?;
    programs.extension_dirs.clone_from(&args.extension_dir);
    let cluster = PrivateCluster::adopt(&args.dir, programs, Box::new(move |path| fs::read(dir.join(path))), report)?;
    copy_to_standard_error(cluster.log.clone());
    let server = args.server.start(|settings| cluster.start(&args.dir, settings))?;
    let check_files = || connection.as_ref().map_or(Ok(()), handover::MountHandover::check_open);
    args.server.serve(
        &server,
        &Served { programs: &cluster.programs, summary: None, check_files: &check_files },
        report,
    )
}

/// Follows the server's log for as long as the process lives, so that it shows in the container's.
fn copy_to_standard_error(log: PathBuf) {
    std::thread::spawn(move || {
        let mut file = None;
        loop {
            file = file.or_else(|| File::open(&log).ok());
            if let Some(file) = &mut file {
                io::copy(file, &mut io::stderr()).ok();
            }
            std::thread::sleep(LOG_POLL_INTERVAL);
        }
    });
}
