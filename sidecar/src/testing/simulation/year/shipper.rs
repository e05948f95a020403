//! The real uploader, heartbeats and merging, driven step by step where a real shipper has threads.

use std::sync::Mutex;

use jiff::Timestamp;

use super::database::{SEGMENT_BYTES, SimulatedDatabase};
use crate::postgres::lsn::Lsn;
use crate::reporting::error::Result;
use crate::repository::archive::{Archive, Heartbeat, HeartbeatWriter, MergeableBlock};
use crate::repository::format::encoding::codec::Codec;
use crate::shipping::upload::resume::ResumeOptions;
use crate::shipping::upload::uploader::{BlockMerging, WalUploader};

pub struct SteppedShipper<'a> {
    archive: Archive<'a>,
    database: &'a Mutex<SimulatedDatabase>,
    uploader: WalUploader<'a>,
    heartbeats: HeartbeatWriter,
    mergeable: Vec<MergeableBlock>,
}

impl<'a> SteppedShipper<'a> {
    pub fn start(archive: Archive<'a>, database: &'a Mutex<SimulatedDatabase>) -> Result<Self> {
        let SimulatedDatabase { history, position, .. } = database.lock().unwrap().clone();
        let from = ResumeOptions { history: &history, position, first_segment_to_try: Lsn(0), hole_to_fill: None };
        let uploader = WalUploader::resume(archive, database, Codec::Lz4, &from)?;
        // A new shipper's first survey finds the parts that a dead one has left.
        let mergeable = archive.list([&history])?.mergeable(SEGMENT_BYTES);
        Ok(Self { archive, database, uploader, heartbeats: HeartbeatWriter::default(), mergeable })
    }

    pub fn position(&self) -> Lsn {
        self.uploader.position()
    }

    /// Stores all that the database has written by `now`.
    pub fn catch_up(&mut self, now: Timestamp) -> Result<()> {
        let database = self.database.lock().unwrap();
        let history = database.history.clone();
        let end = database.position;
        drop(database);
        self.uploader.follow(&history)?;
        while self.uploader.position() < end {
            let batch = self.uploader.read_pieces(end, BlockMerging::On, |position| (position == end).then_some(now));
            self.mergeable.extend(self.uploader.store(&batch)?);
            self.uploader.advance(batch)?;
        }
        Ok(())
    }

    pub fn beat(&mut self, time: Timestamp) -> Result<()> {
        let history = self.database.lock().unwrap().history.clone();
        self.heartbeats.write(self.archive, &history, Heartbeat { position: self.uploader.position(), time })
    }

    pub fn merge(&mut self) -> Result<()> {
        while let Some(MergeableBlock { history, range, verified_key }) = self.mergeable.last() {
            self.archive.delete_covered_pieces(history, SEGMENT_BYTES, range.clone(), verified_key.as_slice())?;
            self.mergeable.pop();
        }
        Ok(())
    }
}
