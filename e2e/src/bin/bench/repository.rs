//! What resuming saves, and what encryption and zstd cost.

use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::Scratch;
use tiptoe_e2e::postgres::Server;
use tiptoe_e2e::tiptoe::Tiptoe;

use crate::Options;
use crate::measure::{MB, bytes_in, chill, cost, remove};
use crate::table::{Reference, Table};

pub fn run(options: &Options, server: &Server, scratch: &Scratch) -> Vec<Table> {
    let (repository, target, base) = (scratch.path("repository"), scratch.path("restored"), server.dir.join("base"));
    let plain = Tiptoe::new(&repository).login(server);
    std::fs::write(scratch.path("key"), "a key for the benchmark alone").expect("room in scratch");
    let encrypted = plain.env("TIPTOE_KEY_FILE", scratch.path("key"));

    let columns = ["Backup wall s", "Backup CPU s", "Stored MB", "Restore wall s", "Restore CPU s"];
    let mut codecs = Table::new("Encryption and zstd", &columns, Reference::FirstRow);
    let mut resuming =
        Table::new("Resuming after kill -9", &["Uploaded MB", "CPU s", "Stored before MB"], Reference::FirstRow)
            .ratios_for(2);
    for _ in 0..options.rounds {
        let mut whole_bytes = 0.0;
        for (name, tiptoe, codec) in
            [("lz4", &plain, "lz4"), ("lz4, encrypted", &encrypted, "lz4"), ("zstd", &plain, "zstd")]
        {
            chill(&base);
            let backup = cost(server, tiptoe.backup(&server.dir).args(["--compression", codec]));
            chill(&repository);
            let restore = cost(server, &mut tiptoe.restore(&target));
            codecs.add(name, &[backup.wall, backup.cpu, backup.stored_mb(), restore.wall, restore.cpu]);
            if name == "lz4" {
                whole_bytes = backup.result("/storedBytes");
                resuming.add("in one go", &[whole_bytes / MB, backup.cpu]);
            }
            [&repository, &target].into_iter().for_each(|dir| remove(dir));
        }

        let mut doomed = plain.backup(&server.dir).start();
        while !repository.join("data").exists() || bytes_in(&repository) < whole_bytes / 2.0 {
            assert!(doomed.is_alive(), "the backup ended before it was half done");
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        drop(doomed);
        let stored_before = bytes_in(&repository);
        let resumed = cost(server, &mut plain.backup(&server.dir));
        resuming
            .add("after half was uploaded", &[resumed.result("/storedBytes") / MB, resumed.cpu, stored_before / MB]);
        remove(&repository);
    }
    vec![codecs, resuming]
}
