//! One init container serves day one, every restart, and every disaster.

use std::fs;

use tiptoe_e2e::command::{Run, free_port};
use tiptoe_e2e::files::{Scratch, assert_same_tree};
use tiptoe_e2e::minio::Minio;
use tiptoe_e2e::tiptoe::Tiptoe;

#[test]
fn a_blank_disk_is_left_blank_only_when_there_is_certainly_no_backup() {
    let scratch = Scratch::default();
    let minio = Minio::start(None);
    let source = scratch.dir_with_noise("source", 1000);
    let target = scratch.path("target");
    let tiptoe = Tiptoe::on_s3(&minio.endpoint, "backups").env("TIPTOE_S3_ATTEMPTS", "1");
    let unreachable = tiptoe.env("AWS_ENDPOINT_URL", format!("http://127.0.0.1:{}", free_port()));
    let run = |tiptoe: &Tiptoe| tiptoe.restore(&target).arg("--if-empty").outcome();
    fs::create_dir_all(target.join("lost+found")).unwrap();

    let skipped = run(&tiptoe).ok();
    assert_eq!(skipped.last_json()["reason"], "NoBackup", "{skipped:?}");
    assert!(skipped.stderr.contains("NO BACKUP WAS FOUND"), "{skipped:?}");
    tiptoe.restore(&target).args(["--if-empty", "--require-backup"]).outcome().fails(1, &["holds no backup"]);
    run(&unreachable).fails(75, &["cannot read"]);
    run(&tiptoe.env("TIPTOE_REPO", "s3://mistyped")).fails(1, &["bucket"]);
    run(&Tiptoe::new(scratch.path("unmounted/repo"))).fails(1, &["is mounted"]);
    fs::remove_dir(target.join("lost+found")).unwrap();

    tiptoe.back_up(&source, &[]);
    fs::create_dir(target.join("pg_wal")).unwrap();
    run(&tiptoe).fails(1, &["it holds a pg_wal"]);
    fs::remove_dir(target.join("pg_wal")).unwrap();

    // What a restore that died has left is not data.
    for name in ["tiptoe.restoring", "half"] {
        fs::write(target.join(name), "").unwrap();
    }
    assert_eq!(run(&tiptoe).ok().last_json()["event"], "restore");
    // A restart finds data, and so needs no store.
    assert_eq!(run(&unreachable).ok().last_json()["reason"], "NotEmpty");
    assert_same_tree(&source, &target);
}
