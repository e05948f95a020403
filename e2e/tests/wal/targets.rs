//! Restoring to the latest point, a time, an LSN, a name or a transaction.

use std::fs;
use std::process::Command;

use tiptoe_e2e::command::Run;
use tiptoe_e2e::postgres::{Server, as_owner};
use tiptoe_e2e::shipper::Shipper;
use tiptoe_e2e::tiptoe::Tiptoe;
use tiptoe_e2e::wait;

use crate::{ROWS, Site, insert, now};

#[test]
fn every_kind_of_target_stops_where_it_should() {
    for major in [14, 18] {
        let mut site = Site::new(major);
        fs::write(site.scratch.path("key"), "a key that is long enough").unwrap();
        site.tiptoe = site.tiptoe.env("TIPTOE_KEY_FILE", site.scratch.path("key"));
        let primary = &site.primary;
        // The same WAL also goes to a repository without a key. Neither is compressed, so that only a key can hide text.
        let plain = Tiptoe::new(site.scratch.path("plain"));
        let mut plain_shipper = Shipper::start(&plain, primary, &["--compression=none"]);
        let mut shipper = Shipper::start(&site.tiptoe, primary, &["--compression=none"]);
        site.back_up(primary, "base");

        insert(primary, "time");
        let time = primary.sql("SET timezone = 'Asia/Kolkata'; SELECT clock_timestamp()");
        // This record is longer than a segment.
        primary.sql("SELECT pg_logical_emit_message(false, 'filler', repeat('x', 2500000))");
        insert(primary, "name");
        primary.sql("SELECT pg_create_restore_point('it''s $(odd)'), pg_switch_wal()");
        insert(primary, "lsn");
        let lsn = primary.wal_position();
        let xid = primary.sql("INSERT INTO t (v) VALUES ('xid') RETURNING pg_current_xact_id()");
        site.back_up(primary, "later");
        insert(primary, "latest");
        shipper.catch_up(primary);
        plain_shipper.catch_up(primary);
        plain_shipper.stop();

        assert_eq!(site.rows_at(&["--backup=base"]), "");
        assert_eq!(site.rows_at(&["--target-time", &time]), "time");
        assert_eq!(site.rows_at(&["--target-name=it's $(odd)"]), "time,name");
        assert_eq!(site.rows_at(&["--target-lsn", &lsn]), "time,name,lsn");
        assert_eq!(site.rows_at(&["--target-xid", &xid, "--exclusive"]), "time,name,lsn");
        assert_eq!(site.rows_at(&["--target-xid", &xid]), "time,name,lsn,xid");

        let dir = site.new_dir();
        assert_eq!(site.tiptoe.restore(&dir).outcome().ok().last_json()["id"], "later");
        let recovery_settings = dir.join("pg_wal/tiptoe.conf");
        assert!(recovery_settings.exists());
        assert_eq!(Server::judge(major, &dir).sql(ROWS), "time,name,lsn,xid,latest");
        assert!(!recovery_settings.exists());

        let grep = |name| Command::new("grep").args(["-rqF", "(odd)"]).arg(site.scratch.path(name)).outcome();
        assert_eq!(grep("plain").code, Some(0), "without a key, the restore point's name can be read");
        assert_eq!(grep("repo").code, Some(1), "the archive is encrypted");
    }
}

