//! Giving this process a CPU weight of 25 against the database's 100.
//!
//! Only sibling cgroups compete. Where ours and the database's are siblings, a weight settles the
//! matter. Everywhere else the weight is only a ceiling among our own siblings, and the caller must
//! also hold itself to the ratio ([`super::cpu_hold`]).

use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::mount::{self, FsMountFlags, FsOpenFlags, MountAttrFlags};

use super::cgroup::{Cgroup, numbers};

/// Nice 7 weighs 215 against nice 0's 1024: the first step at or under a quarter.
const NICE: i32 = 7;

/// Text that identifies cgroups by their names, such as a pod's UID.
#[derive(Clone, Debug, Default)]
pub struct CgroupNames {
    /// The cgroup that holds this process and nothing of anyone else's.
    pub own: Option<String>,
    pub database: Option<String>,
}

pub struct CpuShare {
    pub explanation: String,
    /// The kernel alone does not keep the ratio.
    pub needs_hold: bool,
}

/// Call before starting threads: they inherit their priority from this one.
pub fn claim(names: &CgroupNames, weight: u32) -> CpuShare {
    let Some(own) = &names.own else {
        let already = rustix::process::getpriority_process(None).unwrap_or(0);
        let explanation = match rustix::process::setpriority_process(None, NICE.max(already)) {
            Ok(()) => format!("CPU: priority lowered to nice {}", NICE.max(already)),
            Err(error) => format!("CPU: cannot lower the priority ({error})"),
        };
        return CpuShare { explanation, needs_hold: false };
    };
    let held = format!("the sidecar holds itself to {weight}:100 while the node is busy");
    match set_weights(own, names.database.as_deref(), weight) {
        Ok(Some((ours, theirs))) => CpuShare {
            explanation: format!("CPU: cgroup weight {ours} against the database's {theirs}"),
            needs_hold: false,
        },
        Ok(None) => CpuShare { explanation: format!("CPU: cgroup weight {weight}, and {held}"), needs_hold: true },
        Err(error) => {
            CpuShare { explanation: format!("CPU: cannot set a cgroup weight ({error}), so {held}"), needs_hold: true }
        }
    }
}

/// Returns both weights if the database turned out to be a sibling.
fn set_weights(own: &str, database: Option<&str>, weight: u32) -> io::Result<Option<(u64, u64)>> {
    let cgroup = Cgroup::own("cpu").ok_or_else(|| io::Error::other("no CPU controller is mounted"))?;
    let outer = cgroup.path.ancestors().filter(|path| is_named(path, own)).last();
    let outer = outer.ok_or_else(|| io::Error::other("the node's cgroups are out of sight"))?;
    let (file, default, minimum) = match cgroup.v1_controllers {
        Some(_) => ("cpu.shares", 1024, 2),
        None => ("cpu.weight", 100, 1),
    };
    let share_of = |theirs: u64| theirs * u64::from(weight) / 100;
    fs::write(cgroup.dir.join(file), share_of(default).to_string())?;

    let whole_v1 = cgroup.v1_controllers.as_deref().map(mount_whole_v1).transpose()?;
    let top = whole_v1.as_ref().map_or(cgroup.mount, |fd| format!("/proc/self/fd/{}", fd.as_raw_fd()).into());
    let outer = top.join(outer.strip_prefix("/").unwrap_or(outer));
    let theirs = database.and_then(|name| numbers(&sibling(&outer, name)?.join(file)).first().copied());
    let ours = share_of(theirs.unwrap_or(default));
    fs::write(outer.join(file), ours.max(minimum).to_string())?;
    Ok(theirs.filter(|_| ours >= minimum).map(|theirs| (ours, theirs)))
}

/// systemd's cgroup driver writes a name's dashes as underscores.
fn is_named(path: &Path, text: &str) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.replace('_', "-").contains(text)
}

fn sibling(dir: &Path, name: &str) -> Option<PathBuf> {
    fs::read_dir(dir.parent()?).ok()?.flatten().map(|entry| entry.path()).find(|path| is_named(path, name))
}

/// On v1 even a privileged container is shown only its own cgroup. This mount of the whole
/// hierarchy is attached nowhere, and ends with the descriptor.
fn mount_whole_v1(controllers: &str) -> io::Result<OwnedFd> {
    let context = mount::fsopen("cgroup", FsOpenFlags::FSOPEN_CLOEXEC)?;
    for controller in controllers.split(',') {
        mount::fsconfig_set_flag(&context, controller)?;
    }
    mount::fsconfig_create(&context)?;
    Ok(mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())?)
}
