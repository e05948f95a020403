//! A damaged repository never restores quietly.

use std::fs;

use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::{Scratch, beneath};
use tiptoe_e2e::postgres::Server;
use tiptoe_e2e::tiptoe::Tiptoe;

#[test]
fn a_flipped_bit_or_a_missing_object_is_named() {
    let scratch = Scratch::default();
    let server = Server::create(18, &scratch.path("data"), &["--wal-segsize=1"]);
    let tiptoe = Tiptoe::new(scratch.path("repo"));
    tiptoe.login(&server).backup(&server.dir).text();

    let target = scratch.path("target");
    let objects = beneath(&scratch.path("repo/data"));
    assert!(objects.len() >= 9, "packs, segments and roots of data, WAL and control files");
    for object in objects {
        let (name, whole) = (object.file_name().unwrap().to_str().unwrap(), fs::read(&object).unwrap());
        let mut flipped = whole.clone();
        flipped[whole.len() / 3] ^= 0x10;
        for damaged in [Some(&flipped[..]), Some(&whole[..whole.len() / 3]), None] {
            damaged.map_or_else(|| fs::remove_file(&object), |bytes| fs::write(&object, bytes)).unwrap();
            let outcome = tiptoe.restore(&target).outcome();
            // A flip in an lz4 offset can decode to the same bytes, and then nothing is hurt.
            if outcome.code == Some(0) && damaged == Some(&flipped) {
                server.tool("pg_verifybackup").arg(&target).text();
                fs::remove_dir_all(&target).unwrap();
                continue;
            }
            outcome.fails(1, &[name, "restore another backup"]);
            assert!(!target.join("global/pg_control").exists());
        }
        fs::write(&object, whole).unwrap();
    }
    tiptoe.restore_and_judge(18, &target);
}

#[test]
fn a_damaged_manifest_hides_no_other_backup_and_is_not_passed_over() {
    let scratch = Scratch::default();
    let (source, tiptoe) = (scratch.dir_with_noise("source", 100), Tiptoe::new(scratch.path("repo")));
    for id in ["older", "newer"] {
        tiptoe.backup(&source).args(["--id", id]).text();
    }
    assert_eq!(tiptoe.list().iter().map(|backup| &backup["id"]).collect::<Vec<_>>(), ["older", "newer"]);
    let manifest = scratch.path("repo/backups/files/newer.json");
    fs::write(&manifest, fs::read_to_string(&manifest).unwrap().replace("\"readBytes\": 100", "\"readBytes\": 101"))
        .unwrap();

    let words = ["newer.json", "does not match its checksum"];
    assert!(tiptoe.command(&["list"]).outcome().fails(1, &words).stdout.contains("older"));
    tiptoe.restore(&scratch.path("target")).outcome().fails(1, &words);
    tiptoe.restore(&scratch.path("target")).arg("--backup=older").text();
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let scratch = Scratch::default();
    let (source, tiptoe) = (scratch.dir_with_noise("source", 100), Tiptoe::new(scratch.path("repo")));
    tiptoe.backup(&source).text();
    fs::write(scratch.path("repo/tiptoe.json"), r#"{"format": 99}"#).unwrap();
    for mut command in [tiptoe.backup(&source), tiptoe.restore(&scratch.path("target")), tiptoe.command(&["list"])] {
        command.outcome().fails(1, &["format 99", "upgrade tiptoe"]);
    }
}
