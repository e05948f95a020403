//! Learning from WAL summaries which pages need not be read. Any doubt means a scan, which is always right.

use std::io::{self, BufReader};
use std::time::{Duration, Instant};

use rustix::fs::OFlags;

use crate::backup::Context;
use crate::host::io::dir::Dir;
use crate::postgres::client::session::Server;
use crate::postgres::lsn::WalRange;
use crate::postgres::on_disk::summaries::{self, Changes};
use crate::repository::format::fingerprint::PAGE_BYTES;
use crate::repository::format::manifest::Manifest;

/// An idle summarizer sleeps for up to 30 s.
const PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(10);

/// What changed from the start of `parent` to `start`, where this backup's WAL begins; or why that is not known.
pub fn since(context: &Context, parent: &Manifest, server: &Server, start: WalRange) -> Result<Changes, String> {
    let refuse = |why: &str| Err(why.to_owned());
    if !server.summarizes_wal {
        return refuse(if server.major_version < 17 {
            "WAL summaries need PostgreSQL 17"
        } else {
            "summarize_wal is off"
        });
    }
    // A cluster can be rolled back and run past the parent again on the same timeline, with no gap in its summaries.
    let same_run = parent.online().filter(|online| online.postmaster_started_at == server.started_at);
    let Some(from) = same_run.and_then(|online| online.wal_ranges.first()) else {
        return refuse("the parent is from another run of the server");
    };
    if from.timeline != start.timeline || from.start > start.start {
        return refuse("the timeline has changed since the parent");
    }
    // Only a page that is read can be found corrupt, or sound again.
    if parent.corruption.pages > 0 {
        return refuse("the parent holds corrupt pages");
    }
    if context.source.cluster.as_ref().is_none_or(|cluster| cluster.control.block_bytes != PAGE_BYTES) {
        return refuse("the cluster's blocks are not 8 KiB");
    }
    let dir = context.source.wal_dir().map_err(|failure| failure.message)?.child("summaries".as_ref());
    let read = dir.and_then(|dir| read(context, &dir, WalRange { end: start.start, ..*from }));
    read.map_err(|error| format!("WAL summaries cannot be used: {error}"))
}

fn read(context: &Context, dir: &Dir, wanted: WalRange) -> io::Result<Changes> {
    let (mut changes, mut covered, mut last_progress) = (Changes::default(), wanted.start, Instant::now());
    while covered < wanted.end {
        // Names sort by timeline and then by start.
        for name in dir.list()?.iter() {
            let range = name.to_str().and_then(summaries::range_of);
            let Some(range) = range.filter(|it| it.timeline == wanted.timeline && it.end > covered) else { continue };
            if covered >= wanted.end {
                break;
            }
            if range.start > covered {
                return Err(io::Error::other(format!("none covers {covered}")));
            }
            changes.add(BufReader::new(dir.open_file(name, OFlags::empty())?))?;
            (covered, last_progress) = (range.end, Instant::now());
        }
        if last_progress.elapsed() > PATIENCE || context.uploads.abort.check().is_err() {
            return Err(io::Error::other(format!("the summarizer has stopped at {covered}")));
        }
        std::thread::sleep(if covered < wanted.end { POLL } else { Duration::ZERO });
    }
    Ok(changes)
}
