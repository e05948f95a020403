//! Backing up from a standby.

use serde_json::json;
use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::Scratch;
use tiptoe_e2e::postgres::Server;
use tiptoe_e2e::tiptoe::Tiptoe;

#[test]
fn a_standbys_backup_holds_all_that_it_had_replayed() {
    for major in [14, 18] {
        let scratch = Scratch::default();
        let primary = Server::create(major, &scratch.path("primary"), &[]);
        primary.load_pgbench(1);
        let standby = primary.standby(&scratch.path("standby"));
        let _load = primary.write_load();
        standby.wait_for("count(*) > 20 FROM pgbench_history");
        let replayed = standby.transactions();

        let tiptoe = Tiptoe::new(scratch.path("repo"));
        let words = ["a standby or another copy", "SHOW data_directory"];
        tiptoe.login(&primary).backup(&standby.dir).outcome().fails(1, &words);

        tiptoe.login(&standby).backup(&standby.dir).text();
        assert_eq!(tiptoe.show()["source"], "standby");

        let restored = tiptoe.restore_and_judge(major, &scratch.path("restored"));
        restored.assert_balanced_with_at_least(replayed);
        assert_eq!(restored.sql("SHOW primary_conninfo"), "");
    }
}

#[test]
fn a_standby_whose_primary_has_shut_down() {
    let scratch = Scratch::default();
    let primary = Server::create(18, &scratch.path("primary"), &[]);
    let standby = primary.standby(&scratch.path("standby"));
    primary.sql("CREATE TABLE t AS SELECT 42");
    primary.stop();
    standby.wait_for("pg_last_wal_replay_lsn() = pg_last_wal_receive_lsn() AND to_regclass('t') IS NOT NULL");

    let tiptoe = Tiptoe::new(scratch.path("repo"));
    standby.wait_for("count(*) = 0 FROM pg_stat_wal_receiver");
    tiptoe.login(&standby).backup(&standby.dir).text();
    assert_eq!(tiptoe.restore_and_judge(18, &scratch.path("restored")).sql("TABLE t"), "42");
}

#[test]
fn a_standby_that_follows_a_failover_during_the_backup() {
    let scratch = Scratch::default();
    let old_primary = Server::create(18, &scratch.path("old"), &[]);
    let new_primary = old_primary.standby(&scratch.path("new"));
    let standby = new_primary.standby(&scratch.path("standby"));

    let tiptoe = Tiptoe::new(scratch.path("repo"));
    let mut backup = tiptoe.login(&standby).backup(&standby.dir).arg("--max-read-rate=4MiB").start();
    standby.wait_for_copying();

    new_primary.sql("SELECT pg_promote(); CREATE TABLE after_failover AS SELECT 42");
    standby.wait_for("to_regclass('after_failover') IS NOT NULL");
    assert!(backup.is_alive());
    backup.finish().ok();

    assert_eq!(tiptoe.show()["wal"][1]["timeline"], 2);
    assert_eq!(tiptoe.restore_and_judge(18, &scratch.path("restored")).sql("TABLE after_failover"), "42");
}

#[test]
fn a_standby_whose_wal_creates_a_tablespace_or_that_has_stopped_streaming() {
    let scratch = Scratch::default();
    let primary = Server::create(18, &scratch.path("primary"), &[]);
    let standby = primary.standby(&scratch.path("standby"));

    primary.sql("SET allow_in_place_tablespaces = on; CREATE TABLESPACE fresh LOCATION ''; CREATE TABLE t ()");
    standby.wait_for("to_regclass('t') IS NOT NULL");
    let tiptoe = Tiptoe::new(scratch.path("repo")).login(&standby);
    tiptoe.backup(&standby.dir).outcome().fails(75, &["a tablespace was created", "CHECKPOINT on the primary"]);

    primary.sql("CHECKPOINT; DROP TABLE t");
    standby.wait_for("to_regclass('t') IS NULL");
    standby.sql("ALTER SYSTEM RESET primary_conninfo; SELECT pg_reload_conf()");
    standby.wait_for("count(*) = 0 FROM pg_stat_wal_receiver");
    tiptoe.backup(&standby.dir).arg("--refuse-stale-standby").outcome().fails(75, &["back up another member"]);
    let outcome = tiptoe.backup(&standby.dir).outcome().ok();
    assert!(outcome.stderr.contains("this standby is not streaming"));
}

#[test]
fn one_timer_on_every_member_takes_one_backup() {
    let scratch = Scratch::default();
    let primary = Server::create(18, &scratch.path("primary"), &[]);
    let standby = primary.standby(&scratch.path("standby"));
    for (role, skipped_as) in [("primary", "NotPrimary"), ("standby", "NotStandby")] {
        let tiptoe = Tiptoe::new(scratch.path(&format!("repo-{role}")));
        let results =
            [&primary, &standby].map(|member| tiptoe.login(member).back_up(&member.dir, &["--only-on", role]));
        assert!(results.contains(&json!({"event": "skipped", "reason": skipped_as})), "{results:?}");
        assert_eq!(tiptoe.list().len(), 1);
        assert_eq!(tiptoe.show()["source"], role);
    }
}
