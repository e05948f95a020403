//! Every supported version is backed up under writes, by the least-privileged role over TLS, and restored.

use tiptoe_e2e::certificates::Authority;
use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::Scratch;
use tiptoe_e2e::minio::Minio;
use tiptoe_e2e::postgres::{Server, as_owner, hand_to_owner};
use tiptoe_e2e::tiptoe::Tiptoe;

/// Backs up a busy cluster with a tablespace and its WAL elsewhere, restores it, and has PostgreSQL judge it.
fn under_writes(major: u32, wal_segment_mib: u32) {
    let scratch = Scratch::default();
    let minio = Minio::start(None);
    let wal = format!("--waldir={}", scratch.path("wal elsewhere").display());
    let server = Server::create(major, &scratch.path("data"), &[&wal, &format!("--wal-segsize={wal_segment_mib}")]);

    let authority = Authority::new(&scratch.path("ca"));
    authority.issue("db", &server.dir.join("server.crt"), &server.dir.join("server.key"));
    hand_to_owner(&server.dir);
    server.configure("ssl = on\narchive_mode = on\narchive_command = 'true'\nstatement_timeout = '5min'");
    server.set_hba("hostssl postgres tiptoe 127.0.0.1/32 scram-sha-256");
    server.restart();

    let old_space = scratch.path("fast=disk");
    let new_space = scratch.path("new space");
    as_owner("mkdir").arg(&old_space).text();
    server.load_pgbench(3);
    server.sql(&format!(
        "CREATE TABLESPACE fast LOCATION '{}';
         ALTER TABLE pgbench_tellers SET TABLESPACE fast;
         ALTER INDEX pgbench_accounts_pkey SET TABLESPACE fast;
         CREATE UNLOGGED TABLE scratchpad AS SELECT generate_series(1, 1000);",
        old_space.display(),
    ));

    let load = server.write_load();
    let committed = server.transactions();
    let tiptoe = Tiptoe::on_s3(&minio.endpoint, "backups/orders");
    let with_login = tiptoe.login(&server).env("PGSSLMODE", "verify-full").env("PGSSLROOTCERT", &authority.certificate);
    with_login.command(&["check"]).arg(&server.dir).text();
    let result =
        with_login.backup(&server.dir).args(["--max-read-rate=30MiB", "--part-size=5MiB"]).outcome().ok().last_json();
    drop(load);

    assert_eq!(tiptoe.list(), [result]);
    let shown = tiptoe.show();
    assert_eq!(shown["plan"]["ioMode"], "direct");
    assert_eq!(shown["pageChecksums"], true);
    assert_eq!(shown["corruptPages"], 0);
    server.wait_for("count(*) = 0 FROM pg_replication_slots");

    let target = scratch.path("restored");
    tiptoe.restore(&target).outcome().fails(1, &["fast=disk: it is not empty", "--tablespace"]);
    assert!(!target.exists(), "a refused restore touches nothing");

    tiptoe.restore(&target).arg(format!("--tablespace={}={}", old_space.display(), new_space.display())).text();
    assert!(target.join("pg_wal/tiptoe.conf").exists());
    // Recovery empties an unlogged table whatever was restored, so only the files show that its rows were left out.
    let main_fork = server.sql("SELECT pg_relation_filepath('scratchpad')");
    assert!(target.join(format!("{main_fork}_init")).exists());
    assert!(!target.join(main_fork).exists());

    let restored = Server::judge(major, &target);
    restored.assert_balanced_with_at_least(committed);
    assert_eq!(restored.sql("SELECT count(*) FROM scratchpad"), "0");
    assert_eq!(restored.sql("SHOW archive_mode"), "off", "a copy never writes to the source's archive");
    assert!(restored.file_of("pgbench_tellers").canonicalize().unwrap().starts_with(&new_space));
    assert!(!target.join("pg_wal/tiptoe.conf").exists());
}

#[test]
fn postgresql_14() {
    under_writes(14, 16);
}

#[test]
fn postgresql_15() {
    under_writes(15, 1);
}

#[test]
fn postgresql_16() {
    under_writes(16, 64);
}

#[test]
fn postgresql_17() {
    under_writes(17, 1);
}

#[test]
fn postgresql_18() {
    under_writes(18, 16);
}

#[test]
fn an_idle_database_restores_at_once_and_so_does_the_restored_copy() {
    let scratch = Scratch::default();
    let server = Server::create(18, &scratch.path("data"), &["--no-data-checksums"]);
    server.sql("CREATE TABLE t AS SELECT 1 AS n");
    let tiptoe = Tiptoe::new(scratch.path("repo"));

    // With no directory and the default checkpoint, the server is asked for both.
    tiptoe.login(&server).command(&["backup"]).text();
    assert_eq!(tiptoe.show()["pageChecksums"], false);

    let copy = tiptoe.restore_and_judge(18, &scratch.path("copy"));
    copy.sql("INSERT INTO t VALUES (2)");
    tiptoe.login(&copy).backup(&copy.dir).text();
    let second_copy = tiptoe.restore_and_judge(18, &scratch.path("second"));
    assert_eq!(second_copy.sql("SELECT sum(n) FROM t"), "3");

    let replica = second_copy.standby(&scratch.path("replica"));
    second_copy.sql("INSERT INTO t VALUES (4)");
    replica.wait_for("sum(n) = 7 AND pg_is_in_recovery() FROM t");
}

#[test]
fn tables_that_come_and_go_during_the_backup_are_left_to_replay() {
    let scratch = Scratch::default();
    let server = Server::create(18, &scratch.path("data"), &["--wal-segsize=1"]);
    server.load_pgbench(1);
    let space = server.dir.join("inside");
    as_owner("mkdir").arg(&space).text();
    server.sql(&format!(
        "CREATE TABLESPACE inside LOCATION '{}';
         CREATE TABLE kept TABLESPACE inside AS SELECT 1;
         CREATE TABLE dropped AS SELECT generate_series(1, 50000);
         CREATE TABLE shrunk AS SELECT generate_series(1, 50000) AS n;
         CREATE DATABASE gone;",
        space.display(),
    ));

    let tiptoe = Tiptoe::new(scratch.path("repo"));
    let mut backup = tiptoe.login(&server).backup(&server.dir).args(["--max-read-rate=8MiB", "--readers=1"]).start();
    server.wait_for_copying();

    let held_from = server.sql("SELECT restart_lsn FROM pg_replication_slots");
    server.sql(
        "DROP TABLE dropped; DROP DATABASE gone; DELETE FROM shrunk WHERE n > 10; VACUUM shrunk;
         CREATE TABLE added AS SELECT generate_series(1, 50000); CHECKPOINT;",
    );
    server.wait_for(&format!("restart_lsn > '{held_from}'::pg_lsn + 2000000 FROM pg_replication_slots"));
    assert!(backup.is_alive(), "WAL is released while the backup runs");
    assert_eq!(backup.finish().ok().last_json()["corruptPages"], 0);

    let target = scratch.path("restored");
    tiptoe.restore(&target).arg(format!("--tablespace={}={}/inside", space.display(), target.display())).text();
    // pg_verifybackup would see a tablespace inside the data directory twice, so this one is only started.
    let restored = Server::on(18, &target);
    restored.start();
    let counts = "SELECT (SELECT count(*) FROM kept), (SELECT count(*) FROM shrunk), (SELECT count(*) FROM added), to_regclass('dropped')";
    assert_eq!(restored.sql(counts), "1|10|50000|");
}
