//! A damaged repository never restores quietly.

use std::fs;
use std::path::PathBuf;

use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::{Scratch, assert_same_tree, beneath, noise, overwrite};
use tiptoe_e2e::postgres::Server;
use tiptoe_e2e::tiptoe::Tiptoe;

/// The first object with that extension in the repository `repo` of the scratch directory.
pub fn first_object(scratch: &Scratch, extension: &str) -> PathBuf {
    let objects = beneath(&scratch.path("repo/data"));
    objects.into_iter().find(|object| object.extension().unwrap() == extension).unwrap()
}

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
        let name = object.file_name().unwrap().to_str().unwrap();
        let whole = fs::read(&object).unwrap();
        let mut flipped = whole.clone();
        flipped[whole.len() / 3] ^= 0x10;

        // The object is flipped, then cut short, then removed.
        for damaged in [Some(&flipped[..]), Some(&whole[..whole.len() / 3]), None] {
            match damaged {
                Some(bytes) => fs::write(&object, bytes).unwrap(),
                None => fs::remove_file(&object).unwrap(),
            }
            let outcome = tiptoe.restore(&target).outcome();
            // A flip in an lz4 offset can decode to the same bytes, and then nothing is hurt.
            if outcome.code == Some(0) && damaged == Some(&flipped) {
                server.tool("pg_verifybackup").arg(&target).text();
                fs::remove_dir_all(&target).unwrap();
                continue;
            }
            outcome.fails(1, &[name, "restore another backup"]);
            tiptoe.command(&["verify"]).outcome().fails(1, &[name, "would not restore"]);
            assert!(!target.join("global/pg_control").exists());
        }
        fs::write(&object, whole).unwrap();
    }

    tiptoe.restore_and_judge(18, &target);
}

#[test]
fn a_damaged_manifest_hides_no_other_backup_and_is_not_passed_over() {
    let scratch = Scratch::default();
    let source = scratch.dir_with_noise("source", 100);
    let tiptoe = Tiptoe::new(scratch.path("repo"));
    for id in ["older", "newer"] {
        tiptoe.backup(&source).args(["--id", id]).text();
    }
    assert_eq!(tiptoe.list().iter().map(|backup| &backup["id"]).collect::<Vec<_>>(), ["older", "newer"]);

    let manifest = scratch.path("repo/backups/files/newer.json");
    let altered = fs::read_to_string(&manifest).unwrap().replace("\"readBytes\": 100", "\"readBytes\": 101");
    fs::write(&manifest, altered).unwrap();

    let words = ["newer.json", "does not match its checksum"];
    assert!(tiptoe.command(&["list"]).outcome().fails(1, &words).stdout.contains("older"));
    tiptoe.restore(&scratch.path("target")).outcome().fails(1, &words);
    tiptoe.restore(&scratch.path("target")).arg("--backup=older").text();

    tiptoe.command(&["verify"]).outcome().fails(1, &["would not restore: newer;"]);
    tiptoe.command(&["prune", "--keep-last=1"]).outcome().fails(1, &["nothing was deleted", "tiptoe delete newer"]);

    tiptoe.command(&["delete", "newer"]).text();
    assert_eq!(tiptoe.ids(), ["older"]);
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let scratch = Scratch::default();
    let source = scratch.dir_with_noise("source", 100);
    let tiptoe = Tiptoe::new(scratch.path("repo"));
    tiptoe.backup(&source).text();

    fs::write(scratch.path("repo/tiptoe.json"), r#"{"format": 99}"#).unwrap();
    for mut command in [tiptoe.backup(&source), tiptoe.restore(&scratch.path("target")), tiptoe.command(&["list"])] {
        command.outcome().fails(1, &["format 99", "upgrade tiptoe"]);
    }
}

#[test]
fn verify_names_just_the_backups_that_are_hurt_and_the_next_one_starts_afresh() {
    let scratch = Scratch::default();
    let source = scratch.dir_with_noise("source", 1 << 20);
    let tiptoe = Tiptoe::new(scratch.path("repo"));
    tiptoe.back_up(&source, &["--id=full", "--readers=1"]);
    let pack = first_object(&scratch, "pack");

    // The second backup needs all of that pack. The third has its own copy of the frame that will rot.
    tiptoe.back_up(&source, &["--id=same"]);
    overwrite(&source.join("noise"), 0, &noise(2, 128 << 10));
    tiptoe.back_up(&source, &["--id=rewritten"]);

    let whole = fs::read(&pack).unwrap();
    overwrite(&pack, 100, b"rot");
    tiptoe.command(&["verify", "--quick"]).text();
    tiptoe.command(&["verify", "rewritten"]).text();
    let verified = tiptoe.command(&["verify", "full"]).outcome();
    verified.fails(1, &["would not restore: full, same;", "hurts noise from byte 0"]);
    let damaged = || tiptoe.list().iter().map(|backup| backup["damaged"] == true).collect::<Vec<_>>();
    assert_eq!(damaged(), [true, true, false]);

    let next = tiptoe.back_up(&source, &[]);
    assert_eq!(next["type"], "full", "{next}");
    assert!(next["typeReason"].to_string().contains("damage was found"), "{next}");

    // Once the pack is mended, verifying clears the marks.
    fs::write(&pack, whole).unwrap();
    tiptoe.command(&["verify"]).text();
    assert_eq!(damaged(), [false; 4]);
}

enum Harm {
    Deleted,
    Rotten,
}

#[test]
fn a_backup_notices_by_itself_that_its_parent_is_hurt() {
    let harms = [("pack", Harm::Deleted, "missing or cut short"), ("index", Harm::Rotten, "starting again")];
    for (extension, harm, why) in harms {
        let scratch = Scratch::default();
        let source = scratch.dir_with_noise("source", 100_000);
        let tiptoe = Tiptoe::new(scratch.path("repo"));
        tiptoe.back_up(&source, &[]);

        let object = first_object(&scratch, extension);
        match harm {
            Harm::Deleted => fs::remove_file(object).unwrap(),
            Harm::Rotten => overwrite(&object, 60, b"rot"),
        }

        let outcome = tiptoe.backup(&source).arg("--type=incremental").outcome().ok();
        assert_eq!(outcome.last_json()["type"], "full", "{outcome:?}");
        assert!(outcome.stderr.contains(why), "{outcome:?}");
        tiptoe.restore(&scratch.path("target")).text();
        assert_same_tree(&source, &scratch.path("target"));
    }
}
