//! A restore can pause at its target, says which commit it ends on, and takes relative times and prepared transactions.

use tiptoe_e2e::command::Run;
use tiptoe_e2e::postgres::Server;

use crate::Site;

const COUNT: &str = "SELECT count(*) FROM t";

#[test]
fn a_restore_pauses_at_a_prepared_transaction_and_names_its_last_commit() {
    for major in [14, 17, 18] {
        let site = Site::new(major);
        site.primary.configure("max_prepared_transactions = 2\nmax_connections = 120");
        site.primary.restart();
        let mut shipper = site.start_shipping();
        // So many tables make the commit's record long, with its transaction's ID at the very end.
        let tables: String =
            (0..30).map(|number| format!("CREATE TABLE t{number} (v text); DROP TABLE t{number};")).collect();
        let prepared = site.sql(&format!(
            "BEGIN; DELETE FROM t WHERE n > 10; {tables} SELECT pg_current_xact_id(); PREPARE TRANSACTION 'p'"
        ));
        let between = site.sql("INSERT INTO t VALUES (0) RETURNING pg_current_xact_id()");
        shipper.catch_up(&site.primary);
        site.sql("COMMIT PREPARED 'p'; BEGIN; DELETE FROM t; ROLLBACK");
        let after = site.sql("SELECT clock_timestamp()");
        site.sql("DELETE FROM t");
        shipper.catch_up(&site.primary);

        let last_commit = |arguments: &[&str]| {
            let dry_run = site.tiptoe.restore(&site.scratch.path("unused")).arg("--dry-run").args(arguments).outcome();
            dry_run.ok().last_json()["lastCommit"]["xid"].to_string()
        };
        assert_eq!(last_commit(&["--target-xid", &prepared, "--exclusive"]), between);
        assert_eq!(last_commit(&["--target-time", &after]), prepared);
        assert_eq!(last_commit(&["--backup=base"]), "null");

        let dir = site.scratch.path("paused");
        let said =
            site.tiptoe.command(&["restore", "--target-action=pause", "--target-xid", &prepared]).arg(&dir).text();
        assert!(said.contains(&format!("the last commit is transaction {prepared}, at 20")), "{said}");
        let paused = Server::on(major, &dir);
        paused.start();
        paused.wait_for("pg_get_wal_replay_pause_state() = 'paused'");
        assert_eq!(paused.sql(COUNT), "11");
        paused.sql("SELECT pg_wal_replay_resume()");
        paused.wait_for("NOT pg_is_in_recovery()");
        assert_eq!(paused.sql(COUNT), "11");
    }
}

#[test]
fn a_backup_alone_names_the_last_commit_of_its_own_wal() {
    let site = Site::new(18);
    site.primary.load_pgbench(1);
    let load = site.primary.write_load();
    site.back_up("base");
    drop(load);
    let result = site.tiptoe.restore(&site.scratch.path("restored")).outcome().ok().last_json();
    let server = Server::judge(18, &site.scratch.path("restored"));
    assert_eq!(server.sql(&format!("SELECT pg_xact_status('{}')", result["lastCommit"]["xid"])), "committed");
}

#[test]
fn a_time_may_be_given_as_so_long_ago() {
    let site = Site::new(18);
    let mut shipper = site.start_shipping();
    let before = site.sql("SELECT clock_timestamp()");
    site.sql("SELECT pg_sleep(3); DELETE FROM t");
    shipper.catch_up(&site.primary);
    // The target then lies between `before` and the delete, unless starting the command takes 3 s.
    let elapsed = site.sql(&format!("SELECT (1000 * extract(epoch FROM clock_timestamp() - '{before}'))::int"));
    assert_eq!(site.sql_at(&["--target-time", &format!("{elapsed} milliseconds ago")], COUNT), "20000");
    site.open(&["--target-time=2 hours ago"], COUNT).outcome().fails(1, &["no backup had finished by then"]);
}

#[test]
fn a_time_just_before_a_drop_database_keeps_the_database() {
    for major in [14, 18] {
        let site = Site::new(major);
        site.sql("CREATE DATABASE shop TEMPLATE postgres");
        let mut shipper = site.start_shipping();
        let before = site.sql("SELECT clock_timestamp()");
        site.sql("DROP DATABASE shop");
        shipper.catch_up(&site.primary);
        assert_eq!(site.sql_at(&["--target-time", &before, "--database=shop"], COUNT), "20000");
    }
}
