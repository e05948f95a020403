//! `archive_command`: success means that the file is durably in the archive, now or from before.

use std::ops::RangeInclusive;
use std::path::Path;

use crate::host::io::buffer::AlignedBuf;
use crate::host::io::dir::Dir;
use crate::host::io::reader::{FileReader, ReadMethod};
use crate::postgres::lsn::{Lsn, Timeline};
use crate::postgres::on_disk::control::Control;
use crate::postgres::on_disk::history::{self, History, history_of};
use crate::postgres::on_disk::wal::{Geometry, Scanner};
use crate::postgres::on_disk::wal_patch::WalPatches;
use crate::reporting::error::{Failure, Reason, Result, invalid_settings, unreadable};
use crate::repository::Repository;
use crate::repository::archive::piece::{BLOCK_BYTES, Link, NewPiece, Notes, blocks};
use crate::repository::archive::writer::{PieceWriter, Purpose};
use crate::repository::archive::{self, Archive, conflict};
use crate::repository::format::codec::Codec;
use crate::repository::format::names::{ClusterId, MANIFESTS_PREFIX};

/// PostgreSQL runs both commands in the data directory. Failing that, `path` may lie in one, or there may be no choice.
pub fn cluster_beside(repository: &Repository, path: &Path) -> Result<Option<ClusterId>> {
    let control = |dir: &Path| Control::read(&Dir::open(dir).ok()?).ok();
    if let Some(control) = path.ancestors().nth(2).and_then(control).or_else(|| control(".".as_ref())) {
        return Ok(Some(ClusterId::of(Some(control.system_id))));
    }
    let folders = [repository.store().folders(archive::PREFIX)?, repository.store().folders(MANIFESTS_PREFIX)?];
    let mut clusters: Vec<ClusterId> = folders.iter().flatten().filter_map(|name| name.parse().ok()).collect();
    clusters.sort();
    clusters.dedup();
    Ok(clusters.pop().filter(|_| clusters.is_empty()))
}

pub fn no_cluster() -> Failure {
    invalid_settings("cannot tell which cluster this is for", "run this in the data directory, or pass --cluster")
}

pub fn check_name(name: &str) -> Result<()> {
    let is_sound = name.len() <= 64
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '.');
    is_sound.then_some(()).ok_or_else(|| {
        invalid_settings(format!("{name:?} is not the name of a WAL file"), "pass what PostgreSQL gives as %p or %f")
    })
}

pub fn push(repository: &Repository, path: &Path, cluster: Option<&ClusterId>, codec: Codec) -> Result<()> {
    let name = &*path.file_name().unwrap_or_default().to_string_lossy();
    check_name(name)?;
    let dir = Dir::open(path.parent().unwrap_or(path)).map_err(|error| unreadable(path, error))?;
    if name.trim_end_matches(".partial").len() == 24 {
        return push_segment(repository, &dir, name, codec);
    }
    let bytes = dir.read_small(name).map_err(|error| unreadable(path, error))?;
    let cluster = &cluster.cloned().map_or_else(|| cluster_beside(repository, path)?.ok_or_else(no_cluster), Ok)?;
    let archive = Archive { repository, cluster };
    repository.prepare_for_writing()?;
    let Some(timeline) = history::timeline_of(name.as_ref()) else { return archive.add_file(name, bytes) };
    let history = History::parse(timeline, &bytes).ok_or_else(|| malformed(name, "it is not a timeline history"))?;
    add_history(archive, &history, Some(&bytes))
}

/// `restore_command` asks by number, so a second history of the same number is refused.
fn add_history(archive: Archive, history: &History, file: Option<&[u8]>) -> Result<()> {
    let stored = archive.histories()?;
    match stored.iter().find(|(other, _)| other == history) {
        Some(_) => Ok(()),
        None if stored.iter().any(|(other, _)| other.timeline == history.timeline) => {
            Err(conflict(history::file_name(history.timeline)))
        }
        None => archive.add_history(history, file),
    }
}

