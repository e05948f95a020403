//! The database never runs out of disk on a shipper's account, whether that is slow, frozen or dead.

use rustix::process::Signal;
use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::beneath;
use tiptoe_e2e::http::Gate;
use tiptoe_e2e::minio::Minio;
use tiptoe_e2e::postgres::Server;
use tiptoe_e2e::shipper::Shipper;
use tiptoe_e2e::tiptoe::Tiptoe;
use tiptoe_e2e::wait;

use crate::{Site, insert};

const NO_SLOT: &str = "count(*) = 0 FROM pg_replication_slots";

#[test]
fn with_a_store_that_hangs_it_lets_go_records_the_gap_and_asks_for_a_backup() {
    for limit in ["--max-backlog=3MiB", "--min-free=1000TiB"] {
        let mut site = Site::new(18);
        let minio = Minio::start(None);
        site.tiptoe = Tiptoe::on_s3(&minio.endpoint, "backups");
        let primary = &site.primary;
        primary.sql(
            "ALTER SYSTEM SET min_wal_size = '2MB'; ALTER SYSTEM SET max_wal_size = '4MB'; SELECT pg_reload_conf()",
        );
        site.back_up(primary, "before");

        let gate = Gate::new(minio.port, |request| request.is("PUT", "-next-"));
        let slow =
            site.tiptoe.env("AWS_ENDPOINT_URL", &gate.url).env("TIPTOE_S3_TIMEOUT", "1").env("TIPTOE_S3_ATTEMPTS", "1");
        let mut shipper = Shipper::start(&slow, primary, &[limit]);
        shipper.wait_for("a first piece", |status| status["survey"].is_object());
        insert(primary, "lost");
        shipper.wait_for("a timeout", |status| status["problem"]["reason"] == "BucketUnreachable");

        primary.recycle_wal();
        primary.wait_for(NO_SLOT);
        for _ in 0..3 {
            primary.recycle_wal();
        }
        assert!(beneath(&primary.dir.join("pg_wal")).len() <= 8, "WAL is piling up");

        gate.open();
        let status = shipper.wait_for("the gap to be known", |status| status["survey"]["needsBackup"].is_string());
        assert_eq!(status["gaps"], 1);
        shipper.wait_for("a new slot", |status| status["holdsWal"] == true);
        assert!(site.tiptoe.command(&["verify"]).text().contains("then a gap until"));
        site.assert_refused(&[], 1, &["WAL is missing from", "--target-lsn"]);

        site.back_up(primary, "after");
        insert(primary, "safe");
        shipper.wait_for("the backup to be seen", |status| {
            status["survey"].is_object() && status["survey"]["needsBackup"].is_null()
        });
        shipper.catch_up(primary);
        assert_eq!(site.rows_at(&[]), "lost,safe");
    }
}

#[test]
fn a_frozen_or_dead_shipper_holds_nothing() {
    let site = Site::new(14);
    let primary = &site.primary;
    let mut shipper = site.start_shipping();

    shipper.process.signal(Signal::STOP);
    primary.wait_for(NO_SLOT);
    insert(primary, "meanwhile");

    shipper.process.signal(Signal::CONT);
    shipper.catch_up(primary);
    primary.wait_for("count(*) = 1 FROM pg_replication_slots");

    drop(shipper);
    primary.wait_for(NO_SLOT);
    assert_eq!(site.rows_at(&[]), "meanwhile");
}

#[test]
fn a_persistent_slot_needs_a_limit_and_bridges_any_pause() {
    let site = Site::new(18);
    let primary = &site.primary;
    let mut unlimited = site.tiptoe.login(primary).command(&["wal", "ship", "--slot=kept"]);
    unlimited.outcome().fails(1, &["max_slot_wal_keep_size"]);

    primary.sql("ALTER SYSTEM SET max_slot_wal_keep_size = '1GB'; SELECT pg_reload_conf()");
    let mut shipper = Shipper::start(&site.tiptoe, primary, &["--slot=kept"]);
    site.back_up(primary, "base");
    shipper.catch_up(primary);
    shipper.stop();

    insert(primary, "bridged");
    primary.recycle_wal();
    Shipper::start(&site.tiptoe, primary, &["--slot=kept"]).catch_up(primary);
    assert_eq!(site.rows_at(&[]), "bridged");
}

/// What follows `SELECT` in a query that asks whether the slot is lost.
fn is_lost(slot: &str) -> String {
    format!("wal_status = 'lost' FROM pg_replication_slots WHERE slot_name = '{slot}'")
}

/// The server gives up on idle slots only at a checkpoint, so this makes some.
fn wait_until_lost(server: &Server, slot: &str) {
    wait::until("a slot to be lost", || server.sql(&format!("CHECKPOINT; SELECT {}", is_lost(slot))) == "t");
}

#[test]
fn slots_are_kept_from_the_idle_timeout_and_a_lost_one_is_replaced() {
    let site = Site::new(18);
    let primary = &site.primary;
    primary.configure("max_slot_wal_keep_size = 1GB\nidle_replication_slot_timeout = 2s");
    primary.restart();
    site.back_up(primary, "base");

    // One shipper has a persistent slot, and the other a temporary one.
    let mut shippers = [&["--slot=kept"][..], &[]].map(|arguments| Shipper::start(&site.tiptoe, primary, arguments));
    let sessions = "SELECT array_agg(pid ORDER BY pid) FROM pg_stat_activity WHERE usename = 'tiptoe'";
    let sessions_before = primary.sql(sessions);

    // A slot that nobody uses shows when the timeout has passed.
    primary.sql("SELECT FROM pg_create_physical_replication_slot('idle', true)");
    wait_until_lost(primary, "idle");
    assert_eq!(primary.sql(&format!("SELECT {}", is_lost("kept"))), "f");
    assert_eq!(primary.sql(sessions), sessions_before);

    for shipper in &mut shippers {
        shipper.process.signal(Signal::KILL);
    }
    wait_until_lost(primary, "kept");
    let mut shipper = Shipper::start(&site.tiptoe, primary, &["--slot=kept"]);
    site.ship_words(&mut shipper, &["a", "b"]);
    assert_eq!(primary.sql(&format!("SELECT {}", is_lost("kept"))), "f");
    assert_eq!(site.rows_at(&[]), "a,b");
}
