//! Some stores refuse to replace an object, and some also to delete one.

use std::collections::BTreeSet;
use std::fs;
use std::sync::Mutex;

use tiptoe_e2e::command::Run;
use tiptoe_e2e::hop::is_deletion;
use tiptoe_e2e::http::Reply;
use tiptoe_e2e::minio::Minio;
use tiptoe_e2e::tiptoe::Tiptoe;
use tiptoe_e2e::wait;

use crate::{Site, now};

fn ships_and_backs_up(mut site: Site) {
    let old_key = site.encrypt();
    site.tiptoe = site.tiptoe.env("TIPTOE_LEASE_TIMEOUT", "3");
    let primary = &site.primary;
    let mut shipper = site.start_shipping();
    site.ship_words(&mut shipper, &["a", "b", "c"]);

    // Each shipper starts with a few heartbeats, and ends with one.
    for _ in 0..3 {
        shipper.stop();
        shipper = site.ship(primary);
        site.ship_words(&mut shipper, &["d"]);
    }

    let idle = now(primary);
    let mut dry_run = site.tiptoe.restore(&site.new_dir());
    dry_run.args(["--dry-run", "--target-time", &idle]);
    wait::until("a heartbeat to cover an idle moment", || dry_run.outcome().code == Some(0));
    assert!(shipper.wait_for("its state", |_| true)["problem"].is_null());

    let new_key = site.scratch.path("new-key");
    fs::write(&new_key, "2".repeat(32)).unwrap();
    let rotating = site.tiptoe.env("TIPTOE_KEY_FILE", new_key).env("TIPTOE_PREVIOUS_KEY_FILE", old_key);
    for id in ["second", "third", "fourth", "fourth"] {
        rotating.login(primary).back_up(&primary.dir, &["--id", id, "--type=full", "--pin", "--max-read-rate=12MiB"]);
    }
    site.tiptoe = rotating.without(&["TIPTOE_PREVIOUS_KEY_FILE"]);
    assert_eq!(site.rows_at(&[]), "a,b,c,d,d,d");
}

#[test]
fn minio_with_few_versions_of_an_object() {
    let mut site = Site::new(18);
    let minio = Minio::start_with(None, &[("MINIO_API_OBJECT_MAX_VERSIONS", "3")]);
    minio.configure_bucket("versioning", "<VersioningConfiguration><Status>Enabled</Status></VersioningConfiguration>");
    site.tiptoe = Tiptoe::on_s3(&minio.endpoint, "backups");

    ships_and_backs_up(site);
    assert!(minio.keys().iter().any(|key| key.contains("/beats/")), "the limit was never reached");
}

#[test]
fn a_bucket_under_a_retention_rule() {
    let (site, hop, _minio) = Site::on_s3(18);
    let written = Mutex::new(BTreeSet::new());
    hop.interfere(move |request| {
        let is_overwrite = request.is("PUT", "/") && !written.lock().unwrap().insert(request.path().to_owned());
        if is_overwrite && request.path().ends_with("tiptoe.json") {
            // The first write may still be on its way, where a real store would refuse only once it has the object.
            std::thread::sleep(std::time::Duration::from_millis(500));
        }
        (is_overwrite || is_deletion(request)).then(|| Reply::s3_error(409, "ObjectLockedByBucketPolicy", "locked"))
    });

    ships_and_backs_up(site);
}
