//! `wal push` and `wal fetch` keep PostgreSQL's contracts.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;

use rustix::process::Signal;
use tiptoe_e2e::command::{Run, free_port};
use tiptoe_e2e::files::{beneath, overwrite};
use tiptoe_e2e::http::{self, Gate, Reply, Request};
use tiptoe_e2e::minio::Minio;
use tiptoe_e2e::postgres::{Server, as_owner};
use tiptoe_e2e::setting;
use tiptoe_e2e::tiptoe::Tiptoe;

use crate::{ROWS, Site, insert, now};

/// Ends the current segment, and waits until `archive_command` has taken it.
fn archive_all(server: &Server) {
    let last = server.sql("SELECT pg_walfile_name(pg_switch_wal() - 1)");
    server.wait_for(&format!("count(*) = 1 FROM pg_ls_archive_statusdir() WHERE name = '{last}.done'"));
}

#[test]
fn postgresql_archives_and_recovers_through_them() {
    let site = Site::new(18);
    let primary = &site.primary;
    let repository = site.scratch.path("repo");
    as_owner("mkdir").arg(&repository).text();
    let wal = format!("{} --repo {} wal", setting("TIPTOE_BIN").join("tiptoe").display(), repository.display());
    primary.configure(&format!("archive_mode = on\narchive_command = '{wal} push %p'\nwal_keep_size = 100MB"));
    primary.restart();
    site.back_up(primary, "base");

    let successor = primary.standby(&site.scratch.path("successor"));
    let copy = Server::on(18, &site.scratch.path("copy"));
    primary.tool("pg_basebackup").args(["--checkpoint=fast", "--wal-method=none", "--pgdata"]).arg(&copy.dir).text();

    insert(primary, "first");
    let time = now(primary);
    insert(primary, "second");
    for _ in 0..3 {
        primary.recycle_wal();
    }
    archive_all(primary);
    insert(primary, "tail");
    successor.wait_for("count(*) = 3 FROM t");

    // The primary dies with a row in a segment that it never archived, and the standby takes over.
    primary.tool("pg_ctl").args(["stop", "--mode=immediate"]).text();
    successor.sql("SELECT pg_promote()");
    insert(&successor, "promoted");
    archive_all(&successor);
    assert_eq!(successor.sql("SELECT failed_count FROM pg_stat_archiver"), "0");

    // A restored copy adds nothing to its source's archive.
    let restored = site.restore(&["--target-time", &time]).server;
    let archived = site.pieces();
    restored.recycle_wal();
    assert_eq!(restored.sql(ROWS), "first");
    assert_eq!(restored.sql("SHOW archive_mode"), "off");
    assert_eq!(site.pieces(), archived);
    assert_eq!(site.rows_at(&[]), "first,second,tail,promoted");

    // pg_basebackup's copy recovers through `wal fetch`, and notes before each call what has been fetched ahead.
    let prefetched = site.scratch.path("prefetched");
    let note = format!("ls pg_wal/tiptoe-prefetch >>{} 2>/dev/null", prefetched.display());
    copy.configure(&format!("archive_mode = off\nrestore_command = '{note}; {wal} fetch %f %p'"));
    fs::write(copy.dir.join("recovery.signal"), "").unwrap();
    copy.start();
    copy.wait_for("NOT pg_is_in_recovery()");
    assert_eq!(copy.sql(ROWS), "first,second,tail,promoted");
    assert!(fs::read_to_string(prefetched).unwrap().lines().count() > 7);
    assert!(!copy.dir.join("pg_wal/tiptoe-prefetch").exists());
}

#[test]
fn a_shipped_tail_never_replaces_a_longer_segment() {
    let site = Site::new(18);
    let primary = &site.primary;
    let mut shipper = site.start_shipping();
    insert(primary, "shipped");
    shipper.catch_up(primary);
    shipper.stop();
    insert(primary, "only here");
    let name = primary.sql("SELECT pg_walfile_name(pg_current_wal_lsn())");

    let fetch = |to: PathBuf| site.tiptoe.command(&["wal", "fetch", &name]).arg(to).current_dir(&primary.dir).outcome();
    fetch(primary.dir.join("pg_wal/RECOVERYXLOG")).fails(1, &[]);
    fetch(site.scratch.path("RECOVERYXLOG")).ok();
}

#[test]
fn the_tail_that_a_promotion_leaves_under_its_plain_name_does_not_block_the_archiver() {
    let site = Site::new(18);
    let standby = site.primary.standby(&site.scratch.path("standby"));
    insert(&site.primary, "word");
    standby.wait_for("count(*) = 1 FROM t");

    let name = site.primary.sql("SELECT pg_walfile_name(pg_current_wal_lsn())");
    let push = || site.tiptoe.command(&["wal", "push"]).arg(standby.dir.join("pg_wal").join(&name)).outcome();
    push().fails(1, &["cannot archive"]);

    standby.sql("ALTER SYSTEM SET wal_keep_size = '1GB'; SELECT pg_reload_conf(); SELECT pg_promote()");
    push().ok();
    assert_eq!(site.pieces().len(), 1);
}

