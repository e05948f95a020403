//! The host-path guard.
//!
//! Paths are compared by component and never resolved here. For a path that a policy names, only the
//! administrator's prefix is mounted, and the sidecar resolves the rest inside it. So a link on the
//! node leads nowhere that the prefix does not already hold.

use std::path::{Component, Path, PathBuf};

use super::config::Config;
use crate::reporting::problem::Problem;

/// `None` unless the path is absolute and free of `..`.
pub fn clean(text: &str) -> Option<PathBuf> {
    let path = Path::new(text);
    (path.is_absolute() && path.components().all(|part| part != Component::ParentDir))
        .then(|| path.components().collect())
}

/// The widest allowed prefix that `text` lies under.
pub fn allowed_prefix<'a>(text: &str, config: &'a Config) -> Result<&'a Path, Problem> {
    let path = clean(text).ok_or_else(|| {
        Problem::stalled("ForbiddenHostPath", format!("host path {text} holds `..`"), "write the path out in full")
    })?;
    let prefixes = config.allowed_host_paths.iter().filter(|prefix| path.starts_with(prefix));
    prefixes.min_by_key(|prefix| prefix.as_os_str().len()).map(PathBuf::as_path).ok_or_else(|| {
        let allowed: Vec<_> = config.allowed_host_paths.iter().map(|prefix| prefix.to_string_lossy()).collect();
        let cause = format!("host path {text} is not under the allowed prefixes [{}]", allowed.join(", "));
        Problem::stalled(
            "ForbiddenHostPath",
            cause,
            "move the data there, or add a prefix to the chart's allowedHostPaths",
        )
    })
}

pub fn check_namespace(namespace: &str, config: &Config) -> Result<(), Problem> {
    if config.host_path_namespaces.iter().any(|allowed| allowed == namespace) {
        return Ok(());
    }
    let cause = format!("policies in namespace {namespace} may not name a host path");
    Err(Problem::stalled(
        "ForbiddenHostPath",
        cause,
        "add the namespace to the chart's hostPathNamespaces, or use podSelector",
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::config;

    #[test]
    fn prefixes_match_whole_components() {
        let config = config(&[]);
        for allowed in ["/data", "/data/", "//data/./pg"] {
            assert_eq!(allowed_prefix(allowed, &config), Ok(Path::new("/data")), "{allowed}");
        }
        for (forbidden, cause) in [("/database", "not under"), ("/", "not under"), ("/data/../etc", "`..`")] {
            assert!(allowed_prefix(forbidden, &config).unwrap_err().message.contains(cause), "{forbidden}");
        }
    }
}
