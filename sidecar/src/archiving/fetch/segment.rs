//! `restore_command`: a whole file under its name, a definite "absent", or an error that stops recovery.

use std::fs;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::push::history_for;
use crate::concurrency::pipeline;
use crate::host::io::dir::Dir;
use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::control::Control;
use crate::postgres::on_disk::history::{self, History};
use crate::postgres::on_disk::recovery_settings::{OWN_WAL_PATH, STANDBY_SIGNAL_PATH};
use crate::postgres::on_disk::wal::Geometry;
use crate::postgres::on_disk::wal_patch::WalPatches;
use crate::reporting::error::{Failure, Reason, Result, damaged, unreadable, unwritable};
use crate::repository::archive::Archive;
use crate::repository::archive::piece::{Piece, blocks};
use crate::repository::archive::reader::WalReader;

/// What PostgreSQL calls the segment that it is waiting for.
const RECOVERY_NAME: &str = "RECOVERYXLOG";
/// These two are for the recovery of a restore that left the WAL in the archive.
pub const PREFETCH_DURING_RECOVERY: u64 = 2;
/// Those fetched ahead, the one that is arriving, the last that were replayed, and the new timeline's first.
pub const SEGMENTS_DURING_RECOVERY: u64 = PREFETCH_DURING_RECOVERY + 1 + KEPT_REPLAYED_SEGMENTS + 1;
const KEPT_REPLAYED_SEGMENTS: u64 = 2;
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

/// For the recovery of a restore that left the WAL in the archive. It makes room by removing what has been replayed,
/// and delivers a segment of the backup's own. Returns whether `name` was one of those.
///
/// PostgreSQL itself removes WAL only at the source's checkpoints, which may lie gigabytes apart. It fetches a removed
/// segment again if it is restarted, but reads a prepared transaction's straight from `pg_wal`.
pub fn serve_restore(name: &str, destination: &Path) -> Result<bool> {
    let control = Control::read(&Dir::open(".".as_ref()).map_err(|error| unreadable(".".as_ref(), error))?)?;
    let segment_of = |name: &str| Lsn::of_segment(name, control.wal_segment_bytes).map(|(_, segment)| segment);
    if let Some(wanted) = segment_of(name).filter(|_| !control.capacity.allows_prepared_transactions()) {
        let is_replayed = |segment: Lsn| wanted.since(segment) > KEPT_REPLAYED_SEGMENTS * control.wal_segment_bytes;
        for entry in fs::read_dir("pg_wal").into_iter().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            // If it stays, a checkpoint removes it.
            if segment_of(&name).is_some_and(is_replayed) && fs::remove_file(entry.path()).is_ok() {
                fs::remove_file(format!("pg_wal/archive_status/{name}.done")).ok();
            }
        }
    }
    let own = Path::new(OWN_WAL_PATH).join(name);
    match fs::File::open(&own) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(false),
        opened => {
            let mut source = opened.map_err(|error| unreadable(&own, error))?;
            let failed = |error| unwritable(destination, error);
            write_whole(destination, |mut file| std::io::copy(&mut source, &mut file).map(drop).map_err(failed))?;
            Ok(true)
        }
    }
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

#[derive(Clone, Copy)]
pub struct Options {
    pub prefetch: u32,
    /// The end of the WAL that a restore has chosen, and has found to be there.
    pub restored_up_to: Option<Lsn>,
}

