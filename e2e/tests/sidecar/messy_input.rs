//! Directories as people really have them work as clean ones do, or get a message that names the cause.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::{Scratch, assert_same_tree};
use tiptoe_e2e::postgres::{Server, as_owner, hand_to_owner};
use tiptoe_e2e::shipper::Shipper;
use tiptoe_e2e::tiptoe::Tiptoe;

#[test]
fn blanks_links_and_a_locked_lost_and_found_everywhere() {
    let scratch = Scratch::default();
    let wal = scratch.path("wal volume");
    let space = scratch.path("table (space)");
    let mut server = Server::create(18, &scratch.path("data volume"), &["--waldir", wal.to_str().unwrap()]);
    as_owner("mkdir").args([&space, &scratch.path("new volume")]).text();
    server.sql(&format!("CREATE TABLESPACE s LOCATION $${}$$; CREATE TABLE t (n int) TABLESPACE s", space.display()));

    for (dir, link) in [("data volume", "the data"), ("new volume", "the target")] {
        symlink(dir, scratch.path(link)).unwrap();
    }
    let locked = [&server.dir, &wal, &space, &scratch.path("new volume")].map(|dir| dir.join("lost+found"));
    for dir in &locked {
        fs::create_dir(dir).unwrap();
        fs::set_permissions(dir, fs::Permissions::from_mode(0o000)).unwrap();
    }
    server.dir = scratch.path("the data");

    let tiptoe = Tiptoe::new(scratch.path("my backups/")).login(&server).as_owner();
    let mut shipper = Shipper::start(&tiptoe, &server, &[]);
    tiptoe.back_up(&server.dir.join(""), &[]);
    server.sql("INSERT INTO t VALUES (7)");
    shipper.catch_up(&server);

    let moved = format!("--tablespace={}={}", space.display(), scratch.path("new space").display());
    tiptoe.restore(&scratch.path("the target")).arg(moved).text();
    // PostgreSQL's own tools stumble over a locked `lost+found`.
    for dir in &locked {
        fs::remove_dir(dir).unwrap();
    }
    assert_eq!(Server::judge(18, &scratch.path("the target")).sql("TABLE t"), "7");
}

#[test]
fn configuration_outside_the_data_directory_is_named_and_the_copy_does_not_archive() {
    let scratch = Scratch::default();
    let server = Server::create(17, &scratch.path("data"), &[]);
    let etc = scratch.path("postgresql.conf");
    server.configure("archive_mode = on\narchive_command = 'true'");
    fs::rename(server.dir.join("postgresql.conf"), &etc).unwrap();
    symlink(&etc, server.dir.join("postgresql.conf")).unwrap();

    let tiptoe = Tiptoe::new(scratch.path("repo"));
    tiptoe.login(&server).back_up(&server.dir, &["--id=online"]);
    server.stop();
    fs::remove_file(server.dir.join("postgresql.conf")).unwrap();
    tiptoe.back_up(&server.dir, &["--id=offline"]);

    for id in ["online", "offline"] {
        let copy = Server::on(17, &scratch.path(id));
        let said = tiptoe.restore(&copy.dir).args(["--backup", id]).text();
        assert!(said.contains("ConfigurationOutside"), "{said}");
        assert!(said.contains("postgresql.conf"), "{said}");
        fs::copy(&etc, copy.dir.join("postgresql.conf")).unwrap();
        hand_to_owner(&copy.dir);
        copy.start();
        assert_eq!(copy.sql("SHOW archive_mode"), "off");
    }
}