/// The timeline's history from `dir`, or else the archive's only one of that number.
pub fn history_for(archive: Archive, dir: Option<&Dir>, timeline: Timeline) -> Result<History> {
    let local = dir.map(|dir| history_of(dir, timeline)).transpose()?.unwrap_or(History::without_forks(timeline));
    if timeline == Timeline(1) || !local.forks.is_empty() {
        return Ok(local);
    }
    let mut stored: Vec<_> =
        archive.histories()?.into_iter().map(|(it, _)| it).filter(|it| it.timeline == timeline).collect();
    if stored.len() > 1 {
        let hint = "use `tiptoe restore --timeline`, which tells them apart";
        return Err(Failure::new(Reason::WalConflict, format!("several timelines are numbered {}", timeline.0), hint));
    }
    Ok(stored.pop().unwrap_or(local))
}

fn malformed(name: &str, cause: &str) -> Failure {
    Failure::new(Reason::SourceUnreadable, format!("cannot archive {name}: {cause}"), "check the file with pg_waldump")
}

/// Whether a later timeline leaves this one within `range`. A standby that follows it archives the tail under a plain
/// name, and so does a server that was promoted with archiving off.
fn is_left(dir: &Dir, timeline: Timeline, range: RangeInclusive<Lsn>) -> Result<bool> {
    let later = history::history_files(dir)?.into_iter().filter_map(|(it, text)| History::parse(it, &text));
    Ok(later.flat_map(|it| it.forks).any(|fork| fork.timeline == timeline && range.contains(&fork.at)))
}

fn push_segment(repository: &Repository, dir: &Dir, name: &str, codec: Codec) -> Result<()> {
    let failed = |error| unreadable(&dir.path().join(name), error);
    let file = FileReader::open(dir, name.as_ref(), ReadMethod::Sparing).map_err(failed)?;
    let mut raw = AlignedBuf::new(BLOCK_BYTES as usize);
    let count = file.read_at(&mut raw, 0, 8192).map_err(failed)?;
    let (geometry, segment) =
        Geometry::of_segment(&raw[..count]).ok_or_else(|| malformed(name, "it is not a WAL segment"))?;
    let named = Lsn::of_segment(&name[..24], geometry.segment_bytes).filter(|(_, start)| *start == segment);
    let (timeline, _) = named.ok_or_else(|| malformed(name, &format!("it holds the WAL of {segment}")))?;
    if file.stat().map_err(failed)?.st_size as u64 != geometry.segment_bytes {
        return Err(malformed(name, "it is not as long as a segment"));
    }

    let archive = Archive { repository, cluster: &ClusterId::of(Some(geometry.system_id)) };
    repository.prepare_for_writing()?;
    let history = history_for(archive, Some(dir), timeline)?;
    if timeline > Timeline(1) {
        add_history(archive, &history, None)?;
    }
    let (mut scanner, patches) = (Scanner::at_segment(geometry, segment), WalPatches::read(dir)?);
    for block in blocks(segment..segment.plus(geometry.segment_bytes), geometry.segment_bytes) {
        let (mut notes, len) = (Notes::default(), block.end.since(block.start) as usize);
        file.read_at(&mut raw, block.start.since(segment), len).map_err(failed)?;
        patches.undo(block.start, &mut raw[..len]);
        let fed = scanner.feed(&raw[..len], |record| notes.add(record));
        // The tail that a promotion leaves ends where its records do.
        let is_tail =
            fed.is_err() && (name.ends_with(".partial") || is_left(dir, timeline, segment..=scanner.whole_up_to())?);
        let end = if is_tail {
            scanner.whole_up_to()
        } else {
            fed.map(|()| block.end).map_err(|cause| malformed(name, &cause))?
        };
        notes.is_unsure |= scanner.ends_in_notable_record();
        let raw = &raw[..end.since(block.start) as usize];
        let piece = NewPiece { segment, start: block.start, raw, link: Link::Next, notes: &notes };
        if !raw.is_empty() {
            PieceWriter::new(codec).add(archive, &history, piece, Purpose::Extend)?;
        }
        if is_tail {
            break;
        }
    }
    Ok(())
}
