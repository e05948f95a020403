//! A backup or restore that is cut short harms nothing and is never mistaken for a whole one.

use std::fs;
use std::os::unix::fs::FileExt;
use std::process::Command;

use rustix::process::Signal;
use tiptoe_e2e::command::{Run, Running};
use tiptoe_e2e::files::{Scratch, assert_same_tree};
use tiptoe_e2e::http::Gate;
use tiptoe_e2e::minio::Minio;
use tiptoe_e2e::postgres::{Server, as_owner, hand_to_owner};
use tiptoe_e2e::tiptoe::Tiptoe;
use tiptoe_e2e::wait;

/// Starts a backup once no earlier one holds a slot, and returns when it is copying files.
fn start_slow_backup(tiptoe: &Tiptoe, server: &Server, read_rate: &str) -> Running {
    server.wait_for("count(*) = 0 FROM pg_replication_slots");
    server.wait_for("count(*) = 0 FROM pg_stat_activity WHERE usename = 'tiptoe'");
    let backup = tiptoe.backup(&server.dir).args(["--max-read-rate", read_rate]).start();
    server.wait_for_copying();
    backup
}

#[test]
fn an_interrupted_backup_is_not_listed_and_holds_no_wal() {
    let scratch = Scratch::default();
    let server = Server::create(18, &scratch.path("data"), &[]);
    let tiptoe = Tiptoe::new(scratch.path("repo")).login(&server);

    // Dropping a process kills it.
    drop(start_slow_backup(&tiptoe, &server, "1MiB"));

    let mut backup = start_slow_backup(&tiptoe, &server, "1MiB");
    backup.signal(Signal::TERM);
    assert_eq!(backup.finish().fails(75, &["SIGTERM"]).last_json()["reason"], "Terminated");

    let backup = start_slow_backup(&tiptoe, &server, "1MiB");
    let terminate = "SELECT bool_or(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE usename = 'tiptoe'";
    assert_eq!(server.sql(terminate), "t");
    backup.finish().fails(75, &["back up again"]);

    let backup = start_slow_backup(&tiptoe, &server, "6MiB");
    as_owner("mkdir").arg(scratch.path("late")).text();
    server.sql(&format!("CREATE TABLESPACE late LOCATION '{}'", scratch.path("late").display()));
    backup.finish().fails(75, &["a tablespace was created"]);

    server.wait_for("count(*) = 0 FROM pg_replication_slots");
    assert_eq!(tiptoe.list().len(), 0);
}

#[test]
fn a_backup_that_waits_for_the_store_before_it_starts_holds_no_wal() {
    let scratch = Scratch::default();
    let minio = Minio::start(None);
    let server = Server::create(18, &scratch.path("data"), &[]);
    let tiptoe = Tiptoe::on_s3(&minio.endpoint, "backups");

    let gate = Gate::new(minio.port, |request| request.is("PUT", "leases/"));
    let backup = tiptoe.env("AWS_ENDPOINT_URL", &gate.url).login(&server).backup(&server.dir).start();
    gate.wait_until_reached();
    assert_eq!(server.sql("SELECT count(*) FROM pg_replication_slots"), "0");

    server.sql("CREATE TABLE t AS SELECT 42; SELECT pg_switch_wal(); CHECKPOINT");
    gate.open();
    backup.finish().ok();
    assert_eq!(tiptoe.restore_and_judge(18, &scratch.path("restored")).sql("TABLE t"), "42");
}

#[test]
fn wal_that_the_server_removed_fails_the_backup() {
    let scratch = Scratch::default();
    let server = Server::create(18, &scratch.path("data"), &["--wal-segsize=1"]);
    server.configure("max_slot_wal_keep_size = 1MB\nmax_wal_size = 4MB\nmin_wal_size = 2MB");
    server.restart();
    let tiptoe = Tiptoe::new(scratch.path("repo")).login(&server);

    let mut backup = tiptoe.backup(&server.dir).arg("--max-read-rate=6MiB").start();
    server.wait_for_copying();

    // While the backup is frozen, the server writes more WAL than a slot may hold.
    backup.signal(Signal::STOP);
    server.sql("CREATE TABLE t AS SELECT generate_series(1, 200000); CHECKPOINT; CHECKPOINT");
    backup.signal(Signal::CONT);

    backup.finish().fails(75, &["back up again"]);
    assert_eq!(tiptoe.list().len(), 0);
}

