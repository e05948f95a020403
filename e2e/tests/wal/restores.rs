//! A restore that exits with 0 gives a server that starts and has every commit, whatever happened after the backup.

use std::fs;
use std::path::PathBuf;

use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::{beneath, overwrite};
use tiptoe_e2e::postgres::{Server, as_owner};

use crate::{ROWS, Site, insert};

/// Backs up the primary and a standby, promotes that within one segment, and commits on both timelines.
fn fail_over(site: &Site) -> Server {
    let mut primarys_shipper = site.ship(&site.primary);
    site.back_up(&site.primary, "of-the-primary");
    let standby = site.primary.standby(&site.scratch.path("standby"));
    primarys_shipper.catch_up(&site.primary);
    primarys_shipper.stop();

    let mut shipper = site.ship(&standby);
    site.back_up(&standby, "base");
    insert(&site.primary, "before");
    standby.wait_for("count(*) = 1 FROM t");

    standby.sql("SELECT pg_promote()");
    insert(&standby, "after");
    shipper.catch_up(&standby);
    standby
}

#[test]
fn the_target_is_reached_across_a_fork_even_without_recovery_signal() {
    for major in [14, 18] {
        let site = Site::new(major);
        let _promoted = fail_over(&site);
        for base in ["base", "of-the-primary"] {
            let dir = site.new_dir();
            site.tiptoe.restore(&dir).args(["--backup", base, "--timeline=2"]).text();
            fs::remove_file(dir.join("recovery.signal")).unwrap();
            let restored = Server::judge(major, &dir);
            assert_eq!(restored.sql(ROWS), "before,after");
            // A target that lingered would promote this server the next time that it is a standby.
            assert_eq!(restored.sql("SHOW recovery_target_lsn"), "");
        }
    }
}

#[test]
fn the_copys_summarizer_finds_the_old_timeline_up_to_its_fork() {
    let site = Site::new(18);
    site.primary.configure("summarize_wal = on");
    site.primary.restart();
    let _promoted = fail_over(&site);

    let restored = site.restore(&[]).server;
    let position = restored.wal_position();
    restored.sql("CHECKPOINT");
    let is_summarized =
        format!("summarized_tli = 3 AND summarized_lsn >= '{position}' FROM pg_get_wal_summarizer_state()");
    restored.wait_for(&is_summarized);
}

/// Backs up, and only then moves `t` to a new tablespace, whose location it returns. The restore point `good` lies
/// between the two rows that follow.
fn add_tablespace(site: &Site) -> PathBuf {
    let primary = &site.primary;
    let mut shipper = site.start_shipping();
    let location = site.scratch.path("late space");
    as_owner("mkdir").arg(&location).text();
    primary
        .sql(&format!("CREATE TABLESPACE late LOCATION '{}'; ALTER TABLE t SET TABLESPACE late", location.display()));
    insert(primary, "good");
    primary.sql("SELECT pg_create_restore_point('good')");
    site.ship_words(&mut shipper, &["bad"]);
    primary.sql("CHECKPOINT");
    location
}

#[test]
fn a_tablespace_from_after_the_backup_is_rolled_back_in_place() {
    let site = Site::new(18);
    add_tablespace(&site);
    site.primary.stop();

    for arguments in [&["--dry-run"][..], &[]] {
        site.tiptoe.restore(&site.primary.dir).args(["--delta", "--target-name=good"]).args(arguments).text();
    }
    assert_eq!(Server::judge(18, &site.primary.dir).sql(ROWS), "good");
}

#[test]
fn a_tablespace_from_after_the_backup_is_moved_and_the_archive_stays_as_it_was() {
    for major in [14, 18] {
        let site = Site::new(major);
        let location = add_tablespace(&site);
        let live_files = beneath(&location);
        for arguments in [&["--dry-run"][..], &[]] {
            site.assert_refused(arguments, 1, &["creates a tablespace", "not empty", "--tablespace"]);
        }

        let under = site.scratch.path("under");
        assert_eq!(site.rows_at(&["--tablespaces-under", under.to_str().unwrap()]), "good,bad");

        let moved = site.scratch.path("moved");
        let mapping = format!("--tablespace={}={}", location.display(), moved.display());
        let copy = site.restore(&[&mapping, "--target-name=good"]).server;
        assert_eq!(copy.sql("SELECT pg_tablespace_location(max(oid)) FROM pg_tablespace"), moved.to_str().unwrap());
        assert_eq!(beneath(&location), live_files);

        insert(&copy, "copy");
        site.ship(&copy).catch_up(&copy);
        site.tiptoe.command(&["verify"]).text();
        let again = site.scratch.path("again");
        assert_eq!(site.rows_at(&["--tablespaces-under", again.to_str().unwrap()]), "good,copy");
    }
}

