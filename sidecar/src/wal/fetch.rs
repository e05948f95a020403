//! `restore_command`: a whole file under its name, a definite "absent", or an error that stops recovery.

use std::fs;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::push::history_for;
use super::search::blocks;
use crate::disk::dir::Dir;
use crate::error::{Failure, Reason, Result, damaged, unwritable};
use crate::pipeline;
use crate::postgres::control::Control;
use crate::postgres::history::{self, History};
use crate::postgres::lsn::Lsn;
use crate::postgres::recovery::STANDBY_SIGNAL_PATH;
use crate::postgres::wal::Geometry;
use crate::repository::archive::Archive;
use crate::repository::archive::route::Route;

/// What PostgreSQL calls the segment that it is waiting for.
const RECOVERY_NAME: &str = "RECOVERYXLOG";
const SPOOL_NAME: &str = "tiptoe-prefetch";

fn spool_beside(destination: &Path) -> Option<PathBuf> {
    destination.ends_with(RECOVERY_NAME).then(|| destination.with_file_name(SPOOL_NAME))
}

/// Whether an earlier call has fetched it. This needs no repository.
pub fn take_prefetched(name: &str, destination: &Path) -> bool {
    spool_beside(destination).is_some_and(|spool| {
        fs::rename(spool.join(name), destination).inspect(|()| drop(fs::remove_dir(&spool))).is_ok()
    })
}

/// Nothing appears under the name until it is whole.
fn write_whole(path: &Path, write: impl FnOnce(&fs::File) -> Result<()>) -> Result<()> {
    let partial = path.with_added_extension("tiptoe");
    // What a killed call left.
    fs::remove_file(&partial).ok();
    let file = fs::File::create_new(&partial).map_err(|error| unwritable(path, error))?;
    let written = write(&file).and_then(|()| {
        file.sync_all().and_then(|()| fs::rename(&partial, path)).map_err(|error| unwritable(path, error))
    });
    written.inspect_err(|_| drop(fs::remove_file(&partial)))
}

pub fn deliver(bytes: &[u8], destination: &Path) -> Result<()> {
    write_whole(destination, |file| file.write_all_at(bytes, 0).map_err(|error| unwritable(destination, error)))
}

/// Returns whether the archive has it.
pub fn fetch(archive: Archive, name: &str, destination: &Path, prefetch: u32) -> Result<bool> {
    let dir = Dir::open(destination.parent().unwrap_or(destination)).ok();
    let small = if let Some(timeline) = history::timeline_of(name.as_ref()) {
        let wanted = history_for(archive, dir.as_ref(), timeline)?;
        archive.histories()?.into_iter().find(|(it, _)| *it == wanted && !it.forks.is_empty()).map(|(_, bytes)| bytes)
    } else if let Some((timeline, _)) = Lsn::of_segment(name, 1) {
        let history = history_for(archive, dir.as_ref(), timeline)?;
        return fetch_segments(archive, &history, name, destination, prefetch);
    } else {
        archive.file(name)?
    };
    small.map(|bytes| deliver(&bytes, destination)).transpose().map(|written| written.is_some())
}

/// A segment's name gives its position only together with the cluster's segment size.
fn segment_bytes(archive: Archive, history: &History) -> Result<Option<u64>> {
    if let Some(control) = Dir::open(".".as_ref()).ok().and_then(|dir| Control::read(&dir).ok()) {
        return Ok(Some(control.wal_segment_bytes));
    }
    let listing = archive.list([history])?;
    let Some(first) = listing.pieces.values().flatten().find(|piece| piece.object.key.contains("/00000000-")) else {
        return Ok(None);
    };
    Ok(Geometry::of_segment(&archive.repository.read_piece(first)?).map(|(geometry, _)| geometry.segment_bytes))
}

