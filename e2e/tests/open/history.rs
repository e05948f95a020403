//! `tiptoe history` names what was lost, and the command that it prints brings the last of it back.

use serde_json::Value;
use tiptoe_e2e::command::Run;

use crate::{ALL_VERSIONS, Site, digest_of};

impl Site {
    fn history(&self, arguments: &[&str]) -> Vec<Value> {
        let lines = self.tiptoe.command(&["history", "--json"]).args(arguments).outcome().ok().json_lines();
        self.assert_nothing_is_left();
        lines
    }

    /// Each change as `kind database relation rows`, and each warning as its reason.
    fn changes(&self, arguments: &[&str]) -> Vec<String> {
        let describe = |change: &Value| {
            let fields = ["reason", "kind", "database", "relation", "rows"].map(|name| &change[name]);
            let present = fields.iter().filter(|field| !field.is_null());
            present.map(|field| field.to_string().replace('"', "")).collect::<Vec<_>>().join(" ")
        };
        self.history(arguments).iter().map(describe).collect()
    }

    /// Runs the command that `history` ends with.
    fn undo_last(&self) {
        let printed = self.tiptoe.command(&["history"]).text();
        assert!(!printed.contains(['\x1b', '\r']), "{printed:?}");
        let as_superuser = self.tiptoe.login(&self.primary).env("PGUSER", "postgres").env("PGDATABASE", "postgres");
        as_superuser.shell(printed.lines().last().unwrap()).text();
    }
}

#[test]
fn every_loss_is_listed_by_its_name_then_and_nothing_else_is() {
    for major in ALL_VERSIONS {
        let site = Site::new(major);
        site.primary.configure("max_prepared_transactions = 2\nwal_compression = on\nautovacuum = off");
        site.primary.restart();
        site.add_tablespace("space");
        site.sql("CREATE TABLE old AS SELECT * FROM t; CREATE DATABASE other");
        let mut shipper = site.start_shipping();
        site.sql(
            "VACUUM FULL pg_class; VACUUM FULL pg_proc; VACUUM FULL pg_authid; DELETE FROM t WHERE n <= 99;
             BEGIN; DELETE FROM t; ROLLBACK;
             BEGIN; DELETE FROM t WHERE n <= 150; SAVEPOINT a; DELETE FROM t; ROLLBACK TO a; SAVEPOINT b; DELETE FROM t WHERE n <= 250; COMMIT;
             VACUUM FULL t; CLUSTER t USING t_pkey; ALTER TABLE t ALTER n TYPE bigint; REINDEX TABLE t; ALTER TABLE t SET TABLESPACE space;
             UPDATE t SET v = 'x' WHERE n > 19000;
             ALTER TABLE old RENAME TO renamed; TRUNCATE renamed;
             BEGIN; CREATE TABLE fleeting AS SELECT * FROM t; DELETE FROM fleeting; DROP TABLE fleeting; COMMIT;
             CREATE SCHEMA s; CREATE TABLE s.parent (n int) PARTITION BY LIST (n); CREATE TABLE s.part PARTITION OF s.parent DEFAULT;
             VACUUM FULL pg_class; DROP SCHEMA s CASCADE;
             BEGIN; DROP TABLE renamed; PREPARE TRANSACTION 'p'; COMMIT PREPARED 'p';
             \\connect other
             CREATE TABLE t AS SELECT generate_series(1, 300) n; DELETE FROM t;
             \\connect postgres
             ALTER DATABASE other SET TABLESPACE space; DROP DATABASE other WITH (FORCE)",
        );
        shipper.catch_up(&site.primary);
        let expected = [
            "delete postgres public.t 151",
            "update postgres public.t 1000",
            "truncate postgres public.renamed",
            "drop postgres s.parent",
            "drop postgres s.part",
            "drop postgres public.renamed",
            "delete other public.t 300",
            "drop other",
        ];
        assert_eq!(site.changes(&[]), expected, "PostgreSQL {major}");
    }
}

