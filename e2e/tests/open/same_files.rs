//! Through the mount, every file is what a plain restore writes.

use std::fs;
use std::process::Command;

use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::{Scratch, assert_same_tree, noise, overwrite};
use tiptoe_e2e::mount::Mounted;
use tiptoe_e2e::tiptoe::Tiptoe;

use crate::Site;

#[test]
fn a_cluster_on_a_chain_with_a_tablespace_and_wal() {
    let (mut site, _hop, _minio) = Site::on_s3(18);
    site.encrypt();
    site.add_tablespace("space");
    site.sql("CREATE TABLE e TABLESPACE space AS SELECT * FROM t");
    site.primary.load_pgbench(1);
    let mut shipper = site.start_shipping();
    for id in ["second", "third"] {
        let _load = site.primary.write_load();
        site.sql("DELETE FROM e WHERE n > (SELECT max(n) / 2 FROM e); VACUUM e");
        site.back_up(id);
    }
    shipper.catch_up(&site.primary);
    shipper.stop();

    let restored = site.scratch.path("restored");
    site.tiptoe.restore(&restored).arg("--tablespaces-under").arg(restored.join("tiptoe-tablespaces")).text();
    fs::remove_file(restored.join("backup_manifest")).unwrap();
    let settings = restored.join("pg_wal/tiptoe.conf");
    fs::write(&settings, fs::read_to_string(&settings).unwrap() + "recovery_prefetch = off\n").unwrap();
    let mount_point = site.scratch.path("mounted");
    let mounted = Mounted::start(&site.tiptoe, &mount_point, &site.work(), &[]);
    // This follows each tablespace's link too.
    Command::new("diff").arg("-r").args([&restored, &mount_point]).text();
    let link = fs::read_dir(mount_point.join("pg_tblspc")).unwrap().next().unwrap().unwrap().path();
    assert!(link.read_link().unwrap().starts_with(&mount_point));
    mounted.stop();
    site.assert_nothing_is_left();
}

#[test]
fn plain_files_with_their_modes_owners_and_times() {
    let scratch = Scratch::default();
    let source = scratch.dir_with_noise("source", 5_000_001);
    let script = "mkdir -p 'a b/c' && head -c 300000 noise >'a b/c/d' && cp noise read-only && chmod 444 read-only && \
                  ln -s noise link && : >empty && echo small >small && chown 12:34 noise";
    Command::new("sh").args(["-c", script]).current_dir(&source).text();
    let tiptoe = Tiptoe::new(scratch.path("repo"));
    tiptoe.back_up(&source, &[]);
    for offset in (0..4_000_000).step_by(100_000) {
        overwrite(&source.join("noise"), offset, &noise(offset, 10));
    }
    tiptoe.back_up(&source, &[]);

    let _mounted = Mounted::start(&tiptoe, &scratch.path("mounted"), &scratch.path("work"), &[]);
    assert_same_tree(&source, &scratch.path("mounted"));
}
