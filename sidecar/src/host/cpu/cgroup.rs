//! Finding this process's cgroups, v1 or v2, and the limits on them.

use std::fs;
use std::path::{Path, PathBuf};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cgroup {
    /// The controllers that share this v1 hierarchy, such as `cpu,cpuacct`; `None` on v2.
    pub v1_controllers: Option<String>,
    /// The path within the hierarchy.
    pub path: PathBuf,
    /// Where the hierarchy, or the part of it that this process may see, is mounted.
    pub mount: PathBuf,
    pub dir: PathBuf,
}

impl Cgroup {
    pub fn own(controller: &str) -> Option<Self> {
        let read = |file| fs::read_to_string(file).ok();
        Self::locate(controller, &read("/proc/self/cgroup")?, &read("/proc/self/mountinfo")?)
    }

    fn locate(controller: &str, membership: &str, mountinfo: &str) -> Option<Self> {
        let lists = |list: &str| list.split(',').any(|item| item == controller);
        let memberships = || membership.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
        let (controllers, path) =
            memberships().find(|(list, _)| lists(list)).or_else(|| memberships().find(|(list, _)| list.is_empty()))?;
        mountinfo.lines().rev().find_map(|line| {
            let (mount, file_system) = line.split_once(" - ")?;
            let fits = match file_system.split(' ').collect::<Vec<_>>()[..] {
                ["cgroup2", ..] => controllers.is_empty(),
                ["cgroup", _, options] => !controllers.is_empty() && lists(options),
                _ => false,
            };
            let mut fields = mount.split(' ').skip(3);
            let (root, mount) = (fields.next().filter(|_| fits)?, Path::new(fields.next()?));
            Some(Self {
                v1_controllers: (!controllers.is_empty()).then(|| controllers.to_owned()),
                path: path.into(),
                mount: mount.to_owned(),
                dir: mount.join(Path::new(path).strip_prefix(root).ok()?),
            })
        })
    }

    /// Whether this cgroup or one above it confines its CPUs or its I/O.
    pub fn is_confined(&self) -> bool {
        let is_set = |file: PathBuf| fs::read_to_string(file).is_ok_and(|text| !text.trim().is_empty());
        let below_the_top = self.dir.ancestors().take_while(|dir| *dir != self.mount);
        below_the_top.flat_map(|dir| [dir.join("cpuset.cpus"), dir.join("io.max")]).any(is_set)
    }

    /// The tightest value that `read` finds in this cgroup and those above it.
    fn tightest(&self, read: impl Fn(&Path) -> Option<u64>) -> Option<u64> {
        self.dir.ancestors().take_while(|dir| dir.starts_with(&self.mount)).filter_map(read).min()
    }
}

/// The first words of a control file as numbers; `max` and `-1` end the list.
pub fn numbers(file: &Path) -> Vec<u64> {
    fs::read_to_string(file).unwrap_or_default().split_whitespace().map_while(|word| word.parse().ok()).collect()
}

pub fn memory_limit_bytes() -> Option<u64> {
    let files = ["memory.max", "memory.high", "memory.limit_in_bytes"];
    let limit = Cgroup::own("memory")?.tightest(|dir| files.iter().flat_map(|file| numbers(&dir.join(file))).min());
    // v1 spells "no limit" as a number near 2^63.
    limit.filter(|bytes| *bytes < 1 << 62)
}

/// The CPU quota in whole CPUs, rounded up.
pub fn cpu_limit() -> Option<u32> {
    let cpus = Cgroup::own("cpu")?.tightest(|dir| {
        let files = ["cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"];
        match files.iter().flat_map(|file| numbers(&dir.join(file))).collect::<Vec<_>>()[..] {
            [quota, period] if period > 0 => Some(quota.div_ceil(period)),
            _ => None,
        }
    });
    cpus?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn v2_in_the_hosts_namespace() {
        let mounts = "30 25 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n";
        let cgroup = Cgroup::locate("cpu", "0::/kubepods/burstable/pod1/c\n", mounts).unwrap();
        assert_eq!((cgroup.v1_controllers, cgroup.dir), (None, "/sys/fs/cgroup/kubepods/burstable/pod1/c".into()));
    }

    #[test]
    fn v1_in_a_container_that_sees_only_its_own_part() {
        let membership = "4:cpuset:/other\n3:cpu,cpuacct:/kubepods/pod1/c\n0::/\n";
        let mounts = "1 0 0:1 /kubepods/pod1/c /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n\
                      2 0 0:2 /other /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n\
                      3 0 0:3 / /sys/fs/cgroup/unified ro - cgroup2 cgroup2 rw\n";
        let cgroup = Cgroup::locate("cpu", membership, mounts).unwrap();
        assert_eq!(cgroup.v1_controllers.as_deref(), Some("cpu,cpuacct"));
        assert_eq!(cgroup.dir, Path::new("/sys/fs/cgroup/cpu,cpuacct"));
    }
}
