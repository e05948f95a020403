//! The governor, the limits and the impact report, as far as they show without timing anything finely.

use std::time::{Duration, Instant};

use serde_json::Value;
use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::Scratch;
use tiptoe_e2e::postgres::{Server, as_owner, hand_to_owner};
use tiptoe_e2e::setting;
use tiptoe_e2e::tiptoe::Tiptoe;
use tiptoe_e2e::wait;

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is no number"))
}

#[test]
fn a_busy_database_is_watched_and_yielded_to() {
    for major in [14, 18] {
        let scratch = Scratch::default();
        let server = Server::create(major, &scratch.path("data"), &[]);
        server.load_pgbench(1);
        let tiptoe = Tiptoe::new(scratch.path("repo")).login(&server);
        let _query = server.tool("psql").arg("--command=SELECT pg_sleep(600)").start();
        server.wait_for("count(*) = 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'");

        let outcome = tiptoe.backup(&server.dir).args(["--max-read-rate=20MiB", "--readers=1"]).outcome().ok();
        let result = outcome.last_json();
        let impact = &result["impact"];
        // Beside a busy database the reader is stopped for at least 300 ms, to learn what is usual. The rate limit's
        // own wait is not counted, and may overlap that.
        assert!(number(&impact["yieldedMillis"]) >= 100, "{impact:#}");
        for probe in [&impact["probeBefore"], &impact["probeDuring"]] {
            assert!(number(&probe["samples"]) > 1, "{impact:#}");
            assert!(number(&probe["p50Micros"]) > 0, "{impact:#}");
        }

        // The data has just been written, so most of it is cached before the backup, and still is after it.
        let size_bytes = number(&result["sizeBytes"]);
        for cached in [&impact["cachedBytesBefore"], &impact["cachedBytesAfter"]] {
            assert!((size_bytes / 2..size_bytes * 2).contains(&number(cached)), "{result:#}");
        }

        let planned_bytes = number(&tiptoe.show()["plan"]["memoryBytes"]);
        assert!((4 << 20..planned_bytes).contains(&number(&impact["peakMemoryBytes"])), "{impact:#}");
        assert!(number(&impact["cpuMillis"]) > 0, "{impact:#}");

        assert_eq!(tiptoe.show()["impact"], *impact);
        assert!(tiptoe.command(&["show"]).text().contains("yielded to the database"));
    }
}

#[test]
fn a_backup_outlives_its_probe() {
    let scratch = Scratch::default();
    let server = Server::create(18, &scratch.path("data"), &[]);
    server.sql("ALTER ROLE tiptoe CONNECTION LIMIT 1");
    let tiptoe = Tiptoe::new(scratch.path("repo"));

    let outcome = tiptoe.login(&server).backup(&server.dir).outcome().ok();
    assert!(outcome.stderr.contains("the probe's connection failed"));
    tiptoe.restore_and_judge(18, &scratch.path("restored"));
}

/// Beside a busy database a backup begins with its readers stopped, to learn what is usual.
#[test]
fn a_database_that_is_lost_while_the_readers_are_stopped_ends_the_backup() {
    let scratch = Scratch::default();
    let server = Server::create(18, &scratch.path("data"), &[]);
    let mut backup = Tiptoe::new(scratch.path("repo")).login(&server).backup(&server.dir);
    let mut backup = backup.arg("--max-read-rate=5MiB").start();

    // This query keeps the database busy until the backup and its probe have both logged in, and then ends them.
    server.sql(
        "DO $$ BEGIN
             WHILE count(*) < 2 FROM pg_stat_activity WHERE usename = 'tiptoe' LOOP
                 PERFORM pg_sleep(0.005), pg_stat_clear_snapshot();
             END LOOP;
             PERFORM pg_sleep(0.15);
         END $$;
         ALTER ROLE tiptoe NOLOGIN;
         SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'tiptoe'",
    );
    wait::until("the backup to end", || !backup.is_alive());
    backup.finish().fails(75, &["back up again"]);
}

/// A limit is a promise not to be faster, which no slow machine can break.
#[test]
fn rate_limits_are_never_exceeded() {
    let scratch = Scratch::default();
    let source = scratch.dir_with_noise("source", 12 << 20);
    for limit in ["--max-read-rate=6MiB", "--max-upload-rate=6MiB/s"] {
        let started = Instant::now();
        Tiptoe::new(scratch.path("repo")).backup(&source).args([limit, "--readers=4", "--type=full"]).text();
        assert!(started.elapsed() >= Duration::from_secs(2), "{limit}");
    }
}

#[test]
fn a_user_who_may_make_no_cgroup_gets_a_lower_priority_and_is_told() {
    let scratch = Scratch::default();
    let source = scratch.dir_with_noise("source", 10);
    hand_to_owner(&source);

    let mut backup = as_owner(setting("TIPTOE_BIN").join("tiptoe"));
    let outcome = backup.env_clear().arg("backup").arg(&source).arg("--repo").arg(scratch.path("repo")).outcome().ok();
    assert!(outcome.stderr.contains("priority lowered to nice"), "{outcome:?}");
}
