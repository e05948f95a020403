//! Retention keeps just the WAL that the window needs.

use tiptoe_e2e::command::Run;
use tiptoe_e2e::http::Gate;
use tiptoe_e2e::minio::Minio;
use tiptoe_e2e::postgres::Server;
use tiptoe_e2e::tiptoe::Tiptoe;
use tiptoe_e2e::wait;

use crate::{ROWS, Site, insert, now};

#[test]
fn a_backup_from_before_a_fork_expires_and_both_branches_still_restore() {
    let site = Site::new(18);
    let old = &site.primary;
    let mut of_old = site.start_shipping();
    old.recycle_wal();
    insert(old, "shared");
    site.back_up(old, "trunk");

    let new = old.standby(&site.scratch.path("new"));
    new.sql("SELECT pg_promote()");
    let mut of_new = site.ship(&new);
    insert(&new, "new");
    insert(old, "old");
    of_old.catch_up(old);
    of_new.catch_up(&new);

    let before = site.pieces();
    site.tiptoe.command(&["prune", "--keep-last=1"]).text();
    assert!(before.iter().filter(|piece| !piece.exists()).count() >= 5);
    assert_eq!(site.rows_at(&[]), "shared,new");
    assert_eq!(site.rows_at(&["--timeline=1"]), "shared,old");
    site.tiptoe.command(&["verify"]).text();
}

fn can_restore_to(site: &Site, time: &str) -> bool {
    let dry_run = site.tiptoe.restore(&site.new_dir()).args(["--dry-run", "--target-time", time]).outcome();
    dry_run.code == Some(0)
}

#[test]
fn wal_may_go_sooner_than_backups_and_a_pin_keeps_none() {
    for rules in [&["--keep-last=9", "--keep-wal-within=1s"][..], &["--keep-last=1"]] {
        let site = Site::new(18);
        let primary = &site.primary;
        let mut shipper = site.start_shipping();
        site.tiptoe.command(&["pin", "base"]).text();
        insert(primary, "early");
        let early = now(primary);
        primary.recycle_wal();
        site.back_up(primary, "later");
        insert(primary, "late");
        shipper.catch_up(primary);

        assert!(can_restore_to(&site, &early));
        wait::until("old WAL to go", || {
            site.tiptoe.command(&["prune"]).args(rules).text();
            !can_restore_to(&site, &early)
        });

        site.assert_refused(&["--target-time", &early], 1, &["choose a point from"]);
        assert_eq!(site.rows_at(&["--backup=base"]), "");
        assert_eq!(site.rows_at(&[]), "early,late");
        let windows: Vec<_> = site.tiptoe.list().iter().map(|backup| backup["recoverable"].is_object()).collect();
        assert_eq!(windows, [false, true]);
        site.tiptoe.command(&["verify"]).text();
    }
}

#[test]
fn a_prune_spares_the_wal_that_a_running_restore_needs() {
    let mut site = Site::new(18);
    let minio = Minio::start(None);
    site.tiptoe = Tiptoe::on_s3(&minio.endpoint, "backups");
    let primary = &site.primary;
    let mut shipper = site.start_shipping();
    primary.recycle_wal();
    insert(primary, "early");
    let early = now(primary);
    insert(primary, "late");
    primary.recycle_wal();
    site.back_up(primary, "later");
    shipper.catch_up(primary);

    let gate = Gate::new(minio.port, |request| request.is("GET", ".pack"));
    let dir = site.new_dir();
    let restore = site.tiptoe.env("AWS_ENDPOINT_URL", &gate.url).restore(&dir).args(["--target-time", &early]).start();
    gate.wait_until_reached();

    site.tiptoe.command(&["prune", "--keep-last=1", "--keep-wal-within=1s"]).text();
    gate.open();
    restore.finish().ok();
    assert_eq!(Server::judge(18, &dir).sql(ROWS), "early");
}
