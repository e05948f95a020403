//! Finds this process's cgroups, v1 or v2, and the limits on them.

use std::fs;
use std::path::{Path, PathBuf};

use procfs::ProcessCGroup;
use procfs::process::{MountInfo, Process};

use crate::host::sysfs::read_numbers;

/// cgroup v1 spells "no limit" as a number near 2^63.
const UNLIMITED_FROM_BYTES: u64 = 1 << 62;

/// The cgroup that this process is in, for one controller such as `cpu`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cgroup {
    pub version: CgroupVersion,
    /// The cgroup's path within its hierarchy.
    pub path: PathBuf,
    /// Where the hierarchy, or the part of it that this process may see, is mounted.
    pub mount: PathBuf,
    /// The directory that holds the cgroup's control files.
    pub dir: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CgroupVersion {
    /// Version 1 has several hierarchies. `controllers` share this one, as `cpu` and `cpuacct` often do.
    V1 {
        controllers: Vec<String>,
    },
    V2,
}

impl Cgroup {
    /// Returns `None` if the controller is not mounted where this process can see it.
    pub fn of_this_process(controller: &str) -> Option<Self> {
        let process = Process::myself().ok()?;
        Self::locate(controller, &process.cgroups().ok()?.0, &process.mountinfo().ok()?.0)
    }

    fn locate(controller: &str, memberships: &[ProcessCGroup], mounts: &[MountInfo]) -> Option<Self> {
        // A machine may have both versions. Each controller then belongs to v2 only if no v1 hierarchy has it.
        let in_v1 = memberships.iter().find(|membership| membership.controllers.iter().any(|name| name == controller));
        let in_v2 = memberships.iter().find(|membership| membership.controllers.is_empty());
        let path = Path::new(&in_v1.or(in_v2)?.pathname);
        let version = match in_v1 {
            Some(membership) => CgroupVersion::V1 { controllers: membership.controllers.clone() },
            None => CgroupVersion::V2,
        };

        // A later mount covers an earlier one.
        for mount in mounts.iter().rev() {
            let is_this_hierarchy = match version {
                CgroupVersion::V1 { .. } => mount.fs_type == "cgroup" && mount.super_options.contains_key(controller),
                CgroupVersion::V2 => mount.fs_type == "cgroup2",
            };
            if is_this_hierarchy && let Ok(below_mount) = path.strip_prefix(&mount.root) {
                let dir = mount.mount_point.join(below_mount);
                return Some(Self { version, path: path.to_owned(), mount: mount.mount_point.clone(), dir });
            }
        }
        None
    }

    /// Whether this cgroup or one above it confines its CPUs or its I/O.
    pub fn is_confined(&self) -> bool {
        let mut below_the_top = self.dir.ancestors().take_while(|dir| *dir != self.mount);
        below_the_top.any(|dir| holds_a_setting(&dir.join("cpuset.cpus")) || holds_a_setting(&dir.join("io.max")))
    }

    /// Returns the lowest limit that `read_limit` finds in this cgroup's directory and those above it.
    fn tightest_limit(&self, read_limit: impl Fn(&Path) -> Option<u64>) -> Option<u64> {
        self.dir.ancestors().take_while(|dir| dir.starts_with(&self.mount)).filter_map(read_limit).min()
    }
}

fn holds_a_setting(control_file: &Path) -> bool {
    fs::read_to_string(control_file).is_ok_and(|text| !text.trim().is_empty())
}

/// Reads those of `files` that exist in `dir`, so that one list can name the files of both versions.
fn read_control_files(dir: &Path, files: &[&str]) -> Vec<u64> {
    files.iter().flat_map(|file| read_numbers(&dir.join(file))).collect()
}

pub fn memory_limit_bytes() -> Option<u64> {
    let limit = Cgroup::of_this_process("memory")?.tightest_limit(read_memory_limit)?;
    (limit < UNLIMITED_FROM_BYTES).then_some(limit)
}

fn read_memory_limit(dir: &Path) -> Option<u64> {
    read_control_files(dir, &["memory.max", "memory.high", "memory.limit_in_bytes"]).into_iter().min()
}

/// Returns the CPU quota in whole CPUs, rounded up.
pub fn cpu_limit() -> Option<u32> {
    let cpus = Cgroup::of_this_process("cpu")?.tightest_limit(read_cpu_limit)?;
    cpus.try_into().ok()
}

fn read_cpu_limit(dir: &Path) -> Option<u64> {
    match read_control_files(dir, &["cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"])[..] {
        [quota, period] if period > 0 => Some(quota.div_ceil(period)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use procfs::process::MountInfos;
    use procfs::{FromRead, ProcessCGroups};

    use super::*;

    /// Takes the texts of `/proc/self/cgroup` and `/proc/self/mountinfo`.
    fn locate_cpu_cgroup(memberships: &str, mounts: &str) -> Cgroup {
        let memberships = ProcessCGroups::from_read(memberships.as_bytes()).unwrap();
        let mounts = MountInfos::from_read(mounts.as_bytes()).unwrap();
        Cgroup::locate("cpu", &memberships.0, &mounts.0).unwrap()
    }

    #[test]
    fn v2_in_the_hosts_namespace() {
        let mounts = "30 25 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n";
        let cgroup = locate_cpu_cgroup("0::/kubepods/burstable/pod1/c\n", mounts);
        assert_eq!(cgroup.version, CgroupVersion::V2);
        assert_eq!(cgroup.dir, Path::new("/sys/fs/cgroup/kubepods/burstable/pod1/c"));
    }

    #[test]
    fn v1_in_a_container_that_sees_only_its_own_part() {
        let memberships = "4:cpuset:/other\n3:cpu,cpuacct:/kubepods/pod1/c\n0::/\n";
        let mounts = "1 0 0:1 /kubepods/pod1/c /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n\
                      2 0 0:2 /other /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n\
                      3 0 0:3 / /sys/fs/cgroup/unified ro - cgroup2 cgroup2 rw\n";
        let cgroup = locate_cpu_cgroup(memberships, mounts);
        assert_eq!(cgroup.version, CgroupVersion::V1 { controllers: vec!["cpu".into(), "cpuacct".into()] });
        assert_eq!(cgroup.dir, Path::new("/sys/fs/cgroup/cpu,cpuacct"));
    }
}
