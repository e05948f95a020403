//! A finished segment is one object, and a piece costs the same however many came before it.

use std::collections::BTreeMap;

use tiptoe_e2e::command::Run;
use tiptoe_e2e::hop::{access_denied, is_deletion};
use tiptoe_e2e::http::{Gate, Reply};
use tiptoe_e2e::minio::Minio;
use tiptoe_e2e::postgres::Server;
use tiptoe_e2e::shipper::Shipper;
use tiptoe_e2e::wait;

use crate::{ROWS, Site, insert, now};

/// The names of each segment's pieces, the first segment first.
fn segments(minio: &Minio) -> Vec<Vec<String>> {
    let mut segments = BTreeMap::<_, Vec<_>>::new();
    for key in minio.keys().iter().filter(|key| key.ends_with(".wal")) {
        let (folder, name) = key.rsplit_once('/').unwrap();
        segments.entry(folder.to_owned()).or_default().push(name.to_owned());
    }
    segments.into_values().collect()
}

fn finish_segment(server: &Server, shipper: &mut Shipper) {
    server.sql("SELECT pg_switch_wal()");
    insert(server, "next");
    shipper.catch_up(server);
}

fn wait_until_merged(minio: &Minio) {
    wait::until("one piece for each finished segment", || {
        let segments = segments(minio);
        segments.len() >= 2 && segments.iter().rev().skip(1).all(|pieces| pieces.len() == 1)
    });
}

#[test]
fn parts_become_one_piece_in_which_every_moment_can_still_be_found() {
    let (site, hop, minio) = Site::on_s3(18);
    let primary = &site.primary;
    let mut shipper = site.start_shipping();
    site.ship_words(&mut shipper, &["a", "b"]);
    let after_b = now(primary);
    site.ship_words(&mut shipper, &["c"]);
    shipper.wait_for("a window", |status| status["survey"]["windows"][0].is_object());
    site.ship_words(&mut shipper, &["c"; 5]);

    hop.take_traffic();
    site.ship_words(&mut shipper, &["d"; 30]);
    finish_segment(primary, &mut shipper);
    wait_until_merged(&minio);
    let traffic = hop.take_traffic();
    assert!(traffic.pieces >= 30, "{traffic:?}");
    assert!(2 * traffic.requests <= 5 * traffic.pieces, "{traffic:?}");

    assert_eq!(site.rows_at(&["--target-time", &after_b]), "a,b");
    site.tiptoe.command(&["verify"]).text();
}

#[test]
fn two_shippers_leave_one_piece_and_so_does_one_that_died_before_deleting() {
    let (site, hop, minio) = Site::on_s3(18);
    let standby = site.primary.standby(&site.scratch.path("standby"));
    let mut shipper = site.start_shipping();
    let other = site.ship(&standby);
    site.ship_words(&mut shipper, &["a", "b", "c"]);
    finish_segment(&site.primary, &mut shipper);
    wait_until_merged(&minio);
    drop(other);

    hop.interfere(|request| is_deletion(request).then_some(Reply::Hang));
    site.ship_words(&mut shipper, &["d", "e"]);
    for _ in 0..3 {
        finish_segment(&site.primary, &mut shipper);
    }
    drop(shipper);
    assert!(segments(&minio).iter().rev().skip(2).any(|pieces| pieces.len() > 1));

    hop.mend();
    let _successor = site.ship(&site.primary);
    wait_until_merged(&minio);
    assert_eq!(site.rows_at(&[]), "a,b,c,next,d,e,next,next,next");
}

#[test]
fn where_deleting_is_refused_nothing_is_stored_twice() {
    let (site, hop, minio) = Site::on_s3(18);
    hop.interfere(|request| is_deletion(request).then(access_denied));
    let mut shipper = site.start_shipping();
    site.ship_words(&mut shipper, &["a", "b", "c"]);
    finish_segment(&site.primary, &mut shipper);

    let finished = segments(&minio).into_iter().nth_back(1).unwrap();
    assert!(finished.len() > 3, "{finished:?}");
    // A piece's name begins with where it starts and where it ends, so each starts where the one before it ends.
    assert!(finished.windows(2).all(|pair| pair[0][9..17] == pair[1][..8]), "{finished:?}");

    assert!(site.tiptoe.login(&site.primary).command(&["check"]).text().contains("nothing can be pruned or merged"));
    assert_eq!(site.rows_at(&[]), "a,b,c,next");
}

#[test]
fn a_restore_that_loses_its_pieces_to_a_merge_lists_again() {
    let (site, _hop, minio) = Site::on_s3(18);
    let mut shipper = site.start_shipping();
    site.ship_words(&mut shipper, &["a", "b", "c"]);

    let gate = Gate::new(minio.port, |request| request.is("GET", "-next-"));
    let dir = site.new_dir();
    let restore = site.tiptoe.env("AWS_ENDPOINT_URL", &gate.url).env("TIPTOE_S3_TIMEOUT", "600").restore(&dir).start();
    gate.wait_until_reached();

    finish_segment(&site.primary, &mut shipper);
    wait_until_merged(&minio);
    gate.open();
    restore.finish().ok();
    assert_eq!(Server::judge(18, &dir).sql(ROWS), "a,b,c");
}
