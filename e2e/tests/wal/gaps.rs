//! WAL that is missing, damaged or another cluster's is named, and never replayed past.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::{beneath, overwrite};
use tiptoe_e2e::postgres::Server;
use tiptoe_e2e::wait;

use crate::{ROWS, Site, insert, now};

#[test]
fn any_one_piece_that_is_removed_or_damaged_is_noticed() {
    let site = Site::new(18);
    let primary = &site.primary;
    let mut shipper = site.start_shipping();
    shipper.catch_up(primary);
    let before = site.pieces();
    site.ship_words(&mut shipper, &["a", "b", "c"]);
    shipper.stop();

    let new_pieces: Vec<_> = site.pieces().into_iter().filter(|piece| !before.contains(piece)).collect();
    assert!(new_pieces.len() >= 3, "{new_pieces:?}");
    for piece in new_pieces {
        let whole = fs::read(&piece).unwrap();
        fs::remove_file(&piece).unwrap();
        site.assert_refused(&[], 1, &["WAL is missing from"]);
        site.tiptoe.command(&["verify", "--quick"]).outcome().fails(1, &["WAL is missing from", "backup base"]);
        assert!(site.tiptoe.list()[0]["recoverable"]["gapUntilLsn"].is_string());

        fs::write(&piece, &whole).unwrap();
        overwrite(&piece, whole.len() as u64 - 3, b"rot");
        let name = piece.file_name().unwrap().to_str().unwrap();
        site.assert_refused(&[], 1, &[name]);
        site.tiptoe.command(&["verify"]).outcome().fails(1, &[name]);
        fs::write(&piece, whole).unwrap();
    }
    assert_eq!(site.rows_at(&[]), "a,b,c");
}

#[test]
fn a_heartbeat_shows_that_all_the_wal_after_a_backup_is_lost() {
    let site = Site::new(18);
    let mut shipper = site.start_shipping();
    site.ship_words(&mut shipper, &["a"]);
    let idle = now(&site.primary);
    let dry_run = || site.tiptoe.restore(&site.new_dir()).args(["--dry-run", "--target-time", &idle]).outcome();
    wait::until("a heartbeat to prove the database idle", || dry_run().code == Some(0));
    shipper.stop();

    for piece in site.pieces() {
        fs::remove_file(piece).unwrap();
    }
    site.assert_refused(&[], 1, &["WAL is missing from", "--backup base"]);
    site.tiptoe.command(&["verify", "--quick"]).outcome().fails(1, &["WAL is missing from", "backup base"]);
    assert_eq!(site.rows_at(&["--backup=base"]), "");
}

fn packs(site: &Site) -> Vec<PathBuf> {
    let objects = beneath(&site.scratch.path("repo/data"));
    objects.into_iter().filter(|object| object.extension().unwrap() == "pack").collect()
}

#[test]
fn a_damaged_backup_is_passed_over_only_if_wal_leads_past_it() {
    let site = Site::new(18);
    let primary = &site.primary;
    let mut shipper = site.start_shipping();
    let packs_of_base = packs(&site);

    insert(primary, "a");
    site.back_up(primary, "later");
    insert(primary, "b");
    shipper.catch_up(primary);
    shipper.stop();
    assert_eq!(site.restore(&[]).backup_id, "later");

    for pack in packs(&site) {
        if !packs_of_base.contains(&pack) {
            overwrite(&pack, 100, b"rot");
        }
    }
    site.tiptoe.command(&["verify"]).outcome().fails(1, &["would not restore: later"]);
    let restored = site.restore(&[]);
    assert_eq!(restored.backup_id, "base");
    assert_eq!(restored.server.sql(ROWS), "a,b");

    fs::remove_dir_all(site.scratch.path("repo/wal")).unwrap();
    site.tiptoe.restore(&site.new_dir()).outcome().fails(1, &["damaged"]);
    assert_eq!(site.rows_at(&["--backup=base"]), "");
}

#[test]
fn a_cluster_that_was_rolled_back_cannot_mix_its_wal_in() {
    let site = Site::new(18);
    let primary = &site.primary;
    site.back_up(primary, "base");
    let mut shipper = site.ship(primary);

    primary.stop();
    let copy = Server::on(18, &site.scratch.path("copy"));
    Command::new("cp").arg("-a").args([&primary.dir, &copy.dir]).text();

    primary.start();
    insert(primary, "real");
    shipper.catch_up(primary);
    primary.recycle_wal();
    shipper.catch_up(primary);
    shipper.stop();

    // The copy writes other WAL at the same positions of the same timeline.
    copy.start();
    insert(&copy, "fake");
    site.tiptoe.login(&copy).command(&["wal", "ship"]).outcome().fails(1, &["holds other WAL", "rolled back"]);
    assert_eq!(site.rows_at(&[]), "real");

    site.back_up(&copy, "of-the-copy");
    site.tiptoe.restore(&site.new_dir()).outcome().fails(1, &["is not the backup's", "--backup"]);
    assert_eq!(site.rows_at(&["--backup=of-the-copy"]), "fake");
}
