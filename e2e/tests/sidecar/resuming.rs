//! A backup that died is not uploaded twice.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::{Scratch, assert_same_tree, overwrite};
use tiptoe_e2e::http::Gate;
use tiptoe_e2e::minio::Minio;
use tiptoe_e2e::postgres::Server;
use tiptoe_e2e::tiptoe::Tiptoe;
use tiptoe_e2e::wait;

fn packs(minio: &Minio) -> usize {
    minio.keys().iter().filter(|key| key.ends_with(".pack")).count()
}

/// Starts a backup, and ends it with `kill -9` once `count` more packs are in the store.
fn die_after(count: u32, tiptoe: &Tiptoe, minio: &Minio, source: &Path) {
    let seen = AtomicU32::new(0);
    let before = packs(minio);
    let gate = Gate::new(minio.port, move |request| request.is("PUT", ".pack") && seen.fetch_add(1, Relaxed) >= count);
    let _backup = tiptoe.env("AWS_ENDPOINT_URL", &gate.url).backup(source).arg("--part-size=6MiB").start();
    wait::until("the packs to be stored", || packs(minio) == before + count as usize);
}

#[test]
fn two_deaths_and_changes_in_between_cost_only_what_was_missing() {
    let scratch = Scratch::default();
    let minio = Minio::start(None);
    let source = scratch.dir_with_noise("source", 70 << 20);
    fs::write(scratch.path("key"), "a key that is long enough").unwrap();
    let tiptoe = Tiptoe::on_s3(&minio.endpoint, "backups").env("TIPTOE_KEY_FILE", scratch.path("key"));

    die_after(4, &tiptoe, &minio, &source);
    die_after(4, &tiptoe, &minio, &source);
    assert_eq!(tiptoe.list().len(), 0);

    // One page changes in every frame of 128 KiB.
    for frame_start in (0..70 << 20).step_by(128 << 10) {
        overwrite(&source.join("noise"), frame_start + 9000, b"changed");
    }

    let backup = tiptoe.back_up(&source, &[]);
    let mib = |field: &str| backup[field].as_u64().unwrap() >> 20;
    assert_eq!(backup["type"], "full", "{backup}");
    assert!(mib("resumedBytes") >= 34, "{backup}");
    assert!(mib("storedBytes") <= 38, "{backup}");

    tiptoe.command(&["prune", "--keep-last=1"]).text();
    tiptoe.command(&["verify"]).text();
    tiptoe.restore(&scratch.path("target")).text();
    assert_same_tree(&source, &scratch.path("target"));

    assert_eq!(tiptoe.back_up(&source, &["--type=full"])["resumedBytes"], 0);
}

#[test]
fn an_incremental_of_a_live_database_resumes() {
    let scratch = Scratch::default();
    let minio = Minio::start(None);
    let server = Server::create_summarizing(18, &scratch.path("data"));
    server.load_pgbench(1);
    let tiptoe = Tiptoe::on_s3(&minio.endpoint, "backups").login(&server);
    tiptoe.back_up(&server.dir, &[]);

    server.sql("CREATE TABLE t AS SELECT sha512(n::text::bytea) FROM generate_series(1, 500000) AS n; VACUUM t");
    let _load = server.write_load();
    die_after(3, &tiptoe, &minio, &server.dir);

    let committed = server.transactions();
    let backup = tiptoe.back_up(&server.dir, &[]);
    assert_eq!(backup["method"], "summaries", "{backup}");
    assert!(backup["resumedBytes"].as_u64() > Some(8 << 20), "{backup}");

    let restored = tiptoe.restore_and_judge(18, &scratch.path("restored"));
    restored.assert_balanced_with_at_least(committed);
    assert_eq!(restored.sql("SELECT count(*) FROM t"), "500000");
}
