//! PostgreSQL's own files.

use std::sync::LazyLock;

use crc_fast::crc32_iscsi;

use super::Case;
use super::sample::Sample;
use crate::postgres::lsn::SegmentName;
use crate::postgres::lsn::Timeline;
use crate::postgres::on_disk::control::{self, ControlFile};
use crate::postgres::on_disk::relation::Relation;
use crate::postgres::on_disk::wal::body::RecordBytes;
use crate::postgres::on_disk::wal::geometry::SegmentHeader;
use crate::postgres::on_disk::wal::history::{self, History};
use crate::postgres::on_disk::wal::scanner::WalScanner;
use crate::postgres::on_disk::wal::summaries::{self, SummarizedChanges};
use crate::postgres::on_disk::wal::version::WalVersion;
use crate::repository::archive::Archive;
use crate::repository::archive::piece::PieceNotes;
use crate::restore::export::export;

/// The fixture's first segment.
pub static SEGMENT: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let repository = Sample::fixture("encrypted").open().unwrap();
    let cluster = &repository.select_backup(None, None).unwrap().cluster;
    let first = Archive { repository: &repository, cluster }.first_piece(&History::without_forks(Timeline(1)).id());
    repository.read_piece(&first.unwrap().unwrap()).unwrap()
});

/// Parses `wal` in chunks of `feed_bytes`, with every record's body, and returns whether it was accepted.
fn scan(wal: &[u8], feed_bytes: usize) -> bool {
    let Some(SegmentHeader { geometry, start }) = SegmentHeader::parse(wal) else { return false };
    let mut scanner = WalScanner::at_segment(geometry, start);
    let mut notes = PieceNotes::default();
    let mut visit = |record, bytes: RecordBytes| {
        notes.add(record);
        if let Some(body) = bytes.body() {
            let _ = (body.row_change(), body.lets_standby_open(), body.transaction_lists(), body.catalog_lockers());
        }
    };
    let aligned = &wal[..wal.len() / 8 * 8];
    let fed = aligned.chunks(feed_bytes).try_for_each(|bytes| scanner.feed_whole(bytes, &mut visit));
    let _ = (scanner.ends_in_notable_record(), scanner.whole_up_to(), scanner.finish());
    fed.is_ok()
}

pub fn pg_control() -> Case {
    let repository = Sample::fixture("encrypted").open().unwrap();
    let mut tar = Vec::new();
    export(&repository, &repository.select_backup(None, None).unwrap(), &mut tar).unwrap();
    let mut archive = tar::Archive::new(&tar[..]);
    let entry =
        archive.entries().unwrap().flatten().find(|entry| entry.path().unwrap().ends_with(control::PATH)).unwrap();
    let sample = tar[entry.raw_file_position() as usize..][..520].to_vec();
    Box::new(move |mutator| {
        let mut bytes = mutator.bytes(&sample);
        if let Some((head, crc)) = bytes.split_at_mut_checked(292).filter(|(_, rest)| rest.len() >= 4) {
            crc[..4].copy_from_slice(&crc32_iscsi(head).to_ne_bytes());
        }
        let name = |control: ControlFile| {
            let segment_bytes = control.wal_segment_bytes;
            control.redo.segment_start(segment_bytes).segment_name(control.timeline, segment_bytes)
        };
        ControlFile::parse(bytes).map(name).is_some()
    })
}

/// Puts the CRC of a record right.
fn seal(record: &mut [u8]) {
    let crc = crc32_iscsi(&[&record[24..], &record[..20]].concat());
    record[20..24].copy_from_slice(&crc.to_ne_bytes());
}

/// Records of many lengths on pages of 1 KiB, so that headers and bodies cross pages in every way.
fn paged_wal() -> Vec<u8> {
    let (mut wal, mut previous) = ([&[0; 32][..], &(1u32 << 20).to_ne_bytes(), &1024u32.to_ne_bytes()].concat(), 0);
    for len in (0..24).map(|n| 24 + n * n * n % 1500) {
        let mut record = [&(len as u32).to_ne_bytes()[..], &[0; 4], &u64::to_ne_bytes(previous), &[0, 1]].concat();
        record.resize(len, 255);
        seal(&mut record);
        for (at, byte) in record.into_iter().enumerate() {
            if wal.len() % 1024 == 0 {
                let info = u16::from(at > 0);
                let address = wal.len() as u64;
                let left = (len - at) as u64;
                wal.extend(
                    [&[0; 2][..], &info.to_ne_bytes(), &[0; 4], &address.to_ne_bytes(), &left.to_ne_bytes()].concat(),
                );
            }
            previous = if at == 0 { wal.len() as u64 } else { previous };
            wal.push(byte);
        }
        wal.resize(wal.len().next_multiple_of(8), 0);
    }
    wal
}

