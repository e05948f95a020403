//! Opening a moment, against real PostgreSQL, a real S3 server and the kernel's FUSE. Mounting takes root.

mod extract;
mod failures;
mod file_operations;
mod fill;
mod history;
mod manual;
mod opening;
mod same_files;
mod targets;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::Scratch;
use tiptoe_e2e::hop::Hop;
use tiptoe_e2e::minio::Minio;
use tiptoe_e2e::mount::has_mount_under;
use tiptoe_e2e::postgres::{self, Server, as_owner};
use tiptoe_e2e::shipper::Shipper;
use tiptoe_e2e::tiptoe::Tiptoe;

const ALL_VERSIONS: [u32; 5] = [14, 15, 16, 17, 18];

/// A primary with 1 MiB segments and a table `t` of 20,000 rows, and a directory as the repository.
struct Site {
    primary: Server,
    tiptoe: Tiptoe,
    scratch: Scratch,
}

impl Site {
    fn new(major: u32) -> Self {
        let scratch = Scratch::default();
        let primary = Server::create(major, &scratch.path("primary"), &["--wal-segsize=1"]);
        primary.sql("CREATE TABLE t (n int PRIMARY KEY, v text); INSERT INTO t SELECT n, md5(n::text) FROM generate_series(1, 20000) n");
        let mut site = Self { primary, tiptoe: Tiptoe::new(scratch.path("repo")), scratch };
        site.tiptoe = site.with_own_places(&site.tiptoe);
        site
    }

    /// As [`Self::new`], with a bucket as the repository. tiptoe reaches it through the hop, which can interfere.
    fn on_s3(major: u32) -> (Self, Hop, Minio) {
        let mut site = Self::new(major);
        let minio = Minio::start(None);
        let hop = Hop::to(minio.port);
        site.tiptoe = site.with_own_places(&Tiptoe::on_s3(&hop.url, "backups"));
        (site, hop, minio)
    }

    fn with_own_places(&self, tiptoe: &Tiptoe) -> Tiptoe {
        tiptoe.env("TIPTOE_PG_BIN", postgres::bin(self.primary.major)).env("TIPTOE_SCRATCH_DIR", self.work())
    }

    /// Where the commands keep their temporary files.
    fn work(&self) -> PathBuf {
        self.scratch.path("work")
    }

    fn encrypt(&mut self) {
        fs::write(self.scratch.path("key"), "1".repeat(32)).unwrap();
        self.tiptoe = self.tiptoe.env("TIPTOE_KEY_FILE", self.scratch.path("key"));
    }

    /// Runs statements on the primary, and returns their rows.
    #[track_caller]
    fn sql(&self, sql: &str) -> String {
        self.primary.sql(sql)
    }

    fn add_tablespace(&self, name: &str) {
        as_owner("mkdir").arg(self.scratch.path(name)).text();
        self.sql(&format!("CREATE TABLESPACE {name} LOCATION '{}'", self.scratch.path(name).display()));
    }

    fn back_up(&self, id: &str) -> Value {
        self.tiptoe.login(&self.primary).back_up(&self.primary.dir, &["--id", id])
    }

    /// Starts a shipper beside the primary, and then takes a backup named `base`.
    fn start_shipping(&self) -> Shipper {
        let shipper = Shipper::start(&self.tiptoe, &self.primary, &[]);
        self.back_up("base");
        shipper
    }

    /// A command that opens a moment with these arguments, and runs `sql` there.
    fn open(&self, arguments: &[&str], sql: &str) -> Command {
        let mut command = self.tiptoe.command(&["open"]);
        command.args(arguments).args(["--", "psql", "-XAtq", "-c", sql]);
        command
    }

    /// Returns the rows that `sql` gives at that moment.
    #[track_caller]
    fn sql_at(&self, arguments: &[&str], sql: &str) -> String {
        let rows = self.open(arguments, sql).text();
        self.assert_nothing_is_left();
        rows
    }

    /// A connection string for the primary's superuser.
    fn conninfo(&self) -> String {
        format!("host=127.0.0.1 port={} user=postgres", self.primary.port)
    }

    #[track_caller]
    fn assert_nothing_is_left(&self) {
        assert!(!has_mount_under(&self.work()), "a mount is left");
        let left: Vec<_> = fs::read_dir(self.work()).into_iter().flatten().collect();
        assert!(left.is_empty(), "{left:?}");
        assert!(!self.has_opened_server(), "a server is left");
    }

    fn has_opened_server(&self) -> bool {
        let command_lines = fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .filter_map(|process| fs::read(process.path().join("cmdline")).ok());
        let data_option = format!("-D\0{}", self.work().display());
        command_lines.into_iter().any(|words| String::from_utf8_lossy(&words).contains(&data_option))
    }
}

/// A query for the count and a digest of a table's rows.
fn digest_of(table: &str) -> String {
    format!("SELECT count(*), md5(string_agg(r::text, '' ORDER BY r::text)) FROM {table} r")
}
