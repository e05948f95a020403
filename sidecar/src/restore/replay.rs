//! Setting a restored online backup up to recover by itself.

use super::added::{hand_over, read, replace};
use super::tree::Tree;
use super::{Request, attributes};
use crate::error::{Result, unwritable};
use crate::observer::Observer;
use crate::postgres::history::History;
use crate::postgres::lsn::Lsn;
use crate::postgres::recovery;
use crate::repository::manifest::Online;
use crate::repository::path::RelPath;
use crate::repository::record::Attributes;
use crate::wal::staging::{Staging, prepare_tablespace};

pub struct Replay<'a> {
    pub online: &'a Online,
    pub staging: Option<Staging<'a>>,
    pub histories: &'a [History],
    pub request: &'a Request,
}

impl Replay<'_> {
    pub fn history(&self) -> &History {
        self.staging.as_ref().map_or(&self.online.history, |staging| &staging.history)
    }

    pub fn last_record(&self) -> Option<Lsn> {
        self.staging.as_ref().map(|staging| staging.last_record).or(self.online.last_record)
    }

    pub fn stage(&self, tree: &Tree, observer: &dyn Observer) -> Result<()> {
        for (path, text) in self.start().history_files(self.histories) {
            replace(tree, &path, text.as_bytes())?;
        }
        let Some(staging) = &self.staging else { return Ok(()) };
        // By way of a file in it, so that it is sure to be a directory that this restore made.
        let dir = tree.real_path(&RelPath::known(recovery::SETTINGS_PATH))?.with_file_name("");
        for location in staging.stage(&dir, self.request.downloads, |file| hand_over(file, tree), observer)? {
            prepare_tablespace(&location)?;
            let wanted = Attributes { mode: 0o700, ..tree.new_file_attributes() };
            let applied = std::fs::File::open(&location).and_then(|dir| attributes::apply(&dir, &wanted, true));
            applied.map_err(|error| unwritable(&location, error))?;
        }
        Ok(())
    }

    pub fn configure(&self, tree: &Tree) -> Result<()> {
        let files = self.start().settings_files(read(tree, recovery::AUTO_CONF_PATH)?);
        files.iter().try_for_each(|(path, contents)| replace(tree, path, contents))
    }

    fn start(&self) -> recovery::Start<'_> {
        recovery::Start {
            first: self.online.wal_ranges.first().map(|range| range.timeline),
            history: self.history(),
            last_record: self.last_record(),
            standby: self.request.standby,
            primary_conninfo: self.request.primary_conninfo.as_deref(),
        }
    }
}
