//! Showing that the judge can fail: each kind of damage is planted in a sound site, and must be found.

use std::fs;

use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::Scratch;
use tiptoe_e2e::minio::{ACCESS_KEY, Minio, SECRET_KEY};

use crate::site::{Site, Store};
use crate::tally::Counts;

fn expect_failure(site: &mut Site, what: &str, words: &str) {
    site.write();
    match crate::caught(|| site.pass_judgement(None, &mut Counts::default())) {
        Err(verdict) if verdict.contains(words) => println!("planted {what}: found"),
        other => panic!("planted {what}, and the judge said {other:?}"),
    }
}

pub fn run(seed: u64) {
    let (minio, scratch) = (Minio::start(None), Scratch::default());
    let mut site = Site::new(Store { port: minio.port, keys: [ACCESS_KEY, SECRET_KEY] }, seed);
    site.pass_judgement(None, &mut Counts::default());

    let file = scratch.path("object");
    let object = |key: &str| minio.curl(&format!("backups/{key}"));
    let put = |key: &str, bytes: &[u8]| {
        fs::write(&file, bytes).expect("room in scratch");
        object(key).args(["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD", "--upload-file"]).arg(&file).text();
    };
    let get = |key: &str| {
        object(key).arg("--output").arg(&file).text();
        fs::read(&file).expect("it was just written")
    };

    let packs = minio.keys().into_iter().filter(|key| key.ends_with(".pack")).map(|key| (get(&key), key));
    let (mut pack, key) = packs.max_by_key(|(pack, _)| pack.len()).expect("a pack");
    let middle = pack.len() / 2;
    pack[middle] ^= 1;
    put(&key, &pack);
    expect_failure(&mut site, "a flipped bit in a pack", "does not match its fingerprints");
    pack[middle] ^= 1;
    put(&key, &pack);

    let floor = site.judge.floors.insert(site.latest.clone(), u64::MAX).expect("it was begun");
    expect_failure(&mut site, "a backup that lacks earlier commits", "wrong rows");
    site.judge.floors.insert(site.latest.clone(), floor);

    // The writer never touches this row, so the database is right again afterwards.
    site.primary().sql("INSERT INTO items VALUES (99999, 1, 'stray')");
    site.back_up();
    site.primary().sql("DELETE FROM items WHERE id = 99999");
    expect_failure(&mut site, "a row that no transaction wrote", "wrong rows");
}
