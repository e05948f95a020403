//! Makes a cgroup for one scenario, on cgroup v1 or v2. Only root can do this.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// Dropping a cgroup moves its processes to the parent, and removes it.
pub struct Cgroup {
    dir: PathBuf,
}

impl Cgroup {
    /// Makes a cgroup at the top of the hierarchy that has `controller`, such as `memory` or `cpu`.
    pub fn new(controller: &str) -> Self {
        static CGROUPS_MADE: AtomicU32 = AtomicU32::new(0);
        let name = format!("tiptoe-e2e-{}-{}", std::process::id(), CGROUPS_MADE.fetch_add(1, Relaxed));
        let dir = find_hierarchy(controller).join(name);
        fs::create_dir(&dir).expect("root may make a cgroup");
        Self { dir }
    }

    pub fn limit_memory(&self, bytes: u64) {
        let v2_file = self.dir.join("memory.max");
        let v1_file = self.dir.join("memory.limit_in_bytes");
        let file = [v2_file, v1_file].into_iter().find(|file| file.exists()).expect("the memory controller is on");
        fs::write(file, bytes.to_string()).expect("a limit");
    }

    /// Returns the words to put before a program and its arguments, so that it runs inside this cgroup.
    pub fn wrapper(&self) -> Vec<String> {
        let procs_file = self.procs_file().display().to_string();
        ["/bin/sh", "-c", r#"echo $$ >"$0" && exec "$@""#, &procs_file].map(str::to_owned).into()
    }

    /// Moves the processes `pids` in, and also the calling one, so that all that it starts from here on follows.
    pub fn join(&self, pids: &[String]) {
        let own_pid = std::process::id().to_string();
        for pid in pids.iter().chain([&own_pid]) {
            // A short-lived process may have ended meanwhile.
            fs::write(self.procs_file(), pid).ok();
        }
    }

    fn procs_file(&self) -> PathBuf {
        self.dir.join("cgroup.procs")
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let parent_procs_file = self.dir.with_file_name("cgroup.procs");
        let pids = fs::read_to_string(self.procs_file()).unwrap_or_default();
        for pid in pids.lines() {
            fs::write(&parent_procs_file, pid).ok();
        }
        fs::remove_dir(&self.dir).ok();
    }
}

/// Returns the controller's own hierarchy on cgroup v1, and the unified one on v2.
fn find_hierarchy(controller: &str) -> PathBuf {
    let unified = Path::new("/sys/fs/cgroup");
    let own = unified.join(controller);
    if own.join("cgroup.procs").exists() { own } else { unified.to_owned() }
}
