//! WAL summaries are used only when nothing can have changed behind their back.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;
use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::{Scratch, beneath, overwrite};
use tiptoe_e2e::postgres::Server;
use tiptoe_e2e::tiptoe::Tiptoe;

const TABLE: &str =
    "CREATE TABLE t WITH (fillfactor = 40) AS SELECT n, 'start' AS v FROM generate_series(1, 20000) AS n";
const VALUES: &str = "SELECT string_agg(DISTINCT v, ',') FROM t";

/// Asserts that the next backup falls back to scanning, says `why`, and restores the server's rows.
#[track_caller]
fn assert_scans(tiptoe: &Tiptoe, server: &Server, why: &str, restored: &Path) {
    let backup = tiptoe.login(server).back_up(&server.dir, &[]);
    assert_eq!(backup["method"], "scan", "{backup}");
    assert!(backup["typeReason"].to_string().contains(why), "{backup}");
    assert_eq!(tiptoe.restore_and_judge(server.major, restored).sql(VALUES), server.sql(VALUES));
}

/// Asserts that the next backup goes by summaries, reads little of the table, and restores the server's rows.
#[track_caller]
fn assert_reads_only_changes(tiptoe: &Tiptoe, server: &Server, restored: &Path) {
    let backup = tiptoe.login(server).back_up(&server.dir, &[]);
    assert_eq!(backup["method"], "summaries", "{backup}");
    assert!(backup["readBytes"].as_u64().unwrap() < backup["sizeBytes"].as_u64().unwrap() / 4, "{backup}");
    assert_eq!(tiptoe.restore_and_judge(server.major, restored).sql(VALUES), server.sql(VALUES));
}

fn copy_dir(from: &Path, to: &Path) {
    Command::new("cp").arg("-a").args([from, to]).text();
}

#[test]
fn a_restart_and_a_crash() {
    for major in [17, 18] {
        let scratch = Scratch::default();
        let server = Server::create_summarizing(major, &scratch.path("data"));
        let tiptoe = Tiptoe::new(scratch.path("repo"));
        server.sql(TABLE);
        tiptoe.login(&server).back_up(&server.dir, &[]);

        server.sql("UPDATE t SET v = 'before' WHERE n <= 100");
        server.restart();
        server.sql("UPDATE t SET v = 'after' WHERE n > 19900");
        server.recycle_wal();
        assert_reads_only_changes(&tiptoe, &server, &scratch.path("restarted"));

        server.sql("UPDATE t SET v = 'crash' WHERE n BETWEEN 9000 AND 9100");
        server.tool("pg_ctl").args(["stop", "--mode=immediate"]).text();
        server.start();
        assert_reads_only_changes(&tiptoe, &server, &scratch.path("crashed"));
    }
}

#[test]
fn a_failover_to_a_standby_that_was_never_backed_up() {
    for major in [17, 18] {
        let scratch = Scratch::default();
        let old = Server::create_summarizing(major, &scratch.path("old"));
        let tiptoe = Tiptoe::new(scratch.path("repo"));
        old.sql(TABLE);
        let new = old.standby(&scratch.path("new"));
        // A summary that names no block would prove nothing.
        old.sql("UPDATE t SET v = 'parent' WHERE n = 10000");
        tiptoe.login(&old).back_up(&old.dir, &[]);

        old.sql("UPDATE t SET v = 'old' WHERE n <= 100");
        new.wait_for("count(*) > 0 FROM t WHERE v = 'old'");
        old.stop();
        new.sql("SELECT pg_promote(); UPDATE t SET v = 'new' WHERE n > 19900");
        new.recycle_wal();
        assert_reads_only_changes(&tiptoe, &new, &scratch.path("restored"));
    }
}

#[test]
fn checksums_that_were_turned_on_without_wal() {
    let scratch = Scratch::default();
    let server = Server::create_summarizing(18, &scratch.path("data"));
    let tiptoe = Tiptoe::new(scratch.path("repo"));
    let switch_checksums = |option| {
        server.stop();
        server.tool("pg_checksums").args([option, "--no-sync"]).text();
        server.start();
    };
    switch_checksums("--disable");
    server.sql(TABLE);
    tiptoe.login(&server).back_up(&server.dir, &[]);

    switch_checksums("--enable");
    assert_scans(&tiptoe, &server, "page checksums were turned on", &scratch.path("restored"));
}

/// The second life changes the same blocks as the first, and has its checkpoint at the same position.
#[test]
fn a_cluster_that_was_rolled_back_on_its_timeline() {
    for major in [17, 18] {
        let scratch = Scratch::default();
        let server = Server::create_summarizing(major, &scratch.path("data"));
        let tiptoe = Tiptoe::new(scratch.path("repo"));
        server.sql(TABLE);

        server.stop();
        copy_dir(&server.dir, &scratch.path("snapshot"));
        server.start();

        server.sql("UPDATE t SET v = 'lost' WHERE n <= 1000");
        tiptoe.login(&server).back_up(&server.dir, &[]);
        server.stop();

        let rolled_back = Server::on(major, &scratch.path("snapshot"));
        rolled_back.start();
        rolled_back.sql("UPDATE t SET v = 'kept' WHERE n <= 1000");
        Tiptoe::new(scratch.path("other")).login(&rolled_back).back_up(&rolled_back.dir, &[]);
        rolled_back.recycle_wal();
        assert_scans(&tiptoe, &rolled_back, "another run of the server", &scratch.path("restored"));
    }
}

