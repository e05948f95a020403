//! `tiptoe wal`

pub mod metrics;
pub mod ship;

use std::path::PathBuf;

use serde_json::json;

use super::options::repository::RepositoryArgs;
use super::output::report::Report;
use crate::archiving::fetch;
use crate::archiving::push::{self, check_name, cluster_beside, no_cluster};
use crate::postgres::lsn::Lsn;
use crate::reporting::error::{Failure, Reason, Result};
use crate::repository::archive::Archive;
use crate::repository::format::codec::Codec;
use crate::repository::format::names::ClusterId;
use crate::walg;
use crate::walg::coexistence::Neighbour;

/// PostgreSQL takes any exit code from 1 to 125 for "absent", and then promotes with what it has.
const ABSENT: u8 = 1;
const ABSENT_IN_WAL_G: u8 = 74;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Store a running server's WAL within seconds, until stopped
    Ship(ship::Args),

    /// For archive_command = 'tiptoe wal push %p'
    Push {
        path: PathBuf,

        #[arg(long, env = "TIPTOE_COMPRESSION", value_enum, default_value = "lz4")]
        compression: Codec,

        /// The system identifier [default: that of the data directory that this runs in]
        #[arg(long, value_name = "ID")]
        cluster: Option<ClusterId>,
    },

    /// For restore_command = 'tiptoe wal fetch %f %p'; exits with 1 if absent, and above 125 on any error
    Fetch {
        name: String,
        destination: PathBuf,

        /// Look in wal-g's archive first, and exit with 74 if absent, as it does
        #[arg(long)]
        wal_g: bool,

        /// Segments to fetch ahead during recovery
        #[arg(long, value_name = "N", default_value_t = 7, value_parser = clap::value_parser!(u32).range(0..=64))]
        prefetch: u32,

        /// For the restore_command that `restore --fetch-wal` writes: where the WAL to replay ends
        #[arg(long, value_name = "LSN", hide = true)]
        restored_up_to: Option<Lsn>,

        /// The system identifier [default: that of the data directory that this runs in]
        #[arg(long, value_name = "ID")]
        cluster: Option<ClusterId>,
    },
}

pub fn run(command: Command, repository: RepositoryArgs, report: &Report) -> Result<u8> {
    match command {
        Command::Ship(args) => ship::run(args, repository, report),
        Command::Push { path, compression, cluster } => {
            push::push(&repository.open()?, &path, cluster.as_ref(), compression)?;
            if report.is_json() {
                report.json(&json!({"event": "pushed", "path": path.to_string_lossy()}));
            }
            Ok(0)
        }
        Command::Fetch { name, destination, wal_g, prefetch, restored_up_to, cluster } => {
            check_name(&name)?;
            let is_backups_own = restored_up_to.is_some() && fetch::serve_restore(&name, &destination)?;
            let found = is_backups_own || fetch::take_prefetched(&name, &destination) || {
                let repository = &repository.open()?;
                if wal_g && let Some(bytes) = walg::log::fetch(repository.store(), &name)? {
                    return fetch::deliver(&bytes, &destination).map(|()| 0);
                }
                if !repository.exists()? {
                    if wal_g && !Neighbour::open(repository, None)?.is_empty() {
                        return Ok(ABSENT_IN_WAL_G);
                    }
                    let message = format!("there is no repository at {}", repository.location());
                    return Err(Failure::new(Reason::BackupNotFound, message, "check its address"));
                }
                let cluster =
                    &cluster.map_or_else(|| cluster_beside(repository, &destination)?.ok_or_else(no_cluster), Ok)?;
                fetch::fetch(
                    Archive { repository, cluster },
                    &name,
                    &destination,
                    fetch::Options { prefetch, restored_up_to },
                )?
            };
            if report.is_json() {
                report.json(&json!({"event": "fetched", "name": name, "found": found}));
            }
            Ok(if found {
                0
            } else if wal_g {
                ABSENT_IN_WAL_G
            } else {
                ABSENT
            })
        }
    }
}
