//! Shows that the judge, which checks restores after each fault, is able to fail.
//!
//! Each kind of damage is planted in a sound site, which is a database with its repository, and the judge must find it.

use std::fs;
use std::path::PathBuf;

use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::Scratch;
use tiptoe_e2e::minio::Minio;

use crate::judge::catch_verdict;
use crate::site::{Site, StoreAccess};

/// Panics unless the judge accepts the sound site and rejects each kind of damage.
pub fn run(seed: u64) {
    let minio = Minio::start(None);
    let scratch = Scratch::default();
    let mut site = Site::new(StoreAccess::to_minio(&minio), seed, 2);
    site.check_everything(None);

    plant_flipped_bit(&mut site, &Bucket { minio: &minio, transfer_file: scratch.path("object") });
    plant_missing_commits(&mut site);
    // This one comes last, since its wrong backup stays in the repository.
    plant_stray_row(&mut site);
}

/// Flips a bit in the largest pack, which is an object that holds a backup's data, and mends it afterwards.
fn plant_flipped_bit(site: &mut Site, bucket: &Bucket) {
    let mut pack = bucket.download_largest_pack();
    let middle = pack.bytes.len() / 2;
    pack.bytes[middle] ^= 1;
    bucket.upload(&pack);
    assert_judge_finds(site, "a flipped bit in a pack", "does not match its fingerprints");
    pack.bytes[middle] ^= 1;
    bucket.upload(&pack);
}

/// Makes the judge believe, for one check, that more was committed before the latest backup than it holds.
fn plant_missing_commits(site: &mut Site) {
    let id = site.latest_backup.clone();
    let true_steps = site.judge.steps_before_backup.insert(id.clone(), u64::MAX).expect("it was begun");
    assert_judge_finds(site, "a backup that lacks earlier commits", "wrong rows");
    site.judge.steps_before_backup.insert(id, true_steps);
}

/// Takes a backup that holds a row which none of the recorded transactions wrote.
fn plant_stray_row(site: &mut Site) {
    // The writer never touches this row, so the database is right again afterwards.
    site.primary().sql("INSERT INTO items VALUES (99999, 1, 'stray')");
    site.back_up();
    site.primary().sql("DELETE FROM items WHERE id = 99999");
    assert_judge_finds(site, "a row that no transaction wrote", "wrong rows");
}

/// Asserts that checking the site fails, with a message that contains `expected_words`.
fn assert_judge_finds(site: &mut Site, damage: &str, expected_words: &str) {
    site.start_writer();
    let verdict = catch_verdict(|| {
        site.check_everything(None);
    });
    match verdict {
        Err(message) if message.contains(expected_words) => println!("planted {damage}: found"),
        other => panic!("planted {damage}, and the judge said {other:?}"),
    }
}

/// Reads and writes the repository's objects behind tiptoe's back.
struct Bucket<'a> {
    minio: &'a Minio,
    /// Objects pass through this file on their way to and from `curl`.
    transfer_file: PathBuf,
}

struct StoredObject {
    key: String,
    bytes: Vec<u8>,
}

impl Bucket<'_> {
    fn download_largest_pack(&self) -> StoredObject {
        let pack_keys = self.minio.keys().into_iter().filter(|key| key.ends_with(".pack"));
        pack_keys.map(|key| self.download(key)).max_by_key(|pack| pack.bytes.len()).expect("a pack")
    }

    fn download(&self, key: String) -> StoredObject {
        self.minio.curl(&format!("backups/{key}")).arg("--output").arg(&self.transfer_file).text();
        StoredObject { key, bytes: fs::read(&self.transfer_file).expect("it was just written") }
    }

    fn upload(&self, object: &StoredObject) {
        fs::write(&self.transfer_file, &object.bytes).expect("room in scratch");
        let mut curl = self.minio.curl(&format!("backups/{}", object.key));
        curl.args(["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]);
        curl.arg("--upload-file").arg(&self.transfer_file).text();
    }
}
