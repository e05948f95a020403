//! Looking up, for each piece of a file, what the repository already holds of it.

use std::ops::Range;

use crate::backup::Context;
use crate::postgres::on_disk::files;
use crate::postgres::on_disk::summaries::Changes;
use crate::reporting::error::Result;
use crate::repository::backups::resolver::Resolver;
use crate::repository::backups::stored::StoredFiles;
use crate::repository::backups::unfinished::Salvage;
use crate::repository::format::fingerprint::PAGE_BYTES;
use crate::repository::format::frame::{Frame, Pack};
use crate::repository::format::path::RelPath;
use crate::repository::format::record::Entry;

const PAGE: u64 = PAGE_BYTES as u64;

/// Pages count from the piece's first.
#[derive(Default)]
pub struct Known {
    /// The parent's fingerprints, as far as its file goes.
    pub inherited: Vec<u64>,
    /// The pages that WAL summaries show to be the parent's still.
    pub untouched: Vec<bool>,
    /// What dead runs stored.
    pub salvaged: Vec<Frame>,
}

impl Known {
    /// The reads, each `max_bytes` at most, that cover all of `range` that may have changed.
    pub fn reads(&self, range: Range<u64>, max_bytes: u64) -> impl Iterator<Item = Range<u64>> + '_ {
        let is_untouched =
            move |offset: u64| self.untouched.get(((offset - range.start) / PAGE) as usize) == Some(&true);
        let mut end = range.start;
        std::iter::from_fn(move || {
            let start = (end..range.end).step_by(PAGE_BYTES).find(|offset| !is_untouched(*offset))?;
            let limit = range.end.min(start + max_bytes);
            end = (start..limit).step_by(PAGE_BYTES).find(|offset| is_untouched(*offset)).unwrap_or(limit);
            Some(start..end)
        })
    }
}

pub struct Baseline<'a> {
    parent: Option<Resolver<'a>>,
    changes: Option<&'a Changes>,
    blocks_per_segment: u64,
    /// With the position of each among the new backup's runs.
    dead_runs: Vec<(u16, Salvage<'a>)>,
}

impl<'a> Baseline<'a> {
    pub fn open(
        context: &Context<'a>,
        parent: Option<&'a StoredFiles<'a>>,
        changes: Option<&'a Changes>,
    ) -> Result<Self> {
        let Context { repository, foundation, source, .. } = *context;
        let dead_runs = foundation.dead_runs.iter().zip(foundation.data.position + 1..).map(|(run, position)| {
            let objects = foundation.inventory.objects(&run.id);
            Ok((position, Salvage::open(repository, &foundation.data.cluster, run, &objects)?))
        });
        Ok(Self {
            parent: parent.map(Resolver::open).transpose()?,
            changes,
            blocks_per_segment: source.cluster.as_ref().map_or(0, |cluster| cluster.control.blocks_per_segment.into()),
            dead_runs: dead_runs.collect::<Result<_>>()?,
        })
    }

    /// Calls come in the index's order.
    pub fn look_up(&mut self, entry: &Entry, range: &Range<u64>) -> Result<Known> {
        let mut known = Known::default();
        if range.is_empty() {
            return Ok(known);
        }
        for (run, salvage) in &mut self.dead_runs {
            let place = |frame: Frame| Frame { pack: Pack { run: *run, ..frame.pack }, ..frame };
            known.salvaged.extend(salvage.frames(&entry.path, range)?.into_iter().map(place));
        }
        let Some(parent) = &mut self.parent else { return Ok(known) };
        let parent_bytes = parent.seek(&entry.path)?;
        let shared = range.start..parent_bytes.clamp(range.start, range.end.next_multiple_of(PAGE));
        known.inherited = vec![0; (shared.end - shared.start).div_ceil(PAGE) as usize];
        for part in parent.parts(shared)? {
            for (_, page) in part.frame.pages_in(part.wanted) {
                known.inherited[((page.offset() - range.start) / PAGE) as usize] = page.fingerprint;
            }
        }
        if parent_bytes.is_multiple_of(PAGE) && entry.bytes().is_multiple_of(PAGE) {
            known.untouched = self.untouched(&entry.path, range.start, known.inherited.len()).unwrap_or_default();
        }
        Ok(known)
    }

    fn untouched(&self, path: &RelPath, offset: u64, pages: usize) -> Option<Vec<bool>> {
        let changes = self.changes?;
        let (relation, segment) = files::main_fork(path.parent(), path.name().as_encoded_bytes())?;
        let first_block = u64::from(segment) * self.blocks_per_segment + offset / PAGE;
        Some((first_block..).take(pages).map(changes.untouched(relation)).collect())
    }
}
