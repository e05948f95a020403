//! The benchmark, which `e2e/bench` runs. Contenders take turns, so only ratios within one run count.

mod ageing;
mod chart;
mod contenders;
mod full;
mod growth;
mod incremental;
mod load;
mod measure;
mod operator;
mod quiet;
mod repository;
mod rotation;
mod saturation;
mod stall;
mod table;
mod traffic;
mod wal;

use std::cell::LazyCell;
use std::path::PathBuf;

use clap::{Parser, ValueEnum};
use serde_json::json;
use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::Scratch;
use tiptoe_e2e::postgres::Server;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// Full backups and restores against the peers, to a directory and to MinIO
    Full,
    /// Query latency and the page cache during a backup
    Quiet,
    /// A writer's latency in the very file that is being read
    Stall,
    /// The backup's CPU share beside a database that wants it all
    Saturation,
    /// Ten times the bytes, and ten times the files
    Growth,
    /// Resuming at half done, encryption and zstd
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
    /// 1,000 policies among 10,000 other pods on 200 nodes; give it alone, since it starts a cluster
    Operator,
}

#[derive(Parser)]
#[command(name = "e2e/bench")]
pub struct Options {
    /// [default: all but operator]
    parts: Vec<Part>,

    /// pgbench's scale; 200 makes 3.6 GB with the poorly compressible table
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u32).range(10..))]
    scale: u32,

    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,

    /// The larger number of files in the growth part
    #[arg(long, default_value_t = 1_000_000)]
    files: u32,

    /// A directory on the drives to measure [default: beside the build]
    #[arg(long)]
    dir: Option<PathBuf>,

    /// Where results.json and the charts go
    #[arg(long, default_value = "target/bench")]
    out: PathBuf,
}

fn build_database(scratch: &Scratch, scale: u32) -> Server {
    eprintln!("building a database of scale {scale}");
    let server = Server::create(18, &scratch.path("data"), &[]);
    server.configure("max_wal_size = 4GB\nautovacuum = off\nshared_buffers = 128MB");
    server.restart();
    server.load_pgbench(scale);
    server.sql(&format!(
        "CREATE TABLE documents AS
             SELECT gen_random_uuid() AS id, jsonb_build_object('a', md5(random()::text), 'b', random(), 'c', gen_random_uuid())
             FROM generate_series(1, {scale} * 14000);
         VACUUM;"
    ));
    // pgBackRest connects by socket only.
    server.configure(&format!("fsync = on\nunix_socket_directories = '{}'", scratch.path("").display()));
    server.set_hba("local all postgres trust\nhost postgres tiptoe 127.0.0.1/32 scram-sha-256");
    server.restart();
    std::process::Command::new("sync").arg("-f").arg(&server.dir).text();
    server
}

fn main() -> std::io::Result<()> {
    let options = Options::parse();
    std::fs::create_dir_all(&options.out)?;
    let scratch = options.dir.as_deref().map_or_else(Scratch::default, Scratch::inside);
    let server = LazyCell::new(|| build_database(&scratch, options.scale));
    let mut results = Vec::new();
    for part in Part::value_variants()
        .iter()
        .filter(|part| options.parts.is_empty() && **part != Part::Operator || options.parts.contains(part))
    {
        let tables = match part {
            Part::Full => full::run(&options, &server, &scratch),
            Part::Quiet => quiet::run(&options, &server),
            Part::Stall => stall::run(&options, &scratch),
            Part::Saturation => saturation::run(&options, &server, &scratch),
            Part::Growth => growth::run(&options, &server, &scratch),
            Part::Repository => repository::run(&options, &server, &scratch),
            Part::Incremental => incremental::run(&options, &server, &scratch),
            Part::Wal => wal::run(&options, &scratch),
            Part::Ageing => ageing::run(&options, &scratch),
            Part::Traffic => traffic::run(&scratch),
            Part::Rotation => rotation::run(&scratch),
            Part::Operator => operator::run(),
        };
        for table in tables {
            println!("{table}");
            results.push(table.to_json());
        }
    }
    let kernel = rustix::system::uname().release().to_string_lossy().into_owned();
    let summary = json!({"scale": options.scale, "cpus": measure::cpus(), "kernel": kernel, "tables": results});
    let file = options.out.join("results.json");
    std::fs::write(&file, format!("{summary:#}\n")).map(|()| println!("Wrote {}", file.display()))
}
