//! An encrypted repository shows nothing, takes no plaintext, and opens with its current key alone.

use std::fs;
use std::path::PathBuf;

use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::{Scratch, assert_same_tree, beneath, noise};
use tiptoe_e2e::postgres::Server;
use tiptoe_e2e::tiptoe::Tiptoe;

fn key(scratch: &Scratch, name: &str) -> PathBuf {
    fs::write(scratch.path(name), format!("{name:-<32}\n")).unwrap();
    scratch.path(name)
}

fn contents(dir: &std::path::Path) -> Vec<Vec<u8>> {
    beneath(dir).iter().map(|file| fs::read(file).unwrap()).collect()
}

#[test]
fn nothing_of_a_database_can_be_read_in_the_bucket() {
    let scratch = Scratch::default();
    let server = Server::create(18, &scratch.path("data"), &[]);
    let plain = Tiptoe::new(scratch.path("plain")).login(&server);
    let sealed = plain.env("TIPTOE_REPO", scratch.path("repo")).env("TIPTOE_KEY_FILE", key(&scratch, "key"));
    for sql in ["CREATE TABLE t AS SELECT 'top-secret-row' AS v", "INSERT INTO t TABLE t"] {
        server.sql(sql);
        [&plain, &sealed].iter().for_each(|tiptoe| drop(tiptoe.back_up(&server.dir, &["--compression=none"])));
    }
    for secret in ["top-secret-row", "PG_VERSION", "fingerprintKey"] {
        let shows =
            |repo| std::process::Command::new("grep").args(["-rq", secret]).arg(scratch.path(repo)).outcome().code;
        assert_eq!((shows("plain"), shows("repo")), (Some(0), Some(1)), "{secret}");
    }
    assert_eq!(sealed.restore_and_judge(18, &scratch.path("restored")).sql("SELECT count(v) FROM t"), "2");
}

#[test]
fn a_wrong_or_missing_key_is_named_and_nothing_is_written() {
    let scratch = Scratch::default();
    let (source, keyless) = (scratch.dir_with_noise("source", 1000), Tiptoe::new(scratch.path("repo")));
    let with = |file: PathBuf| keyless.env("TIPTOE_KEY_FILE", file);
    with(key(&scratch, "key")).back_up(&source, &[]);
    fs::write(scratch.path("short"), "hunter2").unwrap();
    for marker in ["present", "deleted"] {
        let before = contents(&scratch.path("repo"));
        for (tiptoe, reason) in [
            (keyless.clone(), "KeyMissing"),
            (with(scratch.path("absent")), "KeyMissing"),
            (with(scratch.path("short")), "KeyMissing"),
            (with(key(&scratch, "other")), "KeyWrong"),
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
    let with = |name| Tiptoe::new(scratch.path("repo")).env("TIPTOE_KEY_FILE", key(&scratch, name));
    with("first").back_up(&source, &["--compression=zstd"]);
    let data = contents(&scratch.path("repo/data"));
    for _twice in 0..2 {
        with("first").command(&["key", "rotate", "--new-key-file"]).arg(key(&scratch, "second")).text();
    }
    assert!(contents(&scratch.path("repo/data")) == data);
    with("first").command(&["list"]).outcome().fails(1, &["key is wrong"]);

    fs::write(source.join("more"), "more").unwrap();
    let moving = with("third").env("TIPTOE_PREVIOUS_KEY_FILE", scratch.path("second"));
    assert_eq!(moving.back_up(&source, &[])["type"], "incremental");
    with("second").command(&["list"]).outcome().fails(1, &["key is wrong"]);
    with("third").restore(&scratch.path("target")).text();
    assert_same_tree(&source, &scratch.path("target"));
}

#[test]
fn swapped_frames_and_planted_manifests_are_caught() {
    let scratch = Scratch::default();
    let source = scratch.dir_with_noise("source", 0);
    // Two frames of the same bytes, so that their fingerprints cannot tell them apart.
    fs::write(source.join("noise"), noise(1, 128 << 10).repeat(2)).unwrap();
    let tiptoe = Tiptoe::new(scratch.path("repo")).env("TIPTOE_KEY_FILE", key(&scratch, "key"));
    tiptoe.back_up(&source, &["--id=real"]);
    let pack =
        beneath(&scratch.path("repo/data")).into_iter().find(|file| file.extension().unwrap() == "pack").unwrap();
    let mut bytes = fs::read(&pack).unwrap();
    bytes[..2 * ((128 << 10) + 16)].rotate_left((128 << 10) + 16);
    fs::write(&pack, bytes).unwrap();
    tiptoe.restore(&scratch.path("target")).outcome().fails(1, &["does not match"]);

    Tiptoe::new(scratch.path("plain")).back_up(&source, &["--id=planted"]);
    for (from, cause) in
        [("repo/backups/files/real.json", "tampered with or moved"), ("plain/backups/files/planted.json", "dataKey")]
    {
        fs::copy(scratch.path(from), scratch.path("repo/backups/files/planted.json")).unwrap();
        tiptoe.command(&["show", "planted"]).outcome().fails(1, &[cause]);
    }
}
