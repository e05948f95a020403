//! Reading any range of pages of any file, from any backup of a random chain, gives the bytes that were backed up.
//! And every file can be read from the repositories that earlier releases wrote.

use std::fs;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::thread;

use jiff::Timestamp;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::resolver::Resolver;
use super::stored_files::StoredFiles;
use crate::backup::RequestedBackupType;
use crate::repository::Repository;
use crate::repository::format::encoding::codec::Codec;
use crate::repository::format::encoding::fingerprint::PAGE_BYTES;
use crate::repository::format::path::RelPath;
use crate::repository::keys::user_key::{UserKey, UserKeys};
use crate::testing::simulation::store::{Bucket, SimulatedStore};
use crate::testing::simulation::world::{World, files_under};

const FILE_NAMES: [&str; 3] = ["a", "d/a", "d.x"];
/// A file of this length spans several frames, and several of the simulation's packs.
const LARGE_BYTES: usize = 900_000;

#[derive(Clone, Debug)]
enum FileEdit {
    Write { offset: usize, len: usize, seed: u64 },
    Resize { len: usize },
}

/// The edits that are made before one backup, each with the name of its file.
#[derive(Clone, Debug)]
struct PlannedBackup {
    edits: Vec<(&'static str, FileEdit)>,
    codec: Codec,
}

/// Two page edges, which are scaled to each file's length.
#[derive(Clone, Debug)]
struct PageEdges(Index, Index);

impl PageEdges {
    fn range_in(&self, file_bytes: usize) -> Range<usize> {
        let edge_count = file_bytes.div_ceil(PAGE_BYTES) + 1;
        let one = (self.0.index(edge_count) * PAGE_BYTES).min(file_bytes);
        let other = (self.1.index(edge_count) * PAGE_BYTES).min(file_bytes);
        one.min(other)..one.max(other)
    }
}

fn chains() -> impl Strategy<Value = Vec<PlannedBackup>> {
    // Short writes leave an incremental with frames of scattered pages.
    let write_len = prop_oneof![3 => 1..20usize, 1 => 1..LARGE_BYTES];
    let write = (0..LARGE_BYTES, write_len, any::<u64>());
    let edit = prop_oneof![
        5 => write.prop_map(|(offset, len, seed)| FileEdit::Write { offset, len, seed }),
        1 => (0..LARGE_BYTES).prop_map(|len| FileEdit::Resize { len }),
    ];
    let edits = prop::collection::vec((select(&FILE_NAMES[..]), edit), 1..12);
    let codec = select(&[Codec::Lz4, Codec::Zstd, Codec::None][..]);
    prop::collection::vec((edits, codec).prop_map(|(edits, codec)| PlannedBackup { edits, codec }), 1..5)
}

fn page_edges() -> impl Strategy<Value = Vec<PageEdges>> {
    prop::collection::vec(any::<(Index, Index)>().prop_map(|(one, other)| PageEdges(one, other)), 4)
}

/// Returns bytes that differ from page to page, so that a page in the wrong place shows.
fn noise(len: usize, seed: u64) -> Vec<u8> {
    let byte_at = |offset: u64| {
        let value = seed.wrapping_add(offset / 2);
        (value.wrapping_mul(value).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 56) as u8
    };
    (0..len as u64).map(byte_at).collect()
}

fn apply_edit(path: &Path, edit: &FileEdit) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let file = fs::File::options().write(true).create(true).truncate(false).open(path).unwrap();
    match *edit {
        FileEdit::Write { offset, len, seed } => file.write_all_at(&noise(len, seed), offset as u64).unwrap(),
        FileEdit::Resize { len } => file.set_len(len as u64).unwrap(),
    }
}

fn assert_range_equals(files: &StoredFiles, path: &RelPath, contents: &[u8], range: Range<usize>) {
    let read = files.read_file(path, range.start as u64..range.end as u64).unwrap();
    let is_equal = read.as_deref() == Some(&contents[range.clone()]);
    assert!(is_equal, "bytes {range:?} of {path} differ in backup {}", files.manifest.id);
}

/// Reads the chosen ranges on a thread each, and meanwhile the whole file and a range past its end.
fn assert_file_equals(files: &StoredFiles, path: &RelPath, contents: &[u8], chosen: &[PageEdges]) {
    thread::scope(|scope| {
        for edges in chosen {
            scope.spawn(|| assert_range_equals(files, path, contents, edges.range_in(contents.len())));
        }
        assert_range_equals(files, path, contents, 0..contents.len());
        let past_the_end = (contents.len() + 1).next_multiple_of(PAGE_BYTES) as u64;
        assert_eq!(files.read_file(path, 0..past_the_end).unwrap(), None);
    });
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: std::env::var("PROPTEST_CASES").map_or(40, |cases| cases.parse().unwrap()),
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 100,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_page_range_reads_as_it_was_backed_up(chain in chains(), chosen in page_edges(), encrypted: bool) {
        let world = World::new(encrypted);
        let repository = world.open(None).unwrap();
        for backup in &chain {
            for (name, edit) in &backup.edits {
                apply_edit(&world.source().join(name), edit);
            }
            let manifest = world.back_up(&repository, RequestedBackupType::Auto, backup.codec).unwrap();
            let files = repository.open_file_set(&manifest, &manifest.data).unwrap();
            for name in FILE_NAMES {
                let path = RelPath::known(name);
                match fs::read(world.source().join(name)) {
                    Ok(contents) => assert_file_equals(&files, &path, &contents, &chosen),
                    Err(_) => prop_assert_eq!(files.read_file(&path, 0..0).unwrap(), None),
                }
            }
        }
    }
}

/// Opens a copy, in memory, of a repository that an earlier release wrote.
fn open_fixture(name: &str) -> Repository {
    let fixtures = Path::new("../e2e/fixtures/format-1");
    let mut bucket = Bucket::default();
    for (key, body) in files_under(&fixtures.join(name), Path::new("")) {
        bucket.objects.insert(key.to_str().unwrap().to_owned(), (body.into(), Timestamp::UNIX_EPOCH));
    }
    let user_key = UserKey::parse(&fs::read(fixtures.join("key")).unwrap()).unwrap();
    let keys = UserKeys { current: name.ends_with("encrypted").then_some(user_key), previous: None };
    let store = SimulatedStore::new(&Arc::new(Mutex::new(bucket)), None);
    Repository::open(Arc::new(store), keys).unwrap()
}

/// Reads every entry whole, which checks each page's fingerprint, and returns how many bytes that was.
fn read_everything(files: &StoredFiles) -> u64 {
    let mut resolver = Resolver::open(files).unwrap();
    let mut read_bytes = 0;
    while let Some(entry) = resolver.next_entry().unwrap() {
        let range = 0..entry.bytes();
        let frames = resolver.resolve_range(range.clone()).unwrap();
        read_bytes += files.read_resolved(&entry.path, &range, &frames).unwrap().len() as u64;
    }
    read_bytes
}

/// A round trip would not notice if the writer and the reader both changed the format.
#[test]
fn every_file_of_the_released_fixtures_reads() {
    for name in ["plain", "encrypted", "first-release", "first-release-encrypted"] {
        let repository = open_fixture(name);
        let manifests = repository.all_manifests(&repository.find_backups(None, None).unwrap()).unwrap();
        assert!(!manifests.is_empty(), "{name} holds no backup");
        for manifest in &manifests {
            for files in repository.open_file_sets(manifest).unwrap() {
                assert_eq!(read_everything(&files), files.set.totals().bytes, "backup {} of {name}", manifest.id);
            }
        }
    }
}