#[test]
fn damaged_wal_is_refused_before_a_delta_restore_touches_the_database() {
    let site = Site::new(18);
    let mut shipper = site.start_shipping();
    site.ship_words(&mut shipper, &["a"]);
    site.primary.recycle_wal();
    site.ship_words(&mut shipper, &["b"]);
    shipper.stop();
    site.primary.stop();

    let piece = site.pieces().into_iter().nth_back(4).unwrap();
    overwrite(&piece, piece.metadata().unwrap().len() - 3, b"rot");
    for arguments in [&["--dry-run"][..], &[]] {
        site.tiptoe.restore(&site.primary.dir).arg("--delta").args(arguments).outcome().fails(1, &["damaged"]);
    }

    site.primary.start();
    assert_eq!(site.primary.sql(ROWS), "a,b");
}

#[test]
fn settings_that_were_raised_after_the_backup_are_raised_in_the_copy() {
    let site = Site::new(18);
    let primary = &site.primary;
    let mut shipper = site.start_shipping();
    primary.configure("max_prepared_transactions = 5\nmax_connections = 150");
    primary.restart();
    primary.sql("BEGIN; INSERT INTO t (v) VALUES ('prepared'); PREPARE TRANSACTION 'open'");
    shipper.catch_up(primary);

    let restored = site.restore(&[]).server;
    restored.restart();
    assert_eq!(restored.sql(&format!("COMMIT PREPARED 'open'; {ROWS}")), "prepared");

    let standby = Server::on(18, &site.new_dir());
    site.tiptoe.restore(&standby.dir).arg("--standby").text();
    standby.start();
    standby.sql("SELECT pg_promote()");
    assert_eq!(standby.sql("SELECT gid FROM pg_prepared_xacts"), "open");
}

#[test]
fn archive_mode_is_kept_on_a_standby_and_elsewhere_only_when_asked_for() {
    let site = Site::new(18);
    site.primary.configure("archive_mode = on\narchive_command = 'true'");
    site.primary.restart();
    site.back_up(&site.primary, "base");

    for (arguments, expected) in [
        (&[][..], "off"),
        (&["--archive-mode=keep"], "on"),
        (&["--standby"], "on"),
        (&["--standby", "--archive-mode=off"], "off"),
    ] {
        let copy = Server::on(18, &site.new_dir());
        let said = site.tiptoe.restore(&copy.dir).args(arguments).text();
        assert_eq!(said.contains("--archive-mode keep"), expected == "off", "{said}");
        assert_eq!(copy.tool("postgres").args(["-C", "archive_mode"]).text(), expected);
    }
}

#[test]
fn recovery_fetches_its_own_wal_across_a_fork_or_does_not_start() {
    for major in [14, 18] {
        let mut site = Site::new(major);
        site.tiptoe = site.tiptoe.env("TIPTOE_REPO", site.scratch.path("it's 100%p $repo")).as_owner();
        site.encrypt();
        let promoted = fail_over(&site);
        let mut shipper = site.ship(&promoted);
        promoted.recycle_wal();
        promoted.sql("SELECT pg_create_restore_point('here')");
        insert(&promoted, "too late");
        shipper.catch_up(&promoted);

        let arguments = ["--fetch-wal", "--backup=of-the-primary", "--target-name=here"];
        let restored = site.restore(&arguments).server;
        assert_eq!(restored.sql(ROWS), "before,after");
        assert!(!format!("{:?}", beneath(&restored.dir.join("pg_wal"))).contains("pg_wal/tiptoe"));

        let without_signal = Server::on(major, &site.new_dir());
        site.tiptoe.restore(&without_signal.dir).args(arguments).text();
        fs::remove_file(without_signal.dir.join("recovery.signal")).unwrap();
        without_signal.pg_ctl_start().outcome().fails(1, &[]);
        assert!(fs::read_to_string(without_signal.log()).unwrap().contains("could not locate required checkpoint"));
    }
}
