//! wal-g's settings and commands keep their meaning.

use std::fs;

use serde_json::Value;
use tiptoe_e2e::command::{Outcome, Run};
use tiptoe_e2e::files::Scratch;
use tiptoe_e2e::postgres::Server;
use tiptoe_e2e::setting;
use tiptoe_e2e::tiptoe::Tiptoe;

use crate::{ROWS, Site, start};

/// Runs `plan` with `text` as its env file, and with one setting of wal-g's in the environment too.
fn plan_with_env_file(tiptoe: &Tiptoe, scratch: &Scratch, text: &str) -> Outcome {
    fs::write(scratch.path("env"), text).unwrap();
    let mut command = tiptoe.command(&["plan", "--json", "--instance-type=i8ge.48xlarge", "--env-file"]);
    command.arg(scratch.path("env")).env("WALG_UPLOAD_DISK_CONCURRENCY", "7").outcome()
}

#[test]
fn the_tuned_settings_go_out_and_come_back_in() {
    let scratch = Scratch::default();
    let tiptoe = Tiptoe::new("unused");
    let tuned = tiptoe.command(&["plan", "--format=walg-env", "--instance-type=i8ge.12xlarge"]).text();
    let values: Vec<_> = tuned.lines().map(|line| line.split_once('=').unwrap().1).collect();
    assert_eq!(values, ["lz4", "48", "4", "2", "67108864", "48", "true", "1024"]);

    let plan = |text: &str| plan_with_env_file(&tiptoe, &scratch, text);

    // The file is as an editor on Windows would save it, with a byte order mark and CRLF.
    let outcome = plan(&format!("\u{feff}{tuned}\nexport WALG_ONE=1\nWALG_TWO='a b'").replace('\n', "\r\n")).ok();
    let figures = outcome.last_json();
    assert_eq!(figures["readers"], 7);
    assert_eq!(figures["uploaders"], 6);
    assert_eq!(figures["readSizeBytes"], 4 << 20);
    assert_eq!(figures["partSizeBytes"], 64 << 20);
    assert_eq!(outcome.stderr.trim(), "warning: tiptoe ignores these settings of wal-g's: WALG_ONE, WALG_TWO");

    assert_eq!(plan("WALG_DIRECT_IO=false").ok().last_json()["ioMode"], "buffered");
    for name in [
        "WALG_LIBSODIUM_KEY",
        "WALG_PGP_KEY_PATH",
        "WALG_S3_SSE_C",
        "S3_SSE_C",
        "S3_ENDPOINT_SOURCE",
        "WALG_UPLOAD_QUEUE",
    ] {
        let outcome = plan(&format!("{name}=hunter2"));
        assert_eq!(outcome.code, Some(1));
        assert!(outcome.stderr.contains(name));
        assert!(!outcome.stderr.contains("hunter2"));
    }
}

/// A letter for each backup after the first, which wal-rus took: `f` for a full one, and `i` for an incremental.
fn backup_types(site: &Site) -> String {
    site.tiptoe.list()[1..].iter().map(|backup| &backup["type"].as_str().unwrap()[..1]).collect()
}

#[test]
fn scripts_work_unchanged() {
    let site = Site::new("zstd");
    let primary = &site.primary;
    let env_file = site.scratch.path("wal-g.env");
    let old = site.back_up();
    let walg = format!("{} --config {}", setting("TIPTOE_BIN").join("tiptoe").display(), env_file.display());
    site.insert("archived by wal-g");
    site.archive_all();

    primary.configure(&format!("archive_command = '{walg} wal-push %p'"));
    primary.sql("SELECT pg_reload_conf()");
    site.insert("pushed");
    site.archive_all();

    let run = |arguments: &[&str]| {
        let mut command = site.tiptoe.login(primary).without(&["TIPTOE_REPO"]).command(arguments);
        command.arg("--config").arg(&env_file).current_dir(&primary.dir).outcome()
    };
    for _ in 0..5 {
        run(&["backup-push", primary.dir.to_str().unwrap()]).ok();
    }
    site.insert("last");
    site.archive_all();
    assert_eq!(backup_types(&site), "fiifi");

    let listed = run(&["backup-list"]).ok().stdout;
    let cells: Vec<Vec<_>> = listed.lines().map(|line| line.split_whitespace().collect()).collect();
    assert_eq!(cells[0], ["backup_name", "modified", "wal_file_name", "storage_name"]);
    assert_eq!(cells.len(), 7);
    assert_eq!(cells[1][0], old);
    assert_eq!(cells[1][2], &old["base_".len()..]);

    let detailed: Value = serde_json::from_str(&run(&["backup-list", "--json", "--detail"]).ok().stdout).unwrap();
    assert!(detailed[5]["time"].is_string());
    assert!(detailed[5]["finish_lsn"].as_u64().unwrap() > detailed[0]["finish_lsn"].as_u64().unwrap());

    for name in [&old, "LATEST"] {
        let copy = Server::on(18, &site.new_dir());
        run(&["backup-fetch", copy.dir.to_str().unwrap(), name]).ok();
        assert!(!copy.dir.join("recovery.signal").exists());
        copy.configure(&format!("archive_mode = off\nrestore_command = '{walg} wal-fetch %f %p'"));
        fs::write(copy.dir.join("recovery.signal"), "").unwrap();
        assert_eq!(start(copy).sql(ROWS), "archived by wal-g,pushed,last");
    }
    run(&["wal-fetch", "0000000100000000000000FF", site.new_dir().to_str().unwrap()]).fails(74, &[]);
    run(&["backup-fetch", site.new_dir().to_str().unwrap(), "base_absent"]).fails(1, &["base_absent"]);

    let [_, _, second, third, .., last] = &site.tiptoe.ids()[..] else { panic!("there are six backups") };
    for (arguments, left) in [
        ("retain 1", "fiifi"),
        ("retain FIND_FULL 3 --confirm", "fiifi"),
        ("garbage --confirm", "fiifi"),
        (&format!("before FIND_FULL {last}"), "fiifi"),
        (&format!("before FIND_FULL {third} --confirm"), "fiifi"),
        (&format!("before FIND_FULL {old} --confirm"), "fiifi"),
        ("before 2999-01-01T00:00:00Z --confirm", "fiifi"),
        (&format!("before {second} --confirm"), "iifi"),
        (&format!("before FIND_FULL {last} --confirm"), "fi"),
        ("retain FULL 1 --confirm", "fi"),
    ] {
        run(&format!("delete {arguments}").split(' ').collect::<Vec<_>>()).ok();
        assert_eq!(backup_types(&site), left, "{arguments}");
    }
    run(&["delete", "before", "base_absent", "--confirm"]).fails(1, &["base_absent is neither a backup nor a time"]);
    run(&["delete", "everything", "--confirm"]).fails(2, &["no `delete everything`"]);
}
