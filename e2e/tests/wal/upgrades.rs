//! After `pg_upgrade` the database has another system identifier, and "latest" follows it once someone has said so.

use std::fs;

use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::beneath;
use tiptoe_e2e::postgres::{Server, bin};

use crate::{ROWS, Site, insert, now};

fn system_id(server: &Server) -> String {
    server.sql("SELECT system_identifier FROM pg_control_system()")
}

/// Stops the primary, runs `pg_upgrade` to PostgreSQL 18, and starts the new cluster.
fn upgrade(site: &Site) -> Server {
    let old = &site.primary;
    let new = Server::on(18, &site.scratch.path("upgraded"));
    old.set_hba("local all postgres trust\nhost postgres tiptoe 127.0.0.1/32 scram-sha-256");
    old.stop();
    let settings = ["--data-checksums", "--locale=C", "--username=postgres", "--wal-segsize=1"];
    new.tool("initdb").arg("--no-sync").args(settings).text();

    let mut command = new.tool("pg_upgrade");
    command.current_dir(site.scratch.path("")).env_remove("PGHOST").args(["--no-sync", "-b"]).arg(bin(old.major));
    command.args(["-p", &old.port.to_string(), "-P", &new.port.to_string(), "--socketdir=/tmp"]);
    command.arg("-d").arg(&old.dir).arg("-D").arg(&new.dir).text();

    fs::copy(old.dir.join("pg_hba.conf"), new.dir.join("pg_hba.conf")).unwrap();
    new.configure("fsync = off\nunix_socket_directories = ''");
    new.start();
    new.sql("GRANT EXECUTE ON FUNCTION pg_backup_start, pg_backup_stop TO tiptoe");
    new
}

#[test]
fn every_command_follows_the_acknowledged_successor_and_the_old_cluster_expires() {
    let site = Site::new(17);
    let old_id = system_id(&site.primary);
    let mut shipper = site.start_shipping();
    site.ship_words(&mut shipper, &["old"]);
    let before_upgrade = now(&site.primary);
    shipper.stop();
    let new = upgrade(&site);
    let back_up =
        |id: &str, arguments: &[&str]| site.tiptoe.login(&new).back_up(&new.dir, &[&["--id", id], arguments].concat());

    // Unacknowledged, it could be an empty database on a replaced disk.
    back_up("unacknowledged", &["--keep-last=1"]);
    site.assert_refused(&["--if-empty"], 1, &["several clusters", "--expect-cluster"]);

    let acknowledged = ["--expect-cluster", &system_id(&new)];
    back_up("beside", &[&acknowledged[..], &["--beside-cluster", &old_id, "--keep-last=1"]].concat());
    assert_eq!(site.tiptoe.ids(), ["base", "beside"]);

    assert_eq!(back_up("acknowledged", &acknowledged)["replaces"][0], old_id);
    insert(&new, "new");
    back_up("later", &[]);
    assert_eq!(site.tiptoe.show()["id"], "later");

    let dir = site.new_dir();
    site.tiptoe.restore(&dir).arg("--if-empty").text();
    assert_eq!(Server::judge(18, &dir).sql(ROWS), "old,new");
    assert_eq!(site.rows_at(&["--target-time", &before_upgrade]), "old");

    back_up("pruning", &["--keep-last=2"]);
    assert_eq!(site.tiptoe.ids(), ["later", "pruning"]);
    let left = format!("{:?}", beneath(&site.scratch.path("repo")));
    assert!(!left.contains(&old_id), "{left}");
}

/// Backs up with `--expect-cluster` for each of the two system identifiers.
fn back_up_expecting(site: &Site, server: &Server, id: &str, expected: [&str; 2]) {
    let arguments = ["--id", id, "--expect-cluster", expected[0], "--expect-cluster", expected[1]];
    site.tiptoe.login(server).back_up(&server.dir, &arguments);
}

#[test]
fn a_replaced_cluster_that_is_backed_up_again_lives_on() {
    let site = Site::new(18);
    let other = Server::create(18, &site.scratch.path("other"), &[]);
    let own_id = system_id(&site.primary);
    let other_id = system_id(&other);

    site.back_up(&site.primary, "base");
    back_up_expecting(&site, &other, "replacement", [&own_id, &other_id]);
    assert_eq!(site.tiptoe.show()["id"], "replacement");

    site.back_up(&site.primary, "alive");
    site.assert_refused(&[], 1, &["several clusters"]);
    site.tiptoe.command(&["prune", "--keep-last=1"]).text();
    assert_eq!(site.tiptoe.ids(), ["replacement", "alive"]);

    back_up_expecting(&site, &site.primary, "rolled-back", [&other_id, &own_id]);
    assert_eq!(site.tiptoe.show()["id"], "rolled-back");
}
