//! The command line of the benchmark. The doc comments of fields and variants are its help text.

use std::path::PathBuf;

use clap::{Parser, ValueEnum};

/// One experiment of the benchmark. The parts always run in this order.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Part {
    /// Full backups and restores against the peers, to a directory, to MinIO, and to that behind 30 ms
    Full,
    /// Query latency during a backup, against how long the backup takes
    Quiet,
    /// What a backup evicts from the page cache under a memory limit
    Eviction,
    /// A writer's latency in the very file that is being read
    Stall,
    /// The backup's CPU share beside a database that wants it all
    Saturation,
    /// Ten times the bytes, and ten times the files
    Growth,
    /// Resuming at half done, encryption, zstd and the page transform
    Repository,
    /// Incrementals after 1% of the pages changed, and restoring a chain of 30
    Incremental,
    /// Shipping WAL under the heaviest load, and its CPU against the peers' archive commands
    Wal,
    /// Memory and starting time with 90 days of unmerged pieces in the archive, against one day
    Ageing,
    /// The requests and bytes that shipping costs, for an idle, a quiet and a busy database
    Traffic,
    /// Commits lost when S3 keys, the password, a certificate and the encryption key change under a shipper
    Rotation,
    /// Opening a moment behind 30 ms of latency, at 2 and 20 GB, against a restore
    Open,
    /// Copying against rclone, the requests of a copy with nothing new at 90 days against one, and a copy's lag
    Copy,
    /// The time to recover that `tiptoe status` estimates, against a real recovery
    Estimate,
    /// 1,000 policies among 10,000 other pods on 200 nodes; give it alone, since it starts a cluster
    Operator,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum DataSet {
    /// TPC-H, events, metrics, text and TOAST, with indexes, updated and vacuumed
    Realistic,
    /// pgbench's tables, which compress very well, and one that does not
    Pgbench,
}

/// The peers use zstd at level 3, which is their default.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Compression {
    Lz4,
    Zstd,
}

impl Compression {
    pub fn name(self) -> &'static str {
        match self {
            Self::Lz4 => "lz4",
            Self::Zstd => "zstd",
        }
    }
}

#[derive(Parser)]
#[command(name = "e2e/bench")]
pub struct BenchOptions {
    /// [default: all but operator]
    parts: Vec<Part>,

    /// The open part always uses pgbench's
    #[arg(long, value_enum, default_value = "realistic")]
    pub data: DataSet,

    /// Every tool's codec in the full part
    #[arg(long, value_enum, default_value = "lz4")]
    pub compression: Compression,

    /// Use only a directory in the full part, and no S3 server
    #[arg(long)]
    pub only_directory: bool,

    /// 200 makes about 3 GB
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u32).range(10..))]
    pub scale: u32,

    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    pub rounds: u32,

    /// The scale of the larger database in the open part
    #[arg(long, default_value_t = 1100, value_parser = clap::value_parser!(u32).range(10..))]
    pub open_scale: u32,

    /// pgbench's transactions a second during that part's minute of WAL
    #[arg(long, default_value_t = 500)]
    pub open_rate: u32,

    /// The larger number of files in the growth part
    #[arg(long, default_value_t = 1_000_000)]
    pub files: u32,

    /// A directory on the drives to measure [default: beside the build]
    #[arg(long)]
    pub dir: Option<PathBuf>,

    /// Where results.json and the charts go
    #[arg(long, default_value = "target/bench")]
    pub out: PathBuf,
}

impl BenchOptions {
    /// Says whether this run includes `part`. The operator's part must be asked for, since it needs a cluster.
    pub fn includes(&self, part: Part) -> bool {
        if self.parts.is_empty() { part != Part::Operator } else { self.parts.contains(&part) }
    }
}
