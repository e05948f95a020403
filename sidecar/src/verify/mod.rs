//! Finding out, without restoring, which backups would restore. It resolves each chain as a restore does.

mod frames;
pub mod wal;

use std::collections::BTreeSet;

use tiptoe_api::event::Stage;
use tiptoe_api::size::MIB;

use self::frames::BadFrames;
use crate::reporting::error::{Result, unless_damage};
use crate::reporting::observer::Observer;
use crate::repository::Repository;
use crate::repository::backups::inventory::Inventory;
use crate::repository::backups::resolver::{Part, Resolver};
use crate::repository::backups::stored::StoredFiles;
use crate::repository::format::manifest::Manifest;

const STEP_BYTES: u64 = 32 * MIB;
const MAX_PROBLEMS: usize = 10;

pub struct Verifier<'a> {
    repository: &'a Repository,
    inventory: Inventory,
    bad: BadFrames,
}

impl<'a> Verifier<'a> {
    /// Call after listing the manifests.
    pub fn new(repository: &'a Repository) -> Result<Self> {
        Ok(Self { repository, inventory: repository.inventory(None)?, bad: BadFrames::new() })
    }

    pub fn list_again(&mut self) -> Result<()> {
        self.repository.inventory(None).map(|inventory| self.inventory = inventory)
    }

    /// Makes later calls to [`Self::problems`] deep.
    pub fn decode_frames(&mut self, manifests: &[Manifest], threads: u32, observer: &dyn Observer) -> Result<()> {
        let runs: BTreeSet<_> = manifests.iter().flat_map(Manifest::runs).map(|run| &run.id).collect();
        observer.total(runs.iter().map(|run| self.inventory.bytes(run)).sum());
        observer.stage(Stage::Copying);
        let mut done = BTreeSet::new();
        for (manifest, set) in manifests.iter().flat_map(|it| it.file_sets().map(move |set| (it, set))) {
            let Ok(files) = unless_damage(self.repository.read(manifest, set))? else { continue };
            for layer in set.layers.iter().filter(|layer| done.insert(layer.identity(&set.runs))) {
                frames::check_layer(&files, layer, threads, &mut self.bad, observer)?;
            }
        }
        observer.stage(Stage::Finishing);
        Ok(())
    }

    /// The first few things that would stop a restore; none if it is sound.
    pub fn problems(&self, manifest: &Manifest) -> Result<Vec<String>> {
        let mut problems = Vec::new();
        for set in manifest.file_sets() {
            let walked = self.repository.read(manifest, set).and_then(|files| self.walk(&files, &mut problems));
            problems.extend(unless_damage(walked)?.err().map(|failure| failure.message));
        }
        problems.dedup();
        Ok(problems)
    }

    fn walk(&self, files: &StoredFiles, problems: &mut Vec<String>) -> Result<()> {
        let (mut resolver, mut reported) = (Resolver::open(files)?, BTreeSet::new());
        while let Some(entry) = resolver.next_entry()?.filter(|_| problems.len() < MAX_PROBLEMS) {
            for start in (0..entry.bytes()).step_by(STEP_BYTES as usize) {
                for Part { frame, .. } in resolver.parts(start..entry.bytes().min(start + STEP_BYTES))? {
                    let key = files.key(frame.pack)?;
                    let what = match self.inventory.object_bytes(&key) {
                        None => "is missing",
                        Some(bytes) if bytes < frame.pack_end() => "is cut short",
                        _ if self.bad.get(&key).is_some_and(|bad| bad.contains(&frame.pack_offset)) => "is corrupt",
                        _ => continue,
                    };
                    if problems.len() < MAX_PROBLEMS && reported.insert(key.clone()) {
                        problems.push(format!(
                            "{key} {what}, which hurts {} from byte {} on",
                            entry.path,
                            frame.first_offset()
                        ));
                    }
                }
            }
        }
        Ok(())
    }
}
