//! One look at the repository, and what may be deleted going by it.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use tiptoe_api::event::Warning;

use super::Selection;
use super::branches::Branches;
use super::rules::Backup;
use crate::reporting::error::{Failure, Reason, Result};
use crate::repository::backups::catalog::{Catalog, Superseded};
use crate::repository::backups::inventory::Inventory;
use crate::repository::backups::succession::Succession;
use crate::repository::format::manifest::Manifest;
use crate::repository::format::names::{BackupId, BackupName, ClusterId, RunId};
use crate::repository::leases::lease::{Claims, Others};
use crate::repository::leases::marks::Marks;
use crate::repository::{Repository, archive};

pub struct Verdict {
    pub cluster: ClusterId,
    pub id: BackupId,
    /// Why it stays; empty if it expires.
    pub reasons: Vec<&'static str>,
}

pub struct Decision {
    pub verdicts: Vec<Verdict>,
    /// Those that no backup that stays refers to, and nobody uses.
    pub runs: BTreeSet<RunId>,
    /// The backups that stay, oldest first.
    pub kept: Vec<Manifest>,
    /// Those of them with no corrupt page, no known damage, and no object missing.
    pub good: BTreeSet<BackupId>,
    pub now: Timestamp,
    pub users: Others,
    pub marks: Marks,
    pub succession: Succession,
    pub branches: Branches,
    pub warnings: Vec<Warning>,
}

/// What was listed before any lease was. A backup writes its lease first, so none of this can be an unseen one's.
pub struct Stock {
    /// Those that the prune covers; `None` for all.
    clusters: Option<BTreeSet<ClusterId>>,
    pub inventory: Inventory,
    pub announced: Vec<(ClusterId, RunId)>,
}

impl Stock {
    pub fn take(repository: &Repository, cluster: Option<&ClusterId>, selection: &Selection) -> Result<Self> {
        let Some(cluster) = cluster else {
            return Ok(Self {
                clusters: None,
                inventory: repository.inventory(None)?,
                announced: repository.announced(None)?,
            });
        };
        let mut clusters = BTreeSet::from([cluster.clone()]);
        let names = repository.find(None, None)?;
        let has_others = names.iter().any(|name| name.cluster != *cluster);
        let has_other_archives = || Ok::<_, Failure>(repository.store().folders(archive::PREFIX)?.len() > 1);
        if matches!(selection, Selection::Rules(_)) && (has_others || has_other_archives()?) {
            let (manifests, unreadable) = repository.manifests(&names);
            // A manifest that could not be fetched may be the one that shows a cluster to live on.
            if unreadable.iter().all(|(_, failure)| failure.reason.is_damage()) {
                clusters.extend(Succession::of(&manifests).replaced_by(cluster).into_iter().map(|it| it.cluster));
            }
        }
        let (mut inventory, mut announced) = (Inventory::default(), Vec::new());
        for cluster in &clusters {
            inventory.runs.extend(repository.inventory(Some(cluster))?.runs);
            announced.extend(repository.announced(Some(cluster))?);
        }
        Ok(Self { clusters: Some(clusters), inventory, announced })
    }

    pub fn is_empty(&self) -> bool {
        self.inventory.runs.is_empty() && self.announced.is_empty()
    }

    pub fn covers(&self, cluster: &ClusterId) -> bool {
        self.clusters.as_ref().is_none_or(|clusters| clusters.contains(cluster))
    }

    /// Lists the backups of its clusters afresh.
    pub fn backups(&self, repository: &Repository) -> Result<Vec<BackupName>> {
        Ok(repository.find(None, None)?.into_iter().filter(|name| self.covers(&name.cluster)).collect())
    }
}

