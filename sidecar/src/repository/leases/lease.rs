//! Leases: how those who use runs and those who delete them keep out of each other's way.
//!
//! Each side writes its own lease and then lists the other side's. Whoever writes second sees the first, so this
//! needs no conditional write. A lease expires unless it is written again, by the store's clock alone.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use crossbeam_channel::{RecvTimeoutError, Sender, bounded};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::host::random;
use crate::reporting::error::{Failure, Reason, Result};
use crate::repository::format::manifest::Manifest;
use crate::repository::format::names::{BackupId, RunId};
use crate::repository::{Repository, document};
use crate::store::{Class, Object, Store};

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
const PREFIX: &str = "leases/";
const POLL: Duration = Duration::from_millis(500);

/// What a lease names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claims {
    pub runs: BTreeSet<RunId>,
    pub backups: BTreeSet<BackupId>,
}

impl Claims {
    pub fn of<'a>(manifests: impl IntoIterator<Item = &'a Manifest>) -> Self {
        let mut claims = Self::default();
        for manifest in manifests {
            claims.runs.extend(manifest.runs().map(|run| run.id.clone()));
            claims.backups.insert(manifest.id.clone());
        }
        claims
    }

    fn is_disjoint(&self, other: &Self) -> bool {
        self.runs.is_disjoint(&other.runs) && self.backups.is_disjoint(&other.backups)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intent {
    Use,
    Delete,
}

impl Intent {
    fn name(self) -> &'static str {
        match self {
            Self::Use => "use",
            Self::Delete => "delete",
        }
    }
}

/// Dropping it only stops the renewals.
pub struct Lease {
    shared: Arc<Shared>,
    _renewing: Sender<()>,
}

struct Shared {
    store: Arc<dyn Store>,
    intent: Intent,
    /// Those that it has been written under, the present one last. There are several only on a store that refuses to
    /// overwrite. The earlier ones stay until the release, since someone who has listed one may be about to read it.
    keys: Mutex<Vec<String>>,
    timeout: Duration,
    /// `None` once released. Locked during a write, so that no renewal follows the release.
    body: Mutex<Option<Claims>>,
    /// When the last successful write began; `None` once the lease may have expired.
    written_at: Mutex<Option<Instant>>,
}

/// Other leases, at one moment.
#[derive(Default)]
pub struct Others {
    pub now: Timestamp,
    /// What the live leases of the intent asked for name.
    pub claims: Claims,
    /// The keys of those that have expired, whatever their intent.
    pub expired: Vec<String>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no panic holds this lock")
}

impl Shared {
    fn key(&self) -> String {
        lock(&self.keys).last().cloned().unwrap_or_default()
    }

    fn put(&self, body: &Claims) -> Result<()> {
        let present_key = lock(&self.keys).last().cloned();
        if let Some(key) = present_key {
            match self.store.put(&key, document::encode(body), Class::Metadata) {
                Err(failure) if !failure.reason.is_transient() => {}
                outcome => return outcome,
            }
        }
        let key = format!("{PREFIX}{}-{}-{}.json", self.intent.name(), self.timeout.as_secs(), random::hex::<8>());
        self.store.put(&key, document::encode(body), Class::Metadata)?;
        lock(&self.keys).push(key);
        Ok(())
    }

    fn write(&self, claims: Option<Claims>) -> Result<()> {
        let Some(body) = &mut *lock(&self.body) else { return Ok(()) };
        *body = claims.unwrap_or_else(|| std::mem::take(body));
        let began = Instant::now();
        self.put(body)?;
        let mut written_at = lock(&self.written_at);
        *written_at = written_at.filter(|last| last.elapsed() < self.timeout).map(|_| began);
        Ok(())
    }
}

impl Repository {
    pub fn lease(&self, intent: Intent, claims: Claims) -> Result<Lease> {
        let timeout = self.lease_timeout;
        let shared = Arc::new(Shared {
            store: self.store.clone(),
            intent,
            keys: Mutex::default(),
            timeout,
            body: Mutex::new(Some(claims)),
            written_at: Mutex::new(Some(Instant::now())),
        });
        shared.write(None)?;
        let ((renewing, dropped), renewer) = (bounded::<()>(0), shared.clone());
        std::thread::spawn(move || {
            while dropped.recv_timeout(timeout / 5) == Err(RecvTimeoutError::Timeout) {
                // Holders check what they depend on before they rely on it.
                renewer.write(None).ok();
            }
        });
        Ok(Lease { shared, _renewing: renewing })
    }

