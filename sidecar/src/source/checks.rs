//! What to refuse, and what to warn of, before a backup of the source (the directory that is backed up) starts.

use std::ffi::OsStr;
use std::path::PathBuf;

use rustix::fs::FileType;
use tiptoe_api::event::Warning;

use super::directory::Source;
use crate::postgres::client::session::Session;
use crate::postgres::on_disk::{files, recovery_settings};
use crate::reporting::error::{Failure, Reason, Result, invalid_settings};
use crate::repository::format::names::ClusterId;
use crate::store::Location;

impl Source {
    /// Fails unless the source is one of the `expected` clusters, or none is expected. A new system identifier where
    /// another used to be is most often an empty database on a replaced disk.
    pub fn expect_cluster(&self, expected: &[ClusterId]) -> Result<()> {
        let Some(first_expected) = expected.first() else { return Ok(()) };
        let found = self.cluster_id();
        if expected.contains(&found) {
            return Ok(());
        }
        let path = self.dir.path().display();
        let message = format!("{path} holds a new cluster, {found}, where {first_expected} used to be");
        let hint = format!(
            "if its data was lost, restore it; if this is intended, add \"{found}\" to the policy's \
             source.acceptSystemIds"
        );
        Err(Failure::new(Reason::SystemIdChanged, message, hint))
    }

    /// Fails if the repository is a directory inside the source, since a backup would then copy itself.
    pub fn refuse_repository_inside(&self, location: &Location) -> Result<()> {
        let Location::Directory(path) = location else { return Ok(()) };
        // The repository may not exist yet, so its nearest ancestor that does stands in for it.
        let real_path = path.ancestors().find_map(|ancestor| ancestor.canonicalize().ok());
        if real_path.is_some_and(|real_path| real_path.starts_with(self.dir.path())) {
            let message = format!("the repository {location} lies inside {}", self.dir.path().display());
            return Err(invalid_settings(message, "keep the repository outside the directory that is backed up"));
        }
        Ok(())
    }

    /// Takes the paths at which the server sees volumes that are not mounted here. Fails if the cluster cannot do
    /// without one of them, and returns a warning for each other one that lies inside the source.
    pub fn check_unmounted_volumes(&self, mount_paths: &[PathBuf]) -> Result<Vec<Warning>> {
        let mut warnings = Vec::new();
        for path in mount_paths {
            let Ok(relative) = path.strip_prefix(self.dir.path()) else { continue };
            let cause = format!("{} lies on a volume that cannot be shared with the backup", path.display());
            if relative.starts_with("pg_wal") || files::is_essential(relative.as_os_str().as_encoded_bytes()) {
                let hint = "use a PVC, or a host path under allowedHostPaths";
                return Err(Failure::new(Reason::SourceUnreadable, cause, hint));
            }
            warnings.push(Warning::new("FileSkipped", format!("{cause}, and is left out")));
        }
        Ok(warnings)
    }

    /// Says which configuration files a backup will lack, and why the server's state may make it worth less.
    pub fn warnings(&self, session: Option<&Session>) -> Vec<Warning> {
        let mut missing_files = self.configuration.unreadable.clone();
        // Only a running server can say where else it keeps its configuration.
        let is_stopped_cluster = session.is_none() && self.cluster.is_some();
        if is_stopped_cluster {
            for name in [recovery_settings::CONF_PATH, "pg_hba.conf"] {
                if !self.has_regular_file(name) {
                    missing_files.push(name.to_owned());
                }
            }
        }

        let mut warnings = Vec::new();
        if !missing_files.is_empty() {
            let message = format!(
                "the backup does not hold {}, outside the data directory; keep a copy, and put it in a restored \
                 directory without the settings that name the source's paths",
                missing_files.join(" or ")
            );
            warnings.push(Warning::new(Warning::CONFIGURATION_OUTSIDE, message));
        }
        if let Some(session) = session {
            warnings.extend(session.server.standby_behind.clone());
        }
        warnings
    }

    fn has_regular_file(&self, name: &str) -> bool {
        let stat = self.dir.stat_child(OsStr::new(name));
        stat.is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_file())
    }
}
