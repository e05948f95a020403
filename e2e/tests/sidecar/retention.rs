//! Pruning deletes what has expired and nothing that anyone needs. It never asks the store for a condition.

use std::fs;
use std::path::PathBuf;

use rustix::process::Signal;
use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::{Scratch, assert_same_tree, noise};
use tiptoe_e2e::http::{self, Gate, Reply, Request};
use tiptoe_e2e::minio::Minio;
use tiptoe_e2e::tiptoe::Tiptoe;
use tiptoe_e2e::wait;

/// A repository in a real store, and the directory that is backed up to it.
struct Repository {
    minio: Minio,
    tiptoe: Tiptoe,
    source: PathBuf,
    scratch: Scratch,
}

impl Repository {
    /// Takes a full backup of other bytes for each ID.
    fn with_backups(ids: &[&str]) -> Self {
        let scratch = Scratch::default();
        let minio = Minio::start(None);
        let tiptoe = Tiptoe::on_s3(&minio.endpoint, "backups");
        let source = scratch.dir_with_noise("source", 0);
        for (id, seed) in ids.iter().zip(0..) {
            fs::write(source.join("noise"), noise(seed, 300_000)).unwrap();
            tiptoe.back_up(&source, &["--type=full", "--id", id]);
        }
        Self { minio, tiptoe, source, scratch }
    }

