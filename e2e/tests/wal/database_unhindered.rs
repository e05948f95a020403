//! A backup holds up neither replay, nor vacuum, nor a shutdown.

use std::fs;

use tiptoe_e2e::command::{Run, Running};
use tiptoe_e2e::http::Gate;
use tiptoe_e2e::postgres::Server;
use tiptoe_e2e::tiptoe::Tiptoe;
use tiptoe_e2e::wait;

use crate::Site;

const CHURN: &str = "UPDATE churn SET n = n + 1; VACUUM churn";

/// With this, a spread checkpoint outlasts any test.
fn slow_down_checkpoints(server: &Server) {
    server.configure("max_wal_size = 1GB");
    server.configure(
        "checkpoint_timeout = 1d\ncheckpoint_completion_target = 0.9\nshared_buffers = 64MB\nlog_checkpoints = on",
    );
    server.restart();
}

fn make_dirty_pages(server: &Server) {
    server.sql("CREATE TABLE IF NOT EXISTS churn AS SELECT generate_series(1, 100) AS n");
    server.sql("DROP TABLE IF EXISTS wide; CREATE TABLE wide AS SELECT generate_series(1, 900000) AS n");
}

fn start_spread_backup(tiptoe: &Tiptoe, server: &Server) -> Running {
    let checkpoints = || fs::read_to_string(server.log()).unwrap().matches("point starting").count();
    let before = checkpoints();
    let backup = tiptoe.login(server).command(&["backup", "--json"]).arg(&server.dir).start();
    wait::until("its checkpoint to begin", || checkpoints() > before);
    backup
}

fn run_and_wait_for_replay(primary: &Server, standby: &Server, sql: &str) {
    primary.sql(sql);
    standby.wait_for(&format!("pg_last_wal_replay_lsn() >= '{}'", primary.wal_position()));
}

#[test]
fn a_standby_goes_on_replaying_through_a_spread_restartpoint() {
    for major in [14, 18] {
        let site = Site::new(major);
        let primary = &site.primary;
        // The standby has no slot, so the primary's checkpoint would remove the WAL that it has yet to stream.
        primary.configure("wal_keep_size = 1GB");
        slow_down_checkpoints(primary);
        let standby = primary.standby(&site.scratch.path("standby"));
        // Any snapshot that lasts would now stop replay for ever.
        standby.sql("ALTER SYSTEM SET max_standby_streaming_delay = -1; SELECT pg_reload_conf()");

        make_dirty_pages(primary);
        run_and_wait_for_replay(primary, &standby, "CHECKPOINT");
        let mut backup = start_spread_backup(&site.tiptoe, &standby);
        for _ in 0..10 {
            run_and_wait_for_replay(primary, &standby, CHURN);
        }
        assert!(backup.is_alive(), "the restartpoint did not last");

        standby.sql("CHECKPOINT");
        backup.finish().ok();
        assert_eq!(site.restore(&[]).server.sql("SELECT min(n) FROM churn"), "11");
    }
}

#[test]
fn vacuum_removes_dead_rows_during_a_spread_checkpoint() {
    let site = Site::new(18);
    let primary = &site.primary;
    slow_down_checkpoints(primary);
    make_dirty_pages(primary);
    let mut backup = start_spread_backup(&site.tiptoe, primary);

    primary.sql("DELETE FROM churn");
    wait::until("vacuum to empty the table", || primary.sql("VACUUM churn; SELECT pg_relation_size('churn')") == "0");
    assert!(backup.is_alive(), "the checkpoint did not last");

    primary.sql("CHECKPOINT");
    backup.finish().ok();
    assert_eq!(site.restore(&[]).server.sql("SELECT count(*) FROM wide"), "900000");
}

fn stop_smartly(server: &Server) {
    server.tool("pg_ctl").args(["stop", "--mode=smart", "--timeout=60"]).text();
}

#[track_caller]
fn assert_gave_up(backup: Running) {
    backup.finish().fails(75, &["the server is shutting down"]);
}

#[test]
fn a_smart_shutdown_waits_for_no_stage_of_a_backup() {
    let (site, _hop, minio) = Site::on_s3(18);
    let primary = &site.primary;
    slow_down_checkpoints(primary);

    // The wait for a checkpoint takes place in a query, unless the login's database has tables.
    primary.sql("DROP TABLE t; CREATE DATABASE other");
    for database in ["other", "postgres"] {
        primary.psql().arg(database).with_input("CREATE TABLE wide AS SELECT generate_series(1, 900000)").ok();
        let backup = start_spread_backup(&site.tiptoe, primary);
        stop_smartly(primary);
        assert_gave_up(backup);
        primary.start();
    }

    for held_back in ["leases/", ".pack"] {
        let gate = Gate::new(minio.port, move |request| request.is("PUT", held_back));
        let slow = site.tiptoe.env("AWS_ENDPOINT_URL", &gate.url).env("TIPTOE_S3_TIMEOUT", "600").login(primary);
        let backup = slow.backup(&primary.dir).args(["--part-size=5MiB", "--compression=none"]).start();
        gate.wait_until_reached();
        stop_smartly(primary);
        gate.open();
        assert_gave_up(backup);
        primary.start();
    }
}