#[test]
fn a_time_is_judged_before_anything_is_downloaded() {
    let site = Site::new(17);
    let primary = &site.primary;
    let too_early = now(&site.primary);
    let mut shipper = site.start_shipping();
    insert(primary, "last");
    shipper.catch_up(primary);

    let idle = now(primary);
    let dry_run = || site.tiptoe.restore(&site.new_dir()).args(["--dry-run", "--target-time", &idle]).outcome();
    wait::until("a heartbeat to prove the database idle", || dry_run().code == Some(0));
    assert_eq!(site.rows_at(&["--target-time", &idle]), "last");

    shipper.stop();
    let listed = site.tiptoe.command(&["list"]).text();
    let window = listed.split_once("recoverable: ").unwrap().1;
    site.assert_refused(&["--target-time", &too_early], 1, &["no backup had finished by then", window]);
    site.assert_refused(&["--target-time=2099-01-01T00:00:00Z"], 1, &["not known to be complete", window]);
    site.assert_refused(&["--target-time=2026-03-01 14:30:00"], 2, &["has no time zone", "2026-03-01T14:30:00Z"]);
    for target in ["--target-name=absent", "--target-xid=999999", "--target-lsn=FF/0"] {
        site.assert_refused(&[target], 1, &["does not hold it", window]);
    }
    site.assert_refused(&["--timeline=7"], 1, &["there is no timeline 7"]);

    // Both ends of the window can be restored to, just as `list` prints them.
    let words: Vec<_> = window.split(' ').collect();
    let window_start = words[0];
    let window_end = words[2];
    assert_eq!(site.rows_at(&["--target-time", window_start]), "");
    assert_eq!(site.rows_at(&["--target-time", window_end]), "last");
}

#[test]
fn a_restore_seeds_a_standby() {
    let site = Site::new(16);
    let primary = &site.primary;
    let mut shipper = site.start_shipping();
    insert(primary, "archived");
    shipper.catch_up(primary);
    primary.recycle_wal();
    shipper.catch_up(primary);
    site.assert_refused(&["--standby", "--primary-conninfo=password=x"], 1, &["passfile"]);

    let standby = Server::on(16, &site.new_dir());
    let conninfo = format!(r"host=127.0.0.1 port={} user=postgres application_name='a\'b'", primary.port);
    site.tiptoe.restore(&standby.dir).args(["--standby", "--primary-conninfo", &conninfo]).text();
    standby.start();
    insert(primary, "streamed");
    standby.wait_for(&format!("pg_is_in_recovery() AND ({ROWS}) = 'archived,streamed'"));
    assert_eq!(primary.sql("SELECT application_name FROM pg_stat_replication"), "a'b");
}

#[test]
fn replay_never_shares_a_new_tablespace_with_the_live_server() {
    let site = Site::new(15);
    let primary = &site.primary;
    let mut shipper = site.start_shipping();
    let space = site.scratch.path("space");
    as_owner("mkdir").arg(&space).text();
    primary.sql(&format!("CREATE TABLESPACE space LOCATION '{}'; ALTER TABLE t SET TABLESPACE space", space.display()));
    insert(primary, "moved");
    shipper.catch_up(primary);

    site.tiptoe.restore(&site.new_dir()).outcome().fails(1, &["creates a tablespace", "not empty"]);

    primary.stop();
    fs::remove_dir_all(&space).unwrap();
    assert_eq!(site.rows_at(&[]), "moved");
}

#[test]
fn a_commit_of_several_segments_is_not_overlooked() {
    let site = Site::new(18);
    let primary = &site.primary;
    let mut shipper = site.start_shipping();
    let time = now(primary);
    // Each subtransaction adds four bytes to the commit record.
    primary.sql(
        "DO $$ BEGIN FOR n IN 1..600000 LOOP BEGIN INSERT INTO t VALUES (n); EXCEPTION WHEN others THEN END; END LOOP; END $$",
    );
    insert(primary, "later");
    shipper.catch_up(primary);
    assert_eq!(site.restore(&["--target-time", &time]).server.sql("SELECT count(*) FROM t"), "0");
}

#[test]
fn a_second_try_at_a_time_is_told_what_the_first_left_behind() {
    let site = Site::new(18);
    let primary = &site.primary;
    let mut shipper = site.start_shipping();
    let early = now(primary);
    insert(primary, "wanted");
    let late = now(primary);
    insert(primary, "mistake");
    shipper.catch_up(primary);
    shipper.stop();

    let first_try = site.restore(&["--target-time", &early]).server;
    let mut shipper = site.ship(&first_try);
    insert(&first_try, "new");
    shipper.catch_up(&first_try);

    let outcome = site.tiptoe.restore(&site.new_dir()).args(["--dry-run", "--target-time", &late]).outcome().ok();
    assert!(outcome.stderr.contains("pass --timeline 1"), "{}", outcome.stderr);
    assert_eq!(site.rows_at(&["--target-time", &late, "--timeline=1"]), "wanted");
}
