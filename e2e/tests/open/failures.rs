//! What a mount does when the store, the backup or the scratch disk fails it, or when it is stopped: never a wrong page.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use rustix::io::Errno;
use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::{Scratch, SmallVolume, beneath, noise, overwrite};
use tiptoe_e2e::hop::Hop;
use tiptoe_e2e::http::{Gate, Reply};
use tiptoe_e2e::minio::Minio;
use tiptoe_e2e::mount::{Daemon, Mounted};
use tiptoe_e2e::tiptoe::Tiptoe;
use tiptoe_e2e::wait;

use crate::Site;

const NOISE_BYTES: usize = 12 << 20;

/// Reads 1,000 bytes of the mounted file `noise`, and asserts that they are right if they come at all.
fn read_noise(scratch: &Scratch, offset: usize) -> Result<(), Option<Errno>> {
    let mut contents = [0; 1000];
    let file = File::open(scratch.path("mounted/noise")).unwrap();
    file.read_exact_at(&mut contents, offset as u64).map_err(|error| Errno::from_io_error(&error))?;
    assert_eq!(contents[..], noise(1, offset + 1000)[offset..]);
    Ok(())
}

#[test]
fn an_outage_stalls_reads_and_then_fails_them() {
    let scratch = Scratch::default();
    let minio = Minio::start(None);
    let hop = Hop::to(minio.port);
    let tiptoe = Tiptoe::on_s3(&hop.url, "backups").env("TIPTOE_S3_ATTEMPTS", "1");
    tiptoe.back_up(&scratch.dir_with_noise("source", NOISE_BYTES), &[]);
    let mut mounted = Mounted::start(&tiptoe, &scratch.path("mounted"), &scratch.path("work"), &["--stall-timeout=4"]);
    read_noise(&scratch, 0).unwrap();

    let refusals = Arc::new(AtomicU32::new(0));
    let counted = Arc::clone(&refusals);
    hop.interfere(move |request| {
        (request.is("GET", ".pack") && counted.fetch_add(1, Relaxed) < 3).then_some(Reply::Reset)
    });
    assert_eq!(read_noise(&scratch, 3_000_000), Ok(()));
    assert!(refusals.load(Relaxed) > 3);

    hop.interfere(|_| Some(Reply::Reset));
    assert_eq!(read_noise(&scratch, 6_000_000), Err(Some(Errno::IO)));
    assert_eq!(read_noise(&scratch, 3_000_000), Ok(()));
    mounted.daemon.wait_for("BucketUnreachable");
    hop.mend();
    assert_eq!(read_noise(&scratch, 6_000_000), Ok(()));
}

#[test]
fn a_damaged_frame_is_an_error_that_is_named_and_spares_its_neighbours() {
    let scratch = Scratch::default();
    let tiptoe = Tiptoe::new(scratch.path("repo"));
    tiptoe.back_up(&scratch.dir_with_noise("source", 4 << 20), &[]);
    let pack =
        beneath(&scratch.path("repo/data")).into_iter().find(|file| file.extension().unwrap() == "pack").unwrap();
    overwrite(&pack, 1_100_000, b"rot");

    let mut mounted = Mounted::start(&tiptoe, &scratch.path("mounted"), &scratch.path("kept"), &["--fill"]);
    mounted.daemon.wait_for("FillStalled");
    assert_eq!(read_noise(&scratch, 1_100_000), Err(Some(Errno::IO)));
    for sound_offset in [0, 1_000_000, 1_200_000, 4_000_000] {
        assert_eq!(read_noise(&scratch, sound_offset), Ok(()));
    }
    let message = mounted.daemon.wait_for("RepositoryDamaged")["message"].to_string();
    assert!(
        message.contains("noise of backup") && message.contains("from byte 1048576") && message.contains(".pack"),
        "{message}"
    );
    assert_eq!(tiptoe.list()[0]["damaged"], true);
    assert_eq!(mounted.daemon.find("filled"), None);
}

