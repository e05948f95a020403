//! Full backups, deltas and points in time restore to the right rows, also once tiptoe has taken over.

use std::fs;

use tiptoe_e2e::command::Run;
use tiptoe_e2e::manual;
use tiptoe_e2e::minio::Minio;
use tiptoe_e2e::postgres::{Server, as_owner};
use tiptoe_e2e::shipper::Shipper;
use tiptoe_e2e::tiptoe::Tiptoe;
use tiptoe_e2e::wal_rus;

use crate::{ROWS, Site};

const SUM: &str = "SELECT count(*) || ' ' || sum(n) FROM big";

#[test]
fn a_full_backup_a_delta_chain_and_every_kind_of_target() {
    for codec in ["lz4", "zstd"] {
        let site = Site::new(codec);
        let primary = &site.primary;
        let space = site.scratch.path("space");
        as_owner("mkdir").arg(&space).text();
        primary.sql(&format!("CREATE TABLESPACE space LOCATION '{}'", space.display()));
        primary
            .sql("CREATE TABLE big TABLESPACE space AS SELECT generate_series(1, 100000) n; CREATE INDEX ON big (n)");
        primary.sql("CREATE TABLE doomed AS SELECT 1");
        let doomed = primary.sql("SELECT pg_relation_filepath('doomed')");
        site.insert("full");
        let full = site.back_up();

        primary.sql("UPDATE big SET n = -n WHERE n % 9000 = 0; DROP TABLE doomed; CHECKPOINT");
        site.back_up();
        primary.sql("DELETE FROM big WHERE n > 90000 OR n < 0");
        primary.sql("VACUUM big");
        site.insert("delta");
        let delta = site.back_up();
        let sum = primary.sql(SUM);

        site.insert("time");
        let time = primary.sql("SELECT clock_timestamp()");
        site.insert("name");
        primary.sql("SELECT pg_create_restore_point('here')");
        let xid = primary.sql("INSERT INTO t (v) VALUES ('xid') RETURNING pg_current_xact_id()");
        let lsn = primary.wal_position();
        primary.sql("SELECT pg_switch_wal()");
        site.insert("latest");
        site.archive_all();

        let types: Vec<_> = site.tiptoe.list().iter().map(|backup| backup["type"].clone()).collect();
        assert_eq!(types, ["full", "incremental", "incremental"]);
        assert_eq!(site.tiptoe.show()["tablespaces"][0]["location"], space.to_str().unwrap());
        assert!(site.tiptoe.command(&["verify"]).text().contains("backups checked: 3"));
        site.tiptoe.restore(&site.new_dir()).outcome().fails(1, &["not empty", "--tablespace"]);

        let restore = |target: &str| -> Server {
            site.restore(&[target, "--tablespaces-under", site.new_dir().to_str().unwrap()])
        };
        assert_eq!(restore(&format!("--backup={full}")).sql(ROWS), "full");
        let restored = restore(&format!("--backup={delta}"));
        assert_eq!(restored.sql(ROWS), "full,delta");
        assert_eq!(restored.sql(SUM), sum);
        assert!(!restored.dir.join(doomed).exists());
        assert_eq!(restored.sql("SHOW archive_mode"), "off");

        for (target, rows) in [
            (format!("--target-time={time}"), "full,delta,time"),
            ("--target-name=here".into(), "full,delta,time,name"),
            (format!("--target-xid={xid}"), "full,delta,time,name,xid"),
            (format!("--target-lsn={lsn}"), "full,delta,time,name,xid"),
            ("--if-empty".into(), "full,delta,time,name,xid,latest"),
        ] {
            assert_eq!(restore(&target).sql(ROWS), rows, "{target}");
        }
    }
}

#[test]
fn in_a_bucket_and_across_a_promotion() {
    let minio = Minio::start(None);
    let mut site = Site::with("lz4", |_| wal_rus::in_bucket(&minio.endpoint, "old"));
    site.tiptoe = Tiptoe::on_s3(&minio.endpoint, "backups/old");
    site.back_up();
    site.insert("before");

    // The primary comes back as a standby and is promoted, which starts timeline 2.
    site.primary.stop();
    fs::write(site.primary.dir.join("standby.signal"), "").unwrap();
    site.primary.start();
    site.primary.sql("SELECT pg_promote()");
    site.insert("after");
    site.archive_all();

    let dir = site.new_dir();
    let env_file = site.scratch.path("wal-g.env");
    let first_look =
        manual::block("sh", manual::ON_WALGS_BACKUPS).replace("/etc/wal-g.env", env_file.to_str().unwrap());
    assert!(site.tiptoe.shell(&first_look).text().contains("base_"));
    site.tiptoe.restore(&dir).env_clear().arg("--env-file").arg(env_file).text();
    let restored = crate::start(Server::on(18, &dir));
    assert_eq!(restored.sql(ROWS), "before,after");
    assert!(restored.sql("SELECT pg_walfile_name(pg_current_wal_lsn())").starts_with("00000003"));
}

#[test]
fn tiptoe_takes_over_under_the_same_prefix_and_touches_nothing_of_walgs() {
    let site = Site::new("lz4");
    let primary = &site.primary;
    site.back_up();
    site.insert("old");
    let early = primary.sql("SELECT clock_timestamp()");
    site.insert("archived");
    site.archive_all();

    let mut shipper = Shipper::start(&site.tiptoe, primary, &[]);
    primary.configure("archive_command = 'true'");
    primary.sql("SELECT pg_reload_conf()");
    let before = site.digests_of_walgs();
    assert!(before.contains("basebackups_005/"), "{before}");
    assert!(before.contains("wal_005/"), "{before}");
    site.insert("shipped");
    shipper.catch_up(primary);
    assert_eq!(site.restore(&[]).sql(ROWS), "old,archived,shipped");

    for _ in 0..2 {
        site.tiptoe.login(primary).back_up(&primary.dir, &["--type=full", "--keep-last=1"]);
    }
    site.insert("new");
    shipper.catch_up(primary);

    site.tiptoe.command(&["delete", "retain", "1", "--confirm"]).text();
    assert_eq!(site.tiptoe.ids().len(), 2);
    assert_eq!(site.digests_of_walgs(), before);
    site.tiptoe.command(&["verify"]).text();
    assert_eq!(site.tiptoe.restore_and_judge(18, &site.new_dir()).sql(ROWS), "old,archived,shipped,new");
    assert_eq!(site.restore(&["--target-time", &early]).sql(ROWS), "old");
}
