//! A cgroup of the benchmark's own, on v1 or v2.

use std::fs;
use std::path::{Path, PathBuf};

pub struct Cgroup(PathBuf);

impl Cgroup {
    /// At the top of the hierarchy that has `controller`.
    pub fn new(controller: &str) -> Self {
        let (v2, v1) = (Path::new("/sys/fs/cgroup"), Path::new("/sys/fs/cgroup").join(controller));
        let dir = if v1.join("cgroup.procs").exists() { &v1 } else { v2 }
            .join(format!("tiptoe-bench-{}", std::process::id()));
        fs::create_dir(&dir).expect("the benchmark runs as root");
        Self(dir)
    }

    pub fn limit_memory(&self, bytes: u64) {
        let file = ["memory.max", "memory.limit_in_bytes"]
            .map(|name| self.0.join(name))
            .into_iter()
            .find(|file| file.exists());
        fs::write(file.expect("the memory controller is on"), bytes.to_string()).expect("a limit");
    }

    /// Moves these processes in, and this one, so that all that it starts follows.
    pub fn join(&self, pids: &[String]) {
        for pid in pids.iter().chain([&std::process::id().to_string()]) {
            // A short-lived one may have ended meanwhile.
            fs::write(self.0.join("cgroup.procs"), pid).ok();
        }
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let parent = self.0.with_file_name("cgroup.procs");
        for pid in fs::read_to_string(self.0.join("cgroup.procs")).unwrap_or_default().lines() {
            fs::write(&parent, pid).ok();
        }
        fs::remove_dir(&self.0).ok();
    }
}
