//! What the real wal-g writes, tiptoe restores, and the other way round. `e2e/test real_walg` takes its binary from `WAL_G`.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::Scratch;
use tiptoe_e2e::manual::{WITH_THE_REAL_WALG, block};
use tiptoe_e2e::minio::Minio;
use tiptoe_e2e::postgres::{Server, as_owner};
use tiptoe_e2e::setting;
use tiptoe_e2e::tiptoe::Tiptoe;
use tiptoe_e2e::wal_rus::{archive_all, in_bucket};

const STATE: &str = "SELECT (SELECT string_agg(v, ',' ORDER BY n) FROM t), count(*), sum(n) FROM big";

/// A primary with a tablespace, which archives to MinIO through wal-g. The fields are dropped in order.
struct Site {
    primary: Server,
    tiptoe: Tiptoe,
    settings_file: PathBuf,
    _minio: Minio,
    scratch: Scratch,
}

impl Site {
    fn new(settings: &str) -> Self {
        let scratch = Scratch::default();
        let minio = Minio::start(None);
        let primary = Server::create(18, &scratch.path("primary"), &[]);
        let settings_file = scratch.path("wal-g.env");
        let storage = in_bucket(&minio.endpoint, "old");
        fs::write(&settings_file, format!("{storage}\nAWS_EC2_METADATA_DISABLED=true\n{settings}\n")).unwrap();
        let walg = setting("TIPTOE_BIN").join("real-wal-g");
        let push = format!(
            "AWS_EC2_METADATA_DISABLED=true {} --config {} wal-push %p",
            walg.display(),
            settings_file.display()
        );
        primary.configure(&format!("archive_mode = on\narchive_command = '{push}'"));
        primary.restart();

        let space = scratch.path("space");
        as_owner("mkdir").arg(&space).text();
        primary.sql(&format!("CREATE TABLESPACE space LOCATION '{}'", space.display()));
        primary
            .sql("CREATE TABLE big TABLESPACE space AS SELECT generate_series(1, 100000) n; CREATE INDEX ON big (n)");
        primary.sql("CREATE TABLE t (n serial, v text)");
        Self { primary, tiptoe: Tiptoe::on_s3(&minio.endpoint, "backups/old"), settings_file, _minio: minio, scratch }
    }

    fn walg(&self, arguments: &[&str]) -> Command {
        let mut walg = as_owner(setting("TIPTOE_BIN").join("real-wal-g"));
        walg.arg("--config").arg(&self.settings_file).args(arguments).env_clear();
        walg.env("PGPORT", self.primary.port.to_string()).env("HOME", "/nonexistent");
        walg.envs([("PGHOST", "127.0.0.1"), ("PGUSER", "postgres"), ("AWS_EC2_METADATA_DISABLED", "true")]);
        walg
    }

    /// Runs `sql`, adds `word` to the table of words, and returns the state that results.
    fn change(&self, word: &str, sql: &str) -> String {
        self.primary.sql(sql);
        self.primary.sql(&format!("INSERT INTO t (v) VALUES ('{word}')"));
        self.primary.sql(STATE)
    }

    /// Has wal-g take a backup, and returns the option that chooses it.
    fn back_up(&self, options: &[&str]) -> String {
        self.walg(&["backup-push"]).arg(&self.primary.dir).args(options).text();
        archive_all(&self.primary);
        format!("--backup={}", self.tiptoe.ids().pop().unwrap())
    }

    /// Restores with tiptoe, has PostgreSQL judge the result, and returns its state.
    fn restored_state(&self, target: &str) -> String {
        let scratch = Scratch::inside(&self.scratch.path(""));
        let server = Server::on(18, &scratch.path("data"));
        let tiptoe = self.tiptoe.as_owner();
        tiptoe.restore(&server.dir).args([target, "--tablespaces-under"]).arg(scratch.path("spaces")).text();
        server.start();
        server.wait_for("NOT pg_is_in_recovery()");
        server.tool("pg_amcheck").args(["--install-missing", "--heapallindexed", "--database=postgres"]).text();
        server.sql(STATE)
    }
}

