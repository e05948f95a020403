//! wal-g's formats: a full backup and a delta, with their sentinels, metadata, archives and WAL.

use std::io::Write;

use serde_json::{Value, json};

use super::Case;
use super::mutator::Mutator;
use super::postgres::SEGMENT;
use super::sample::Sample;
use crate::postgres::on_disk::wal::geometry::SegmentHeader;
use crate::postgres::on_disk::wal::scanner::WalScanner;
use crate::testing::simulation::world::Silent;
use crate::verify::findings::VerifyDepth;
use crate::walg::operations::verify::WalgVerifier;
use crate::walg::repository::catalog::{LoadedWalgBackups, WalgCatalog};

/// Mutates one of the things that pass through it, or none.
struct OneOf<'a> {
    mutator: &'a mut Mutator,
    left: usize,
}

impl OneOf<'_> {
    fn is_due(&mut self) -> bool {
        self.left = self.left.wrapping_sub(1);
        self.left == 0
    }

    fn bytes(&mut self, bytes: &[u8]) -> Vec<u8> {
        if self.is_due() { self.mutator.bytes(bytes) } else { bytes.to_vec() }
    }

    fn json(&mut self, value: Value) -> Vec<u8> {
        if self.is_due() { self.mutator.json(&value) } else { value }.to_string().into()
    }

    fn tar(&mut self, files: &[(&str, &[u8])]) -> Vec<u8> {
        let mut tar = tar::Builder::new(Vec::new());
        for (name, contents) in files {
            let mut header = tar::Header::new_gnu();
            let contents = self.bytes(contents);
            header.set_path(name).unwrap();
            header.set_size(contents.len() as u64);
            let mut changed = self.bytes(header.as_bytes());
            changed.resize(512, 0);
            header.as_mut_bytes().copy_from_slice(&changed);
            header.set_cksum();
            tar.append(&header, &contents[..]).unwrap();
        }
        tar.into_inner().unwrap()
    }

    fn lz4(&mut self, raw: &[u8]) -> Vec<u8> {
        let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
        encoder.write_all(raw).unwrap();
        self.bytes(&encoder.finish().unwrap())
    }
}

/// Returns how many things could have been mutated.
fn write(sample: &Sample, mutator: &mut Mutator, which: usize) -> usize {
    let mut one = OneOf { mutator, left: which };
    let SegmentHeader { geometry, start: segment } = SegmentHeader::parse(&SEGMENT).unwrap();
    let mut records = Vec::new();
    WalScanner::at_segment(geometry, segment).feed(&SEGMENT[..8192], |record| records.push(record)).ok();
    let first = segment.segment_name(crate::postgres::lsn::Timeline(1), 1 << 20);
    let start = records[0].start;
    let end = records[1].end;
    let full = format!("base_{first}");
    let delta = format!("base_{first}_D_{first}");
    let increment = [&b"wi1\x55"[..], &8192u64.to_le_bytes(), &1u32.to_le_bytes(), &[0; 4 + 8192]].concat();
    for (name, parent, table, day) in [(&full, None, &[7; 8192][..], 1), (&delta, Some(&full), &increment, 2)] {
        let put = |rest: &str, body| sample.put(&format!("basebackups_005/{name}{rest}"), body);
        let spec = json!({"base_prefix": "/data", "tablespaces": ["9"], "9": {"loc": "/data/inner"}});
        let sentinel =
            json!({"LSN": start.0, "FinishLSN": end.0, "DeltaFrom": parent, "SystemIdentifier": 1, "Spec": spec});
        put("_backup_stop_sentinel.json", one.json(sentinel));
        put(
            "/metadata.json",
            one.json(json!({"finish_time": format!("2026-01-0{day}T00:00:00Z"), "data_dir": "/data"})),
        );
        let files = json!({"/base/5/9": {"IsIncremented": parent.is_some(), "IsSkipped": false}});
        put("/files_metadata.json", one.json(json!({"Files": files, "TarFileSets": {"part_1.tar.lz4": []}})));
        let part = one.tar(&[("base/5/9", table), ("backup_label", b"label")]);
        put("/tar_partitions/part_1.tar.lz4", one.lz4(&part));
        let control = zstd::encode_all(&one.tar(&[("global/pg_control", b"control")])[..], 1).unwrap();
        put("/tar_partitions/pg_control.tar.zst", one.bytes(&control));
    }
    let wal = one.bytes(&SEGMENT);
    sample.put(&format!("wal_005/{first}"), wal);
    let history = one.bytes(b"1\t1/0\tno recovery target specified\n");
    sample.put("wal_005/00000002.history.lz4", one.lz4(&history));
    which.wrapping_sub(one.left)
}

fn accepts(sample: &Sample) -> bool {
    let repository = sample.open().unwrap();
    let catalog = WalgCatalog::open(repository.store()).unwrap();
    let LoadedWalgBackups { backups, unreadable: failures } = catalog.load_backups(None);
    for backup in &backups {
        drop((backup.summary(), catalog.load_chain(&backup.name)));
        backup.tablespaces().iter().for_each(|tablespace| drop(backup.inner_path(tablespace)));
    }
    let findings =
        WalgVerifier { repository: &repository, catalog: &catalog, depth: VerifyDepth::Deep, observer: &Silent }
            .verify(&backups);
    failures.is_empty() && findings.is_ok_and(|findings| findings.iter().all(|finding| finding.is_sound()))
}

pub fn walg_repositories() -> Case {
    let sample = Sample::empty();
    let things = write(&sample, &mut Mutator::new(0), 0);
    assert!(accepts(&sample), "the sample itself is sound");
    Box::new(move |mutator| {
        let which = 1 + mutator.below(things);
        write(&sample, mutator, which);
        accepts(&sample)
    })
}
