//! Reading the summaries that cover some WAL without a gap, and waiting for those that the server has yet to write.

use std::io::{self, BufReader};
use std::time::{Duration, Instant};

use super::folder::SummaryFolder;
use crate::concurrency::pipeline::Abort;
use crate::postgres::lsn::{Lsn, WalRange};
use crate::postgres::on_disk::wal::summaries::SummarizedChanges;

/// How long to wait for the next summary. An idle summarizer sleeps for up to 30 s.
const SUMMARIZER_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Returns what the `wanted` WAL has changed. The wait for a summary ends early if the backup fails.
pub fn read_changes(folder: &SummaryFolder, wanted: &[WalRange], abort: &Abort) -> io::Result<SummarizedChanges> {
    let mut changes = SummarizedChanges::default();
    for &range in wanted {
        let mut unread = range;
        let mut last_progress_at = Instant::now();
        while unread.start < unread.end {
            let covered_up_to = read_available(folder, unread, &mut changes)?;
            if covered_up_to > unread.start {
                unread.start = covered_up_to;
                last_progress_at = Instant::now();
            } else if last_progress_at.elapsed() > SUMMARIZER_TIMEOUT || abort.check().is_err() {
                return Err(io::Error::other(format!("the summarizer has stopped at {covered_up_to}")));
            } else {
                std::thread::sleep(POLL_INTERVAL);
            }
        }
    }
    Ok(changes)
}

/// Adds the summaries of `wanted` that exist so far to `changes`, and returns how far they reach. Fails on a gap.
fn read_available(folder: &SummaryFolder, wanted: WalRange, changes: &mut SummarizedChanges) -> io::Result<Lsn> {
    let mut covered_up_to = wanted.start;
    for summarized in folder.list()? {
        if summarized.timeline < wanted.timeline || summarized.end <= covered_up_to {
            continue;
        }
        if covered_up_to >= wanted.end {
            break;
        }
        // A later timeline that starts after this WAL shows that the summarizer has moved on, as a later start does.
        if summarized.start > covered_up_to {
            return Err(io::Error::other(format!("none covers {covered_up_to}")));
        }
        if summarized.timeline == wanted.timeline {
            changes.add(BufReader::new(folder.open_summary(summarized)?))?;
            covered_up_to = summarized.end;
        }
    }
    Ok(covered_up_to)
}