impl Decision {
    /// `users` was listed just now: a backup lets go of its lease only after its manifest is there to be seen.
    /// With an `earlier` decision, only what that one would have deleted too is deleted.
    pub fn make(
        repository: &Repository,
        selection: &Selection,
        stock: &Stock,
        users: Others,
        earlier: Option<&Claims>,
    ) -> Result<Self> {
        let names = stock.backups(repository)?;
        let Catalog { manifests, mut superseded, mut unreadable } = repository.catalog(&names)?;
        let marks = repository.marks()?;
        let mut succession = Succession::of(&manifests);
        // Whether any other cluster lives on cannot be told without its manifests.
        succession.retain(|replaced| stock.covers(replaced));
        // A clock that runs ahead, here or in the store, must not age the backups.
        let now = users.now.min(repository.now());
        let is_good =
            |it: &Manifest| it.corruption.pages == 0 && !marks.is_damaged(it) && stock.inventory.holds_all_of(it);
        let has_window = matches!(selection, Selection::Rules(rules) if rules.within.or(rules.wal_within).is_some());
        let branches = if has_window { Branches::find(repository, &manifests)? } else { Branches::default() };
        let mut verdicts = match selection {
            Selection::Rules(rules) => {
                if let Some((id, failure)) = unreadable.pop() {
                    let hint = format!("nothing was deleted; if that backup is lost, run `tiptoe delete {id}`");
                    return Err(if failure.reason.is_damage() { Failure { hint, ..failure } } else { failure });
                }
                // Rules count the backups that can stand in for each other: one database's, or one plain directory's.
                let mut series = BTreeMap::<_, Vec<_>>::new();
                for manifest in &manifests {
                    let directory = manifest.postgres.is_none().then_some(&manifest.source_path);
                    series.entry((succession.heir_of(&manifest.cluster), directory)).or_default().push(manifest);
                }
                let good: Vec<_> = manifests.iter().filter(|it| is_good(it)).collect();
                let bases = rules.within.map(|window| branches.bases(&good, window, now)).unwrap_or_default();
                let facts = |it: &&Manifest| Backup {
                    finished_at: it.finished_at,
                    is_good: is_good(it),
                    is_suspect: marks.is_chain_damaged(it),
                    is_base_of_branch: bases.contains(&it.id),
                    is_pinned: marks.is_pinned(&it.cluster, &it.id),
                };
                let judge = |all: Vec<&Manifest>| {
                    let reasons = rules.apply(&all.iter().map(facts).collect::<Vec<_>>(), now);
                    let verdict = |(it, reasons): (&Manifest, _)| Verdict {
                        cluster: it.cluster.clone(),
                        id: it.id.clone(),
                        reasons,
                    };
                    all.into_iter().zip(reasons).map(verdict).collect::<Vec<_>>()
                };
                series.into_values().flat_map(judge).collect()
            }
            Selection::Backup(id) => {
                unreadable.retain(|(other, _)| other != id);
                superseded.retain(|other| other.id != *id);
                let named = names.into_iter().filter(|name| name.id == *id);
                named
                    .map(|BackupName { cluster, id }| unless_held(cluster, id, &marks, &users))
                    .collect::<Result<Vec<_>>>()?
            }
        };
        for verdict in verdicts.iter_mut().filter(|verdict| verdict.reasons.is_empty()) {
            verdict.reasons.extend(users.claims.backups.contains(&verdict.id).then_some("in use"));
            verdict.reasons.extend(earlier.filter(|it| !it.backups.contains(&verdict.id)).map(|_| "until next time"));
        }

        let expires =
            |it: &Manifest| verdicts.iter().any(|v| v.reasons.is_empty() && v.id == it.id && v.cluster == it.cluster);
        let kept: Vec<_> = manifests.into_iter().filter(|manifest| !expires(manifest)).collect();
        let needed = Claims::of(&kept).runs;
        // There is no telling what an unreadable manifest needs, but it is nothing that was written after it.
        let last_superseded = superseded.iter().map(|manifest| manifest.written_at).max();
        let is_later =
            |run: &RunId| stock.inventory.runs.get(run).is_none_or(|it| Some(it.first_written) > last_superseded);
        let is_free = |run: &&RunId| {
            unreadable.is_empty() && is_later(run) && !needed.contains(run) && !users.claims.runs.contains(run)
        };
        let stored = stock.inventory.runs.keys().chain(stock.announced.iter().map(|(_, run)| run));
        let runs =
            stored.filter(is_free).filter(|run| earlier.is_none_or(|it| it.runs.contains(run))).cloned().collect();
        let good = kept.iter().filter(|it| is_good(it)).map(|it| it.id.clone()).collect();
        let warnings = superseded.iter().map(stays_unreadable).collect();
        Ok(Self { verdicts, runs, kept, good, now, users, marks, succession, branches, warnings })
    }

    pub fn expired(&self) -> impl Iterator<Item = &Verdict> {
        self.verdicts.iter().filter(|verdict| verdict.reasons.is_empty())
    }

    pub fn claims(&self) -> Claims {
        Claims { runs: self.runs.clone(), backups: self.expired().map(|verdict| verdict.id.clone()).collect() }
    }
}

fn stays_unreadable(Superseded { id, failure, .. }: &Superseded) -> Warning {
    let message = format!(
        "backup {id} and the data stored before it stay, since it cannot be read: {failure}; if it is lost, run \
         `tiptoe delete {id}`"
    );
    Warning::new("ManifestUnreadable", message)
}

fn unless_held(cluster: ClusterId, id: BackupId, marks: &Marks, users: &Others) -> Result<Verdict> {
    let refuse =
        |reason, cause, hint: &str| Err(Failure::new(reason, format!("cannot delete backup {id}: {cause}"), hint));
    if marks.is_pinned(&cluster, &id) {
        return refuse(Reason::BackupPinned, "it is pinned", &format!("run `tiptoe unpin {id}` first"));
    }
    if users.claims.backups.contains(&id) {
        return refuse(Reason::BackupInUse, "it is being restored or verified", "try again later");
    }
    Ok(Verdict { cluster, id, reasons: Vec::new() })
}
