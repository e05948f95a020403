//! tiptoe's own format, through the operations that read it.

use std::time::Duration;

use serde_json::json;

use super::postgres::SEGMENT;
use super::{Sample, fuzz};
use crate::postgres::lsn::{Lsn, Timeline};
use crate::postgres::on_disk::history::History;
use crate::recovery::plan::{Planner, Recovery, RecoveryTarget};
use crate::recovery::window;
use crate::reporting::error::{Reason, Result};
use crate::repository::Repository;
use crate::repository::archive::Archive;
use crate::repository::archive::piece::{Link, NewPiece, Notes};
use crate::repository::archive::writer::{PieceWriter, Purpose};
use crate::repository::backups::index::{self, IndexReader, IndexWriter};
use crate::repository::backups::pack::Footer;
use crate::repository::format::codec::Codec;
use crate::repository::format::manifest::Manifest;
use crate::repository::format::names::RunId;
use crate::repository::format::record::Record;
use crate::restore;
use crate::restore::export::export;
use crate::retention::rules::Rules;
use crate::retention::{self, Selection};
use crate::testing::simulation::world::Silent;
use crate::verify::{self, Verifier};

/// Runs every reader to its own end, and returns whether all found the repository sound.
fn is_sound(repository: &Repository) -> Result<bool> {
    let manifests = repository.all_manifests(&repository.find(None, None)?)?;
    let latest = manifests.last().ok_or_else(|| repository.no_backup(None, None))?;
    let (dir, within) = (tempfile::tempdir().unwrap(), Some(Duration::from_secs(60)));
    // A cluster's tablespaces could lead anywhere, so only plain files are written.
    let is_plain = latest.postgres.is_none();
    let request = restore::Request {
        target: dir.path().into(),
        downloads: 2,
        dry_run: !is_plain,
        check_space: true,
        ..Default::default()
    };
    let restore = |recovery: Recovery| restore::restore(repository, &recovery, &[], &request, &Silent).map(|_| true);
    let archive = Archive { repository, cluster: &latest.cluster };
    let recover = |target| {
        let listing = window::list(archive, &manifests)?;
        let (route, manifests) = (listing.route(listing.histories.last().unwrap()), manifests.iter().collect());
        restore(Planner { repository, route, manifests, target, exclusive: false }.plan()?)
    };
    let verify = || {
        let mut verifier = Verifier::new(repository)?;
        verifier.decode_frames(&manifests[..if is_plain { manifests.len() } else { 0 }], 1, &Silent)?;
        Ok(verifier.problems(latest)?.is_empty() && verify::wal::check(archive, &manifests, true)?.problems.is_empty())
    };
    let rules = Rules { within, wal_within: within, daily: Some(1), weekly: Some(1), ..Rules::default() };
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
    outcomes.push(retention::prune(repository, None, &Selection::Rules(rules), true).map(|_| true));
    Ok(outcomes.into_iter().all(|outcome| outcome == Ok(true)))
}

fn accepts(sample: &Sample) -> bool {
    sample.open().and_then(|repository| is_sound(&repository)) == Ok(true)
}

#[test]
fn manifests() {
    let samples = [Sample::fixture("plain"), Sample::fixture("encrypted")];
    let latest = samples.each_ref().map(|sample| json!(sample.open().unwrap().select(None, None).unwrap()));
    fuzz(400, |mutator| {
        let which = mutator.below(4).min(1);
        let Ok(manifest) = serde_json::from_value::<Manifest>(mutator.json(&latest[which])) else { return false };
        let sample = samples[which].copy();
        sample.open().unwrap().commit(&manifest).unwrap();
        accepts(&sample)
    });
}

#[test]
fn indexes_and_frame_records() {
    let sample = Sample::fixture("plain");
    let repository = sample.open().unwrap();
    let latest = repository.select(None, None).unwrap();
    let (files, mut records) = (repository.read(&latest, &latest.data).unwrap(), Vec::new());
    let mut reader = IndexReader::open(&files, latest.data.layers.last().unwrap()).unwrap();
    let Some(Record::Entry(top)) = reader.next_record().unwrap() else { panic!("an index starts with its top") };
    while let Some(record) = reader.next_record().unwrap() {
        match record {
            Record::Entry(entry) => entry.encode(&mut records),
            Record::Frame(frame) => frame.encode(&mut records),
        }
    }
    fuzz(300, |mutator| {
        let (sample, mut manifest) = (sample.copy(), latest.clone());
        let (repository, position) = (sample.open().unwrap(), manifest.data.runs.len() as u16);
        let run = repository
            .new_run(&manifest.cluster, RunId::generate(), position, Codec::Lz4, &manifest.fingerprint_key)
            .unwrap();
        let index = repository.upload(1, None, |uploads| {
            let mut writer = IndexWriter::new(uploads, &run);
            writer.add(&top, 0, &mutator.bytes(&records)).and_then(|()| writer.finish())
        });
        *manifest.data.layers.last_mut().unwrap() = index.unwrap();
        manifest.data.runs.push(run.to_ref());
        repository.commit(&manifest).unwrap();
        accepts(&sample)
    });
}

#[test]
fn any_object_and_any_key() {
    let samples = [Sample::fixture("plain"), Sample::fixture("encrypted")];
    fuzz(300, |mutator| {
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
    });
}

#[test]
fn frames_roots_and_footers() {
    let raw = &SEGMENT[..4096];
    let root = [&[1, 0, b'a'][..], &[0; 16], &[1], &[0; 8]].concat();
    let footer = [&[9, 0, 0, 0, 9, 0, 0, 0, 1][..], &[0; 8], b"TIPTOEP1"].concat();
    assert!(index::decode_root_row(&mut &root[..]).is_some() && Footer::decode(&footer).is_some());
    fuzz(10_000, |mutator| {
        index::decode_root_row(&mut &mutator.bytes(&root)[..]);
        Footer::decode(&mutator.bytes(&footer));
        let mut stored = vec![0; Codec::max_encoded_bytes(raw.len())];
        let (codec, len) = mutator.pick(&[Codec::Lz4, Codec::Zstd, Codec::None]).encode(raw, &mut stored);
        codec.decode(&mutator.bytes(&stored[..len]), &mut vec![0; raw.len()])
    });
}

#[test]
fn wal_pieces() {
    let (sample, cluster, history) = (Sample::empty(), &"1".parse().unwrap(), History::without_forks(Timeline(1)));
    let repository = sample.open().unwrap();
    let (archive, raw) = (Archive { repository: &repository, cluster }, &SEGMENT[..4096]);
    let piece = NewPiece { segment: Lsn(0), start: Lsn(0), raw, link: Link::Fresh, notes: &Notes::default() };
    PieceWriter::new(Codec::Lz4).add(archive, &history, piece, Purpose::Extend).unwrap();
    let (key, body) = sample.objects().remove(0);
    fuzz(5_000, |mutator| {
        let from = mutator.below(2) * mutator.below(body.len());
        sample.put(&key, [&body[..from], &mutator.bytes(&body[from..])].concat());
        let piece = archive.first_piece(&history.id()).unwrap().unwrap();
        match repository.notes(&piece).and(repository.read_piece(&piece)) {
            Ok(read) => assert!(read == raw, "other WAL passed for the piece's own"),
            Err(failure) => assert!(failure.reason.is_damage() || failure.reason == Reason::RepositoryUnsupported),
        }
        repository.notes(&piece).is_ok()
    });
}
