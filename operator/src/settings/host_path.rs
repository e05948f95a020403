//! Which directories of a node the operator's pods may mount.
//!
//! The administrator lists the allowed *prefixes*. Paths are compared with them by component, and are never resolved
//! here. For a path that a policy names, only the prefix is mounted, and the sidecar resolves the rest inside it. So a
//! link on the node leads nowhere that the prefix does not already hold.

use std::path::{Component, Path, PathBuf};

use crate::reporting::problem::Problem;

/// What the administrator allows.
#[derive(Clone, Copy)]
pub struct HostPathRules<'a> {
    /// Every host path must lie under one of these.
    pub prefixes: &'a [PathBuf],
    /// Only objects in these namespaces may name a host path. Others get just those that their database's pod mounts.
    pub namespaces: &'a [String],
}

impl<'a> HostPathRules<'a> {
    /// Checks a path that a policy or a Restore in `namespace` names itself, and gives its allowed prefix.
    pub fn check_named_path(self, path: &str, namespace: &str) -> Result<&'a Path, Problem> {
        let prefix = self.allowed_prefix(path)?;
        if !self.namespaces.iter().any(|allowed| allowed == namespace) {
            return Err(forbidden(
                format!("policies in namespace {namespace} may not name a host path"),
                "add the namespace to the chart's hostPathNamespaces, or use podSelector",
            ));
        }
        Ok(prefix)
    }

    /// Finds the widest allowed prefix that `path` lies under.
    pub fn allowed_prefix(self, path: &str) -> Result<&'a Path, Problem> {
        let Some(normalized) = normalize_absolute(path) else {
            return Err(forbidden(format!("host path {path} holds `..`"), "write the path out in full"));
        };
        let matching = self.prefixes.iter().filter(|prefix| normalized.starts_with(prefix));
        match matching.min_by_key(|prefix| prefix.as_os_str().len()) {
            Some(widest) => Ok(widest),
            None => Err(self.not_under_any_prefix(path)),
        }
    }

    fn not_under_any_prefix(self, path: &str) -> Problem {
        let prefixes: Vec<_> = self.prefixes.iter().map(|prefix| prefix.to_string_lossy()).collect();
        forbidden(
            format!("host path {path} is not under the allowed prefixes [{}]", prefixes.join(", ")),
            "move the data there, or add a prefix to the chart's allowedHostPaths",
        )
    }
}

fn forbidden(cause: String, hint: &str) -> Problem {
    Problem::stalled("ForbiddenHostPath", cause, hint)
}

/// Drops `.` and extra slashes. Gives `None` unless the path is absolute and free of `..`.
pub fn normalize_absolute(text: &str) -> Option<PathBuf> {
    let path = Path::new(text);
    if !path.is_absolute() || has_parent_component(path) {
        return None;
    }
    Some(path.components().collect())
}

/// Whether the path holds `..`.
pub fn has_parent_component(path: &Path) -> bool {
    path.components().any(|component| component == Component::ParentDir)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::config;

    #[test]
    fn prefixes_match_whole_components() {
        let config = config(&[]);
        let rules = config.host_path_rules();
        for allowed in ["/data", "/data/", "//data/./pg"] {
            assert_eq!(rules.allowed_prefix(allowed), Ok(Path::new("/data")), "{allowed}");
        }
        for (forbidden, cause) in [("/database", "not under"), ("/", "not under"), ("/data/../etc", "`..`")] {
            let problem = rules.allowed_prefix(forbidden).unwrap_err();
            assert!(problem.message.contains(cause), "{forbidden}");
        }
    }
}
