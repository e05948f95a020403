//! tiptoe's own format, through the operations that read it.

use std::time::Duration;

use serde_json::json;

use super::Case;
use super::postgres::SEGMENT;
use super::sample::Sample;
use crate::postgres::lsn::{Lsn, Timeline};
use crate::postgres::on_disk::wal::history::History;
use crate::recovery::plan::Recovery;
use crate::recovery::planning::own_archive::OwnArchive;
use crate::recovery::request::RecoveryTarget;
use crate::recovery::window;
use crate::reporting::error::{Reason, Result};
use crate::repository::Repository;
use crate::repository::archive::Archive;
use crate::repository::archive::piece::{NewPiece, PieceLink, PieceNotes};
use crate::repository::archive::writer::{PiecePurpose, PieceWriter};
use crate::repository::backups::reading::index_reader::IndexReader;
use crate::repository::backups::writing::index_writer::IndexWriter;
use crate::repository::backups::writing::run::RunSettings;
use crate::repository::format::encoding::codec::{Codec, EncodedFrame};
use crate::repository::format::encoding::planes::{PlaneDecoder, PlaneEncoder};
use crate::repository::format::index::RootRow;
use crate::repository::format::manifest::Manifest;
use crate::repository::format::names::RunId;
use crate::repository::format::pack::PackFooter;
use crate::repository::format::record::Record;
use crate::restore::export::export;
use crate::restore::request::RestoreRequest;
use crate::retention::{self, PruneMode, PruneRequest, PruneSelection, RetentionRules};
use crate::testing::pages::{page_of, rows};
use crate::testing::simulation::world::{Silent, restore_without_lease};
use crate::verify::findings::VerifyDepth;
use crate::verify::{self, Verifier};

/// Runs every reader to its own end, and returns whether all found the repository sound.
fn is_sound(repository: &Repository) -> Result<bool> {
    let manifests = repository.all_manifests(&repository.find_backups(None, None)?)?;
    let latest = manifests.last().ok_or_else(|| repository.no_backup(None, None))?;
    let dir = tempfile::tempdir().unwrap();
    let within = Some(Duration::from_secs(60));
    // A cluster's tablespaces could lead anywhere, so only plain files are written.
    let is_plain = latest.postgres.is_none();
    let request = RestoreRequest {
        destination: dir.path().into(),
        downloads: 2,
        dry_run: !is_plain,
        check_space: true,
        ..Default::default()
    };
    let restore = |recovery: Recovery| restore_without_lease(repository, &recovery, &request).map(|_| true);
    let archive = Archive { repository, cluster: &latest.cluster };
    let recover = |target| {
        let listing = window::list_archive(archive, &manifests)?;
        let route = listing.route(listing.histories.last().unwrap());
        let manifests = manifests.iter().collect();
        restore(OwnArchive { repository, route, manifests }.plan(&target, false)?)
    };
    let verify = || {
        let mut verifier = Verifier::new(repository)?;
        verifier.decode_frames(&manifests[..if is_plain { manifests.len() } else { 0 }], 1, &Silent)?;
        Ok(verifier.problems(latest)?.is_empty()
            && verify::wal::check_archive(archive, &manifests, VerifyDepth::Deep)?.problems.is_empty())
    };
    let rules =
        RetentionRules { within, wal_within: within, daily: Some(1), weekly: Some(1), ..RetentionRules::default() };
    manifests.iter().for_each(|manifest| drop(manifest.summary()));
    let mut outcomes = vec![verify(), restore(Recovery { manifest: latest, replay: None })];
    if is_plain {
        outcomes.push(export(repository, latest, std::io::sink()).map(|()| true));
    } else {
        outcomes.extend(
            [RecoveryTarget::Latest, RecoveryTarget::Time(latest.finished_at), RecoveryTarget::Name("three".into())]
                .map(recover),
        );
    }
    outcomes.push(
        retention::run_prune(
            repository,
            &PruneRequest { cluster: None, selection: &PruneSelection::Rules(rules), mode: PruneMode::DryRun },
        )
        .map(|_| true),
    );
    Ok(outcomes.into_iter().all(|outcome| outcome == Ok(true)))
}

fn accepts(sample: &Sample) -> bool {
    sample.open().and_then(|repository| is_sound(&repository)) == Ok(true)
}

pub fn manifests() -> Case {
    let samples = [Sample::fixture("plain"), Sample::fixture("encrypted")];
    let latest = samples.each_ref().map(|sample| json!(sample.open().unwrap().select_backup(None, None).unwrap()));
    Box::new(move |mutator| {
        let which = mutator.below(4).min(1);
        let Ok(manifest) = serde_json::from_value::<Manifest>(mutator.json(&latest[which])) else { return false };
        let sample = samples[which].copy();
        sample.open().unwrap().commit(&manifest).unwrap();
        accepts(&sample)
    })
}

