//! What cannot be read is refused by name, and no archive writes outside the target.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::{beneath, overwrite};

use crate::Site;

/// The repository's files that have `text` in their path, in order, leaving out backup history files.
fn find_files(site: &Site, text: &str) -> Vec<PathBuf> {
    let mut files = beneath(&site.scratch.path("repo"));
    files.retain(|file| file.to_str().unwrap().contains(text) && !file.to_str().unwrap().contains(".backup"));
    files.sort();
    files
}

/// Asserts that a restore fails with `words`, and leaves nothing that PostgreSQL would start on.
#[track_caller]
fn assert_refused(site: &Site, words: &[&str]) {
    let dir = site.new_dir();
    site.tiptoe.restore(&dir).outcome().fails(1, words);
    assert!(!dir.join("global/pg_control").exists());
}

#[test]
fn other_codecs_encryption_damage_and_gaps() {
    let site = Site::new("zstd");
    site.back_up();
    for word in ["a", "b"] {
        site.insert(word);
        site.archive_all();
    }

    let part = find_files(&site, "tar_partitions/part_").remove(0);
    let whole = fs::read(&part).unwrap();
    fs::rename(&part, part.with_extension("lzo")).unwrap();
    assert_refused(&site, &["compressed with lzo"]);

    fs::rename(part.with_extension("lzo"), &part).unwrap();
    overwrite(&part, 0, &[0xC1, 0xC0, 0x4C, 0x03]);
    assert_refused(&site, &["encrypted with OpenPGP"]);

    fs::write(&part, &whole[..whole.len() / 2]).unwrap();
    assert_refused(&site, &["cannot be decoded"]);
    site.tiptoe.command(&["verify"]).outcome().fails(1, &["would not restore", "base_"]);

    fs::remove_file(&part).unwrap();
    site.tiptoe.command(&["verify", "--quick"]).outcome().fails(1, &["is missing"]);
    fs::write(&part, whole).unwrap();

    let segments = find_files(&site, "wal_005/");
    fs::remove_file(&segments[segments.len() - 2]).unwrap();
    assert_refused(&site, &["WAL is missing at", "--target-lsn"]);
}

#[test]
fn no_entry_leads_outside() {
    let site = Site::new("lz4");
    let name = site.back_up();
    let archive = site.scratch.path(&format!("repo/basebackups_005/{name}/tar_partitions/part_999.tar"));
    let outside = site.scratch.path("outside");
    let making = site.scratch.path("making");
    fs::create_dir(&outside).unwrap();
    fs::create_dir(&making).unwrap();
    fs::write(making.join("file"), "planted").unwrap();
    symlink(&outside, making.join("link")).unwrap();

    // This adds an archive to the backup, with the link and then the file under another name, and restores.
    let plant = |as_name: &str| {
        let rename = format!("--transform=s|^file$|{as_name}|");
        Command::new("tar").args(["-cPf"]).arg(&archive).args([&rename, "link", "file"]).current_dir(&making).text();
        site.tiptoe.restore(&site.new_dir()).outcome()
    };

    plant("../outside/file").fails(1, &["leads outside"]);
    plant("link/file").ok();
    plant(outside.join("file").to_str().unwrap()).ok();
    assert_eq!(fs::read_dir(outside).unwrap().count(), 0);
}
