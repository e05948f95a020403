//! Finding what would stop the restore of a backup.
//!
//! A backup's pages are stored in compressed *frames*, inside objects called *packs*. The verifier resolves each file
//! to its frames just as a restore does, and then looks those up in a listing of the store, and among the frames that
//! were found corrupt. So damage counts only against the backups that need the damaged bytes.

use std::collections::BTreeSet;
use std::fmt;

use tiptoe_api::event::Stage;
use tiptoe_api::size::MIB;

use super::frames::{self, CorruptFrames};
use crate::reporting::error::{Result, unless_damage};
use crate::reporting::observer::Observer;
use crate::repository::Repository;
use crate::repository::backups::inventory::Inventory;
use crate::repository::backups::reading::resolver::Resolver;
use crate::repository::backups::reading::wanted_frame::WantedFrame;
use crate::repository::format::frame::Frame;
use crate::repository::format::manifest::{FileSet, Manifest};

/// A file is resolved this much at a time, which bounds the memory for its frames.
const RESOLVE_STEP_BYTES: u64 = 32 * MIB;
/// The search for damaged packs in one backup stops after this many problems.
const MAX_PROBLEMS: usize = 10;

pub struct Verifier<'a> {
    repository: &'a Repository,
    /// The listing of the store's packs.
    pub inventory: Inventory,
    corrupt_frames: CorruptFrames,
}

/// Why a frame cannot be read from its pack.
enum PackDamage {
    Missing,
    CutShort,
    Corrupt,
}

impl fmt::Display for PackDamage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Missing => "is missing",
            Self::CutShort => "is cut short",
            Self::Corrupt => "is corrupt",
        })
    }
}

impl<'a> Verifier<'a> {
    /// Lists the store. Call this after listing the manifests, or a backup that finishes in between would seem to lack
    /// objects.
    pub fn new(repository: &'a Repository) -> Result<Self> {
        Ok(Self { repository, inventory: repository.inventory(None)?, corrupt_frames: CorruptFrames::default() })
    }

    /// Lists the store again, for the sake of manifests that were listed since.
    pub fn refresh_inventory(&mut self) -> Result<()> {
        self.inventory = self.repository.inventory(None)?;
        Ok(())
    }

    /// Fetches and decodes every frame of these backups, so that [`Self::problems`] also reports corrupt ones.
    pub fn decode_frames(&mut self, manifests: &[Manifest], threads: u32, observer: &dyn Observer) -> Result<()> {
        let runs: BTreeSet<_> = manifests.iter().flat_map(Manifest::runs).map(|run| &run.id).collect();
        observer.total(runs.iter().map(|run| self.inventory.bytes(run)).sum());
        observer.stage(Stage::Copying);

        // A layer is what one backup of a chain stored. The later backups share it, and it is checked once.
        let mut checked_layers = BTreeSet::new();
        for manifest in manifests {
            for set in manifest.file_sets() {
                // A file set that does not open is left for `problems` to report.
                let Ok(files) = unless_damage(self.repository.open_file_set(manifest, set))? else {
                    continue;
                };
                for layer in &set.layers {
                    let is_new = checked_layers.insert(set.layer_id(layer));
                    if is_new {
                        frames::check_layer(&files, layer, threads, &mut self.corrupt_frames, observer)?;
                    }
                }
            }
        }
        observer.stage(Stage::Finishing);
        Ok(())
    }

    /// Returns the first few things that would stop a restore, and none if the backup is sound.
    pub fn problems(&self, manifest: &Manifest) -> Result<Vec<String>> {
        let mut problems = Vec::new();
        for set in manifest.file_sets() {
            if let Err(damage) = unless_damage(self.check_file_set(manifest, set, &mut problems))? {
                problems.push(damage.message);
            }
        }
        problems.dedup();
        Ok(problems)
    }

    /// Adds one problem for each damaged pack that the file set needs. Fails if its indexes cannot be read.
    fn check_file_set(&self, manifest: &Manifest, set: &FileSet, problems: &mut Vec<String>) -> Result<()> {
        let files = self.repository.open_file_set(manifest, set)?;
        let mut resolver = Resolver::open(&files)?;
        let mut reported_packs = BTreeSet::new();
        while let Some(entry) = resolver.next_entry()?
            && problems.len() < MAX_PROBLEMS
        {
            for range in entry.split_into_ranges(RESOLVE_STEP_BYTES) {
                for WantedFrame { frame, .. } in resolver.resolve_range(range)? {
                    let key = files.pack_key(frame.pack)?;
                    let Some(damage) = self.find_damage(&key, &frame) else {
                        continue;
                    };
                    if problems.len() < MAX_PROBLEMS && !reported_packs.contains(&key) {
                        let offset = frame.first_offset();
                        problems.push(format!("{key} {damage}, which hurts {} from byte {offset} on", entry.path));
                        reported_packs.insert(key);
                    }
                }
            }
        }
        Ok(())
    }

    fn find_damage(&self, pack_key: &str, frame: &Frame) -> Option<PackDamage> {
        let Some(pack_bytes) = self.inventory.object_bytes(pack_key) else {
            return Some(PackDamage::Missing);
        };
        if pack_bytes < frame.pack_end() {
            return Some(PackDamage::CutShort);
        }
        if self.corrupt_frames.contains(pack_key, frame) {
            return Some(PackDamage::Corrupt);
        }
        None
    }
}