    /// A gate that holds back such requests, and a tiptoe that reaches the store through it.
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

/// Serves the store on `port` as it looks to keys that may not make some requests. Returns the endpoint.
fn serve_denying(port: u16, is_denied: fn(&Request) -> bool) -> String {
    http::serve(move |request| {
        if is_denied(request) {
            Reply::s3_error(403, "AccessDenied", "no")
        } else {
            Reply::Bytes(request.forward(port))
        }
    })
}

#[test]
fn an_incremental_outlives_its_parents_and_a_dry_run_deletes_nothing() {
    let repository = Repository::with_backups(&["old", "full"]);
    let Repository { tiptoe, source, minio, .. } = &repository;
    fs::write(source.join("more"), "more").unwrap();
    tiptoe.back_up(source, &["--id=child"]);

    let before = minio.keys();
    let planned = tiptoe.command(&["prune", "--keep-last=1", "--dry-run"]).text();
    assert!(repository.prune("--keep-minimum=1").contains("expired: 0"));
    assert_eq!(minio.keys(), before);

    assert_eq!(repository.prune("--keep-last=1"), planned.replace("would delete", "deleted"));
    assert_eq!(tiptoe.ids(), ["child"]);
    assert_eq!(repository.packs(), 2);
    repository.assert_latest_restores();
}

#[test]
fn the_last_good_backups_outlast_the_window() {
    let repository = Repository::with_backups(&["a", "b", "c"]);
    repository.tiptoe.command(&["prune", "--keep-within=6m"]).outcome().fails(2, &["minutes or months"]);
    repository.tiptoe.command(&["prune", "--keep-last=0"]).outcome().fails(2, &["--keep-last"]);

    let prune = || repository.tiptoe.command(&["prune", "--keep-within=1s", "--keep-minimum=2", "--json"]).text();
    wait::until("the window to pass", || prune().contains(r#""reasons":["last","window"#));
    // That prune may have begun inside the window, and a prune deletes only what its first look allowed.
    prune();
    assert_eq!(repository.tiptoe.ids(), ["b", "c"]);
}

#[test]
fn a_pin_holds_and_pins_that_cannot_be_read_stop_a_prune() {
    let repository = Repository::with_backups(&["pinned", "other", "latest"]);
    let tiptoe = &repository.tiptoe;
    tiptoe.command(&["pin", "pinned"]).text();

    let blind = serve_denying(repository.minio.port, |request| request.is("GET", "pins"));
    for command in [["prune", "--keep-last=1"], ["delete", "pinned"]] {
        tiptoe.env("AWS_ENDPOINT_URL", &blind).command(&command).outcome().fails(1, &["pins/"]);
    }
    assert_eq!(tiptoe.list().len(), 3);

    tiptoe.command(&["delete", "pinned"]).outcome().fails(1, &["it is pinned", "tiptoe unpin pinned"]);
    tiptoe.back_up(&repository.source, &["--id=next", "--keep-last=1"]);
    assert_eq!(tiptoe.ids(), ["pinned", "next"]);

    tiptoe.command(&["unpin", "pinned"]).text();
    tiptoe.command(&["delete", "pinned"]).text();
    assert_eq!(tiptoe.ids(), ["next"]);
    assert_eq!(repository.packs(), 1);
}

#[test]
fn a_prune_spares_a_running_restore_and_a_running_backup() {
    let repository = Repository::with_backups(&["restoring", "parent"]);
    let Repository { tiptoe, source, scratch, .. } = &repository;
    let (downloads, slow_reader) = repository.gated("GET", ".pack");
    let (commits, slow_writer) = repository.gated("PUT", "child.json");
    let restore = slow_reader.restore(&scratch.path("target")).arg("--backup=restoring").start();
    fs::write(source.join("more"), "more").unwrap();
    let backup = slow_writer.backup(source).arg("--id=child").start();
    downloads.wait_until_reached();
    commits.wait_until_reached();

    tiptoe.back_up(source, &["--type=full", "--id=rival", "--keep-last=1"]);
    assert_eq!(tiptoe.ids(), ["restoring", "rival"]);
    tiptoe.command(&["delete", "restoring"]).outcome().fails(75, &["being restored"]);

    downloads.open();
    commits.open();
    assert_eq!(backup.finish().ok().last_json()["parent"], "parent");
    restore.finish().ok();
    assert_eq!(fs::read(scratch.path("target/noise")).unwrap(), noise(0, 300_000));
    tiptoe.command(&["verify"]).text();
}

#[test]
fn the_leases_of_dead_processes_expire() {
    let repository = Repository::with_backups(&["old", "new"]);
    // A backup dies before it stores its manifest, and a prune dies before it deletes a pack.
    for (method, in_path, arguments) in [
        ("PUT", "dead.json", &["backup", "--id=dead", "--type=full", repository.source.to_str().unwrap()][..]),
        ("DELETE", ".pack", &["prune", "--keep-last=1"]),
    ] {
        let (gate, tiptoe) = repository.gated(method, in_path);
        let _killed = tiptoe.env("TIPTOE_LEASE_TIMEOUT", "3").command(arguments).start();
        gate.wait_until_reached();
    }
    assert_eq!(repository.tiptoe.ids(), ["new"]);
    assert_eq!(repository.packs(), 3);

    wait::until("the debris to go", || {
        repository.prune("--keep-last=1");
        repository.minio.keys().len() == 5
    });
    repository.assert_latest_restores();
}

#[test]
fn a_backup_that_was_taken_for_dead_is_not_listed() {
    let repository = Repository::with_backups(&["good"]);
    let (gate, slow) = repository.gated("PUT", "frozen.json");
    let mut backup =
        slow.env("TIPTOE_LEASE_TIMEOUT", "2").backup(&repository.source).args(["--id=frozen", "--type=full"]).start();
    gate.wait_until_reached();
    backup.signal(Signal::STOP);

    wait::until("its data to be pruned", || {
        repository.prune("--keep-last=1");
        repository.packs() == 1
    });

    gate.open();
    backup.signal(Signal::CONT);
    backup.finish().fails(75, &["deleted while it ran"]);
    assert_eq!(repository.tiptoe.ids(), ["good"]);
}

#[test]
fn an_attempt_that_was_taken_for_dead_leaves_its_retry_alone() {
    let repository = Repository::with_backups(&[]);
    let (gate, slow) = repository.gated("PUT", "nightly.json");
    let mut stalled = slow.env("TIPTOE_LEASE_TIMEOUT", "2").backup(&repository.source).arg("--id=nightly").start();
    gate.wait_until_reached();
    stalled.signal(Signal::STOP);

    wait::until("its runs to be pruned", || {
        repository.prune("--keep-last=1");
        !repository.minio.keys().iter().any(|key| key.starts_with("data/"))
    });

    fs::write(repository.source.join("later"), "later").unwrap();
    repository.tiptoe.back_up(&repository.source, &["--id=nightly"]);

    gate.open();
    stalled.signal(Signal::CONT);
    let outcome = stalled.finish();
    assert_eq!(repository.tiptoe.ids(), ["nightly"]);
    outcome.fails(75, &["another attempt has stored backup nightly"]);
    repository.assert_latest_restores();
}

#[test]
fn read_only_keys_still_restore() {
    let repository = Repository::with_backups(&["only"]);
    let read_only = serve_denying(repository.minio.port, |request| !request.is("GET", ""));

    let target = repository.scratch.path("target");
    let outcome = repository.tiptoe.env("AWS_ENDPOINT_URL", read_only).restore(&target).outcome().ok();
    assert!(outcome.stderr.contains("without a lease"));
    assert_same_tree(&repository.source, &target);
}
