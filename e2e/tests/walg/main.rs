//! Moving from wal-g, against repositories that wal-rus writes from a real PostgreSQL.

mod export;
mod refusals;
mod restores;
mod scripts;

use std::cell::Cell;
use std::path::PathBuf;
use std::process::Command;

use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::Scratch;
use tiptoe_e2e::postgres::{Server, as_owner, hand_to_owner};
use tiptoe_e2e::tiptoe::Tiptoe;
use tiptoe_e2e::wal_rus;

/// Gives the words in the table `t`, in the order of their insertion.
const ROWS: &str = "SELECT string_agg(v, ',' ORDER BY n) FROM t";

/// A primary with a table `t` of words, which archives through wal-rus.
struct Site {
    primary: Server,
    tiptoe: Tiptoe,
    /// How many directories have been named for restores.
    dirs: Cell<u32>,
    scratch: Scratch,
}

impl Site {
    fn new(codec: &str) -> Self {
        Self::with(codec, |scratch| format!("WALG_FILE_PREFIX={}", scratch.path("repo").display()))
    }

    /// `storage` gives the settings that tell wal-rus where its repository is.
    fn with(codec: &str, storage: impl Fn(&Scratch) -> String) -> Self {
        let scratch = Scratch::default();
        let primary = Server::create(18, &scratch.path("primary"), &[]);
        as_owner("mkdir").arg(scratch.path("repo")).text();
        let settings = format!("{}\nWALG_COMPRESSION_METHOD={codec}\nWALG_DELTA_MAX_STEPS=2", storage(&scratch));
        wal_rus::set_up(&primary, &scratch.path("wal-g.env"), &settings);
        primary.sql("CREATE TABLE t (n serial, v text)");
        Self { primary, tiptoe: Tiptoe::new(scratch.path("repo")), dirs: Cell::new(0), scratch }
    }

    fn insert(&self, word: &str) {
        self.primary.sql(&format!("INSERT INTO t (v) VALUES ('{word}')"));
    }

    fn archive_all(&self) {
        wal_rus::archive_all(&self.primary);
    }

    /// Has wal-rus take a backup, and returns the backup's name.
    fn back_up(&self) -> String {
        wal_rus::back_up(&self.primary, &self.scratch.path("wal-g.env"));
        self.tiptoe.ids().into_iter().rfind(|id| id.starts_with("base_")).unwrap()
    }

    /// A path to restore into, which does not exist yet.
    fn new_dir(&self) -> PathBuf {
        let number = self.dirs.get();
        self.dirs.set(number + 1);
        self.scratch.path(&format!("restored-{number}"))
    }

    #[track_caller]
    fn restore(&self, arguments: &[&str]) -> Server {
        let dir = self.new_dir();
        self.tiptoe.restore(&dir).args(arguments).text();
        start(Server::on(18, &dir))
    }

    /// The checksum of every file that is wal-g's in the repository.
    fn digests_of_walgs(&self) -> String {
        let script = "find basebackups_005 wal_005 -type f | sort | xargs sha256sum";
        Command::new("sh").args(["-c", script]).current_dir(self.scratch.path("repo")).text()
    }
}

/// Starts a restored cluster. There is no `backup_manifest` to verify, so recovery and amcheck are the judges.
#[track_caller]
fn start(server: Server) -> Server {
    // wal-rus records no owner.
    hand_to_owner(server.dir.parent().unwrap());
    server.start();
    server.wait_for("NOT pg_is_in_recovery()");
    server.tool("pg_amcheck").args(["--install-missing", "--heapallindexed", "--database=postgres"]).text();
    server
}