#[test]
fn a_clusters_own_paths_must_be_utf_8() {
    let scratch = Scratch::default();
    let latin = scratch.path("").join(OsStr::from_bytes(b"donn\xe9es"));
    let tiptoe = Tiptoe::new(scratch.path("repo"));

    for encoding in ["UTF8", "SQL_ASCII"] {
        let mut server = Server::create(18, &scratch.path(encoding), &["--encoding", encoding]);
        server.stop();
        fs::rename(&server.dir, &latin).unwrap();
        server.dir = latin.clone();
        server.start();
        tiptoe.login(&server).backup(&latin).outcome().fails(1, &["is not UTF-8", "move it"]);
        server.stop();

        // A tablespace's path is held to the same rule, in a stopped cluster too.
        let space = latin.with_extension(encoding);
        fs::create_dir_all(space.join("PG_18_202506291")).unwrap();
        symlink(&space, latin.join("pg_tblspc/1")).unwrap();
        fs::rename(&latin, scratch.path(encoding)).unwrap();
        tiptoe.backup(&scratch.path(encoding)).outcome().fails(1, &[&format!("es.{encoding} is not UTF-8")]);
    }
    assert_eq!(tiptoe.list().len(), 0);
}

#[test]
fn paths_at_the_limits_restore_and_those_past_them_are_refused() {
    let scratch = Scratch::default();
    let long = "x".repeat(255);
    let tiptoe = Tiptoe::new(scratch.path("repo"));

    for (name, levels, cause) in [("d", 256, "over 256 directories deep"), (&*long, 12, "the path is too long")] {
        let source = scratch.path(&format!("source-{levels}"));
        let target = scratch.path(&format!("target-{levels}"));
        let deepest = source.join(vec![name; levels].join("/"));
        fs::create_dir_all(&deepest).unwrap();
        tiptoe.back_up(&source, &[]);
        tiptoe.restore(&target).text();
        assert_same_tree(&source, &target);

        fs::create_dir(deepest.join("dd")).unwrap();
        tiptoe.backup(&source).outcome().fails(1, &[cause]);
    }
}

#[test]
fn what_cannot_be_read_or_written_is_an_error_and_never_a_skip() {
    let scratch = Scratch::default();
    let source = scratch.dir_with_noise("source", 1 << 20);
    let tiptoe = Tiptoe::new(scratch.path("repo")).as_owner();

    let on_full_disk = ["strace", "-f", "-o/dev/null", "--inject=pwrite64:error=ENOSPC"];
    let outcome = Tiptoe::new(scratch.path("full")).under(&on_full_disk, &["backup"]).arg(&source).outcome();
    outcome.fails(1, &["No space left", "free some"]);

    hand_to_owner(&source);
    fs::set_permissions(source.join("noise"), fs::Permissions::from_mode(0o000)).unwrap();
    tiptoe.backup(&source).outcome().fails(1, &["noise: Permission denied", "the directory's owner"]);
    assert_eq!(tiptoe.list().len(), 0);
    assert_eq!(Tiptoe::new(scratch.path("full")).list().len(), 0);

    Tiptoe::new("backups/orders").backup(&source).outcome().fails(1, &["s3://bucket/prefix"]);
}

#[test]
fn settings_that_are_rewritten_during_a_backup_come_back_whole() {
    let scratch = Scratch::default();
    let server = Server::create(18, &scratch.path("data"), &[]);
    let tiptoe = Tiptoe::new(scratch.path("repo"));

    let mut backup = tiptoe.login(&server).backup(&server.dir).arg("--max-read-rate=10MiB").start();
    let mut length = 0;
    while backup.is_alive() {
        length += 1;
        server.sql(&format!("ALTER SYSTEM SET archive_command = '{}'", "x".repeat(length)));
    }
    backup.finish().ok();

    tiptoe.restore(&scratch.path("copy")).arg("--bare").text();
    assert!(fs::read_to_string(scratch.path("copy/postgresql.auto.conf")).unwrap().ends_with("x'\n"));
}

#[test]
fn completions_complete() {
    let scratch = Scratch::default();
    let script = |shell| Tiptoe::new("/unused").command(&["completions", shell]).text();

    fs::write(scratch.path("script"), script("bash")).unwrap();
    let press_tab = r#". "$0"; COMP_WORDS=(tiptoe restore --target-t) COMP_CWORD=2; _tiptoe tiptoe --target-t restore; echo "$COMPREPLY""#;
    assert_eq!(Command::new("bash").args(["-c", press_tab]).arg(scratch.path("script")).text(), "--target-time");

    assert!(script("zsh").starts_with("#compdef tiptoe"));
    assert!(script("fish").contains("-l target-time"));
}
