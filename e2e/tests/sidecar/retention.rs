//! Pruning deletes what has expired and nothing that anyone needs. It never asks the store for a condition.

use std::fs;
use std::path::PathBuf;

use rustix::process::Signal;
use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::{Scratch, assert_same_tree, noise};
use tiptoe_e2e::http::{self, Gate, Reply};
use tiptoe_e2e::minio::Minio;
use tiptoe_e2e::tiptoe::Tiptoe;
use tiptoe_e2e::wait;

struct Setting {
    minio: Minio,
    tiptoe: Tiptoe,
    source: PathBuf,
    scratch: Scratch,
}

impl Setting {
    /// With a full backup of other bytes for each ID.
    fn with(ids: &[&str]) -> Self {
        let (scratch, minio) = (Scratch::default(), Minio::start(None));
        let (tiptoe, source) = (Tiptoe::on_s3(&minio.endpoint, "backups"), scratch.dir_with_noise("source", 0));
        for (id, seed) in ids.iter().zip(0..) {
            fs::write(source.join("noise"), noise(seed, 300_000)).unwrap();
            tiptoe.back_up(&source, &["--type=full", "--id", id]);
        }
        Self { minio, tiptoe, source, scratch }
    }

    fn gated(&self, method: &'static str, in_path: &'static str) -> (Gate, Tiptoe) {
        let gate = Gate::new(self.minio.port, move |request| request.is(method, in_path));
        let tiptoe = self.tiptoe.env("AWS_ENDPOINT_URL", &gate.url);
        (gate, tiptoe)
    }

    fn prune(&self, rule: &str) -> String {
        self.tiptoe.command(&["prune", rule]).text()
    }

    fn packs(&self) -> usize {
        self.minio.keys().iter().filter(|key| key.ends_with(".pack")).count()
    }

    #[track_caller]
    fn assert_latest_restores(&self) {
        self.tiptoe.restore(&self.scratch.path("latest")).arg("--delta").text();
        assert_same_tree(&self.source, &self.scratch.path("latest"));
    }
}

#[test]
fn an_incremental_outlives_its_parents_and_a_dry_run_deletes_nothing() {
    let setting = Setting::with(&["old", "full"]);
    let Setting { tiptoe, source, minio, .. } = &setting;
    fs::write(source.join("more"), "more").unwrap();
    tiptoe.back_up(source, &["--id=child"]);
    let before = minio.keys();
    let planned = tiptoe.command(&["prune", "--keep-last=1", "--dry-run"]).text();
    assert!(setting.prune("--keep-minimum=1").contains("expired: 0") && minio.keys() == before);

    assert_eq!(setting.prune("--keep-last=1"), planned.replace("would delete", "deleted"));
    assert_eq!((tiptoe.ids(), setting.packs()), (vec!["child".to_owned()], 2));
    setting.assert_latest_restores();
}

