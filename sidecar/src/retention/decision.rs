//! One look at the repository, and what may be deleted going by it.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::Selection;
use super::rules::Backup;
use crate::error::{Failure, Reason, Result};
use crate::repository::Repository;
use crate::repository::inventory::Inventory;
use crate::repository::lease::{Claims, Others};
use crate::repository::manifest::Manifest;
use crate::repository::marks::Marks;
use crate::repository::names::{BackupId, ClusterId, RunId};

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
}

/// What was listed before any lease was. A backup writes its lease first, so none of this can be an unseen one's.
pub struct Stock {
    pub inventory: Inventory,
    pub announced: Vec<(ClusterId, RunId)>,
}

impl Decision {
    /// `users` was listed just now: a backup lets go of its lease only after its manifest is there to be seen.
    /// With an `earlier` decision, only what that one would have deleted too is deleted.
    pub fn make(
        repository: &Repository,
        (cluster, selection): (Option<&ClusterId>, &Selection),
        stock: &Stock,
        users: Others,
        earlier: Option<&Claims>,
    ) -> Result<Self> {
        let names = repository.find(cluster, None)?;
        let ((manifests, mut unreadable), marks) = (repository.manifests(&names), repository.marks()?);
        // A clock that runs ahead, here or in the store, must not age the backups.
        let now = users.now.min(Timestamp::now());
        let is_good =
            |it: &Manifest| it.corruption.pages == 0 && !marks.is_damaged(it) && stock.inventory.holds_all_of(it);
        let mut verdicts = match selection {
            Selection::Rules(rules) => {
                if let Some((id, failure)) = unreadable.pop() {
                    let hint = format!("nothing was deleted; if that backup is lost, run `tiptoe delete {id}`");
                    return Err(if failure.reason.is_damage() { Failure { hint, ..failure } } else { failure });
                }
                let mut series = BTreeMap::<_, Vec<_>>::new();
                manifests.iter().for_each(|manifest| series.entry(manifest.series()).or_default().push(manifest));
                let facts = |it: &&Manifest| Backup {
                    finished_at: it.finished_at,
                    is_good: is_good(it),
                    is_suspect: marks.is_chain_damaged(it),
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
                let named = names.into_iter().filter(|(_, other)| other == id);
                named.map(|(cluster, id)| unless_held(cluster, id, &marks, &users)).collect::<Result<Vec<_>>>()?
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
        // There is no telling what an unreadable manifest needs.
        let is_free = |run: &&RunId| unreadable.is_empty() && !needed.contains(run) && !users.claims.runs.contains(run);
        let stored = stock.inventory.runs.keys().chain(stock.announced.iter().map(|(_, run)| run));
        let runs =
            stored.filter(is_free).filter(|run| earlier.is_none_or(|it| it.runs.contains(run))).cloned().collect();
        let good = kept.iter().filter(|it| is_good(it)).map(|it| it.id.clone()).collect();
        Ok(Self { verdicts, runs, kept, good, now, users, marks })
    }

    pub fn expired(&self) -> impl Iterator<Item = &Verdict> {
        self.verdicts.iter().filter(|verdict| verdict.reasons.is_empty())
    }

    pub fn claims(&self) -> Claims {
        Claims { runs: self.runs.clone(), backups: self.expired().map(|verdict| verdict.id.clone()).collect() }
    }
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
