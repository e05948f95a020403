//! `tiptoe mount --fill` serves production at once, loses no commit to a crash, and ends as an ordinary directory.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::FragileVolume;
use tiptoe_e2e::http::Reply;
use tiptoe_e2e::mount::Mounted;
use tiptoe_e2e::postgres::Server;
use tiptoe_e2e::wait;

use crate::{Site, digest_of};

/// A range request of this many bytes is a fill's or a scan's, and never that for a single page.
const LARGE_READ_BYTES: u64 = 135_000;

fn is_large_read(range_header: Option<&str>) -> bool {
    let Some((first, last)) = range_header.and_then(|range| range.strip_prefix("bytes=")?.split_once('-')) else {
        return false;
    };
    last.parse::<u64>().unwrap() - first.parse::<u64>().unwrap() > LARGE_READ_BYTES
}

#[test]
fn commits_survive_a_kill_and_a_power_cut_and_the_directory_ends_up_ordinary() {
    let (site, hop, _minio) = Site::on_s3(18);
    site.add_tablespace("space");
    site.primary.load_pgbench(3);
    site.sql("ALTER TABLE t SET TABLESPACE space; ALTER SYSTEM SET fsync = on; ALTER SYSTEM SET autovacuum = off");
    site.back_up("base");
    // The fill cannot get far while this holds, but the server gets every page that it asks for.
    let is_fill_held = Arc::new(AtomicBool::new(true));
    let is_held = Arc::clone(&is_fill_held);
    hop.interfere(move |request| {
        (is_held.load(Relaxed) && is_large_read(request.header("range")))
            .then(|| Reply::s3_error(403, "AccessDenied", ""))
    });

    let volume = FragileVolume::mount(&site.scratch.path("volume"));
    let kept = site.scratch.path("volume/data");
    let mount_point = site.scratch.path("mounted");
    let mut acknowledged = 0;
    for cuts_power in [false, true, true, false] {
        let mounted = Mounted::start(&site.tiptoe, &mount_point, &kept, &["--fill"]);
        let server = Server::on(18, &mount_point);
        wait::until("the last server's processes to be gone", || server.pg_ctl_start().outcome().code == Some(0));
        wait::until("recovery", || server.tool("pg_isready").outcome().code == Some(0));
        assert!(server.transactions() >= acknowledged);
        let load = server.write_load();
        server.sql("UPDATE t SET v = v || '+' WHERE n % 1000 = 0; CHECKPOINT");
        let _more_load = server.write_load();
        acknowledged = server.transactions();
        assert_eq!(mounted.daemon.find("filled"), None);

        let postmaster = server.postmaster();
        if cuts_power {
            volume.cut_power();
        }
        mounted.kill();
        drop(load);
        postmaster.quit();
        if cuts_power {
            volume.restore_power();
        }
        let on_holes = Server::on(18, &kept);
        on_holes.pg_ctl_start().outcome().fails(1, &[]);
        assert!(std::fs::read_to_string(on_holes.log()).unwrap().contains("pg_control"));
        assert_eq!(site.tiptoe.list()[0]["pinned"], true);
    }

    // Its tablespace is linked by the directory's first path.
    let moved = site.scratch.path("volume/moved");
    std::fs::rename(&kept, &moved).unwrap();
    let mut elsewhere = site.tiptoe.command(&["mount", "--fill", "--scratch"]);
    elsewhere.args([&moved, &mount_point]).outcome().fails(1, &["move or mount it back"]);
    std::fs::rename(&moved, &kept).unwrap();

    is_fill_held.store(false, Relaxed);
    let mut mounted = Mounted::start(&site.tiptoe, &mount_point, &kept, &["--fill"]);
    let mut second = site.tiptoe.command(&["mount", "--fill", "--scratch"]);
    second.args([&kept, &site.scratch.path("second")]).outcome().fails(1, &["another mount is filling it"]);
    let server = Server::on(18, &mount_point);
    server.start();
    mounted.daemon.wait_for("filled");
    server.assert_balanced_with_at_least(acknowledged);
    assert_eq!(server.sql("SELECT count(*) FROM t WHERE v LIKE '%++++'"), "20");
    let rows = server.sql(&digest_of("pgbench_accounts"));
    server.stop();
    mounted.stop();
    assert_eq!(site.tiptoe.list()[0]["pinned"], false);

    // The directory no longer needs its backup, with or without a mount.
    hop.interfere(|request| request.is("GET", "/data/").then_some(Reply::Reset));
    Mounted::start(&site.tiptoe, &mount_point, &kept, &["--fill"]).daemon.wait_for("filled");
    let plain = Server::on(18, &kept);
    plain.tool("pg_checksums").text();
    plain.start();
    plain.tool("pg_amcheck").args(["--install-missing", "--heapallindexed", "--database=postgres"]).text();
    assert_eq!(plain.sql(&digest_of("pgbench_accounts")), rows);

    // It can be backed up and mounted in its turn.
    hop.mend();
    site.tiptoe.login(&plain).back_up(&kept, &["--id=again"]);
    assert_eq!(site.sql_at(&[], &digest_of("t")), plain.sql(&digest_of("t")));
}

#[test]
fn a_fill_takes_no_pin_away_but_its_own() {
    let (site, hop, _minio) = Site::on_s3(18);
    site.back_up("base");
    let start =
        |name: &str| Mounted::start(&site.tiptoe, &site.scratch.path("mounted"), &site.scratch.path(name), &["--fill"]);
    let fill = |name: &str| {
        let mut mounted = start(name);
        mounted.daemon.wait_for("filled");
        mounted.stop();
        site.tiptoe.list()[0]["pinned"] == true
    };
    hop.interfere(|request| is_large_read(request.header("range")).then(|| Reply::s3_error(403, "AccessDenied", "")));
    for name in ["first", "second", "given up"] {
        start(name).stop();
    }
    hop.mend();
    assert!(fill("first"), "the other fills still need the backup");
    site.tiptoe.command(&["unpin", "base"]).text();
    assert!(!fill("second"));
    site.tiptoe.command(&["pin", "base"]).text();
    assert!(fill("third"), "the user's pin stays");
}

#[test]
fn a_directory_that_holds_something_else_is_never_touched() {
    let site = Site::new(18);
    site.back_up("base");
    let mount = |dir: &str, scratch: &str| {
        let paths = [site.scratch.path(scratch), site.scratch.path(dir)];
        site.tiptoe.command(&["mount", "--fill", "--scratch"]).args(paths).outcome()
    };
    mount("mounted", "primary").fails(1, &["a server is running on it"]);
    mount("primary", "kept").fails(1, &["it is not empty"]);
    mount("mounted", "mounted/kept").fails(1, &["one inside the other"]);
    assert_eq!(site.sql("SELECT count(*) FROM t"), "20000");
}
