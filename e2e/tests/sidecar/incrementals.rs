//! A chain restores to the right rows whatever happened to the files between its backups, by both methods.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::{Scratch, assert_same_tree, overwrite};
use tiptoe_e2e::http::Gate;
use tiptoe_e2e::minio::Minio;
use tiptoe_e2e::postgres::Server;
use tiptoe_e2e::tiptoe::Tiptoe;
use tiptoe_e2e::wait;

/// A server, and a chain that has its full backup once `setup` has run.
struct Chain {
    server: Server,
    /// How the incrementals are expected to find changed pages: `scan` or `summaries`.
    tiptoe: Tiptoe,
    method: &'static str,
    scratch: Scratch,
}

impl Chain {
    fn start(major: u32, method: &'static str, setup: impl Fn(&Server)) -> Self {
        let scratch = Scratch::default();
        let dir = scratch.path("data");
        let server =
            if method == "scan" { Server::create(major, &dir, &[]) } else { Server::create_summarizing(major, &dir) };
        setup(&server);

        let tiptoe = Tiptoe::new(scratch.path("repo")).login(&server);
        assert_eq!(tiptoe.back_up(&server.dir, &[])["typeReason"], "there is no earlier backup");
        Self { server, tiptoe, method, scratch }
    }

    /// Runs `sql`, takes an incremental backup, and returns its result.
    #[track_caller]
    fn extend(&self, sql: &str) -> serde_json::Value {
        self.server.sql(sql);
        let backup = self.tiptoe.back_up(&self.server.dir, &[]);
        assert_eq!(backup["type"], "incremental", "{backup}");
        assert_eq!(backup["method"], self.method, "{backup}");
        backup
    }

    fn restore(&self) -> Server {
        self.tiptoe.restore_and_judge(self.server.major, &self.scratch.path("restored"))
    }

    #[track_caller]
    fn assert_restores_the_same(&self, sql: &str) {
        assert_eq!(self.restore().sql(sql), self.server.sql(sql));
    }
}

/// Each method, with a major version to try it on.
const BOTH_METHODS: [(u32, &str); 2] = [(16, "scan"), (18, "summaries")];

#[test]
fn a_chain_under_pgbench_ddl_and_vacuum() {
    let scans = (14..=18).map(|major| (major, "scan"));
    for (major, method) in scans.chain([(17, "summaries"), (18, "summaries")]) {
        let chain = Chain::start(major, method, |server| server.load_pgbench(1));
        let _load = chain.server.write_load();

        for sql in [
            "CREATE TABLE t AS SELECT n, md5(n::text) FROM generate_series(1, 30000) AS n; CREATE INDEX ON t (n)",
            "DELETE FROM t WHERE n > 9000; VACUUM t, pgbench_accounts",
            "INSERT INTO t SELECT n, 'again' FROM generate_series(9001, 40000) AS n; VACUUM FULL pgbench_tellers",
            "CREATE UNLOGGED TABLE u AS TABLE t; ALTER TABLE u SET LOGGED; TRUNCATE t; INSERT INTO t TABLE u",
            "DROP TABLE u; REINDEX TABLE t; UPDATE t SET md5 = 'last' WHERE n % 1000 = 0; VACUUM FREEZE",
        ] {
            chain.extend(sql);
        }
        let committed = chain.server.transactions();
        let last = chain.extend("");
        let share = |field: &str| last[field].as_f64().unwrap() / last["sizeBytes"].as_f64().unwrap();
        assert_eq!(share("readBytes") < 0.5, method == "summaries", "{last}");

        let restored = chain.restore();
        let digest = "SELECT md5(string_agg(t::text, '' ORDER BY n)) FROM t";
        restored.assert_balanced_with_at_least(committed);
        assert_eq!(restored.sql(digest), chain.server.sql(digest), "{major} by {method}");
    }
}

#[test]
fn a_database_that_is_recreated_under_its_oid_by_file_copy() {
    for (major, method) in BOTH_METHODS {
        // The two templates' tables get the same file name, and old page LSNs.
        let templates = r"
            CREATE DATABASE red; \c red
            CREATE TABLE t AS SELECT 'old' AS v FROM generate_series(1, 2000); CHECKPOINT; \c postgres
            CREATE DATABASE blue TEMPLATE red; \c blue
            UPDATE t SET v = 'new'; VACUUM t; \c postgres";
        let create = |template| format!("CREATE DATABASE twin OID 70000 STRATEGY FILE_COPY TEMPLATE {template};");
        let chain = Chain::start(major, method, |server| {
            server.sql(&format!("{templates}\n{}", create("red")));
        });

        chain.extend(&format!("DROP DATABASE twin; {}", create("blue")));
        assert_eq!(chain.restore().sql("\\c twin\nSELECT v, count(*) FROM t GROUP BY v"), "new|2000");
    }
}

#[test]
fn index_only_scans_are_right_after_a_delete_from_an_all_visible_table() {
    for (major, method) in [(14, "scan"), (15, "scan"), (16, "scan"), (17, "scan"), (17, "summaries")] {
        let chain = Chain::start(major, method, |server| {
            server.sql(
                "CREATE TABLE t (n int PRIMARY KEY) WITH (autovacuum_enabled = off);
                 INSERT INTO t SELECT generate_series(1, 20000); VACUUM FREEZE t",
            );
        });

        chain.extend("DELETE FROM t WHERE n % 2 = 0");
        let restored = chain.restore();
        assert!(count_by_index(&restored, "EXPLAIN").contains("Index Only Scan"));
        assert_eq!(count_by_index(&restored, ""), "10000");
    }
}

