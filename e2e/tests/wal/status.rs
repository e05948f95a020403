//! A shipper that cannot ship says so, with a lag that grows and a window that ends where the archive does.

use serde_json::Value;
use tiptoe_e2e::command::Run;
use tiptoe_e2e::hop::access_denied;
use tiptoe_e2e::http::Reply;
use tiptoe_e2e::shipper::Shipper;
use tiptoe_e2e::tiptoe::Tiptoe;
use tiptoe_e2e::wait;

use crate::{Site, insert};

fn window_end(status: &Value) -> &str {
    status["survey"]["windows"][0]["until"].as_str().unwrap()
}

/// Asserts that the shipper gives `reason` for being down, that its lag grows, and that its window can be trusted.
fn assert_says_so(site: &Site, shipper: &mut Shipper, reason: &str) {
    let first = shipper.wait_for(reason, |status| status["problem"]["reason"] == reason);
    let lag = first["lagMillis"].as_u64().unwrap();
    let later = shipper.wait_for("the lag to grow", |status| status["lagMillis"].as_u64() > Some(lag + 2000));
    assert_eq!(later["problem"]["reason"], reason);
    assert!(shipper.get("/metrics").contains("\ntiptoe_shipper_up 0\n"));
    assert_eq!(site.rows_at(&["--target-time", window_end(&later)]), "stored");
}

fn start_with_a_row(site: &Site, tiptoe: &Tiptoe) -> Shipper {
    site.back_up(&site.primary, "base");
    let mut shipper = Shipper::start(tiptoe, &site.primary, &[]);
    shipper.wait_for("a window", |status| status["survey"]["windows"][0].is_object());
    site.ship_words(&mut shipper, &["stored"]);
    shipper
}

#[test]
fn a_login_that_fails() {
    let site = Site::new(18);
    let mut shipper = start_with_a_row(&site, &site.tiptoe);
    let gives_lag_bytes = |shipper: &Shipper| shipper.get("/metrics").contains("\ntiptoe_shipper_lag_bytes ");
    wait::until("the lag in bytes to be known", || gives_lag_bytes(&shipper));

    site.primary.sql("ALTER ROLE tiptoe NOLOGIN; SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = 'tiptoe'");
    insert(&site.primary, "unseen");
    assert_says_so(&site, &mut shipper, "LoginFailed");
    assert!(!gives_lag_bytes(&shipper));
}

/// A store that fails every upload, and what the shipper is to say of it.
struct Outage {
    reply: fn() -> Reply,
    reason: &'static str,
    has_wal_to_store: bool,
}

fn assert_outage_is_reported(outage: Outage) {
    let (mut site, hop, minio) = Site::on_s3(18);
    let mut shipper = start_with_a_row(&site, &site.tiptoe);

    // Only the shipper meets the outage. The restore goes straight to the store.
    site.tiptoe = site.tiptoe.env("AWS_ENDPOINT_URL", &minio.endpoint);
    hop.interfere(move |request| request.is("PUT", "/").then(outage.reply));
    if outage.has_wal_to_store {
        insert(&site.primary, "refused");
    }
    assert_says_so(&site, &mut shipper, outage.reason);
}

#[test]
fn a_store_that_refuses_or_hangs_whether_or_not_there_is_wal_to_store() {
    let outages = [
        Outage { reply: access_denied, reason: "StoreAccessDenied", has_wal_to_store: true },
        Outage { reply: access_denied, reason: "StoreAccessDenied", has_wal_to_store: false },
        Outage { reply: || Reply::Hang, reason: "BucketUnreachable", has_wal_to_store: false },
    ];
    std::thread::scope(|scope| {
        for outage in outages {
            scope.spawn(move || assert_outage_is_reported(outage));
        }
    });
}

#[test]
fn a_standby_that_has_lost_its_primary() {
    let site = Site::new(18);
    let standby = site.primary.standby(&site.scratch.path("standby"));
    let mut shipper = site.ship(&standby);
    shipper.wait_for("streaming", |status| status["isCutOff"] == false);

    site.primary.tool("pg_ctl").args(["stop", "--mode=immediate"]).text();
    shipper.wait_for("the loss to show", |status| status["isCutOff"] == true);
}