#[test]
fn full_backups_deltas_and_wal_in_each_compression() {
    for codec in ["lz4", "zstd", "lzma", "brotli", "none"] {
        let site = Site::new(&format!("WALG_COMPRESSION_METHOD={codec}\nWALG_DELTA_MAX_STEPS=2"));
        let mut expected = Vec::new();
        for (word, sql) in [
            ("full", "CREATE TABLE doomed AS SELECT 1"),
            ("first", "UPDATE big SET n = -n WHERE n % 9000 = 0; DROP TABLE doomed"),
            ("second", "DELETE FROM big WHERE n > 90000 OR n < 0; VACUUM big"),
        ] {
            let state = site.change(word, sql);
            expected.push((site.back_up(&[]), state));
        }
        let state = site.change("time", "");
        expected.push((format!("--target-time={}", site.primary.sql("SELECT clock_timestamp()")), state));
        expected.push(("--if-empty".into(), site.change("latest", "")));
        archive_all(&site.primary);

        let types: Vec<_> = site.tiptoe.list().iter().map(|backup| backup["type"].clone()).collect();
        assert_eq!(types, ["full", "incremental", "incremental"], "{codec}");
        assert!(site.tiptoe.command(&["verify"]).text().contains("backups checked: 3"));
        for (target, state) in expected {
            assert_eq!(site.restored_state(&target), state, "{codec} {target}");
        }
    }
}

#[test]
fn each_way_in_which_it_fills_its_archives() {
    let site = Site::new("");
    for option in ["--rating-composer", "--database-composer", "--copy-composer", "--without-files-metadata"] {
        let state = site.change(option, "UPDATE big SET n = n + 1 WHERE n % 5000 = 0");
        assert_eq!(site.restored_state(&site.back_up(&["--full", option])), state, "{option}");
    }
}

#[test]
fn a_backup_that_it_takes_over_a_replication_connection() {
    let site = Site::new("");
    let state = site.change("remote", "");
    site.walg(&["backup-push"]).text();
    archive_all(&site.primary);
    assert_eq!(site.restored_state("--if-empty"), state);
}

#[test]
fn both_list_the_same_and_it_still_works_beside_tiptoes_objects() {
    let site = Site::new("");
    let state = site.change("wal-g", "");
    site.back_up(&[]);
    let columns = |listing: String| -> Vec<Vec<String>> {
        // The second column is a time, which wal-g takes from the store.
        listing.lines().map(|line| line.split_whitespace().step_by(2).map(String::from).collect()).collect()
    };
    assert_eq!(columns(site.tiptoe.command(&["backup-list"]).text()), columns(site.walg(&["backup-list"]).text()));

    site.tiptoe.login(&site.primary).back_up(&site.primary.dir, &["--id=ours"]);
    site.back_up(&[]);
    site.walg(&["delete", "retain", "FULL", "1", "--confirm"]).text();
    site.walg(&["delete", "garbage", "--confirm"]).text();
    assert_eq!(site.tiptoe.ids().len(), 2);
    assert_eq!(site.restored_state("--backup=ours"), state);
}

#[test]
fn it_fetches_an_export_as_the_manual_says() {
    let site = Site::new("");
    let state = site.change("exported", "");
    site.tiptoe.login(&site.primary).back_up(&site.primary.dir, &[]);

    let walg = format!("real-wal-g --config {} ", site.settings_file.display());
    let recipe = block("sh", WITH_THE_REAL_WALG).replace("wal-g ", &walg);
    let scratch = Scratch::inside(&site.scratch.path(""));
    site.tiptoe.as_owner().shell(&recipe).current_dir(scratch.path("")).text();

    let fetched = Server::on(18, &scratch.path("fetched"));
    fetched.start();
    fetched.tool("pg_amcheck").args(["--install-missing", "--heapallindexed", "--database=postgres"]).text();
    assert_eq!(fetched.sql(STATE), state);
}
