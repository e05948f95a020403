//! Measures incremental backups after a random 1% of the pages changed, and the restore of a long chain of them.
//!
//! tiptoe finds the changed pages in one of two ways: from PostgreSQL's WAL summaries, or by scanning every file.

use std::path::{Path, PathBuf};
use std::process::Command;

use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::Scratch;
use tiptoe_e2e::postgres::{Server, as_owner};
use tiptoe_e2e::tiptoe::Tiptoe;

use crate::contenders::{
    Contender, Store, StoreKind, available_contenders, backrest_command, basebackup_command, create_backrest_stanza,
    tiptoe_on,
};
use crate::measure::{Cost, GB, MB, bytes_in, cpu_count, measure_cost, remove_dir, sync_and_evict};
use crate::options::{BenchOptions, Compression};
use crate::table::{Reference, Table};

const BACKUP_COLUMNS: [&str; 4] = ["Wall s", "CPU s", "Stored MB", "Read MB"];
const RESTORE_COLUMNS: [&str; 3] = ["Wall s", "CPU s", "Fetched MB"];
const BACKUPS_IN_CHAIN: usize = 30;

pub fn run(options: &BenchOptions, server: &Server, scratch: &Scratch) -> Vec<Table> {
    // The summarizer must find the WAL of the times when it was off.
    server.sql("ALTER SYSTEM SET wal_keep_size = '2GB'");
    set_summarize_wal(server, "on");
    // No contender should have to wait for the summarizer to catch up with the loading of the data.
    server.sql("CHECKPOINT");
    server.wait_for("summarized_lsn >= (pg_control_checkpoint()).redo_lsn FROM pg_get_wal_summarizer_state()");

    let mut tables = vec![compare_backups(options, server, scratch)];
    tables.extend(compare_restores(options, server, scratch));
    set_summarize_wal(server, "off");
    tables
}

/// Sets `summarize_wal` to `on` or `off`, and waits until the server has taken that up.
fn set_summarize_wal(server: &Server, value: &str) {
    server.sql(&format!("ALTER SYSTEM SET summarize_wal = {value}; SELECT pg_reload_conf()"));
    server.wait_for(&format!("current_setting('summarize_wal') = '{value}'"));
}

/// Changes 1% of the database's pages by locking a row in each. A row lock changes its heap page, and no other.
fn change_one_percent(server: &Server) {
    server.sql(
        "SET enable_seqscan = off;
         SELECT format(
             $$SELECT count(*) FROM (SELECT FROM %I WHERE ctid = ANY (ARRAY (
                 SELECT format('(%%s,1)', n)::tid FROM generate_series(0, %s) AS n WHERE random() < %s)) FOR UPDATE) AS locked$$,
             relname, pg_relation_size(relid) / 8192 - 1,
             0.01 * pg_database_size('postgres') / sum(pg_relation_size(relid)) OVER ())
         FROM pg_stat_user_tables \\gexec",
    );
    server.sql("CHECKPOINT");
}

/// Has each tool take a full backup, and then an incremental of the same changes in each round.
fn compare_backups(options: &BenchOptions, server: &Server, scratch: &Scratch) -> Table {
    let repositories = Repositories::new(server, scratch.path("incrementals"));
    repositories.take_full_backups();
    let gigabytes = bytes_in(&server.dir.join("base")) / GB;
    let title = format!("Incrementals of {gigabytes:.2} GB after 1% of the pages changed; ratios to the best peer");
    let best_peer = Reference::Best(|name| !name.starts_with("tiptoe"));
    let mut table = Table::new(title, &BACKUP_COLUMNS, best_peer).with_ratios_in_first(3);

    for round in 1..=options.rounds {
        change_one_percent(server);
        repositories.measure_tiptoe(&mut table, "summaries");
        repositories.measure_basebackup(&mut table, round);
        repositories.measure_backrest(&mut table);
        set_summarize_wal(server, "off");
        repositories.measure_tiptoe(&mut table, "scan");
        set_summarize_wal(server, "on");
    }
    remove_dir(&repositories.dir);
    table
}

/// The backups of all the tools, each in its own directory under `dir`.
struct Repositories<'a> {
    server: &'a Server,
    dir: PathBuf,
    /// This is pgBackRest's name with its version, or `None` if it cannot take part.
    backrest_name: Option<String>,
}

impl<'a> Repositories<'a> {
    fn new(server: &'a Server, dir: PathBuf) -> Self {
        as_owner("mkdir").arg(&dir).text();
        let backrest = available_contenders().into_iter().find(|tool| tool.contender == Contender::BackRest);
        Self { server, dir, backrest_name: backrest.map(|tool| tool.name) }
    }

