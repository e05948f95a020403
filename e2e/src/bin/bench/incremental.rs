//! Incrementals after a random 1% of the pages changed, and restoring a long chain of them.

use std::path::Path;
use std::process::Command;

use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::Scratch;
use tiptoe_e2e::minio::Minio;
use tiptoe_e2e::postgres::Server;
use tiptoe_e2e::tiptoe::Tiptoe;

use crate::Options;
use crate::contenders::{Contender, Store, backrest};
use crate::measure::{Cost, MB, bytes_in, chill, cost, cpus, remove};
use crate::table::{Reference, Table};

const CHAIN_BACKUPS: usize = 30;

/// A row lock changes the one heap page, and no other.
fn change_one_percent(server: &Server) {
    for table in ["pgbench_accounts", "documents"] {
        server.sql(&format!(
            "SET enable_seqscan = off;
             SELECT count(*) FROM (SELECT FROM {table} WHERE ctid = ANY (ARRAY (
                 SELECT format('(%s,1)', n)::tid FROM generate_series(0, pg_relation_size('{table}') / 8192 - 1) AS n
                 WHERE random() < (SELECT 0.01 * pg_database_size('postgres') /
                                   (pg_table_size('pgbench_accounts') + pg_table_size('documents'))))) FOR UPDATE) AS locked"
        ));
    }
    server.sql("CHECKPOINT");
}

fn set_summaries(server: &Server, state: &str) {
    server.sql(&format!("ALTER SYSTEM SET summarize_wal = {state}; SELECT pg_reload_conf()"));
    server.wait_for(&format!("current_setting('summarize_wal') = '{state}'"));
}

pub fn run(options: &Options, server: &Server, scratch: &Scratch) -> Vec<Table> {
    // The summarizer must find the WAL of the times when it was off.
    server.sql("ALTER SYSTEM SET wal_keep_size = '2GB'");
    set_summaries(server, "on");
    // So that no contender waits for the summarizer to catch up with the loading of the data.
    server.sql("CHECKPOINT");
    server.wait_for("summarized_lsn >= (pg_control_checkpoint()).redo_lsn FROM pg_get_wal_summarizer_state()");
    let tables = [backups(options, server, scratch)].into_iter().chain(chains(options, server, scratch)).collect();
    set_summaries(server, "off");
    tables
}

fn backups(options: &Options, server: &Server, scratch: &Scratch) -> Table {
    let (base, dir) = (server.dir.join("base"), scratch.path("incrementals"));
    tiptoe_e2e::postgres::as_owner("mkdir").arg(&dir).text();
    let cold = |command: &mut Command| {
        chill(&base);
        cost(server, command)
    };
    let [summaries, scan] = ["summaries", "scan"].map(|name| Tiptoe::new(dir.join(name)).login(server));
    let basebackup = |round: u32| Contender::Basebackup.backup(server, Store::Directory(&dir.join(round.to_string())));
    let backrest_name =
        Contender::available().into_iter().find(|(it, _)| *it == Contender::BackRest).map(|(_, name)| name);
    let backrest_dir = dir.join("backrest");
    let backrest = |action: &[&str]| {
        let mut command = backrest(server, Store::Directory(&backrest_dir), &server.dir);
        command.args(action);
        command
    };
    let threads = format!("--process-max={}", cpus());
    let block_backup = [
        "backup",
        "--start-fast",
        "--archive-check=n",
        "--compress-type=lz4",
        "--repo1-bundle",
        "--repo1-block",
        &threads,
    ];

    [&summaries, &scan].iter().for_each(|tiptoe| drop(tiptoe.back_up(&server.dir, &[])));
    basebackup(0).expect("a directory").text();
    if backrest_name.is_some() {
        backrest(&["stanza-create"]).text();
        backrest(&block_backup).arg("--type=full").text();
    }
    let title = format!(
        "Incrementals of {:.2} GB after 1% of the pages changed; ratios to the best peer",
        bytes_in(&base) / 1e9
    );
    let columns = ["Wall s", "CPU s", "Stored MB", "Read MB"];
    let mut table = Table::new(title, &columns, Reference::Best(|name| !name.starts_with("tiptoe"))).ratios_for(3);
    let row = |it: &Cost, method: &str| {
        assert_eq!(it.outcome.last_json()["method"], method);
        [it.wall, it.cpu, it.stored_mb(), it.result("/readBytes") / MB]
    };
    for round in 1..=options.rounds {
        change_one_percent(server);
        table.add("tiptoe, summaries", &row(&cold(&mut summaries.backup(&server.dir)), "summaries"));
        let parent = dir.join(format!("{}/backup_manifest", round - 1));
        let peer = cold(basebackup(round).expect("a directory").arg("--incremental").arg(parent));
        table.add("pg_basebackup", &[peer.wall, peer.cpu, bytes_in(&dir.join(round.to_string())) / MB]);
        if let Some(name) = &backrest_name {
            let before = bytes_in(&backrest_dir);
            let peer = cold(backrest(&block_backup).arg("--type=incr"));
            table.add(&format!("{name}, blocks"), &[peer.wall, peer.cpu, (bytes_in(&backrest_dir) - before) / MB]);
        }
        set_summaries(server, "off");
        table.add("tiptoe, scan", &row(&cold(&mut scan.backup(&server.dir)), "scan"));
        set_summaries(server, "on");
    }
    remove(&dir);
    table
}

fn chains(options: &Options, server: &Server, scratch: &Scratch) -> [Table; 2] {
    let (minio, dir, target) = (Minio::start(None), scratch.path("repository"), scratch.path("restored"));
    let stores = [(Tiptoe::new(&dir), dir.clone()), (Tiptoe::on_s3(&minio.endpoint, "backups"), minio.bucket_dir())];
    for n in 0..CHAIN_BACKUPS {
        stores.iter().for_each(|(tiptoe, _)| drop(tiptoe.login(server).back_up(&server.dir, &[&format!("--id={n}")])));
        change_one_percent(server);
    }
    let measure = |name: &str, (tiptoe, stored_in): &(Tiptoe, _)| {
        let mut table =
            Table::new(format!("Restoring from {name}"), &["Wall s", "CPU s", "Fetched MB"], Reference::FirstRow);
        for (row, id) in (0..options.rounds).flat_map(|_| [("a full backup", 0), ("a chain of 30", CHAIN_BACKUPS - 1)])
        {
            chill(Path::new(stored_in));
            let restore = cost(server, tiptoe.restore(&target).arg(format!("--backup={id}")));
            table.add(row, &[restore.wall, restore.cpu, restore.result("/fetchedBytes") / MB]);
            remove(&target);
        }
        table
    };
    let tables = [measure("a directory", &stores[0]), measure("MinIO", &stores[1])];
    remove(&dir);
    tables
}
