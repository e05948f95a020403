//! Measures what encryption, zstd and the page transform cost, and how much a backup saves by resuming one that was killed.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::Scratch;
use tiptoe_e2e::postgres::Server;
use tiptoe_e2e::tiptoe::Tiptoe;

use crate::measure::{Cost, MB, bytes_in, measure_cost, remove_dir, sync_and_evict};
use crate::options::BenchOptions;
use crate::table::{Reference, Table};

const CODEC_COLUMNS: [&str; 5] = ["Backup wall s", "Backup CPU s", "Stored MB", "Restore wall s", "Restore CPU s"];
const RESUMING_COLUMNS: [&str; 3] = ["Uploaded MB", "CPU s", "Stored before MB"];

pub fn run(options: &BenchOptions, server: &Server, scratch: &Scratch) -> Vec<Table> {
    let mut experiment = RepositoryExperiment {
        server,
        repository_dir: scratch.path("repository"),
        restored_dir: scratch.path("restored"),
        codecs: Table::new("Encryption and codecs", &CODEC_COLUMNS, Reference::FirstRow),
        resuming: Table::new("Resuming after kill -9", &RESUMING_COLUMNS, Reference::FirstRow).with_ratios_in_first(2),
    };
    let plain = Tiptoe::new(&experiment.repository_dir).login(server);
    fs::write(scratch.path("key"), "a key for the benchmark alone").expect("room in scratch");
    let encrypted = plain.env("TIPTOE_KEY_FILE", scratch.path("key"));

    for _ in 0..options.rounds {
        // The plain lz4 backup is also the one that a resumed backup is compared with.
        let whole_backup = experiment.measure_codec("lz4", &plain, "lz4");
        let whole_bytes = whole_backup.reported("/storedBytes");
        experiment.resuming.add("in one go", &[whole_bytes / MB, whole_backup.cpu_seconds]);
        experiment.measure_codec("lz4, encrypted", &encrypted, "lz4");
        experiment.measure_codec("zstd", &plain, "zstd");
        for codec in ["lz4", "zstd"] {
            let name = format!("{codec}, without the page transform");
            experiment.measure_codec(&name, &plain.env("TIPTOE_NO_PAGE_TRANSFORM", "true"), codec);
        }
        experiment.measure_resuming(&plain, whole_bytes);
    }
    vec![experiment.codecs, experiment.resuming]
}

/// Each measurement starts with no repository, and leaves none.
struct RepositoryExperiment<'a> {
    server: &'a Server,
    repository_dir: PathBuf,
    restored_dir: PathBuf,
    codecs: Table,
    resuming: Table,
}

impl RepositoryExperiment<'_> {
    /// Backs up and restores from a cold cache, adds both to the row `row_name`, and returns the backup's cost.
    fn measure_codec(&mut self, row_name: &str, tiptoe: &Tiptoe, codec: &str) -> Cost {
        sync_and_evict(&self.server.dir.join("base"));
        let backup = measure_cost(self.server, tiptoe.backup(&self.server.dir).args(["--compression", codec]));
        sync_and_evict(&self.repository_dir);
        let restore = measure_cost(self.server, &mut tiptoe.restore(&self.restored_dir));

        let row =
            [backup.wall_seconds, backup.cpu_seconds, backup.stored_mb(), restore.wall_seconds, restore.cpu_seconds];
        self.codecs.add(row_name, &row);
        remove_dir(&self.repository_dir);
        remove_dir(&self.restored_dir);
        backup
    }

    /// Kills a backup when it has stored half of `whole_bytes`, and measures the next backup.
    fn measure_resuming(&mut self, tiptoe: &Tiptoe, whole_bytes: f64) {
        let mut first_backup = tiptoe.backup(&self.server.dir).start();
        while !self.has_stored(whole_bytes / 2.0) {
            assert!(first_backup.is_alive(), "the backup ended before it was half done");
            std::thread::sleep(Duration::from_millis(5));
        }
        // Dropping the process sends it SIGKILL.
        drop(first_backup);

        let stored_before_mb = bytes_in(&self.repository_dir) / MB;
        let resumed = measure_cost(self.server, &mut tiptoe.backup(&self.server.dir));
        let uploaded_mb = resumed.reported("/storedBytes") / MB;
        self.resuming.add("after half was uploaded", &[uploaded_mb, resumed.cpu_seconds, stored_before_mb]);
        remove_dir(&self.repository_dir);
    }

    fn has_stored(&self, bytes: f64) -> bool {
        self.repository_dir.join("data").exists() && bytes_in(&self.repository_dir) >= bytes
    }
}