    fn take_full_backups(&self) {
        self.tiptoe_for("summaries").back_up(&self.server.dir, &[]);
        self.tiptoe_for("scan").back_up(&self.server.dir, &[]);
        basebackup_command(self.server, Compression::Lz4, &self.basebackup_dir(0)).text();
        if self.backrest_name.is_some() {
            create_backrest_stanza(self.server, &self.backrest_store());
            self.backrest_backup_command().arg("--type=full").text();
        }
    }

    /// Measures an incremental by tiptoe, and asserts that it found the changed pages by `method`.
    fn measure_tiptoe(&self, table: &mut Table, method: &str) {
        let backup = self.measure_from_cold_cache(&mut self.tiptoe_for(method).backup(&self.server.dir));
        assert_eq!(backup.outcome.last_json()["method"], method);
        let row = [backup.wall_seconds, backup.cpu_seconds, backup.stored_mb(), backup.reported("/readBytes") / MB];
        table.add(&format!("tiptoe, {method}"), &row);
    }

    fn measure_basebackup(&self, table: &mut Table, round: u32) {
        let dir = self.basebackup_dir(round);
        let parent_manifest = self.basebackup_dir(round - 1).join("backup_manifest");
        let mut command = basebackup_command(self.server, Compression::Lz4, &dir);
        let backup = self.measure_from_cold_cache(command.arg("--incremental").arg(parent_manifest));
        table.add("pg_basebackup", &[backup.wall_seconds, backup.cpu_seconds, bytes_in(&dir) / MB]);
    }

    fn measure_backrest(&self, table: &mut Table) {
        let Some(name) = &self.backrest_name else { return };
        let dir = self.backrest_store().dir_on_disk();
        let bytes_before = bytes_in(&dir);
        let backup = self.measure_from_cold_cache(self.backrest_backup_command().arg("--type=incr"));
        let stored_mb = (bytes_in(&dir) - bytes_before) / MB;
        table.add(&format!("{name}, blocks"), &[backup.wall_seconds, backup.cpu_seconds, stored_mb]);
    }

    fn measure_from_cold_cache(&self, command: &mut Command) -> Cost {
        sync_and_evict(&self.server.dir.join("base"));
        measure_cost(self.server, command)
    }

    /// tiptoe has a repository for each method, so that both have the same changes to find.
    fn tiptoe_for(&self, method: &str) -> Tiptoe {
        Tiptoe::new(self.dir.join(method)).login(self.server)
    }

    /// Round 0 is the full backup.
    fn basebackup_dir(&self, round: u32) -> PathBuf {
        self.dir.join(round.to_string())
    }

    fn backrest_store(&self) -> Store {
        Store::Directory(self.dir.join("backrest"))
    }

    /// Returns a backup by pgBackRest that stores changed blocks, and not whole changed files.
    fn backrest_backup_command(&self) -> Command {
        let mut command = backrest_command(self.server, &self.backrest_store(), &self.server.dir);
        command.args(["backup", "--start-fast", "--archive-check=n", "--compress-type=lz4"]);
        command.args(["--repo1-bundle", "--repo1-block", &format!("--process-max={}", cpu_count())]);
        command
    }
}

/// Builds a chain of backups in a directory and in MinIO, and for each compares restoring its first and its last.
fn compare_restores(options: &BenchOptions, server: &Server, scratch: &Scratch) -> Vec<Table> {
    let repository_dir = scratch.path("repository");
    let restored_dir = scratch.path("restored");
    let stores = StoreKind::NEAR.map(|kind| Store::new(kind, &repository_dir));
    for id in 0..BACKUPS_IN_CHAIN {
        for store in &stores {
            tiptoe_on(store).login(server).back_up(&server.dir, &[&format!("--id={id}")]);
        }
        change_one_percent(server);
    }

    let mut tables = Vec::new();
    for (kind, store) in StoreKind::NEAR.into_iter().zip(&stores) {
        let mut table = Table::new(format!("Restoring from {}", kind.name()), &RESTORE_COLUMNS, Reference::FirstRow);
        for _ in 0..options.rounds {
            table.add("a full backup", &measure_restore(server, store, 0, &restored_dir));
            table.add("a chain of 30", &measure_restore(server, store, BACKUPS_IN_CHAIN - 1, &restored_dir));
        }
        tables.push(table);
    }
    remove_dir(&repository_dir);
    tables
}

/// Restores one backup from a cold cache, removes the result, and returns a value for each of [`RESTORE_COLUMNS`].
fn measure_restore(server: &Server, store: &Store, backup_id: usize, restored_dir: &Path) -> [f64; 3] {
    sync_and_evict(&store.dir_on_disk());
    let restore = measure_cost(server, tiptoe_on(store).restore(restored_dir).arg(format!("--backup={backup_id}")));
    remove_dir(restored_dir);
    [restore.wall_seconds, restore.cpu_seconds, restore.reported("/fetchedBytes") / MB]
}