fn fetch_segments(archive: Archive, history: &History, name: &str, destination: &Path, prefetch: u32) -> Result<bool> {
    let Some(segment_bytes) = segment_bytes(archive, history)? else { return Ok(false) };
    let Some((_, first)) = Lsn::of_segment(name, segment_bytes) else { return Ok(false) };
    let spool = spool_beside(destination);
    // Whatever is there is not what recovery wants next.
    spool.iter().for_each(|spool| drop(fs::remove_dir_all(spool)));
    let ahead = if spool.is_some() { u64::from(prefetch) } else { 0 };
    let segments: Vec<_> = (0..=ahead).map(|n| first.plus(n * segment_bytes)).collect();
    let get = |segment: &Lsn| match &spool {
        Some(spool) if *segment != first => fetch_segment(
            archive,
            history,
            *segment,
            segment_bytes,
            &spool.join(segment.segment_name(history.timeline, segment_bytes)),
            false,
        ),
        // A standby would replace its own copy, which may go further, with the shorter one.
        _ => {
            fetch_segment(archive, history, first, segment_bytes, destination, !Path::new(STANDBY_SIGNAL_PATH).exists())
        }
    };
    // What goes wrong with a later segment shows when that one is asked for.
    pipeline::map(&segments, segments.len(), get).swap_remove(0)
}

/// Recovery would take a gap for the archive's end, and promote without all that follows.
fn refuse_gap(archive: Archive, history: &History, segment: &Range<Lsn>) -> Result<()> {
    let listing = archive.list([history])?;
    let route = listing.route(history);
    let end = route.reach(segment.start);
    if end >= segment.end || route.end() <= Some(end) {
        return Ok(());
    }
    let hint = format!("restore a later backup; to accept the loss, use `tiptoe restore --target-lsn {end}`");
    Err(Failure::new(Reason::WalGap, format!("WAL is missing at {end}, and the archive goes on after it"), hint))
}

/// With `takes_tail`, the segment that was still being shipped will do, with zeros for its end.
fn fetch_segment(
    archive: Archive,
    history: &History,
    segment: Lsn,
    segment_bytes: u64,
    path: &Path,
    takes_tail: bool,
) -> Result<bool> {
    let (whole, mut pieces) = (segment..segment.plus(segment_bytes), std::collections::BTreeMap::new());
    let begins = history.forks.last().map_or(Lsn(0), |fork| fork.at);
    // Its ancestors matter only in the segment that it begins in.
    for (leg, _) in history.legs().filter(|(_, end)| *end > segment && begins < whole.end) {
        pieces.insert(leg.id(), archive.pieces_of_segment(&leg, segment)?);
    }
    let route = Route::new(history, |id| pieces.get(id).map_or(&[], Vec::as_slice), None);
    let end = route.reach(segment);
    if !route.after(end).is_empty() {
        return Err(damaged(format_args!("the archive lacks the WAL at {end}")));
    }
    // Failing the archive, recovery goes on with its own file of that name.
    let own = spool_beside(path).map(|it| it.with_file_name(segment.segment_name(history.timeline, segment_bytes)));
    if takes_tail && (begins..whole.end).contains(&end) && own.as_ref().is_some_and(|own| !own.exists()) {
        refuse_gap(archive, history, &whole)?;
    }
    if end <= segment.max(begins) || end < whole.end && !takes_tail {
        return Ok(false);
    }
    let read = |block: &Range<Lsn>| {
        let mut raw = vec![0; block.end.since(block.start) as usize];
        route.read(archive.repository, block.start, &mut raw).map(|()| raw)
    };
    // Recovery would put the tail in the place of its own file, which may go further.
    if let Some(own) = own.filter(|_| end < whole.end).and_then(|own| fs::File::open(own).ok()) {
        let holds = |block: Range<Lsn>| {
            let mut local = vec![0; block.end.since(block.start) as usize];
            Ok(own.read_exact_at(&mut local, block.start.since(segment)).is_ok() && local == read(&block)?)
        };
        if blocks(segment..end, segment_bytes).map(holds).collect::<Result<Vec<_>>>()?.iter().all(|it| *it) {
            return Ok(false);
        }
    }
    let failed = |error| unwritable(path, error);
    if path.parent().is_some_and(|parent| parent.ends_with(SPOOL_NAME)) {
        fs::create_dir_all(path.with_file_name("")).map_err(failed)?;
    }
    let write = |file: &fs::File| {
        file.set_len(segment_bytes).map_err(failed)?;
        blocks(segment..end, segment_bytes)
            .try_for_each(|block| file.write_all_at(&read(&block)?, block.start.since(segment)).map_err(failed))
    };
    write_whole(path, write).map(|()| true)
}
