//! A new repository has format 2. One in format 1 keeps that until it is upgraded, and a chain may then mix the two.

use std::fs;

use serde_json::{Value, json};
use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::{Scratch, assert_same_tree};
use tiptoe_e2e::hop::{Hop, access_denied};
use tiptoe_e2e::minio::Minio;
use tiptoe_e2e::postgres::Server;
use tiptoe_e2e::shipper::Shipper;
use tiptoe_e2e::tiptoe::Tiptoe;

const ADD_ROWS: &str = "INSERT INTO t SELECT n, now() + n * interval '1 s', n % 7 FROM generate_series(1, 300000) AS n";

fn start_database(scratch: &Scratch) -> Server {
    let server = Server::create(18, &scratch.path("data"), &[]);
    server.sql(&format!("CREATE TABLE t (n int, at timestamptz, kind int); CREATE INDEX ON t (at); {ADD_ROWS}"));
    server
}

fn data_bytes(backup: &Value) -> f64 {
    backup["storedBytes"].as_f64().unwrap() - backup["walStoredBytes"].as_f64().unwrap()
}

#[test]
fn the_page_transform_stores_less_and_restores_the_same_bytes() {
    let scratch = Scratch::default();
    let server = start_database(&scratch);
    server.stop();
    for codec in ["lz4", "zstd"] {
        let stored = |name: &str, option: &str, format: u32| {
            let tiptoe = Tiptoe::new(scratch.path(&format!("{codec}-{name}"))).env("TIPTOE_COMPRESSION", codec);
            let backup = tiptoe.back_up(&server.dir, &[option]);
            assert_eq!(backup["repositoryFormat"], format);
            let restored = scratch.path(&format!("{codec}-{name}-restored"));
            tiptoe.restore(&restored).text();
            assert_same_tree(&server.dir.join("base"), &restored.join("base"));
            data_bytes(&backup)
        };
        let in_format_1 = stored("first", "--repository-format=1", 1);
        assert!(stored("default", "--type=auto", 2) < 0.75 * in_format_1, "{codec}");
        assert!((stored("plain", "--no-page-transform", 2) / in_format_1 - 1.0).abs() < 0.01, "{codec}");
    }
}

#[test]
fn a_repository_keeps_its_format_until_it_is_upgraded_even_if_its_marker_expires() {
    let scratch = Scratch::default();
    let server = start_database(&scratch);
    fs::write(scratch.path("key"), "1".repeat(32)).unwrap();
    let tiptoe = Tiptoe::new(scratch.path("repo")).env("TIPTOE_KEY_FILE", scratch.path("key")).login(&server);
    let upgrade = || tiptoe.command(&["upgrade", "--json"]).outcome();
    let lose_marker = || fs::remove_file(scratch.path("repo/tiptoe.json")).unwrap();
    let back_up = |options: &[&str]| {
        server.sql(ADD_ROWS);
        tiptoe.back_up(&server.dir, options)
    };
    assert_eq!(upgrade().last_json()["reason"], "BackupNotFound");
    tiptoe.command(&["list", "--repository-format=3"]).outcome().fails(2, &["knows formats up to 2"]);

    // A shipper creates the repository in the format that is asked for, and never upgrades one.
    for format in ["--repository-format=1", "--repository-format=2"] {
        let mut shipper = Shipper::start(&tiptoe, &server, &[format]);
        shipper.catch_up(&server);
        shipper.stop();
    }
    assert_eq!(back_up(&[])["repositoryFormat"], 1);
    lose_marker();
    let in_format_1 = back_up(&[]);
    assert_eq!(in_format_1["repositoryFormat"], 1);

    assert_eq!(upgrade().ok().last_json(), json!({"event": "upgraded", "from": 1, "to": 2}));
    assert_eq!(upgrade().ok().last_json()["from"], 2);
    let in_format_2 = back_up(&[]);
    assert_eq!((&in_format_2["type"], &in_format_2["repositoryFormat"]), (&json!("incremental"), &json!(2)));
    assert!(data_bytes(&in_format_2) < 0.75 * data_bytes(&in_format_1), "{in_format_1} {in_format_2}");

    lose_marker();
    let going_back = tiptoe.backup(&server.dir).args(["--repository-format=1", "--id=last"]).outcome().ok();
    assert!(going_back.stdout.contains("FormatIsNewer"), "{}", going_back.stdout);
    assert_eq!(going_back.last_json()["repositoryFormat"], 2);
    tiptoe.command(&["verify"]).text();
    tiptoe.restore(&scratch.path("restored")).arg("--backup=last").text();
    assert_eq!(Server::judge(18, &scratch.path("restored")).sql("SELECT count(*) FROM t"), "1200000");
}

#[test]
fn a_backup_in_format_1_resumes_no_attempt_in_format_2() {
    let scratch = Scratch::default();
    let server = start_database(&scratch);
    server.stop();
    let minio = Minio::start(None);
    let hop = Hop::to(minio.port);
    let tiptoe = Tiptoe::on_s3(&hop.url, "backups/orders");
    let leave_a_dead_run = |format: &str| {
        hop.interfere(|request| request.is("PUT", "/orders/backups/").then(access_denied));
        tiptoe.backup(&server.dir).args(["--type=full", format]).outcome().fails(1, &[]);
        hop.mend();
    };
    leave_a_dead_run("--repository-format=2");
    minio.curl("backups/orders/tiptoe.json").args(["--request", "DELETE"]).text();
    let in_format_1 = tiptoe.back_up(&server.dir, &["--repository-format=1"]);
    assert_eq!((&in_format_1["repositoryFormat"], &in_format_1["resumedBytes"]), (&json!(1), &json!(0)));

    // The other way round is safe.
    leave_a_dead_run("--repository-format=1");
    assert_ne!(tiptoe.back_up(&server.dir, &["--type=full", "--repository-format=2"])["resumedBytes"], 0);
    tiptoe.command(&["verify"]).text();
}

#[test]
fn an_upgrade_that_the_store_refuses_changes_nothing_and_says_what_it_needs() {
    let scratch = Scratch::default();
    let minio = Minio::start(None);
    let hop = Hop::to(minio.port);
    let tiptoe = Tiptoe::on_s3(&hop.url, "backups/orders");
    let source = scratch.path("source");
    fs::create_dir(&source).unwrap();
    fs::write(source.join("file"), "text").unwrap();
    tiptoe.back_up(&source, &["--repository-format=1"]);

    hop.interfere(|request| request.is("PUT", "tiptoe.json").then(access_denied));
    tiptoe.command(&["upgrade"]).outcome().fails(1, &["cannot upgrade", "may overwrite tiptoe.json"]);
    assert_eq!(tiptoe.back_up(&source, &[])["repositoryFormat"], 1);
    hop.mend();
    assert_eq!(tiptoe.back_up(&source, &["--repository-format=2"])["repositoryFormat"], 2);
}