#[test]
fn a_cluster_that_was_rolled_back_into_the_middle_of_the_parent() {
    let scratch = Scratch::default();
    let server = Server::create_summarizing(18, &scratch.path("data"));
    let tiptoe = Tiptoe::new(scratch.path("repo"));
    server.sql(TABLE);

    let mut parent = tiptoe.login(&server).backup(&server.dir).arg("--max-read-rate=5MiB").start();
    server.wait_for_copying();
    parent.signal(Signal::STOP);
    server.wait_for("max(end_lsn) >= (pg_control_checkpoint()).redo_lsn FROM pg_available_wal_summaries()");
    copy_dir(&server.dir, &scratch.path("snapshot"));
    server.sql("UPDATE t SET v = 'lost' WHERE n <= 1000");
    parent.signal(Signal::CONT);
    parent.finish().ok();
    server.stop();

    fs::remove_file(scratch.path("snapshot/postmaster.pid")).unwrap();
    let rolled_back = Server::on(18, &scratch.path("snapshot"));
    rolled_back.start();
    rolled_back.recycle_wal();
    assert_scans(&tiptoe, &rolled_back, "a checkpoint before the parent's end", &scratch.path("restored"));
}

#[test]
fn both_branches_of_a_fork() {
    let scratch = Scratch::default();
    let old = Server::create_summarizing(18, &scratch.path("old"));
    let tiptoe = Tiptoe::new(scratch.path("repo"));
    old.sql(TABLE);
    let new = old.standby(&scratch.path("new"));
    tiptoe.login(&new).back_up(&new.dir, &[]);

    old.sql("UPDATE t SET v = 'both' WHERE n > 19000; CHECKPOINT");
    new.wait_for("count(*) > 0 FROM t WHERE v = 'both'");
    assert_reads_only_changes(&tiptoe, &new, &scratch.path("standby"));

    new.sql("SELECT pg_promote(); UPDATE t SET v = 'new' WHERE n <= 10");
    assert_reads_only_changes(&tiptoe, &new, &scratch.path("promoted"));

    old.sql("UPDATE t SET v = 'old' WHERE n BETWEEN 5000 AND 6000");
    assert_scans(&tiptoe, &old, "does not lead through the parent's start", &scratch.path("old-branch"));
    assert_scans(&tiptoe, &new, "does not lead through the parent's start", &scratch.path("new-branch"));
}

/// Sets half of the rows to `value`, and returns the newest WAL summary once that change is summarized.
fn update_and_summarize(server: &Server, value: &str) -> PathBuf {
    server.sql(&format!("UPDATE t SET v = '{value}' WHERE n % 2 = 0; CHECKPOINT"));
    server.wait_for("max(end_lsn) >= (pg_control_checkpoint()).redo_lsn FROM pg_available_wal_summaries()");
    let files = beneath(&server.dir.join("pg_wal/summaries"));
    files.into_iter().rfind(|file| file.extension().is_some_and(|extension| extension == "summary")).unwrap()
}

#[test]
fn summaries_that_are_missing_or_corrupt() {
    let scratch = Scratch::default();
    let server = Server::create_summarizing(18, &scratch.path("data"));
    let tiptoe = Tiptoe::new(scratch.path("repo"));
    server.sql(TABLE);
    tiptoe.login(&server).back_up(&server.dir, &[]);

    fs::remove_file(update_and_summarize(&server, "gap")).unwrap();
    assert_scans(&tiptoe, &server, "none covers", &scratch.path("gap"));

    overwrite(&update_and_summarize(&server, "rot"), 5, b"\x01");
    assert_scans(&tiptoe, &server, "fails its CRC", &scratch.path("rot"));
}

#[test]
fn a_dense_change_and_a_move_between_tablespaces() {
    let scratch = Scratch::default();
    let server = Server::create_summarizing(17, &scratch.path("data"));
    let tiptoe = Tiptoe::new(scratch.path("repo"));
    server.configure("allow_in_place_tablespaces = on");

    // A summary lists up to 4,095 blocks of a chunk, and holds more as a bitmap.
    server.sql(
        "SET allow_in_place_tablespaces = on; CREATE TABLESPACE other LOCATION '';
         CREATE TABLE t (n int, v text, pad char(900)) WITH (fillfactor = 10, autovacuum_enabled = off) TABLESPACE other;
         INSERT INTO t SELECT n, 'start', '' FROM generate_series(1, 15000) AS n;
         CREATE TABLE moved AS SELECT 42; VACUUM",
    );
    let tiptoe = tiptoe.login(&server);
    tiptoe.back_up(&server.dir, &[]);

    server.sql(
        "SET enable_seqscan = off; ALTER TABLE moved SET TABLESPACE other;
         UPDATE t SET v = 'dense' WHERE ctid = ANY (ARRAY (SELECT format('(%s,1)', n)::tid FROM generate_series(1, 14999, 3) AS n))",
    );
    let backup = tiptoe.back_up(&server.dir, &[]);
    let pages_read = backup["readBytes"].as_u64().unwrap() / 8192;
    assert!((5000..5500).contains(&pages_read), "{backup}");

    let restored = tiptoe.restore_and_judge(17, &scratch.path("restored"));
    assert_eq!(restored.sql("SELECT count(*), (TABLE moved) FROM t WHERE v = 'dense' AND n % 3 = 2"), "5000|42");
}