pub fn indexes_and_frame_records() -> Case {
    let sample = Sample::fixture("plain");
    let repository = sample.open().unwrap();
    let latest = repository.select_backup(None, None).unwrap();
    let files = repository.open_file_set(&latest, &latest.data).unwrap();
    let mut records = Vec::new();
    let mut reader = IndexReader::open(&files, latest.data.layers.last().unwrap()).unwrap();
    let Some(Record::Entry(top)) = reader.next_record().unwrap() else { panic!("an index starts with its top") };
    while let Some(record) = reader.next_record().unwrap() {
        match record {
            Record::Entry(entry) => entry.encode(&mut records),
            Record::Frame(frame) => frame.encode(&mut records),
        }
    }
    Box::new(move |mutator| {
        let sample = sample.copy();
        let mut manifest = latest.clone();
        let repository = sample.open().unwrap();
        let position = manifest.data.runs.len() as u16;
        let run = repository
            .start_run(RunSettings {
                cluster: &manifest.cluster,
                id: RunId::generate(),
                position,
                codec: Codec::Lz4,
                transforms_pages: false,
                fingerprint_key: &manifest.fingerprint_key,
            })
            .unwrap();
        let index = repository.with_uploads(1, None, |uploads| {
            let mut writer = IndexWriter::new(uploads, &run);
            writer.add(&top, 0, &mutator.bytes(&records)).and_then(|()| writer.finish())
        });
        *manifest.data.layers.last_mut().unwrap() = index.unwrap();
        manifest.data.runs.push(run.to_ref());
        repository.commit(&manifest).unwrap();
        accepts(&sample)
    })
}

pub fn any_object_and_any_key() -> Case {
    let samples = [Sample::fixture("plain"), Sample::fixture("encrypted")];
    Box::new(move |mutator| {
        let sample = mutator.pick(&samples).copy();
        let (key, body) = mutator.pick(&sample.objects()).clone();
        match mutator.below(2) {
            0 => sample.put(&key, mutator.bytes(&body)),
            _ => sample.put(
                &mutator.text(&key.chars().rev().collect::<String>()).chars().rev().collect::<String>(),
                body.into(),
            ),
        }
        accepts(&sample)
    })
}

pub fn frames_roots_and_footers() -> Case {
    let raw = &SEGMENT[..4096];
    let root = [&[1, 0, b'a'][..], &[0; 16], &[1], &[0; 8]].concat();
    let footer = [&[9, 0, 0, 0, 9, 0, 0, 0, 1][..], &[0; 8], b"TIPTOEP1"].concat();
    assert!(RootRow::decode(&mut &root[..]).is_some() && PackFooter::decode(&footer).is_some());
    Box::new(move |mutator| {
        RootRow::decode(&mut &mutator.bytes(&root)[..]);
        PackFooter::decode(&mutator.bytes(&footer));
        let mut stored = vec![0; Codec::max_encoded_bytes(raw.len())];
        let EncodedFrame { codec, stored_bytes: len } =
            mutator.pick(&[Codec::Lz4, Codec::Zstd, Codec::None]).compress(raw, &mut stored);
        codec.decompress(&mutator.bytes(&stored[..len]), &mut vec![0; raw.len()]).is_ok()
    })
}

pub fn streams_of_the_page_transform() -> Case {
    let row = |n: u64| [n, n % 3, n * n].map(u64::to_le_bytes).concat()[..(n * 5 % 24) as usize].to_vec();
    let raw = [page_of(&rows(0, 40, row)), page_of(&rows(40, 3, row)), vec![1; 30]].concat();
    let stream = PlaneEncoder::default().encode(&raw, 2).unwrap().to_vec();
    Box::new(move |mutator| PlaneDecoder::default().decode(&mutator.bytes(&stream), &mut vec![0; raw.len()]).is_some())
}

pub fn wal_pieces() -> Case {
    let sample = Sample::empty();
    let cluster = "1".parse().unwrap();
    let history = History::without_forks(Timeline(1));
    let repository = sample.open().unwrap();
    let archive = Archive { repository: &repository, cluster: &cluster };
    let raw = &SEGMENT[..4096];
    let piece = NewPiece { segment: Lsn(0), start: Lsn(0), raw, link: PieceLink::Fresh, notes: &PieceNotes::default() };
    PieceWriter::new(Codec::Lz4).add(archive, &history, piece, PiecePurpose::Extend).unwrap();
    let (key, body) = sample.objects().remove(0);
    Box::new(move |mutator| {
        let from = mutator.below(2) * mutator.below(body.len());
        sample.put(&key, [&body[..from], &mutator.bytes(&body[from..])].concat());
        let archive = Archive { repository: &repository, cluster: &cluster };
        let piece = archive.first_piece(&history.id()).unwrap().unwrap();
        match repository.read_piece_notes(&piece).and(repository.read_piece(&piece)) {
            Ok(read) => assert!(read == raw, "other WAL passed for the piece's own"),
            Err(failure) => assert!(failure.reason.is_damage() || failure.reason == Reason::RepositoryUnsupported),
        }
        repository.read_piece_notes(&piece).is_ok()
    })
}
