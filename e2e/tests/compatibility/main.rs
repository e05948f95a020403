//! A repository in format 1 stays readable and writable by the first release, whatever this one has done in it.

use std::fs;
use std::os::unix::fs::symlink;

use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::{Scratch, beneath};
use tiptoe_e2e::postgres::Server;
use tiptoe_e2e::shipper::Shipper;
use tiptoe_e2e::tiptoe::Tiptoe;

/// Commits three rows, and has each stored before the next, so that they are in pieces of their own.
fn commit_three(server: &Server, shipper: &mut Shipper) {
    for _ in 0..3 {
        server.sql("INSERT INTO t DEFAULT VALUES");
        shipper.catch_up(server);
    }
}

#[test]
fn the_two_releases_take_turns_in_one_repository() {
    for is_encrypted in [false, true] {
        let scratch = Scratch::default();
        let server = Server::create(18, &scratch.path("data"), &["--wal-segsize=1"]);
        let mut this = Tiptoe::new(scratch.path("repo"));
        let hba = server.dir.join("pg_hba.conf");
        if is_encrypted {
            fs::write(scratch.path("key"), "1".repeat(32)).unwrap();
            this = this.env("TIPTOE_KEY_FILE", scratch.path("key"));
        }
        let first = this.as_first_release();
        server.sql("CREATE TABLE t (n serial)");

        first.login(&server).back_up(&server.dir, &["--id=by-first"]);
        let mut shipper = Shipper::start(&first, &server, &[]);
        commit_three(&server, &mut shipper);
        shipper.stop();

        // This release merges the first one's pieces, renews the keys, and stores a file from behind a link.
        fs::rename(&hba, scratch.path("hba")).unwrap();
        symlink(scratch.path("hba"), &hba).unwrap();
        let mut shipper = Shipper::start(&this, &server, &[]);
        commit_three(&server, &mut shipper);
        let after_six_rows = server.sql("SELECT clock_timestamp()");
        commit_three(&server, &mut shipper);
        assert_eq!(this.login(&server).back_up(&server.dir, &["--id=by-this", "--keep-last=2"])["type"], "incremental");
        commit_three(&server, &mut shipper);
        shipper.stop();

        // Each segment has a folder, so the first segment is one piece if the second piece lies elsewhere.
        let archive = beneath(&scratch.path("repo/wal"));
        let pieces: Vec<_> = archive.iter().filter(|file| file.extension().unwrap() == "wal").take(2).collect();
        assert_ne!(pieces[0].parent(), pieces[1].parent(), "nothing was merged");

        first.command(&["verify"]).text();
        let by_time = format!("--target-time={after_six_rows}");
        for (target, rows) in [(by_time.as_str(), "6"), ("--backup=by-this", "9"), ("--timeline=1", "12")] {
            first.restore(&scratch.path(rows)).arg(target).text();
            assert_eq!(Server::judge(18, &scratch.path(rows)).sql("SELECT count(*) FROM t"), rows);
        }

        first.login(&server).back_up(&server.dir, &["--id=by-first-again", "--keep-last=2"]);
        this.command(&["verify"]).text();
    }
}

#[test]
fn the_first_release_reads_format_1_from_this_one_and_leaves_format_2_alone() {
    let scratch = Scratch::default();
    let server = Server::create(18, &scratch.path("data"), &[]);
    server.load_pgbench(1);
    let this = Tiptoe::new(scratch.path("repo")).login(&server);
    let first = this.as_first_release();
    let lose_marker = || fs::remove_file(scratch.path("repo/tiptoe.json")).unwrap();
    this.back_up(&server.dir, &["--repository-format=1"]);
    lose_marker();
    this.back_up(&server.dir, &["--type=full"]);
    first.restore_and_judge(18, &scratch.path("by-first")).assert_balanced_with_at_least(0);

    this.command(&["upgrade"]).text();
    this.back_up(&server.dir, &["--type=full", "--id=upgraded"]);
    first.command(&["list"]).outcome().fails(1, &["it has format 2", "upgrade tiptoe"]);
    // Without the marker, the manifest's own format keeps the first release from taking new frames for damage.
    lose_marker();
    let refused = first.restore(&scratch.path("refused")).arg("--backup=upgraded").outcome();
    assert_eq!(refused.last_json()["reason"], "RepositoryUnsupported");
    first.command(&["prune", "--keep-last=1"]).outcome();
    this.restore(&scratch.path("by-this")).arg("--backup=upgraded").text();
    Server::judge(18, &scratch.path("by-this")).assert_balanced_with_at_least(0);
}
