//! The small files of a WAL archive, which are stored whole as documents.
//!
//! A timeline's history file lies under `history/`, named by its history ID, since two timelines may share a number.
//! It is stored before any WAL of that timeline. Any other small file that `archive_command` is given, such as a
//! backup history file, lies under `files/` by its own name.

use serde::{Deserialize, Serialize};

use super::conflict::wal_conflict;
use super::layout::Archive;
use crate::concurrency::pipeline;
use crate::postgres::lsn::Timeline;
use crate::postgres::on_disk::wal::history::History;
use crate::postgres::on_disk::wal::history::TimelineSpan;
use crate::reporting::error::{Result, damaged};
use crate::repository::REQUESTS_AT_ONCE;
use crate::repository::format::Format;
use crate::store::{Object, Objects, ScanRequest};

/// The document that holds one small file.
#[derive(Serialize, Deserialize)]
struct ArchivedFile {
    #[serde(with = "hex")]
    bytes: Vec<u8>,
}

/// A timeline's history file, as the archive holds it.
pub struct ArchivedHistory {
    pub history: History,
    /// The file's exact contents, which `restore_command` gives back.
    pub file_bytes: Vec<u8>,
}

impl<'a> Archive<'a> {
    pub(super) fn history_key(&self, history_id: &str) -> String {
        self.key(format_args!("history/{history_id}.json"))
    }

    /// Lists the history files without reading them.
    pub fn history_objects(&self) -> Result<Vec<Object>> {
        self.repository.store.list(&self.key("history/"))
    }

    /// Reads every history file, lowest timeline first. One whose data key is lost counts as absent, since every later
    /// backup knows its own ancestors.
    pub fn read_histories(&self) -> Result<Vec<ArchivedHistory>> {
        let objects = self.history_objects()?;
        let outcomes = pipeline::map(&objects, REQUESTS_AT_ONCE, |object| self.read_history(&object.key));
        outcomes.into_iter().filter_map(Result::transpose).collect()
    }

    /// Fails unless the file describes the history that its key names.
    fn read_history(&self, key: &str) -> Result<Option<ArchivedHistory>> {
        let Some(ArchivedFile { bytes }) = self.repository.get_document_unless_key_lost(key)? else {
            return Ok(None);
        };
        let name = &key[self.key("history/").len()..];
        match parse_timeline(name).and_then(|timeline| History::parse(timeline, &bytes)) {
            Some(history) if key == self.history_key(&history.id()) => {
                Ok(Some(ArchivedHistory { history, file_bytes: bytes }))
            }
            _ => Err(damaged(format_args!("{key} holds another history"))),
        }
    }

    /// Stores the history files that are missing, of a timeline and of its ancestors. This must come before any of
    /// that timeline's WAL. `file` is the timeline's own history file, where it is at hand.
    pub fn add_history(&self, history: &History, file: Option<&[u8]>) -> Result<()> {
        let stored_objects = self.history_objects()?;
        for TimelineSpan { history: timeline_history, .. } in history.spans() {
            let key = self.history_key(&timeline_history.id());
            let is_newest = timeline_history == *history;
            if stored_objects.iter().any(|object| object.key == key) {
                // No backup may know the newest timeline yet, so its history must also be one that can be read.
                let must_be_readable = is_newest && !timeline_history.forks.is_empty();
                if !must_be_readable || self.is_readable(&key)? {
                    continue;
                }
            }
            let bytes = match file {
                Some(file) if is_newest => file.to_vec(),
                _ => timeline_history.text().into_bytes(),
            };
            self.repository.put_document(&key, Format::First, &ArchivedFile { bytes })?;
        }
        Ok(())
    }

    /// Whether the file exists, under a data key that is not lost.
    fn is_readable(&self, key: &str) -> Result<bool> {
        let file = self.repository.get_document_unless_key_lost::<ArchivedFile>(key)?;
        Ok(file.is_some())
    }

    fn file_key(&self, name: &str) -> String {
        self.key(format_args!("files/{name}"))
    }

    /// Reads a small file that is not a timeline's history.
    pub fn read_file(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let file = self.repository.get_document::<ArchivedFile>(&self.file_key(name))?;
        Ok(file.map(|file| file.bytes))
    }

    /// Stores a small file that is not a timeline's history. Fails if the archive holds other bytes under that name.
    pub fn add_file(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        match self.read_file(name)? {
            Some(stored) if stored == bytes => Ok(()),
            Some(_) => Err(wal_conflict(name)),
            None => self.repository.put_document(&self.file_key(name), Format::First, &ArchivedFile { bytes }),
        }
    }

    /// Lists the small files that are not timelines' histories.
    pub fn file_objects(&self) -> Objects<'a> {
        self.repository.store.scan(ScanRequest::under(self.key("files/")))
    }
}

/// A history ID starts with its timeline's number, in eight hexadecimal digits.
fn parse_timeline(history_id: &str) -> Option<Timeline> {
    let digits = history_id.get(..8)?;
    u32::from_str_radix(digits, 16).ok().map(Timeline)
}
