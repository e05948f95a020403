//! Page checksums: corruption is reported, and a page caught half written is not.

use std::fs;

use serde_json::json;
use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::{Scratch, overwrite};
use tiptoe_e2e::postgres::Server;
use tiptoe_e2e::tiptoe::Tiptoe;
use tiptoe_e2e::wait;

/// `io_file` is a process's `/proc/PID/io`, which begins with that count.
fn bytes_read_so_far(io_file: &str) -> u64 {
    let counters = fs::read_to_string(io_file).unwrap();
    counters.split_whitespace().nth(1).unwrap().parse().unwrap()
}

#[test]
fn a_corrupt_page_is_named_and_the_backup_is_kept_but_marked() {
    for major in [14, 17, 18] {
        let scratch = Scratch::default();
        let server = Server::create(major, &scratch.path("data"), &[]);
        server.sql("CREATE TABLE t WITH (autovacuum_enabled = off) AS SELECT generate_series(1, 5000); CHECKPOINT");
        let file = server.file_of("t");
        overwrite(&file, 3 * 8192 + 5000, b"rot");
        // Rot in the header makes the page look newer than the backup.
        overwrite(&file, 9 * 8192, &[0x7f; 4]);

        let tiptoe = Tiptoe::new(scratch.path("repo"));
        let path = file.strip_prefix(&server.dir).unwrap().to_str().unwrap();
        let outcome = tiptoe.login(&server).backup(&server.dir).outcome().fails(3, &[&format!("{path} block 3")]);
        assert_eq!(outcome.last_json()["corruptPages"], 2);
        assert_eq!(
            tiptoe.show()["corruptPageExamples"],
            json!([{"path": path, "block": 3}, {"path": path, "block": 9}])
        );

        assert!(tiptoe.command(&["list"]).text().contains("corrupt pages"));
        assert!(tiptoe.restore(&scratch.path("restored")).outcome().ok().stderr.contains("block 3"));
    }
}

#[test]
fn backups_of_a_corrupt_database_never_expire_the_last_clean_one() {
    let scratch = Scratch::default();
    let server = Server::create_summarizing(18, &scratch.path("data"));
    server.sql("CREATE TABLE t WITH (autovacuum_enabled = off) AS SELECT generate_series(1, 5000)");
    let tiptoe = Tiptoe::new(scratch.path("repo")).login(&server);
    tiptoe.back_up(&server.dir, &["--id=clean"]);

    overwrite(&server.file_of("t"), 5000, b"rot");
    tiptoe.backup(&server.dir).args(["--id=first", "--type=full", "--keep-last=1"]).outcome().fails(3, &[]);
    // Summaries would pass the corrupt page by, and call this backup clean.
    tiptoe.backup(&server.dir).args(["--id=second", "--keep-last=1"]).outcome().fails(3, &[]);
    assert_eq!(tiptoe.ids(), ["clean", "second"]);
}

#[test]
fn a_page_whose_write_finishes_late_is_not_corrupt() {
    let scratch = Scratch::default();
    let server = Server::create(18, &scratch.path("data"), &[]);
    server.sql("CREATE TABLE t WITH (autovacuum_enabled = off) AS SELECT 1 AS n; SELECT * FROM t; CHECKPOINT");
    // This file is read after the table, so the backup outlasts its first sight of the torn page.
    fs::write(server.dir.join("zzz"), vec![1; 40 << 20]).unwrap();
    overwrite(&server.file_of("t"), 4096, &[0xAA; 4096]);

    let tiptoe = Tiptoe::new(scratch.path("repo"));
    let mut backup = tiptoe.login(&server).backup(&server.dir).args(["--readers=1", "--max-read-rate=12MiB"]).start();
    let io_file = format!("/proc/{}/io", backup.child().id());
    wait::until("the reader to pass the table", || bytes_read_so_far(&io_file) > 30 << 20);

    // The server writes the page whole, as if the torn write had finished.
    server.sql("UPDATE t SET n = 2; CHECKPOINT");
    assert_eq!(backup.finish().ok().last_json()["corruptPages"], 0);
    assert_eq!(tiptoe.restore_and_judge(18, &scratch.path("restored")).sql("TABLE t"), "2");
}

#[test]
fn block_numbers_run_on_across_a_tables_segments() {
    let scratch = Scratch::default();
    let server = Server::create(18, &scratch.path("data"), &[]);
    server.sql("CREATE TABLE t AS SELECT generate_series(1, 5000)");
    let file = server.file_of("t");
    server.stop();

    // As the second gigabyte these pages have other numbers, and pg_checksums gives them checksums to match.
    fs::rename(&file, file.with_extension("1")).unwrap();
    let tiptoe = Tiptoe::new(scratch.path("repo"));
    tiptoe.backup(&server.dir).outcome().fails(3, &["block 131072"]);

    for action in ["--disable", "--enable"] {
        server.tool("pg_checksums").args([action, "--no-sync"]).text();
    }
    tiptoe.backup(&server.dir).text();
}

#[test]
fn pages_that_an_extension_has_encrypted_are_stored_as_they_are_once_the_check_is_off() {
    let scratch = Scratch::default();
    let server = Server::create(18, &scratch.path("data"), &[]);
    server.sql("CREATE TABLE t WITH (autovacuum_enabled = off) AS SELECT generate_series(1, 5000); CHECKPOINT");
    let file = server.file_of("t");
    let tiptoe = Tiptoe::new(scratch.path("repo")).login(&server);
    // Encryption hides a page's header too, and with it the page's LSN.
    for key in [0x5A, 0x33] {
        let encrypted: Vec<u8> = fs::read(&file).unwrap().iter().map(|byte| byte ^ key).collect();
        overwrite(&file, 0, &encrypted);
        assert_eq!(tiptoe.back_up(&server.dir, &["--no-page-checksums"])["corruptPages"], 0);

        let restored = scratch.path(&format!("restored-{key}"));
        tiptoe.restore(&restored).text();
        assert!(fs::read(restored.join(file.strip_prefix(&server.dir).unwrap())).unwrap() == encrypted);
    }
    tiptoe.backup(&server.dir).outcome().fails(3, &["pg_tde", "--no-page-checksums"]);
}
