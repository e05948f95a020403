//! `pg_wal/summaries`, in which the server keeps a file for each stretch of WAL between two checkpoints.

use std::fs::File;
use std::io;

use jiff::Timestamp;
use rustix::fs::OFlags;

use crate::host::io::dir::Dir;
use crate::postgres::lsn::WalRange;
use crate::postgres::on_disk::wal::summaries;
use crate::repository::format::manifest::SummaryFile;

pub struct SummaryFolder(Dir);

impl SummaryFolder {
    pub fn open(wal_dir: &Dir) -> io::Result<Self> {
        wal_dir.child("summaries".as_ref()).map(Self)
    }

    /// Lists the WAL that each summary covers, by timeline and then by start.
    pub fn list(&self) -> io::Result<Vec<WalRange>> {
        let names = self.0.list()?;
        Ok(names.iter().filter_map(|name| summaries::range_of(name.to_str()?)).collect())
    }

    /// Opens the summary that covers exactly `wal`.
    pub fn open_summary(&self, wal: WalRange) -> io::Result<File> {
        self.0.open_file(summaries::file_name(wal).as_ref(), OFlags::empty())
    }

    /// Finds the CRC and the time of the summary that covers exactly `wal`.
    pub fn identify(&self, wal: WalRange) -> io::Result<SummaryFile> {
        let file = self.open_summary(wal)?;
        let modified_at = Timestamp::try_from(file.metadata()?.modified()?).map_err(io::Error::other)?;
        Ok(SummaryFile { wal, crc: summaries::stated_crc(file)?, modified_at })
    }
}
