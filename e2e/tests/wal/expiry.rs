//! A bucket's expiry rule deletes by age, and must never take more than the backups that are that old.

use std::fs;
use std::time::SystemTime;

use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::beneath;
use tiptoe_e2e::minio::Minio;
use tiptoe_e2e::wait;

use crate::{ROWS, Site, insert};

fn expire_older_than(site: &Site, cutoff: SystemTime) {
    for file in beneath(&site.scratch.path("repo")) {
        if file.metadata().unwrap().modified().unwrap() < cutoff {
            fs::remove_file(file).unwrap();
        }
    }
}

/// Writes a file, and returns the time that the file system gave it.
fn file_system_time(site: &Site) -> std::io::Result<SystemTime> {
    let stamp = site.scratch.path("stamp");
    fs::write(&stamp, "")?;
    stamp.metadata()?.modified()
}

/// Returns a time that is later than that of every file so far, by the file system's own clock.
fn wait_for_next_tick(site: &Site) -> SystemTime {
    let before = file_system_time(site).unwrap();
    wait::for_value("the clock to move", || file_system_time(site).ok().filter(|now| *now > before))
}

#[test]
fn the_keys_and_the_histories_outlive_every_backup_but_the_last() {
    let mut site = Site::new(18);
    site.encrypt();
    site.back_up(&site.primary, "first");

    let promoted = site.primary.standby(&site.scratch.path("promoted"));
    promoted.sql("SELECT pg_promote()");
    let mut shipper = site.ship(&promoted);
    insert(&promoted, "early");
    shipper.catch_up(&promoted);
    shipper.stop();

    promoted.sql("SELECT pg_switch_wal()");
    let cutoff = wait_for_next_tick(&site);
    site.tiptoe.login(&promoted).back_up(&promoted.dir, &["--id=second", "--type=full"]);
    let mut shipper = site.ship(&promoted);
    insert(&promoted, "late");
    shipper.catch_up(&promoted);
    shipper.stop();
    expire_older_than(&site, cutoff);

    let left = format!("{:?}", beneath(&site.scratch.path("repo")));
    for name in ["tiptoe.json", "keys/", "history/00000002"] {
        assert!(left.contains(name), "{left}");
    }
    assert_eq!(site.tiptoe.ids(), ["second"]);
    assert_eq!(site.rows_at(&[]), "early,late");
    site.tiptoe.command(&["verify"]).text();
}

#[test]
fn an_incremental_whose_full_backup_has_expired_is_not_called_recoverable() {
    let site = Site::new(18);
    site.back_up(&site.primary, "full");
    let cutoff = wait_for_next_tick(&site);
    site.back_up(&site.primary, "incremental");
    site.ship(&site.primary).catch_up(&site.primary);
    assert!(site.tiptoe.list()[1]["recoverable"].is_object());

    expire_older_than(&site, cutoff);
    let listed = site.tiptoe.list().remove(0);
    assert_eq!(listed["damaged"], true, "{listed}");
    assert!(listed["recoverable"].is_null(), "{listed}");

    let status = site.ship(&site.primary).wait_for("a survey", |status| status["survey"].is_object());
    assert!(status["survey"]["needsBackup"].is_string(), "{status}");
    assert!(status["survey"]["windows"][0].is_null(), "{status}");
}

#[test]
fn lost_keys_are_named_and_hold_up_no_later_backup() {
    for lost in [&["keys"][..], &["keys", "tiptoe.json"]] {
        let mut site = Site::new(18);
        site.encrypt();
        let primary = &site.primary;
        let mut shipper = site.start_shipping();
        site.ship_words(&mut shipper, &["early"]);
        shipper.stop();

        for name in lost {
            let path = site.scratch.path("repo").join(name);
            fs::remove_dir_all(&path).or_else(|_| fs::remove_file(&path)).unwrap();
        }
        let check = || site.tiptoe.login(primary).command(&["check"]).outcome();
        assert!(!check().fails(1, &["data key", "is missing"]).stdout.contains("ready to back up"));
        site.assert_refused(&[], 1, &["data key", "is missing", "keys/"]);

        let mut shipper = site.ship(primary);
        for id in ["second", "third"] {
            let arguments = ["--id", id, "--type=full", "--keep-last=1"];
            let said = site.tiptoe.login(primary).backup(&primary.dir).args(arguments).text();
            assert!(said.contains("KeyLost"), "{said}");
            assert!(!said.contains("PruneFailed"), "{said}");
        }

        site.ship_words(&mut shipper, &["late"]);
        let restored = site.restore(&[]);
        assert_eq!(restored.backup_id, "third");
        assert_eq!(restored.server.sql(ROWS), "early,late");

        assert!(check().ok().stdout.contains("older backups that cannot be read: 1, such as base"));
        site.tiptoe.command(&["delete", "base"]).text();
        assert_eq!(site.tiptoe.ids(), ["third"]);
    }
}

