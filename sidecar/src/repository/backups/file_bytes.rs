//! Reading some bytes of one file of a backup into memory.

use std::ops::Range;

use tiptoe_api::size::KIB;

use super::resolver::{Part, Resolver};
use super::stored::StoredFiles;
use crate::host::io::buffer::AlignedBuf;
use crate::reporting::error::Result;
use crate::repository::format::path::RelPath;
use crate::store::RANGE_SLACK_BYTES;

/// Fetching this much in vain is cheaper than another request.
pub const GAP_BYTES: u64 = 256 * KIB;

impl StoredFiles<'_> {
    /// `None` if there is no such file, or it ends before the range does. The range must hold whole pages.
    pub fn read_file(&self, path: &RelPath, range: Range<u64>) -> Result<Option<Vec<u8>>> {
        let mut resolver = Resolver::open(self)?;
        while let Some(entry) = resolver.next_entry()? {
            if entry.path == *path && entry.bytes() >= range.end {
                return self.assemble(path, &range, &resolver.parts(range.clone())?).map(Some);
            }
        }
        Ok(None)
    }

    /// Fetches and checks the `parts` that a resolver gave for that range of the file.
    pub fn assemble(&self, path: &RelPath, range: &Range<u64>, parts: &[Part]) -> Result<Vec<u8>> {
        let (mut raw, mut decoded) = (vec![0; (range.end - range.start) as usize], Vec::new());
        let follows = |a: &Part, b: &Part| {
            let gap = u64::from(b.frame.pack_offset).checked_sub(a.frame.pack_end());
            a.frame.pack == b.frame.pack && gap.is_some_and(|gap| gap <= GAP_BYTES)
        };
        for neighbours in parts.chunk_by(follows) {
            let start = u64::from(neighbours[0].frame.pack_offset);
            let len = (neighbours[neighbours.len() - 1].frame.pack_end() - start) as usize;
            let mut buffer = AlignedBuf::new(len + RANGE_SLACK_BYTES);
            let stored = self.fetch(neighbours[0].frame.pack, start, len, &mut buffer)?;
            for Part { frame, wanted } in neighbours {
                decoded.resize(frame.raw_bytes as usize, 0);
                let own = &stored[(u64::from(frame.pack_offset) - start) as usize..][..frame.stored_bytes as usize];
                self.decode(path, frame, own, &mut decoded)?;
                for (position, page) in frame.pages_in(*wanted) {
                    let bytes = &decoded[frame.page_range(position)];
                    raw[(page.offset() - range.start) as usize..][..bytes.len()].copy_from_slice(bytes);
                }
            }
        }
        Ok(raw)
    }
}
