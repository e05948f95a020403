//! A cgroup of our own, on v1 or v2. It takes root.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

pub struct Cgroup(PathBuf);

impl Cgroup {
    /// At the top of the hierarchy that has `controller`.
    pub fn new(controller: &str) -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let (v2, v1) = (Path::new("/sys/fs/cgroup"), Path::new("/sys/fs/cgroup").join(controller));
        let dir = if v1.join("cgroup.procs").exists() { &v1 } else { v2 }.join(format!(
            "tiptoe-e2e-{}-{}",
            std::process::id(),
            MADE.fetch_add(1, Relaxed)
        ));
        fs::create_dir(&dir).expect("root may make a cgroup");
        Self(dir)
    }

    pub fn limit_memory(&self, bytes: u64) {
        let file = ["memory.max", "memory.limit_in_bytes"]
            .map(|name| self.0.join(name))
            .into_iter()
            .find(|file| file.exists());
        fs::write(file.expect("the memory controller is on"), bytes.to_string()).expect("a limit");
    }

    /// The words that run a program inside it.
    pub fn wrapper(&self) -> Vec<String> {
        let procs = self.0.join("cgroup.procs").display().to_string();
        ["/bin/sh", "-c", r#"echo $$ >"$0" && exec "$@""#, &procs].map(str::to_owned).into()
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