/// A whole segment, copied out of `pg_wal`.
struct Segment {
    name: String,
    file: PathBuf,
}

fn copy_a_segment(site: &Site) -> Segment {
    // After a switch, the segment starts with a record of its own.
    site.primary.sql("SELECT pg_switch_wal()");
    insert(&site.primary, "word");
    let name = site.primary.sql("SELECT pg_walfile_name(pg_switch_wal() - 1)");
    let file = site.scratch.path(&name);
    fs::copy(site.primary.dir.join("pg_wal").join(&name), &file).unwrap();
    Segment { name, file }
}

#[test]
fn the_same_wal_may_be_pushed_again_and_other_wal_may_not() {
    let site = Site::new(15);
    let Segment { name, file } = copy_a_segment(&site);
    let push = |file: &PathBuf| site.tiptoe.command(&["wal", "push"]).arg(file).outcome();
    push(&file).ok();
    push(&file).ok();
    assert_eq!(site.pieces().len(), 1);

    let whole = fs::read(&file).unwrap();
    let fetched = site.scratch.path("fetched");
    overwrite(&file, (1 << 20) - 5, b"other");
    push(&file).fails(1, &["holds other WAL"]);
    overwrite(&file, 60, b"rot");
    push(&file).fails(1, &["cannot archive", &name]);
    site.tiptoe.command(&["wal", "fetch", &name]).arg(&fetched).text();
    assert!(fs::read(&fetched).unwrap() == whole);

    let text_files = [("00000002.history", "1\t0/3000000\tone\n"), ("000000010000000000000002.00000028.backup", "one")];
    for (name, text) in text_files {
        let file = site.scratch.path(name);
        fs::write(&file, text).unwrap();
        push(&file).ok();
        push(&file).ok();

        fs::write(&file, text.replace("one", "two")).unwrap();
        push(&file).fails(1, &["holds other WAL"]);
        fs::remove_file(file).unwrap();

        site.tiptoe.command(&["wal", "fetch", name]).arg(&fetched).text();
        assert_eq!(fs::read_to_string(&fetched).unwrap(), text);
    }
}

/// Says that each piece of WAL was stored, and stores none. All else goes to the store on `port`.
fn forget_pieces(request: &Request, port: u16) -> Reply {
    if request.is("PUT", ".wal") { Reply::new(200, "", "") } else { Reply::Bytes(request.forward(port)) }
}

#[test]
fn only_a_definite_absence_exits_with_one_and_no_file_is_ever_partial() {
    let site = Site::new(18);
    let minio = Minio::start(None);
    let tiptoe = Tiptoe::on_s3(&minio.endpoint, "backups");
    let Segment { name, file } = copy_a_segment(&site);

    let port = minio.port;
    let forgetful = http::serve(move |request| forget_pieces(request, port));
    let push = |tiptoe: &Tiptoe| tiptoe.command(&["wal", "push", "--s3-attempts=2"]).arg(&file).outcome();
    push(&tiptoe.env("AWS_ENDPOINT_URL", forgetful)).fails(75, &["does not hold it whole"]);
    push(&tiptoe).ok();

    let dir = site.scratch.path("fetched");
    fs::create_dir(&dir).unwrap();
    let fetch = |tiptoe: &Tiptoe, name: &str| {
        let mut command = tiptoe.env("TIPTOE_S3_ATTEMPTS", "1").command(&["wal", "fetch", name]);
        command.arg(dir.join("RECOVERYXLOG")).current_dir(&site.primary.dir);
        command
    };

    // PostgreSQL takes exit code 1 for the end of the archive, and aborts recovery on 126.
    for absent in ["0000000100000000000000FF", "00000002.history"] {
        fetch(&tiptoe, absent).outcome().fails(1, &[]);
    }
    fetch(&tiptoe, "000000010000000000000001").outcome().fails(126, &["WAL is missing", "goes on after it"]);
    for (variable, value, cause) in [
        ("AWS_ENDPOINT_URL", format!("http://127.0.0.1:{}", free_port()), "cannot read"),
        ("AWS_SECRET_ACCESS_KEY", "wrong".into(), "check the keys"),
        ("TIPTOE_REPO", "s3://backups/typo".into(), "there is no repository"),
        ("TIPTOE_S3_TIMEOUT", "soon".into(), "invalid value"),
    ] {
        fetch(&tiptoe.env(variable, value), &name).outcome().fails(126, &[cause]);
    }

    let gate = Gate::new(minio.port, |request| request.is("GET", ".wal"));
    let mut stalled = fetch(&tiptoe.env("AWS_ENDPOINT_URL", &gate.url), &name).start();
    gate.wait_until_reached();
    stalled.signal(Signal::TERM);
    assert_eq!(stalled.child().wait().unwrap().signal(), Some(15));
    assert!(!dir.join("RECOVERYXLOG").exists());
    assert!(dir.join("RECOVERYXLOG.tiptoe").exists());
    fetch(&tiptoe, &name).text();
    assert_eq!(beneath(&dir), [dir.join("RECOVERYXLOG")]);
}
