//! Each architecture restores what the other wrote. The arm64 sidecar runs under emulation.

use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::{Scratch, overwrite};
use tiptoe_e2e::postgres::Server;
use tiptoe_e2e::shipper::Shipper;
use tiptoe_e2e::tiptoe::Tiptoe;

#[test]
fn an_encrypted_chain_with_its_wal_goes_both_ways() {
    for arm64_writes in [true, false] {
        let scratch = Scratch::default();
        let server = Server::create(18, &scratch.path("data"), &["--wal-segsize=1"]);
        std::fs::write(scratch.path("key"), "a key that is long enough").unwrap();
        let native = Tiptoe::new(scratch.path("repo")).env("TIPTOE_KEY_FILE", scratch.path("key")).login(&server);
        let writer = if arm64_writes { native.on_arm64() } else { native.clone() };
        let reader = if arm64_writes { native } else { native.on_arm64() };

        writer.back_up(&server.dir, &[]);
        server.sql("CREATE TABLE t AS SELECT generate_series(1, 10000) AS n");
        writer.back_up(&server.dir, &["--compression=zstd"]);
        let mut shipper = Shipper::start(&writer, &server, &[]);
        server.sql("INSERT INTO t VALUES (0)");
        shipper.catch_up(&server);
        assert_eq!(reader.restore_and_judge(18, &scratch.path("restored")).sql("SELECT count(*) FROM t"), "10001");

        // Both compute the same fingerprints and page checksums.
        server.sql("CHECKPOINT");
        overwrite(&server.file_of("t"), 5000, b"rot");
        let next = reader.backup(&server.dir).outcome().fails(3, &["block 0"]).last_json();
        assert_eq!(next["corruptPages"], 1, "{next}");
        assert!(next["storedBytes"].as_u64().unwrap() < 500_000, "{next}");
    }
}