    /// Keeps prunes away from a stored backup, and fails if one has taken it.
    pub fn lease_backup(&self, manifest: &Manifest) -> Result<Lease> {
        let lease = self.lease(Intent::Use, Claims::of([manifest]))?;
        lease.outwait_deleters()?;
        if self.manifest(&manifest.cluster, &manifest.id)?.is_none_or(|now| now.data != manifest.data) {
            return lease.release_after(Err(self.no_backup(Some(&manifest.cluster), Some(&manifest.id))));
        }
        Ok(lease)
    }

    /// For a look that writes nothing, and so must go by this machine's clock.
    pub fn leases(&self, intent: Intent) -> Result<Others> {
        others(&*self.store, &self.store.list(PREFIX)?, intent, self.now())
    }
}

fn others(store: &dyn Store, objects: &[Object], intent: Intent, now: Timestamp) -> Result<Others> {
    let mut others = Others { now, ..Others::default() };
    for Object { key, modified, .. } in objects {
        let [name, timeout_seconds, _] = key[PREFIX.len()..].split('-').collect::<Vec<_>>()[..] else { continue };
        if timeout_seconds.parse().is_ok_and(|timeout: i64| now.duration_since(*modified).as_secs() > timeout) {
            others.expired.push(key.clone());
        } else if name == intent.name() {
            let Claims { runs, backups } = document::get(store, key)?.unwrap_or_default();
            others.claims.runs.extend(runs);
            others.claims.backups.extend(backups);
        }
    }
    Ok(others)
}

impl Lease {
    pub fn set_claims(&self, claims: Claims) -> Result<()> {
        self.shared.write(Some(claims))
    }

    /// Call right after writing this lease, whose time then tells the store's.
    pub fn others(&self, intent: Intent) -> Result<Others> {
        let (store, key) = (&self.shared.store, &self.shared.key());
        let objects = store.list(PREFIX)?;
        let Some(own) = objects.iter().find(|object| object.key == *key) else {
            let message = format!("{} does not list {key}, which was just written", store.location());
            return Err(Failure::new(Reason::LeaseLost, message, "try again; the store's listings must be consistent"));
        };
        others(&**store, &objects, intent, own.modified)
    }

    /// Call right after writing this lease. A prune that names one of its claims has either seen the lease and will
    /// let go, or is deleting it; so afterwards, check that all is still there.
    pub fn outwait_deleters(&self) -> Result<()> {
        let mut is_told = false;
        loop {
            let doomed = self.others(Intent::Delete)?.claims;
            if lock(&self.shared.body).as_ref().is_none_or(|body| body.is_disjoint(&doomed)) {
                return Ok(());
            }
            if !std::mem::replace(&mut is_told, true) {
                tracing::info!("waiting for a prune to end, or for its lease to expire");
            }
            std::thread::sleep(POLL);
            self.renew()?;
        }
    }

    pub fn renew(&self) -> Result<()> {
        self.shared.write(None)
    }

    /// Fails if others may have taken this lease for expired, or soon will.
    pub fn check_unbroken(&self) -> Result<()> {
        if lock(&self.shared.written_at).is_some_and(|at| at.elapsed() < self.shared.timeout / 2) {
            return Ok(());
        }
        let message = format!("could not renew {} in time", self.shared.key());
        Err(Failure::new(Reason::LeaseLost, message, "check the store and this machine's load, and try again"))
    }

    /// Passes `outcome` on. A lease that cannot be removed expires.
    pub fn release_after<T>(self, outcome: Result<T>) -> Result<T> {
        if !outcome.as_ref().is_err_and(|failure| failure.reason == Reason::BucketUnreachable) {
            lock(&self.shared.body).take();
            self.shared.store.delete_all(&lock(&self.shared.keys)[..]).ok();
        }
        outcome
    }
}