pub fn wal_pages() -> Case {
    let samples = [paged_wal(), SEGMENT[..8192].to_vec()];
    assert!(samples.iter().all(|sample| scan(sample, 8)));
    Box::new(move |mutator| {
        let sample = mutator.pick(&samples);
        let (before, page) = sample.split_at(mutator.below(sample.len()) / 1024 * 1024);
        scan(&[before, &mutator.bytes(page)].concat(), 8 << mutator.below(11))
    })
}

pub fn wal_records() -> Case {
    // A commit, a restore point, a new tablespace and a switch.
    let kinds = [[0x00, 1], [0x70, 0], [0x00, 5], [0x40, 0]];
    Box::new(move |mutator| {
        let body = [&[252, 1, 0, 0, 0, 255, 16][..], &1_000_000u64.to_ne_bytes(), b"/a/name\0"].concat();
        let sample = [&[0; 16][..], mutator.pick(&kinds).as_slice(), &[0; 6], &body].concat();
        let mut record = mutator.bytes(&sample);
        record.resize(record.len().max(24), 0);
        if mutator.below(10) > 0 {
            let len = record.len() as u32;
            record[..4].copy_from_slice(&len.to_ne_bytes());
        }
        seal(&mut record);
        let mut wal = [&SEGMENT[..2], &[2, 0], &SEGMENT[4..40], &record].concat();
        wal.resize(wal.len().next_multiple_of(8), 0);
        scan(&wal, 8 << mutator.below(5))
    })
}

pub fn real_wal_records() -> Case {
    let SegmentHeader { geometry, start } = SegmentHeader::parse(&SEGMENT).unwrap();
    let mut samples = Vec::new();
    let keep = |_, record: RecordBytes| samples.push(record.bytes.to_vec());
    // The scan fails where the WAL ends, and has seen every record by then.
    WalScanner::at_segment(geometry, start).feed_whole(&SEGMENT, keep).ok();
    let version = WalVersion(u16::from_ne_bytes([SEGMENT[0], SEGMENT[1]]));
    Box::new(move |mutator| {
        let sample = mutator.pick(&samples);
        let mut bytes = mutator.bytes(sample);
        bytes.resize(bytes.len().max(24), 0);
        let Some(body) = (RecordBytes { bytes: &bytes, version }).body() else { return false };
        let _ = (body.row_change(), body.lets_standby_open(), body.transaction_lists(), body.catalog_lockers());
        true
    })
}

pub fn histories_and_names() -> Case {
    Box::new(move |mutator| {
        let segment_bytes = 1 << (20 + mutator.below(11));
        SegmentName::parse(&mutator.text("0000000A00000016000000B3"), segment_bytes);
        history::timeline_of(mutator.text("0000000A.history").as_ref());
        summaries::range_of(&mutator.text("0000000100000000010000280000000001000ABC.summary"));
        let text =
            mutator.bytes(b"1\t0/3000158\tno recovery target specified\n\n# note\n2\t7FFFFFFF/5000000\tat \"a b\"\n");
        let Some(history) = History::parse(Timeline(4), &text) else { return false };
        assert_eq!(History::parse(history.timeline, history.text().as_bytes()).as_ref(), Some(&history));
        history.spans().all(|span| history.includes_wal_of(&span.history, span.end))
    })
}

pub fn wal_summaries() -> Case {
    let words = |words: &[u32]| words.iter().flat_map(|word| word.to_ne_bytes()).collect::<Vec<_>>();
    let halves = |halves: &[u16]| halves.iter().flat_map(|half| half.to_ne_bytes()).collect::<Vec<_>>();
    // Two lists of blocks, and then one block in the last chunk that there can be.
    let near = [words(&[0x652b_137b, 1663, 5, 9, 0, u32::MAX, 2]), halves(&[2, 1, 3, 900, 7])].concat();
    let far = [words(&[1663, 5, 10, 0, 4, 1 << 16]), vec![0; 2 * 0xFFFF], halves(&[1, 0xFFFF])].concat();
    Box::new(move |mutator| {
        let far = if mutator.below(50) == 0 { &far[..] } else { &[] };
        let mut bytes = [&mutator.bytes(&near), far, &[0; 24]].concat();
        bytes.extend(crc32_iscsi(&bytes).to_ne_bytes());
        let mut changes = SummarizedChanges::default();
        let is_accepted = changes.add(&bytes[..]).is_ok();
        changes.untouched(Relation { tablespace: 1663, database: 5, number: 9 })(mutator.below(1 << 33) as u64);
        is_accepted
    })
}
