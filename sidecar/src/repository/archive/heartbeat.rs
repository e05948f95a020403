//! Heartbeats, which prove that an idle primary's archive is complete.
//!
//! Each timeline has one under `idle/`, which is overwritten. Where the store refuses that, each heartbeat gets a key
//! of its own under `beats/`, and the newest sorts first.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Archive;
use crate::concurrency::pipeline;
use crate::host::random;
use crate::postgres::lsn::Lsn;
use crate::postgres::on_disk::history::History;
use crate::reporting::error::Result;
use crate::repository::REQUESTS_AT_ONCE;
use crate::store::{Object, Scan};

/// Proof that a primary was idle: at `time` its WAL still ended at `position`, which was stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Heartbeat {
    pub position: Lsn,
    pub time: Timestamp,
}

#[derive(Default)]
pub struct HeartbeatWriter {
    is_overwriting_refused: bool,
    last_own_key: Option<String>,
}

impl HeartbeatWriter {
    /// Writers may race; whichever wins is true.
    pub fn write(&mut self, archive: Archive, history: &History, heartbeat: Heartbeat) -> Result<()> {
        let (repository, id) = (archive.repository, history.id());
        let put = |key: &str| repository.store.put_unconfirmed(key, repository.seal_document(key, &heartbeat)?);
        let mut is_refused = self.is_overwriting_refused;
        if !is_refused {
            match put(&archive.key(format_args!("idle/{id}.json"))) {
                Ok(()) => return Ok(()),
                Err(failure) => is_refused = !failure.reason.is_transient(),
            }
        }
        let countdown = i64::MAX - heartbeat.time.as_microsecond().max(0);
        let key = archive.key(format_args!("beats/{id}/{countdown:016X}-{}.json", random::hex::<4>()));
        put(&key)?;
        self.is_overwriting_refused = is_refused;
        // Whichever stay, a prune removes.
        if let Some(previous) = self.last_own_key.replace(key) {
            repository.store.delete(&previous).ok();
        }
        Ok(())
    }
}

impl<'a> Archive<'a> {
    /// The latest of each timeline, by the ID of its history.
    pub fn heartbeats(&self) -> Result<BTreeMap<String, Heartbeat>> {
        let store = &self.repository.store;
        let mut candidates = Vec::new();
        let idle = self.key("idle/");
        for Object { key, .. } in store.list(&idle)? {
            candidates.push((key[idle.len()..].trim_end_matches(".json").to_owned(), key));
        }
        for id in store.folders(&self.key("beats/"))? {
            let scan = Scan::of(self.key(format_args!("beats/{id}/"))).in_pages_of(1);
            candidates.extend(store.scan(scan).next().transpose()?.map(|newest| (id, newest.key)));
        }
        // Without a heartbeat a window only ends sooner, so one that has rotted must hold up no restore.
        let read = |(_, key): &(String, String)| match self.repository.get_document::<Heartbeat>(key) {
            Err(failure) if failure.reason.is_damage() => Ok(None),
            outcome => outcome,
        };
        let mut latest = BTreeMap::<String, Heartbeat>::new();
        for ((id, _), heartbeat) in candidates.iter().zip(pipeline::map(&candidates, REQUESTS_AT_ONCE, read)) {
            if let Some(heartbeat) = heartbeat?.filter(|new| latest.get(id).is_none_or(|old| old.time < new.time)) {
                latest.insert(id.clone(), heartbeat);
            }
        }
        Ok(latest)
    }

    /// Every stored heartbeat, for a prune. Those that a newer one has replaced are marked.
    pub fn heartbeat_objects(&self) -> impl Iterator<Item = Result<StoredHeartbeat>> + use<'a> {
        let (store, beats) = (&self.repository.store, self.key("beats/"));
        let objects = store.scan(Scan::of(self.key("idle/"))).chain(store.scan(Scan::of(beats.clone())));
        let mut last_folder = None;
        objects.map(move |object| {
            let object = object?;
            let name = object.key.splitn(4, '/').nth(3).unwrap_or_default();
            let history_id = name.split(['/', '.']).next().unwrap_or_default().to_owned();
            let is_replaced =
                object.key.starts_with(&beats) && last_folder.replace(history_id.clone()).as_ref() == Some(&history_id);
            Ok(StoredHeartbeat { object, history_id, is_replaced })
        })
    }
}

pub struct StoredHeartbeat {
    pub object: Object,
    pub history_id: String,
    pub is_replaced: bool,
}
