//! Small volumes, which take root to mount: a stalled store never fills the database's, and a restore fits its own.

use std::fs;

use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::{Scratch, SmallVolume};
use tiptoe_e2e::hop::Hop;
use tiptoe_e2e::http::Reply;
use tiptoe_e2e::minio::Minio;
use tiptoe_e2e::postgres::Server;
use tiptoe_e2e::shipper::Shipper;
use tiptoe_e2e::tiptoe::Tiptoe;

/// Writes at about 10 MiB/s, on one connection that fails if the server goes down.
fn write_wal(server: &Server, mebibytes: u32) {
    let one = "SELECT FROM pg_logical_emit_message(true, 'x', repeat('x', 1 << 20)), pg_sleep(0.09);";
    server.sql(&one.repeat(mebibytes as usize));
}

/// A server on a small volume, and a store behind a hop that can stall it. The fields drop in this order, so the
/// server stops before its volume goes.
struct TightSite {
    server: Server,
    tiptoe: Tiptoe,
    hop: Hop,
    _minio: Minio,
    _volume: SmallVolume,
    _scratch: Scratch,
}

impl TightSite {
    /// The whole data directory is on the volume, and checkpoints are spread as by default.
    fn new(volume_mebibytes: u64, max_wal_size: &str) -> Self {
        let scratch = Scratch::default();
        let minio = Minio::start(None);
        let volume = SmallVolume::mount(&scratch.path("volume"), volume_mebibytes);
        let server = Server::create(18, &scratch.path("volume/data"), &[]);
        server.configure(&format!("max_wal_size = {max_wal_size}\ncheckpoint_completion_target = 0.9"));
        server.restart();

        let hop = Hop::to(minio.port);
        let tiptoe = Tiptoe::on_s3(&hop.url, "backups").login(&server);
        Self { server, tiptoe, hop, _minio: minio, _volume: volume, _scratch: scratch }
    }

    /// Writes that much WAL, and asserts that the volume never filled and that tiptoe gave up its slot. The updates
    /// leave dirty pages, which make each checkpoint take its time.
    fn write_through_a_stall(&self, mebibytes: u32) {
        self.server.sql("CREATE TABLE t AS SELECT generate_series(1, 20000) AS n");
        for _ in 0..mebibytes / 20 {
            self.server.sql("UPDATE t SET n = n + 1 WHERE n % 50 = 0");
            write_wal(&self.server, 20);
        }

        assert!(!fs::read_to_string(self.server.log()).unwrap().contains("No space left"));
        assert_eq!(self.server.sql("SELECT count(*) FROM pg_replication_slots"), "0");
    }
}

#[test]
fn a_backup_lets_go_of_wal_in_time_for_the_next_checkpoint() {
    let site = TightSite::new(640, "256MB");
    site.hop.interfere(|request| request.is("PUT", ".pack").then_some(Reply::Hang));
    let arguments = ["--part-size=5MiB", "--compression=none", "--s3-timeout=600"];
    let backup = site.tiptoe.backup(&site.server.dir).args(arguments).start();
    site.server.wait_for_copying();

    site.write_through_a_stall(720);

    let outcome = backup.finish().fails(75, &["to protect the database", "give the WAL volume more room"]);
    assert_eq!(outcome.last_json()["reason"], "WalUnavailable");
    assert_eq!(site.tiptoe.list().len(), 0);
}

#[test]
fn so_does_a_shipper_although_it_loses_nothing_on_that_volume_while_the_store_works() {
    let site = TightSite::new(256, "128MB");
    let mut shipper = Shipper::start(&site.tiptoe, &site.server, &["--max-delay=10s"]);

    let backup = site.tiptoe.backup(&site.server.dir).start();
    write_wal(&site.server, 160);
    backup.finish().ok();
    assert_eq!(shipper.catch_up(&site.server)["gaps"], 0);

    site.hop.interfere(|_| Some(Reply::Hang));
    site.write_through_a_stall(400);
    shipper.wait_for("it to say so", |status| status["holdsWal"] == false);
}

#[test]
fn more_wal_than_the_volume_holds_is_fetched_as_recovery_goes() {
    let scratch = Scratch::default();
    let server = Server::create(18, &scratch.path("data"), &[]);
    let tiptoe = Tiptoe::new(scratch.path("repo")).as_owner();

    let mut shipper = Shipper::start(&tiptoe, &server, &[]);
    tiptoe.login(&server).back_up(&server.dir, &[]);
    server.sql(&"SELECT FROM pg_logical_emit_message(true, 'x', repeat('x', 20 << 20));".repeat(20));
    server.sql("CREATE TABLE t AS SELECT 7");
    shipper.catch_up(&server);

    let _volume = SmallVolume::mount(&scratch.path("volume"), 200);
    let dir = scratch.path("volume/data");
    for arguments in [&["--dry-run"][..], &[]] {
        tiptoe.restore(&dir).args(arguments).outcome().fails(1, &["of that is the WAL to replay", "--fetch-wal"]);
    }
    assert!(!dir.exists());

    tiptoe.restore(&dir).arg("--fetch-wal").text();
    assert_eq!(Server::judge(18, &dir).sql("TABLE t"), "7");
}
