//! An encrypted repository shows nothing, takes no plaintext, and opens with its current key alone.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::{Scratch, assert_same_tree, beneath, noise};
use tiptoe_e2e::postgres::Server;
use tiptoe_e2e::tiptoe::Tiptoe;

use crate::damage::first_object;

/// A frame of 128 KiB, and its authentication tag.
const SEALED_FRAME_BYTES: usize = (128 << 10) + 16;

/// Writes a key file whose key follows from its name.
fn key(scratch: &Scratch, name: &str) -> PathBuf {
    fs::write(scratch.path(name), format!("{name:-<32}\n")).unwrap();
    scratch.path(name)
}

fn contents(dir: &Path) -> Vec<Vec<u8>> {
    beneath(dir).iter().map(|file| fs::read(file).unwrap()).collect()
}

/// It is 0 if some file beneath `dir` holds `text`, and 1 if none does.
fn grep_exit_code(text: &str, dir: &Path) -> Option<i32> {
    Command::new("grep").args(["-rq", text]).arg(dir).outcome().code
}

#[test]
fn nothing_of_a_database_can_be_read_in_the_bucket() {
    let scratch = Scratch::default();
    let server = Server::create(18, &scratch.path("data"), &[]);
    let plain = Tiptoe::new(scratch.path("plain")).login(&server);
    let sealed = plain.env("TIPTOE_REPO", scratch.path("repo")).env("TIPTOE_KEY_FILE", key(&scratch, "key"));

    for sql in ["CREATE TABLE t AS SELECT 'top-secret-row' AS v", "INSERT INTO t TABLE t"] {
        server.sql(sql);
        plain.back_up(&server.dir, &["--compression=none"]);
        sealed.back_up(&server.dir, &["--compression=none"]);
    }

    for secret in ["top-secret-row", "PG_VERSION", "fingerprintKey"] {
        assert_eq!(grep_exit_code(secret, &scratch.path("plain")), Some(0), "{secret}");
        assert_eq!(grep_exit_code(secret, &scratch.path("repo")), Some(1), "{secret}");
    }

    assert_eq!(sealed.restore_and_judge(18, &scratch.path("restored")).sql("SELECT count(v) FROM t"), "2");
}

#[test]
fn a_wrong_or_missing_key_is_named_and_nothing_is_written() {
    let scratch = Scratch::default();
    let source = scratch.dir_with_noise("source", 1000);
    let keyless = Tiptoe::new(scratch.path("repo"));
    let with_key = |file: PathBuf| keyless.env("TIPTOE_KEY_FILE", file);
    with_key(key(&scratch, "key")).back_up(&source, &[]);
    fs::write(scratch.path("short"), "hunter2").unwrap();

    // The second round runs without `tiptoe.json`, the file that marks a repository.
    for marker in ["present", "deleted"] {
        let before = contents(&scratch.path("repo"));
        for (tiptoe, reason) in [
            (keyless.clone(), "KeyMissing"),
            (with_key(scratch.path("absent")), "KeyMissing"),
            (with_key(scratch.path("short")), "KeyMissing"),
            (with_key(key(&scratch, "other")), "KeyWrong"),
        ] {
            for mut command in [tiptoe.backup(&source), tiptoe.restore(&scratch.path("target"))] {
                assert_eq!(command.outcome().fails(1, &["key"]).last_json()["reason"], reason, "marker {marker}");
            }
        }
        assert!(contents(&scratch.path("repo")) == before);
        fs::remove_file(scratch.path("repo/tiptoe.json")).ok();
    }

    let plain = Tiptoe::new(scratch.path("plain"));
    plain.back_up(&source, &[]);
    plain.env("TIPTOE_KEY_FILE", scratch.path("key")).backup(&source).outcome().fails(1, &["it is not encrypted"]);
}

#[test]
fn rotation_rewrites_no_data() {
    let scratch = Scratch::default();
    let source = scratch.dir_with_noise("source", 300_000);
    let with_key = |name| Tiptoe::new(scratch.path("repo")).env("TIPTOE_KEY_FILE", key(&scratch, name));
    with_key("first").back_up(&source, &["--compression=zstd"]);
    let data = contents(&scratch.path("repo/data"));

    // A rotation that has finished can be run again.
    for _ in 0..2 {
        with_key("first").command(&["key", "rotate", "--new-key-file"]).arg(key(&scratch, "second")).text();
    }
    assert!(contents(&scratch.path("repo/data")) == data);
    with_key("first").command(&["list"]).outcome().fails(1, &["key is wrong"]);

    // A backup that is given the previous key as well rotates by itself.
    fs::write(source.join("more"), "more").unwrap();
    let moving = with_key("third").env("TIPTOE_PREVIOUS_KEY_FILE", scratch.path("second"));
    assert_eq!(moving.back_up(&source, &[])["type"], "incremental");
    with_key("second").command(&["list"]).outcome().fails(1, &["key is wrong"]);
    with_key("third").restore(&scratch.path("target")).text();
    assert_same_tree(&source, &scratch.path("target"));
}

#[test]
fn swapped_frames_and_planted_manifests_are_caught() {
    let scratch = Scratch::default();
    let source = scratch.dir_with_noise("source", 0);
    // The two frames have the same bytes, so that their fingerprints cannot tell them apart.
    fs::write(source.join("noise"), noise(1, 128 << 10).repeat(2)).unwrap();
    let tiptoe = Tiptoe::new(scratch.path("repo")).env("TIPTOE_KEY_FILE", key(&scratch, "key"));
    tiptoe.back_up(&source, &["--id=real"]);

    let pack = first_object(&scratch, "pack");
    let mut bytes = fs::read(&pack).unwrap();
    bytes[..2 * SEALED_FRAME_BYTES].rotate_left(SEALED_FRAME_BYTES);
    fs::write(&pack, bytes).unwrap();
    tiptoe.restore(&scratch.path("target")).outcome().fails(1, &["does not match"]);

    Tiptoe::new(scratch.path("plain")).back_up(&source, &["--id=planted"]);
    let plants =
        [("repo/backups/files/real.json", "tampered with or moved"), ("plain/backups/files/planted.json", "dataKey")];
    for (from, cause) in plants {
        fs::copy(scratch.path(from), scratch.path("repo/backups/files/planted.json")).unwrap();
        tiptoe.command(&["show", "planted"]).outcome().fails(1, &[cause]);
    }
}