#[test]
fn the_last_good_backups_outlast_the_window() {
    let setting = Setting::with(&["a", "b", "c"]);
    setting.tiptoe.command(&["prune", "--keep-within=6m"]).outcome().fails(2, &["minutes or months"]);
    setting.tiptoe.command(&["prune", "--keep-last=0"]).outcome().fails(2, &["--keep-last"]);
    let prune = || setting.tiptoe.command(&["prune", "--keep-within=1s", "--keep-minimum=2", "--json"]).text();
    wait::until("the window to pass", || prune().contains(r#""reasons":["last","window"#));
    // That one may have begun inside the window, and a prune deletes only what its first look allowed.
    prune();
    assert_eq!(setting.tiptoe.ids(), ["b", "c"]);
}

#[test]
fn a_pin_holds_and_pins_that_cannot_be_read_stop_a_prune() {
    let setting = Setting::with(&["pinned", "other", "latest"]);
    let (tiptoe, port) = (&setting.tiptoe, setting.minio.port);
    tiptoe.command(&["pin", "pinned"]).text();
    let blind = http::serve(move |request| match request.is("GET", "pins") {
        true => Reply::s3_error(403, "AccessDenied", "no"),
        false => Reply::Bytes(request.forward(port)),
    });
    for command in [["prune", "--keep-last=1"], ["delete", "pinned"]] {
        tiptoe.env("AWS_ENDPOINT_URL", &blind).command(&command).outcome().fails(1, &["pins/"]);
    }
    assert_eq!(tiptoe.list().len(), 3);

    tiptoe.command(&["delete", "pinned"]).outcome().fails(1, &["it is pinned", "tiptoe unpin pinned"]);
    tiptoe.back_up(&setting.source, &["--id=next", "--keep-last=1"]);
    assert_eq!(tiptoe.ids(), ["pinned", "next"]);
    tiptoe.command(&["unpin", "pinned"]).text();
    tiptoe.command(&["delete", "pinned"]).text();
    assert_eq!((tiptoe.ids(), setting.packs()), (vec!["next".to_owned()], 1));
}

#[test]
fn a_prune_spares_a_running_restore_and_a_running_backup() {
    let setting = Setting::with(&["restoring", "parent"]);
    let Setting { tiptoe, source, scratch, .. } = &setting;
    let ((downloads, slow_reader), (commits, slow_writer)) =
        (setting.gated("GET", ".pack"), setting.gated("PUT", "child.json"));
    let restore = slow_reader.restore(&scratch.path("target")).arg("--backup=restoring").start();
    fs::write(source.join("more"), "more").unwrap();
    let backup = slow_writer.backup(source).arg("--id=child").start();
    [&downloads, &commits].into_iter().for_each(Gate::wait_until_reached);

    tiptoe.back_up(source, &["--type=full", "--id=rival", "--keep-last=1"]);
    assert_eq!(tiptoe.ids(), ["restoring", "rival"]);
    tiptoe.command(&["delete", "restoring"]).outcome().fails(75, &["being restored"]);
    [&downloads, &commits].into_iter().for_each(Gate::open);
    assert_eq!(backup.finish().ok().last_json()["parent"], "parent");
    restore.finish().ok();
    assert_eq!(fs::read(scratch.path("target/noise")).unwrap(), noise(0, 300_000));
    tiptoe.command(&["verify"]).text();
}

#[test]
fn the_leases_of_dead_processes_expire() {
    let setting = Setting::with(&["old", "new"]);
    for (method, in_path, arguments) in [
        ("PUT", "dead.json", &["backup", "--id=dead", "--type=full", setting.source.to_str().unwrap()][..]),
        ("DELETE", ".pack", &["prune", "--keep-last=1"]),
    ] {
        let (gate, tiptoe) = setting.gated(method, in_path);
        let _killed = tiptoe.env("TIPTOE_LEASE_TIMEOUT", "3").command(arguments).start();
        gate.wait_until_reached();
    }
    assert_eq!((setting.tiptoe.ids(), setting.packs()), (vec!["new".to_owned()], 3));
    wait::until("the debris to go", || !setting.prune("--keep-last=1").is_empty() && setting.minio.keys().len() == 5);
    setting.assert_latest_restores();
}

#[test]
fn a_backup_that_was_taken_for_dead_is_not_listed() {
    let setting = Setting::with(&["good"]);
    let (gate, slow) = setting.gated("PUT", "frozen.json");
    let mut backup =
        slow.env("TIPTOE_LEASE_TIMEOUT", "2").backup(&setting.source).args(["--id=frozen", "--type=full"]).start();
    gate.wait_until_reached();
    backup.signal(Signal::STOP);
    wait::until("its data to be pruned", || !setting.prune("--keep-last=1").is_empty() && setting.packs() == 1);
    gate.open();
    backup.signal(Signal::CONT);
    backup.finish().fails(75, &["deleted while it ran"]);
    assert_eq!(setting.tiptoe.ids(), ["good"]);
}

#[test]
fn an_attempt_that_was_taken_for_dead_leaves_its_retry_alone() {
    let setting = Setting::with(&[]);
    let (gate, slow) = setting.gated("PUT", "nightly.json");
    let mut stalled = slow.env("TIPTOE_LEASE_TIMEOUT", "2").backup(&setting.source).arg("--id=nightly").start();
    gate.wait_until_reached();
    stalled.signal(Signal::STOP);
    wait::until("its runs to be pruned", || {
        setting.prune("--keep-last=1");
        !setting.minio.keys().iter().any(|key| key.starts_with("data/"))
    });
    fs::write(setting.source.join("later"), "later").unwrap();
    setting.tiptoe.back_up(&setting.source, &["--id=nightly"]);
    gate.open();
    stalled.signal(Signal::CONT);
    let outcome = stalled.finish();
    assert_eq!(setting.tiptoe.ids(), ["nightly"]);
    outcome.fails(75, &["another attempt has stored backup nightly"]);
    setting.assert_latest_restores();
}

#[test]
fn read_only_keys_still_restore() {
    let setting = Setting::with(&["only"]);
    let port = setting.minio.port;
    let read_only = http::serve(move |request| match request.is("GET", "") {
        true => Reply::Bytes(request.forward(port)),
        false => Reply::s3_error(403, "AccessDenied", "no"),
    });
    let target = setting.scratch.path("target");
    assert!(
        setting
            .tiptoe
            .env("AWS_ENDPOINT_URL", read_only)
            .restore(&target)
            .outcome()
            .ok()
            .stderr
            .contains("without a lease")
    );
    assert_same_tree(&setting.source, &target);
}