/// Returns whether the archive has it.
pub fn fetch(archive: Archive, name: &str, destination: &Path, options: Options) -> Result<bool> {
    let dir = Dir::open(destination.parent().unwrap_or(destination)).ok();
    let small = if let Some(timeline) = history::timeline_of(name.as_ref()) {
        let wanted = history_for(archive, dir.as_ref(), timeline)?;
        archive.histories()?.into_iter().find(|(it, _)| *it == wanted && !it.forks.is_empty()).map(|(_, bytes)| bytes)
    } else if let Some((timeline, _)) = Lsn::of_segment(name, 1) {
        let history = history_for(archive, dir.as_ref(), timeline)?;
        return fetch_segments(archive, &history, name, destination, options);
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
    for (leg, _) in history.legs() {
        let starts_segment = |piece: &Result<Piece>| !piece.as_ref().is_ok_and(|it| it.range.start != it.segment);
        if let Some(first) = archive.pieces(&leg.id()).find(starts_segment).transpose()? {
            let raw = archive.repository.read_piece(&first)?;
            return Ok(Geometry::of_segment(&raw).map(|(geometry, _)| geometry.segment_bytes));
        }
    }
    Ok(None)
}

fn fetch_segments(
    archive: Archive,
    history: &History,
    name: &str,
    destination: &Path,
    options: Options,
) -> Result<bool> {
    let Some(segment_bytes) = segment_bytes(archive, history)? else { return Ok(false) };
    let Some((_, first)) = Lsn::of_segment(name, segment_bytes) else { return Ok(false) };
    let spool = spool_beside(destination);
    // Whatever is there is not what recovery wants next.
    spool.iter().for_each(|spool| drop(fs::remove_dir_all(spool)));
    let ahead = if spool.is_some() { u64::from(options.prefetch) } else { 0 };
    let segments: Vec<_> = (0..=ahead).map(|n| first.plus(n * segment_bytes)).collect();
    let get = |segment: &Lsn| {
        let spooled = spool.as_ref().filter(|_| *segment != first);
        let spooled = spooled.map(|spool| spool.join(segment.segment_name(history.timeline, segment_bytes)));
        let path = spooled.as_deref().unwrap_or(destination);
        let wal = WalReader { archive, history, segment_bytes };
        // A standby would replace its own copy, which may go further, with the shorter one.
        let takes_tail = *segment == first && !Path::new(STANDBY_SIGNAL_PATH).exists();
        match options.restored_up_to {
            Some(end) => fetch_for_restore(wal, *segment..segment.plus(segment_bytes).min(end), path),
            None => fetch_segment(wal, *segment, path, takes_tail),
        }
    };
    // What goes wrong with a later segment shows when that one is asked for.
    pipeline::map(&segments, segments.len(), get).swap_remove(0)
}

/// Recovery would take a gap for the archive's end, and promote without all that follows.
fn refuse_gap(archive: Archive, history: &History, segment: &Range<Lsn>) -> Result<()> {
    let route = archive.list_part(history, segment.end.since(segment.start), segment.start..Lsn::MAX)?;
    let end = route.reach(segment.start);
    if end >= segment.end || route.end() <= Some(end) {
        return Ok(());
    }
    let hint = format!("restore a later backup; to accept the loss, use `tiptoe restore --target-lsn {end}`");
    Err(Failure::new(Reason::WalGap, format!("WAL is missing at {end}, and the archive goes on after it"), hint))
}

/// With `takes_tail`, the segment that was still being shipped will do, with zeros for its end.
fn fetch_segment(wal: WalReader, segment: Lsn, path: &Path, takes_tail: bool) -> Result<bool> {
    let WalReader { archive, history, segment_bytes } = wal;
    let whole = segment..segment.plus(segment_bytes);
    let begins = history.forks.last().map_or(Lsn(0), |fork| fork.at);
    // Its ancestors matter only in the segment that it begins in.
    if begins >= whole.end {
        return Ok(false);
    }
    let route = archive.list_part(history, segment_bytes, whole.clone())?;
    let end = route.reach(segment).min(whole.end);
    if end < whole.end && route.span_after(end).is_some() {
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
        wal.read(block.start, &mut raw).map(|_| raw)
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
    write_segment(wal, segment..end, &WalPatches::default(), path).map(|()| true)
}

/// `wanted` starts with a segment. All of it is known to be stored, so nothing missing passes for the archive's end.
fn fetch_for_restore(wal: WalReader, wanted: Range<Lsn>, path: &Path) -> Result<bool> {
    // The timeline that recovery asks for may begin in a later segment.
    if wanted.end <= wanted.start.max(wal.history.forks.last().map_or(Lsn(0), |fork| fork.at)) {
        return Ok(false);
    }
    let wal_dir = Dir::open("pg_wal".as_ref()).map_err(|error| unreadable("pg_wal".as_ref(), error))?;
    write_segment(wal, wanted, &WalPatches::read(&wal_dir)?, path).map(|()| true)
}

/// `range` starts with a segment, and zeros take the place of the rest.
fn write_segment(wal: WalReader, range: Range<Lsn>, patches: &WalPatches, path: &Path) -> Result<()> {
    let failed = |error| unwritable(path, error);
    if path.parent().is_some_and(|parent| parent.ends_with(SPOOL_NAME)) {
        fs::create_dir_all(path.with_file_name("")).map_err(failed)?;
    }
    write_whole(path, |file| {
        file.set_len(wal.segment_bytes).map_err(failed)?;
        for block in blocks(range.clone(), wal.segment_bytes) {
            let mut raw = vec![0; block.end.since(block.start) as usize];
            wal.read(block.start, &mut raw)?;
            patches.apply(block.start, &mut raw);
            file.write_all_at(&raw, block.start.since(range.start)).map_err(failed)?;
        }
        Ok(())
    })
}