#[test]
fn a_retry_under_the_same_id_reports_the_stored_backup() {
    let scratch = Scratch::default();
    let source = scratch.dir_with_noise("source", 1000);
    let tiptoe = Tiptoe::new(scratch.path("repo"));
    let first = tiptoe.backup(&source).arg("--id=nightly").outcome().ok().last_json();

    tiptoe.backup(&scratch.dir_with_noise("other", 1)).arg("--id=nightly").outcome().fails(1, &["choose another ID"]);

    // The retry reads nothing, so it does not miss its source.
    fs::remove_dir_all(&source).unwrap();
    assert_eq!(tiptoe.backup(&source).arg("--id=nightly").outcome().ok().last_json(), first);
}

#[test]
fn postgresql_refuses_a_killed_restore_and_running_it_again_finishes_it() {
    let scratch = Scratch::default();
    let minio = Minio::start(None);
    let server = Server::create(18, &scratch.path("data"), &[]);
    server.sql("CREATE TABLE t AS SELECT 42");
    let tiptoe = Tiptoe::on_s3(&minio.endpoint, "backups");
    tiptoe.login(&server).backup(&server.dir).text();

    // The last pack of the run with the WAL holds pg_control, so all else gets written.
    let manifest = minio.curl(&format!("backups/{}", minio.keys()[0])).outcome().ok().stdout;
    let manifest: serde_json::Value = serde_json::from_str(&manifest).unwrap();
    let run = manifest["postgres"]["online"]["control"]["runs"][0]["id"].as_str().unwrap();
    let last_pack = minio.keys().into_iter().rfind(|key| key.contains(run) && key.ends_with(".pack")).unwrap();

    let gate = Gate::new(minio.port, move |request| request.is("GET", &last_pack));
    let target = scratch.path("target");
    let restore = tiptoe.env("AWS_ENDPOINT_URL", &gate.url).restore(&target).start();
    gate.wait_until_reached();
    wait::until("the restore to stall", || target.join("postgresql.conf").exists());
    tiptoe.restore(&target).outcome().fails(1, &["another restore is writing to it"]);
    drop(restore);

    hand_to_owner(&target);
    Command::new("chmod").arg("700").arg(&target).text();
    let unfinished = Server::on(18, &target);
    unfinished.pg_ctl_start().outcome().fails(1, &[]);
    assert!(fs::read_to_string(unfinished.log()).unwrap().contains("pg_control"));
    assert_eq!(tiptoe.restore_and_judge(18, &target).sql("TABLE t"), "42");
}

#[test]
fn every_file_is_synced_before_pg_control_appears() {
    let scratch = Scratch::default();
    let server = Server::create(18, &scratch.path("data"), &[]);
    let tiptoe = Tiptoe::new(scratch.path("repo"));
    tiptoe.login(&server).backup(&server.dir).text();

    let log = scratch.path("strace");
    let target = scratch.path("target");
    let strace = ["strace", "-f", "-y", "-s4096", "-e", "trace=fsync,/^rename", "-o", log.to_str().unwrap()];
    tiptoe.under(&strace, &["restore"]).arg(&target).text();

    let log = fs::read_to_string(log).unwrap();
    let (before, after) = log.split_once("global/pg_control\"").expect("pg_control is renamed into place");
    let everything = Command::new("find").arg(&target).text();
    for path in everything.lines().map(|path| path.replace("global/pg_control", "global/pg_control.restoring")) {
        assert!(before.contains(&format!("<{path}>")), "{path} was not synced in time");
    }
    assert!(after.contains("target/global>"), "the rename itself is synced");

    tiptoe.restore(&scratch.path("again")).text();
    assert_same_tree(&target.join("base"), &scratch.path("again/base"));
}

#[test]
fn damaged_wal_fails_the_backup_and_not_the_restore() {
    let scratch = Scratch::default();
    let server = Server::create(18, &scratch.path("data"), &[]);
    let tiptoe = Tiptoe::new(scratch.path("repo")).login(&server);
    let backup = tiptoe.backup(&server.dir).arg("--max-read-rate=6MiB").start();
    server.wait_for_copying();

    // The rot goes into WAL that the backup needs and has not read yet.
    let position = server.sql(
        "SELECT file_name || ' ' || file_offset FROM pg_walfile_name_offset(pg_current_wal_insert_lsn());
         CREATE TABLE t AS SELECT generate_series(1, 10000);",
    );
    let (segment, offset) = position.split_once(' ').unwrap();
    let segment = fs::File::options().write(true).open(server.dir.join("pg_wal").join(segment)).unwrap();
    segment.write_all_at(b"rot", offset.parse::<u64>().unwrap() + 100).unwrap();

    backup.finish().fails(75, &["cannot store the backup's WAL", "record at"]);
    assert_eq!(tiptoe.list().len(), 0);
}
