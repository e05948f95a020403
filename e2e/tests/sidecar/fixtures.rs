//! The repositories in `e2e/fixtures` were written once, and every later version must restore them.

use std::fs;
use std::process::Command;

use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::Scratch;
use tiptoe_e2e::postgres::{Server, hand_to_owner};
use tiptoe_e2e::project;
use tiptoe_e2e::tiptoe::Tiptoe;

/// Opens a copy of the fixture, since even a restore writes a lease.
fn open(name: &str, scratch: &Scratch) -> Tiptoe {
    Command::new("cp").arg("-r").args([project("e2e/fixtures").join(name), scratch.path("repo")]).text();
    let tiptoe = Tiptoe::new(scratch.path("repo"));
    if name.ends_with("encrypted") {
        tiptoe.env("TIPTOE_KEY_FILE", project("e2e/fixtures/format-1/key"))
    } else {
        tiptoe
    }
}

#[test]
fn plain_files_in_a_chain() {
    let scratch = Scratch::default();
    let tiptoe = open("format-1/plain", &scratch);
    tiptoe.command(&["verify"]).text();
    let pinned: Vec<_> = tiptoe.list().iter().map(|backup| backup["pinned"] == true).collect();
    assert_eq!(pinned, [true, false, false]);
    assert_each_backup_has_its_digests(&tiptoe, "format-1", &scratch);
}

fn assert_each_backup_has_its_digests(tiptoe: &Tiptoe, folder: &str, scratch: &Scratch) {
    for id in tiptoe.ids() {
        tiptoe.restore(&scratch.path(&id)).args(["--backup", &id]).text();
        let digests = Command::new("sh")
            .args(["-c", "find . -type f | LC_ALL=C sort | xargs sha256sum"])
            .current_dir(scratch.path(&id))
            .text();
        assert_eq!(digests, fs::read_to_string(project(&format!("e2e/fixtures/{folder}/{id}.sha256"))).unwrap().trim());
    }
}

#[test]
fn pages_that_went_through_the_transform_on_top_of_a_backup_in_format_1() {
    let scratch = Scratch::default();
    let tiptoe = open("format-2/pages-encrypted", &scratch);
    tiptoe.command(&["verify"]).text();
    let formats: Vec<_> = tiptoe.list().iter().map(|backup| backup["repositoryFormat"].clone()).collect();
    assert_eq!(formats, [1, 2, 2]);
    assert_each_backup_has_its_digests(&tiptoe, "format-2", &scratch);
}

#[test]
fn clusters_with_an_incremental_and_wal_encrypted_and_not() {
    for name in ["encrypted", "first-release", "first-release-encrypted"] {
        restore_every_row(&format!("format-1/{name}"));
    }
}

fn restore_every_row(name: &str) {
    let scratch = Scratch::default();
    let tiptoe = open(name, &scratch);
    tiptoe.command(&["verify"]).text();

    for (target, rows) in [
        ("--backup=full", "1"),
        ("--backup=incremental", "1,2"),
        ("--target-name=three", "1,2,3"),
        ("--timeline=1", "1,2,3,4"),
    ] {
        let dir = scratch.path(rows);
        tiptoe.restore(&dir).arg(target).text();
        hand_to_owner(&dir);
        assert_eq!(Server::judge(18, &dir).sql("SELECT string_agg(n::text, ',' ORDER BY n) FROM t"), rows);
    }
}