#[test]
fn it_spans_backups_and_timelines_and_takes_limits() {
    let site = Site::new(18);
    let mut shipper = site.start_shipping();
    let first = site.sql("BEGIN; DELETE FROM t WHERE n <= 200; SELECT pg_current_xact_id(); COMMIT");
    let between = site.sql("SELECT clock_timestamp()");
    site.back_up("second");
    shipper.catch_up(&site.primary);
    site.primary.stop();
    std::fs::write(site.primary.dir.join("standby.signal"), "").unwrap();
    site.primary.configure("max_connections = 150");
    site.primary.start();
    site.sql("SELECT pg_promote(); DELETE FROM t WHERE n <= 205; UPDATE t SET v = '' WHERE n <= 505");
    shipper.catch_up(&site.primary);

    let [delete, update] = ["delete postgres public.t 200", "update postgres public.t 300"];
    assert_eq!(site.changes(&[]), [delete, update]);
    assert_eq!(site.changes(&["--since", &between, "--min-rows=5"]), ["delete postgres public.t 5", update]);
    assert_eq!(
        site.changes(&["--since=3 days ago", "--until=2099-01-01T00:00Z", "--min-rows=201"]),
        ["HistoryStartsLater", update]
    );
    assert_eq!(site.changes(&["--database=template1"]), [""; 0]);
    let [listed] = &site.history(&["--until", &between])[..] else { panic!("there is one change by then") };
    assert_eq!(listed["xid"].to_string(), first);
    assert_eq!(site.sql(&format!("SELECT '{}' < '{between}'::timestamptz", listed["time"].as_str().unwrap())), "t");
}

#[test]
fn the_printed_command_undoes_a_delete_a_drop_and_a_dropped_database() {
    for major in [14, 18] {
        let site = Site::new(major);
        site.sql("CREATE TABLE \"it's $HOME\" AS SELECT * FROM t; CREATE TABLE \"a\x1b[2K\rb\" AS TABLE t");
        site.sql("CREATE DATABASE \"my db\" TEMPLATE template0 ENCODING LATIN1 OWNER tiptoe");
        site.sql("\\connect \"my db\"\nCREATE TABLE t AS SELECT n, md5(n::text) AS v FROM generate_series(1, 20000) n");
        let rows = site.sql(&digest_of("t"));
        let mut shipper = site.start_shipping();
        assert!(site.tiptoe.command(&["history"]).text().starts_with("no drop, truncation, or change"));

        for (accident, check) in [
            ("DELETE FROM t", digest_of("recovered.t")),
            ("DROP TABLE \"it's $HOME\"", digest_of("\"it's $HOME\"")),
            ("DROP TABLE \"a\x1b[2K\rb\"", digest_of("\"a\x1b[2K\rb\"")),
            ("DROP DATABASE \"my db\"", format!("\\connect \"my db\"\n{}", digest_of("t"))),
        ] {
            site.sql(accident);
            shipper.catch_up(&site.primary);
            site.undo_last();
            assert_eq!(site.sql(&check), rows, "{accident} on PostgreSQL {major}");
        }
        let properties =
            "SELECT datdba::regrole, pg_encoding_to_char(encoding) FROM pg_database WHERE datname = 'my db'";
        assert_eq!(site.sql(properties), "tiptoe|LATIN1");
    }
}

#[test]
fn the_printed_command_names_the_repository_that_was_read() {
    let site = Site::new(18);
    let mut shipper = site.start_shipping();
    site.sql("DROP TABLE t");
    shipper.catch_up(&site.primary);
    assert!(!site.tiptoe.command(&["history"]).text().contains("--repo"));
    let option = format!("--repo={}", site.scratch.path("repo").display());
    let printed = site.tiptoe.env("TIPTOE_REPO", site.scratch.path("other")).command(&["history", &option]).text();
    assert!(printed.contains(&option), "{printed}");
}
