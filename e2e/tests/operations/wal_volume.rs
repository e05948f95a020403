//! A store that hangs never fills the database's disk. It is in this suite since it needs root, for a mount.

use std::path::Path;
use std::process::Command;

use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::Scratch;
use tiptoe_e2e::http::{self, Reply};
use tiptoe_e2e::minio::Minio;
use tiptoe_e2e::postgres::Server;
use tiptoe_e2e::tiptoe::Tiptoe;
use tiptoe_e2e::wait;

struct SmallVolume<'a>(&'a Path);

impl Drop for SmallVolume<'_> {
    fn drop(&mut self) {
        Command::new("umount").arg("--lazy").arg(self.0).outcome();
    }
}

#[test]
fn the_backup_lets_go_of_wal_before_the_volume_fills() {
    let (scratch, minio) = (Scratch::default(), Minio::start(None));
    let mount_point = scratch.path("volume");
    Command::new("mount").args(["--mkdir", "-t", "tmpfs", "-o", "size=100m", "tmpfs"]).arg(&mount_point).text();
    let _volume = SmallVolume(&mount_point);
    let server = Server::create(
        18,
        &scratch.path("data"),
        &["--wal-segsize=1", &format!("--waldir={}/wal", mount_point.display())],
    );
    server.configure("max_wal_size = 8MB\nmin_wal_size = 2MB");
    server.restart();

    let port = minio.port;
    let hanging =
        http::serve(
            move |request| if request.is("PUT", ".pack") { Reply::Hang } else { Reply::Bytes(request.forward(port)) },
        );
    let tiptoe = Tiptoe::on_s3(&hanging, "backups").login(&server);
    let backup =
        tiptoe.backup(&server.dir).args(["--part-size=5MiB", "--compression=none", "--s3-timeout=600"]).start();
    server.wait_for_copying();
    wait::until("the slot to go", || {
        let write = "SELECT pg_logical_emit_message(true, 'x', repeat('x', 2000000)) IS NULL; SELECT count(*) FROM pg_replication_slots";
        server.sql(write).ends_with('0')
    });
    let outcome = backup.finish().fails(75, &["to protect the database", "give the WAL volume more room"]);
    assert_eq!(outcome.last_json()["reason"], "WalUnavailable");
    assert_eq!(tiptoe.list().len(), 0);
}