#[test]
fn a_full_scratch_disk_is_a_clear_error() {
    let scratch = Scratch::default();
    let tiptoe = Tiptoe::new(scratch.path("repo"));
    tiptoe.back_up(&scratch.dir_with_noise("source", NOISE_BYTES), &[]);
    let volume = SmallVolume::mount(&scratch.path("small"), 4);
    let mut fill = tiptoe.command(&["mount", "--fill", "--scratch"]);
    fill.args([scratch.path("small/kept"), scratch.path("mounted")]).outcome().fails(1, &["there is room for"]);

    let mut mounted = Mounted::start(&tiptoe, &scratch.path("mounted"), &scratch.path("small"), &[]);
    assert_eq!(Errno::from_io_error(&fs::read(scratch.path("mounted/noise")).unwrap_err()), Some(Errno::IO));
    let message = mounted.daemon.wait_for("WriteFailed")["message"].to_string();
    assert!(message.contains("No space left") && message.contains("free some space"), "{message}");
    volume.enlarge();
    assert!(fs::read(scratch.path("mounted/noise")).unwrap() == noise(1, NOISE_BYTES));
}

#[test]
fn a_server_that_cannot_read_a_page_is_explained_by_the_cause() {
    let (site, hop, _minio) = Site::on_s3(18);
    site.back_up("base");
    let mut daemon =
        Daemon::start(&mut site.tiptoe.command(&["open", "--json", "--stall-timeout=0", "--s3-attempts=1"]));
    let opened = daemon.wait_for("open");
    hop.interfere(|request| request.is("GET", ".pack").then_some(Reply::Reset));
    let mut psql = site.primary.psql();
    psql.env("PGHOST", opened["host"].as_str().unwrap()).env("PGPORT", opened["port"].to_string());
    psql.args(["-c", "SELECT count(v) FROM t"]).outcome().fails(1, &["Input/output error"]);
    daemon.wait_for("BucketUnreachable");
    daemon.interrupt().ok();
    site.assert_nothing_is_left();
}

#[test]
fn prune_spares_what_is_open() {
    let scratch = Scratch::default();
    let tiptoe = Tiptoe::new(scratch.path("repo"));
    let source = scratch.dir_with_noise("source", NOISE_BYTES);
    tiptoe.back_up(&source, &["--id=old"]);
    let mounted = Mounted::start(&tiptoe, &scratch.path("mounted"), &scratch.path("work"), &[]);
    tiptoe.back_up(&source, &["--id=new", "--type=full"]);
    tiptoe.command(&["prune", "--keep-last=1"]).text();
    assert_eq!(tiptoe.ids(), ["old", "new"]);
    assert_eq!(read_noise(&scratch, 9_000_000), Ok(()));

    mounted.stop();
    tiptoe.command(&["prune", "--keep-last=1"]).text();
    assert_eq!(tiptoe.ids(), ["new"]);
}

#[test]
fn ctrl_c_at_any_stage_leaves_nothing_behind() {
    let (site, _hop, minio) = Site::on_s3(18);
    site.back_up("base");
    // The restore reads the first few packs, and the server those after them.
    for packs_let_through in [0, 3, 12, 40] {
        let pack_reads = AtomicU32::new(0);
        let gate = Gate::new(minio.port, move |request| {
            request.is("GET", ".pack") && pack_reads.fetch_add(1, Relaxed) >= packs_let_through
        });
        let daemon = Daemon::start(
            &mut site.tiptoe.env("AWS_ENDPOINT_URL", &gate.url).command(&["open", "--json", "--", "sleep", "600"]),
        );
        gate.wait_until_reached();
        daemon.interrupt().fails(75, &["SIGINT"]);
        gate.open();
        wait::until("the server to be gone", || !site.has_opened_server());
        site.assert_nothing_is_left();
    }
}
