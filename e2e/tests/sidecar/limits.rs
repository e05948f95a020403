//! A restore fits the limit on open files, and a prune that dies takes no backup with it.

use std::fs;

use rustix::process::Signal;
use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::{Scratch, assert_same_tree, noise};
use tiptoe_e2e::http::Gate;
use tiptoe_e2e::minio::Minio;
use tiptoe_e2e::tiptoe::Tiptoe;

#[test]
fn many_files_and_downloads_under_a_low_hard_limit() {
    let scratch = Scratch::default();
    let minio = Minio::start(None);
    let source = scratch.dir_with_noise("source", 10);
    let tiptoe = Tiptoe::on_s3(&minio.endpoint, "backups");
    for number in 0..4000 {
        fs::write(source.join(number.to_string()), noise(number, 8192)).unwrap();
    }
    tiptoe.back_up(&source, &[]);

    for (limit, arguments) in [("1024", &[][..]), ("1024", &["--delta"]), ("100", &[])] {
        let target = scratch.path(limit);
        let mut restore =
            tiptoe.under(&["/usr/bin/prlimit", &format!("--nofile={limit}")], &["restore", "--downloads=48"]);
        restore.args(arguments).arg(&target).text();
        assert_same_tree(&source, &target);
    }
}

#[test]
fn a_backup_is_reported_even_if_its_prune_is_ended_or_killed() {
    let scratch = Scratch::default();
    let minio = Minio::start(None);
    let source = scratch.dir_with_noise("source", 10);
    let result = scratch.path("result");

    for (id, signal, code) in [("ended", Signal::TERM, Some(0)), ("killed", Signal::KILL, None)] {
        // A prune begins by taking this lease, so the backup is stored by the time that the gate is reached.
        let gate = Gate::new(minio.port, |request| request.is("PUT", "leases/delete"));
        let mut backup = Tiptoe::on_s3(&gate.url, "backups").backup(&source);
        let mut backup = backup.args(["--id", id, "--keep-last=1", "--result-file"]).arg(&result).start();
        gate.wait_until_reached();
        backup.signal(signal);

        let outcome = backup.finish();
        assert_eq!(outcome.code, code);
        let had_time_to_warn = code.is_some();
        assert_eq!(outcome.stdout.contains("PruneFailed"), had_time_to_warn);
        assert!(fs::read_to_string(&result).unwrap().starts_with(&format!(r#"{{"event":"backup","id":"{id}""#)));
    }
}
