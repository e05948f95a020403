//! Says where PostgreSQL's programs are, and who runs them.
//!
//! PostgreSQL refuses to run as root. So the "owner" of test servers is `nobody` when the scenarios run as root, and
//! otherwise the user who runs the scenarios.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::command::Run;

/// The ID of both the user and the group.
const NOBODY: u32 = 65534;

/// Returns the directory that holds the programs of one major version.
pub fn bin(major: u32) -> PathBuf {
    crate::setting("TIPTOE_TOOLS").join(format!("pg{major}/bin"))
}

/// Returns a command that runs `program` as the owner of test servers.
pub fn as_owner(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    if rustix::process::geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    // The owner may not be allowed into the current directory.
    command.current_dir("/");
    command
}

/// Gives `path`, and all beneath it, to the owner of test servers.
pub fn hand_to_owner(path: &Path) {
    if rustix::process::geteuid().is_root() {
        Command::new("chown").args(["-hR", &format!("{NOBODY}:{NOBODY}")]).arg(path).text();
    }
}