/// `verb` goes before the query: `EXPLAIN`, or nothing.
fn count_by_index(server: &Server, verb: &str) -> String {
    server.sql(&format!(
        "SET enable_seqscan = off; SET enable_bitmapscan = off; {verb} SELECT count(n) FROM t WHERE n > 0"
    ))
}

/// `descriptors` is a process's `/proc/PID/fd`.
fn has_open(descriptors: &str, file: &Path) -> bool {
    let mut entries = fs::read_dir(descriptors).unwrap().flatten();
    entries.any(|descriptor| descriptor.path().read_link().is_ok_and(|opened| opened == file))
}

#[test]
fn a_table_that_is_truncated_while_it_is_read() {
    for (major, method) in BOTH_METHODS {
        let chain = Chain::start(major, method, |_| {});
        let Chain { server, tiptoe, .. } = &chain;
        server.sql("CREATE TABLE t WITH (fillfactor = 10) AS SELECT generate_series(1, 140000) AS n");

        let file = server.file_of("t");
        let mut backup = tiptoe.backup(&server.dir).args(["--readers=1", "--max-read-rate=20MiB"]).start();
        let descriptors = format!("/proc/{}/fd", backup.child().id());
        server.wait_for_copying();
        wait::until("the backup to open the table", || has_open(&descriptors, &file));

        server.sql("DELETE FROM t WHERE n > 1000; VACUUM t");
        backup.finish().ok();
        assert_eq!(
            tiptoe.restore_and_judge(major, &chain.scratch.path("during")).sql("SELECT count(*) FROM t"),
            "1000"
        );

        chain.extend("INSERT INTO t SELECT generate_series(1, 5000)");
        chain.assert_restores_the_same("SELECT count(*), sum(n) FROM t");
    }
}

#[test]
fn vacuum_shrinks_a_table_of_over_a_gigabyte() {
    shrink("summaries");
    shrink("scan");
}

fn shrink(method: &'static str) {
    // Each page holds one row, so that little WAL makes a large table.
    let chain = Chain::start(18, method, |server| {
        server.sql(
            "CREATE TABLE t (n int, pad char(900)) WITH (fillfactor = 10, autovacuum_enabled = off);
             INSERT INTO t SELECT n, '' FROM generate_series(1, 135000) AS n; VACUUM t",
        );
    });
    assert!(chain.server.file_of("t").with_extension("1").metadata().unwrap().len() > 0);

    let touched = chain.extend("UPDATE t SET pad = 'second segment' WHERE n = 134000");
    if method == "summaries" {
        assert!(touched["readBytes"].as_u64().unwrap() < 10 << 20, "{touched}");
    }
    let before = chain.tiptoe.restore_and_judge(18, &chain.scratch.path("before"));
    assert_eq!(before.sql("SELECT n FROM t WHERE pad = 'second segment'"), "134000");
    drop(before);

    chain.extend("DELETE FROM t WHERE n > 3000; VACUUM t");
    chain.assert_restores_the_same(
        "SELECT count(*), pg_relation_size('t', 'main'), pg_relation_size('t', 'vm'), pg_relation_size('t', 'fsm') FROM t",
    );
}

#[test]
fn auto_takes_a_full_backup_when_one_is_due() {
    let scratch = Scratch::default();
    let source = scratch.dir_with_noise("source", 100);
    let tiptoe = Tiptoe::new(scratch.path("repo"));
    let type_of = |dir, arguments| tiptoe.back_up(dir, arguments)["type"].take();

    assert_eq!(type_of(&source, &[]), "full");
    assert_eq!(type_of(&source, &["--full-every=1h"]), "incremental");
    assert_eq!(type_of(&source, &["--full-every=1us", "--type=incremental"]), "incremental");
    assert!(tiptoe.back_up(&source, &["--full-every=1us"])["typeReason"].to_string().contains("one is due every"));
    assert_eq!(type_of(&scratch.dir_with_noise("another", 100), &[]), "full");
}

#[test]
fn the_incrementals_of_a_chain_are_fetched_side_by_side() {
    let scratch = Scratch::default();
    let minio = Minio::start(None);
    let source = scratch.dir_with_noise("source", 32 << 20);
    let tiptoe = Tiptoe::on_s3(&minio.endpoint, "backups");
    tiptoe.back_up(&source, &[]);
    let keys_of_full_backup = minio.keys();

    for layer in 0..4 {
        for mib in 0..32 {
            overwrite(&source.join("noise"), (mib << 20) + layer * 8192, b"new");
        }
        tiptoe.back_up(&source, &["--type=incremental"]);
    }

    // The gate holds back every download of an incremental's pack, and counts them.
    let held = Arc::new(AtomicUsize::new(0));
    let counter = held.clone();
    let gate = Gate::new(minio.port, move |request| {
        let holds = request.is("GET", ".pack") && !keys_of_full_backup.iter().any(|key| request.is("GET", key));
        counter.fetch_add(holds.into(), Relaxed);
        holds
    });

    // With one try, no request is counted twice.
    let restore =
        tiptoe.env("AWS_ENDPOINT_URL", &gate.url).restore(&scratch.path("target")).arg("--s3-attempts=1").start();
    wait::until("all four incrementals to be asked for", || held.load(Relaxed) >= 4);

    gate.open();
    restore.finish().ok();
    assert_same_tree(&source, &scratch.path("target"));
}
