//! Runs one round in which a server is written to on `tiptoe mount --fill`, and one fault hits the mount.
//!
//! Afterwards the mount is resumed and filled. The plain directory that results must hold every commit that the server
//! acknowledged. The server's writer has a ledger of its own, since its rows part from those of the site's primary.

use std::fs::{self, File};
use std::path::PathBuf;
use std::thread::sleep;
use std::time::Duration;

use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::{FragileVolume, Scratch};
use tiptoe_e2e::hop::Hop;
use tiptoe_e2e::http::Reply;
use tiptoe_e2e::mount::Mounted;
use tiptoe_e2e::postgres::Server;
use tiptoe_e2e::tiptoe::Tiptoe;
use tiptoe_e2e::wait;

use crate::faults::MountFault;
use crate::judge::read_row_state;
use crate::site::Site;
use crate::tally::Counts;
use crate::workload::{Ledger, Writer};

/// Each read of a pack waits this long. With two downloads, the fill is then still under way when the fault comes.
const SLOW_STORE: Duration = Duration::from_millis(120);

/// The fields are dropped in order, so `scratch` goes last.
struct MountRound {
    tiptoe: Tiptoe,
    hop: Hop,
    volume: FragileVolume,
    scratch: Scratch,
}

/// Runs a round and returns its counts. It panics if any check fails.
pub fn run(site: &mut Site, fault: MountFault) -> Counts {
    site.start_writer();
    let mut counts = site.check_everything(None);
    let round = MountRound::prepare(site);
    let mounted = round.mount(&["--fill", "--downloads=2"]);
    let server = round.start_server(site.judge.major);
    assert_eq!(read_row_state(&server), site.judge.ledger.last_commit().state, "the mount has wrong rows");

    let ledger = Ledger::default();
    let writer = Writer::start(server.psql(), site.judge.major, &ledger, site.dice.split());
    sleep(site.dice.millis(0..800));
    let has_landed = mounted.daemon.find("filled").is_none();
    let postmaster = server.postmaster();
    round.cause(fault, mounted, site);
    postmaster.quit();
    drop(writer);
    if fault == MountFault::PowerCut {
        round.volume.restore_power();
    }

    let plain = round.fill_and_start_plain(site.judge.major);
    let state = read_row_state(&plain);
    let has_every_commit = state.steps >= ledger.last_commit().state.steps && ledger.lock().states.contains(&state);
    assert!(has_every_commit, "wrong rows: {state:?} where {:?} was acknowledged", ledger.last_commit().state);
    plain.tool("pg_amcheck").args(["--install-missing", "--heapallindexed", "--database=postgres"]).text();
    counts += Counts { rounds: 1, landed: has_landed.into(), judged: 1, ..Counts::default() };
    counts
}

impl MountRound {
    fn prepare(site: &Site) -> Self {
        let scratch = Scratch::default();
        let hop = Hop::to(site.store_port);
        hop.delay_packs(SLOW_STORE);
        let tiptoe = site
            .judge
            .tiptoe
            .env("AWS_ENDPOINT_URL", &hop.url)
            .env("TIPTOE_S3_ATTEMPTS", "1")
            .env("TIPTOE_STALL_TIMEOUT", "1");
        Self { tiptoe, hop, volume: FragileVolume::mount(&scratch.path("volume")), scratch }
    }

    fn kept_dir(&self) -> PathBuf {
        self.scratch.path("volume/data")
    }

    fn mount(&self, options: &[&str]) -> Mounted {
        Mounted::start(&self.tiptoe, &self.scratch.path("mounted"), &self.kept_dir(), options)
    }

    /// Starts a server on the mount that really syncs, as the site's own do not.
    fn start_server(&self, major: u32) -> Server {
        let server = Server::on(major, &self.scratch.path("mounted"));
        server.configure("fsync = on");
        File::open(server.dir.join("postgresql.conf")).and_then(|file| file.sync_all()).expect("the mount syncs");
        wait::until("the server to start", || server.pg_ctl_start().outcome().code == Some(0));
        wait::until("the server to recover", || server.tool("pg_isready").outcome().code == Some(0));
        server
    }

    /// Causes the fault. However it goes, the mount's process is gone afterwards.
    fn cause(&self, fault: MountFault, mounted: Mounted, site: &mut Site) {
        match fault {
            MountFault::Interrupt => return drop(mounted.stop()),
            MountFault::Kill | MountFault::Prune => {}
            MountFault::PowerCut => self.volume.cut_power(),
            MountFault::FullScratch => self.fill_volume_for(site.dice.millis(500..1500)),
            MountFault::DamagedFrame => self.serve_damage_until_named(&mounted, site.store_port),
            MountFault::Outage => {
                self.hop.interfere(|_| Some(Reply::Reset));
                sleep(site.dice.millis(500..2500));
                self.hop.delay_packs(SLOW_STORE);
                sleep(site.dice.millis(0..500));
            }
        }
        mounted.kill();
        if fault == MountFault::DamagedFrame {
            // The stored packs are sound, so this clears the mark that the mount has put on its backup.
            site.judge.tiptoe.command(&["verify", "--deep"]).text();
        }
        if fault == MountFault::Prune {
            site.back_up_with(&["--type=full"]);
            let lease_timeout = Duration::from_secs(7);
            sleep(lease_timeout);
            site.keep_only_latest_backup();
        }
    }

    /// Damages every pack on its way, and asserts that the mount names one, unless it has needed no more of them.
    fn serve_damage_until_named(&self, mounted: &Mounted, store_port: u16) {
        self.hop.interfere(move |request| {
            request.is("GET", ".pack").then(|| Reply::Bytes(with_damaged_body(request.forward(store_port))))
        });
        let event = wait::for_value("the mount to meet the damage", || {
            ["RepositoryDamaged", "FillStalled", "filled"].into_iter().find_map(|name| mounted.daemon.find(name))
        });
        assert!(event["event"] == "filled" || event["message"].to_string().contains(".pack"), "{event}");
        self.hop.delay_packs(SLOW_STORE);
    }

    fn fill_volume_for(&self, duration: Duration) {
        let path = self.scratch.path("volume/ballast");
        let ballast = File::create(&path).expect("there is room for a name");
        let outcome = rustix::fs::fallocate(&ballast, rustix::fs::FallocateFlags::empty(), 0, 2 << 30);
        assert_eq!(outcome, Err(rustix::io::Errno::NOSPC));
        sleep(duration);
        fs::remove_file(path).expect("our own file");
    }

    /// Lets the server recover on the resumed mount, waits for the fill, and returns a server on the plain directory.
    fn fill_and_start_plain(&self, major: u32) -> Server {
        let mut mounted = self.mount(&["--fill"]);
        self.hop.delay_packs(SLOW_STORE / 6);
        let server = self.start_server(major);
        self.hop.mend();
        mounted.daemon.wait_for("filled");
        server.stop();
        mounted.stop();
        let plain = Server::on(major, &self.kept_dir());
        plain.start();
        plain
    }
}

/// Inverts every byte of an HTTP answer's body.
fn with_damaged_body(mut answer: Vec<u8>) -> Vec<u8> {
    let blank_line = b"\r\n\r\n";
    let head_bytes = answer.windows(blank_line.len()).position(|bytes| bytes == blank_line).expect("an HTTP head");
    for byte in &mut answer[head_bytes + blank_line.len()..] {
        *byte = !*byte;
    }
    answer
}