#[test]
fn an_older_manifest_that_has_rotted_holds_up_no_restore_and_keeps_its_data() {
    let site = Site::new(18);
    site.back_up(&site.primary, "old");
    let manifest = beneath(&site.scratch.path("repo/backups")).remove(0);
    fs::write(manifest, "rot").unwrap();
    let its_data = beneath(&site.scratch.path("repo/data"));
    assert!(!its_data.is_empty());

    wait_for_next_tick(&site);
    insert(&site.primary, "a");
    for id in ["second", "third"] {
        site.tiptoe.login(&site.primary).back_up(&site.primary.dir, &["--id", id, "--type=full"]);
    }

    let pruned = site.tiptoe.command(&["prune", "--keep-last=1"]).outcome().ok();
    assert!(pruned.stdout.contains("expire  second"), "{pruned:?}");
    assert!(pruned.stderr.contains("tiptoe delete old"), "{pruned:?}");
    assert!(its_data.iter().all(|file| file.exists()));
    assert_eq!(site.rows_at(&[]), "a");
}

fn set_expiry_rule(minio: &Minio, prefix: &str, days: u32) {
    let rule = format!(
        "<ID>tidy</ID><Status>Enabled</Status><Filter><Prefix>{prefix}</Prefix></Filter><Expiration><Days>{days}</Days></Expiration>"
    );
    minio.configure_bucket(
        "lifecycle",
        &format!("<LifecycleConfiguration><Rule>{rule}</Rule></LifecycleConfiguration>"),
    );
}

struct ExpiryRule {
    prefix: &'static str,
    days: u32,
    is_warned_of: bool,
}

#[test]
fn a_rule_that_is_shorter_than_the_retention_is_warned_of() {
    let (site, _hop, minio) = Site::on_s3(18);
    let tiptoe = site.tiptoe.env("TIPTOE_REPO", "s3://backups/orders").login(&site.primary);

    for ExpiryRule { prefix, days, is_warned_of } in [
        ExpiryRule { prefix: "", days: 14, is_warned_of: true },
        ExpiryRule { prefix: "orders/wal/", days: 7, is_warned_of: true },
        ExpiryRule { prefix: "other/", days: 7, is_warned_of: false },
        ExpiryRule { prefix: "", days: 30, is_warned_of: false },
    ] {
        set_expiry_rule(&minio, prefix, days);
        let checked = tiptoe.command(&["check", "--keep-within=14d"]).text();
        assert_eq!(checked.contains(&format!("after {days} days")), is_warned_of, "{checked}");
        let backed_up = tiptoe.backup(&site.primary.dir).arg("--keep-within=14d").text();
        assert_eq!(backed_up.contains("BucketExpiresBackups"), is_warned_of, "{backed_up}");
    }
}

#[test]
fn a_heartbeat_that_has_rotted_holds_up_no_restore_and_no_prune() {
    let site = Site::new(18);
    let mut shipper = site.start_shipping();
    site.ship_words(&mut shipper, &["a"]);

    let heartbeat = wait::for_value("a heartbeat", || {
        beneath(&site.scratch.path("repo/wal")).into_iter().find(|file| file.parent().unwrap().ends_with("idle"))
    });
    shipper.stop();
    fs::write(heartbeat, "rot").unwrap();

    site.tiptoe.command(&["prune", "--keep-within=1d"]).text();
    assert!(site.tiptoe.list()[0]["recoverable"].is_object());
    assert_eq!(site.rows_at(&[]), "a");
}
