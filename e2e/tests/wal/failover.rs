//! Standbys, promotions and restored copies share one archive, and each restore follows one history.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::beneath;
use tiptoe_e2e::http::{self, Reply};
use tiptoe_e2e::minio::Minio;
use tiptoe_e2e::shipper::Shipper;
use tiptoe_e2e::tiptoe::Tiptoe;

use crate::{ROWS, Site, insert, now};

#[test]
fn a_promotion_while_the_primarys_shipper_lags_leaves_no_gap() {
    for major in [14, 18] {
        let site = Site::new(major);
        let old = &site.primary;
        let new = old.standby(&site.scratch.path("new"));
        let follower = new.standby(&site.scratch.path("follower"));
        let lagging = Shipper::start(&site.tiptoe, old, &["--max-delay=1h"]);
        let mut of_follower = site.ship(&follower);
        site.back_up(&new, "standby");
        insert(old, "both");
        new.wait_for("count(*) = 1 FROM t");

        drop(lagging);
        let before_fork = now(old);
        new.sql("SELECT pg_promote()");
        insert(&new, "new");
        follower.wait_for("count(*) = 2 FROM t");
        assert_eq!(of_follower.catch_up(&follower)["gaps"], 0);
        assert_eq!(site.rows_at(&[]), "both,new");

        // The old primary comes back, ships past the fork, and is backed up.
        let mut of_new = site.ship(&new);
        let mut of_old = site.ship(old);
        insert(old, "old");
        site.back_up(old, "old-branch");
        let after_fork = now(old);
        insert(&new, "newer");
        of_new.catch_up(&new);
        insert(old, "older");
        of_old.catch_up(old);

        let restored = site.restore(&["--target-time", &after_fork]);
        assert_eq!(restored.server.sql(ROWS), "both,new");
        assert_eq!(restored.backup_id, "standby");
        assert_eq!(restored.server.sql("SELECT left(pg_walfile_name(pg_current_wal_lsn()), 8)"), "00000003");
        assert_eq!(site.rows_at(&[]), "both,new,newer");
        assert_eq!(site.rows_at(&["--target-time", &before_fork]), "both");
        assert_eq!(site.rows_at(&["--timeline=1"]), "both,old,older");
        assert_eq!(site.tiptoe.command(&["verify"]).text().matches("window").count(), 2);

        let archive = beneath(&site.scratch.path("repo/wal"));
        let second_history = archive.iter().find(|file| file.to_str().unwrap().contains("history/00000002"));
        fs::remove_file(second_history.unwrap()).unwrap();
        site.assert_refused(&[], 1, &["history/00000002", "is missing"]);
    }
}

#[test]
fn a_standby_that_is_promoted_under_its_shipper() {
    let mut site = Site::new(16);
    let minio = Minio::start(None);
    let history_uploads = Arc::new(AtomicU32::new(0));
    let port = minio.port;
    let counter = history_uploads.clone();

    // The history file's first two uploads are lost.
    let endpoint = http::serve(move |request| {
        let is_lost = request.is("PUT", "history/00000002") && counter.fetch_add(1, Relaxed) < 2;
        if is_lost { Reply::Reset } else { Reply::Bytes(request.forward(port)) }
    });
    site.tiptoe = Tiptoe::on_s3(&endpoint, "backups").env("TIPTOE_S3_ATTEMPTS", "1");

    let standby = site.primary.standby(&site.scratch.path("standby"));
    let mut shipper = site.ship(&standby);
    site.back_up(&site.primary, "base");
    insert(&site.primary, "before");
    standby.wait_for("count(*) = 1 FROM t");

    site.primary.tool("pg_ctl").args(["stop", "--mode=immediate"]).text();
    standby.sql("SELECT pg_promote()");
    insert(&standby, "after");
    assert_eq!(shipper.catch_up(&standby)["gaps"], 0);
    assert_eq!(site.rows_at(&[]), "before,after");
    assert_eq!(history_uploads.load(Relaxed), 3);
}

#[test]
fn two_timelines_of_the_same_number_are_told_apart() {
    let site = Site::new(18);
    let primary = &site.primary;
    let mut shipper = site.start_shipping();
    let standby = primary.standby(&site.scratch.path("standby"));
    shipper.catch_up(primary);

    // The copy and the promoted standby each call their timeline 2.
    let copy = site.restore(&["--backup=base"]).server;
    standby.sql("SELECT pg_promote()");
    for (server, word) in [(&copy, "copy"), (&standby, "promoted")] {
        insert(server, word);
        site.ship(server).catch_up(server);
    }

    let refusal = site.tiptoe.restore(&site.new_dir()).outcome().fails(1, &["several timelines are numbered 2"]);
    let ids = refusal.stderr.split(' ').filter(|word| word.starts_with("00000002-"));
    let mut rows: Vec<_> = ids.map(|id| site.rows_at(&["--timeline", id])).collect();
    rows.sort();
    assert_eq!(rows, ["copy", "promoted"]);
}

#[test]
fn a_restored_cluster_is_backed_up_restored_and_given_a_replica() {
    let site = Site::new(17);
    let mut shipper = site.start_shipping();
    insert(&site.primary, "first");
    shipper.catch_up(&site.primary);
    shipper.stop();

    let second = site.restore(&[]).server;
    let mut shipper = site.ship(&second);
    site.back_up(&second, "again");
    insert(&second, "second");
    shipper.catch_up(&second);

    let third = site.restore(&[]);
    let replica = third.server.standby(&site.scratch.path("replica"));
    insert(&third.server, "third");
    replica.wait_for(&format!("pg_is_in_recovery() AND ({ROWS}) = 'first,second,third'"));
    assert_eq!(third.backup_id, "again");
    assert_eq!(site.rows_at(&["--backup=base", "--timeline=latest"]), "first,second");
}
