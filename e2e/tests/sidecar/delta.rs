//! Restoring over an earlier copy, and knowing beforehand what a restore takes.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::{Scratch, assert_same_tree, beneath, overwrite};
use tiptoe_e2e::postgres::{Server, as_owner};
use tiptoe_e2e::tiptoe::Tiptoe;

use crate::damage::first_object;

#[test]
fn only_the_frames_that_differ_are_fetched_and_all_else_is_put_right() {
    let scratch = Scratch::default();
    let source = scratch.dir_with_noise("source", 20 << 20);
    let target = scratch.path("target");
    let outside = scratch.dir_with_noise("outside", 10);
    fs::create_dir(source.join("dir")).unwrap();
    for name in ["dir/file", "grown", "hard", "linked", "missing"] {
        fs::write(source.join(name), name).unwrap();
    }

    let tiptoe = Tiptoe::new(scratch.path("repo"));
    tiptoe.back_up(&source, &[]);
    let planned = tiptoe.restore(&target).arg("--dry-run").outcome().ok().last_json();
    assert!(!target.exists());
    assert_eq!(tiptoe.restore(&target).outcome().ok().last_json()["fetchedBytes"], planned["fetchedBytes"]);

    // Three frames of `noise` change, and links that lead outside take the place of other entries.
    for offset in [0, 5 << 20, (5 << 20) + 9000, (20 << 20) - 3] {
        overwrite(&target.join("noise"), offset, b"new");
    }
    let disorder = "rm -r dir hard linked missing; mkdir -p extra/deep; echo more >>grown";
    Command::new("sh").args(["-c", disorder]).current_dir(&target).text();
    symlink(&outside, target.join("dir")).unwrap();
    symlink(outside.join("noise"), target.join("linked")).unwrap();
    fs::hard_link(outside.join("noise"), target.join("hard")).unwrap();
    let untouched = fs::read(outside.join("noise")).unwrap();

    tiptoe.restore(&target).outcome().fails(1, &["it is not empty", "--delta"]);
    let planned = tiptoe.restore(&target).args(["--delta", "--dry-run"]).outcome().ok().last_json();
    assert!(target.join("extra/deep").exists());

    let done = tiptoe.restore(&target).arg("--delta").outcome().ok().last_json();
    let fetched_frames = done["fetchedBytes"].as_u64().unwrap() / (128 << 10);
    assert_eq!(fetched_frames, 3);
    assert_eq!(done["fetchedBytes"], planned["fetchedBytes"]);
    assert_same_tree(&source, &target);

    // Nothing was written or deleted through the links.
    assert_eq!(fs::read(outside.join("noise")).unwrap(), untouched);
    assert_eq!(fs::read_dir(&outside).unwrap().count(), 1);
}

#[test]
fn a_cluster_goes_back_in_place_with_its_tablespace() {
    let scratch = Scratch::default();
    let server = Server::create(18, &scratch.path("data"), &[]);
    as_owner("mkdir").args([scratch.path("space"), scratch.path("space/PG_13_other")]).text();
    server.sql(&format!("CREATE TABLESPACE space LOCATION '{}'", scratch.path("space").display()));
    server.sql("CREATE TABLE t TABLESPACE space AS SELECT generate_series(1, 100000) AS n; VACUUM");

    let tiptoe = Tiptoe::new(scratch.path("repo"));
    let stored = tiptoe.login(&server).back_up(&server.dir, &[])["storedBytes"].as_u64().unwrap();
    server.sql("DELETE FROM t WHERE n < 50; CREATE TABLE later TABLESPACE space AS SELECT 1; CREATE DATABASE later");

    tiptoe.restore(&server.dir).arg("--delta").outcome().fails(1, &["a server is running on it"]);
    // The tablespace is the live server's, and this target does not link to it.
    tiptoe.restore(&scratch.path("elsewhere")).arg("--delta").outcome().fails(1, &["--tablespace"]);
    let home = scratch.dir_with_noise("home", 10);
    let elsewhere = format!("--tablespace={}={}", scratch.path("space").display(), scratch.path("new").display());
    tiptoe.restore(&home).args(["--delta", &elsewhere]).outcome().fails(1, &["not a PostgreSQL data directory"]);
    let other = Server::create(18, &scratch.path("other"), &[]);
    other.stop();
    tiptoe.restore(&other.dir).args(["--delta", &elsewhere]).outcome().fails(1, &["another cluster"]);

    server.stop();
    Command::new("cp").arg("-a").args([&server.dir, &scratch.path("copy")]).text();
    tiptoe.restore(&scratch.path("copy")).arg("--delta").outcome().fails(1, &["--tablespace"]);

    let done = tiptoe.restore(&server.dir).arg("--delta").outcome().ok().last_json();
    assert!(done["fetchedBytes"].as_u64().unwrap() < stored / 4, "{done}");
    // What another version keeps in the same tablespace is left alone.
    assert!(scratch.path("space/PG_13_other").exists());
    fs::remove_dir(scratch.path("space/PG_13_other")).unwrap();
    assert_eq!(Server::judge(18, &server.dir).sql("SELECT count(*), to_regclass('later') FROM t"), "100000|");
}

#[test]
fn nothing_is_destroyed_for_a_mistyped_path_or_a_backup_that_would_not_restore() {
    let scratch = Scratch::default();
    let source = scratch.dir_with_noise("source", 100_000);
    let tiptoe = Tiptoe::new(scratch.path("repo"));
    tiptoe.back_up(&source, &[]);

    fs::create_dir_all(scratch.path("home/letters")).unwrap();
    tiptoe.restore(&scratch.path("home")).arg("--delta").outcome().fails(1, &["nothing in common"]);
    tiptoe.restore(&scratch.path("")).arg("--delta").outcome().fails(1, &["that would delete", "repo"]);

    fs::remove_file(first_object(&scratch, "pack")).unwrap();
    fs::write(source.join("later"), "").unwrap();
    tiptoe.restore(&source).arg("--delta").outcome().fails(1, &["nothing was changed", "is missing"]);
    assert_eq!(beneath(&source).len(), 2);
}

#[test]
fn a_target_that_is_too_small_is_refused_before_anything_is_written() {
    let scratch = Scratch::default();
    let source = scratch.dir_with_noise("source", 3 << 20);
    let tiptoe = Tiptoe::new(scratch.path("repo"));
    tiptoe.back_up(&source, &[]);

    let small = scratch.dir_with_noise("small", 0);
    // The script mounts 1 MiB on the target, runs the restore, and prints whatever that left there.
    let script = r#"mount -t tmpfs -o size=1m small "$0" && "$@"; status=$?; ls -A "$0"; exit $status"#;
    let wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, small.to_str().unwrap()];
    let outcome = tiptoe.under(&wrapper, &["restore"]).arg(&small).outcome();
    assert_eq!(outcome.fails(1, &["it takes 3 MiB, and there is room for 1 MiB"]).stdout, "");
}
