//! Gives this process a CPU weight of 25 against the database's 100, by its cgroup or else by its priority.
//!
//! Only sibling cgroups compete, so a weight alone keeps the ratio only where ours and the database's are siblings.
//! [`super::hold`] keeps it everywhere else.

use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::mount::{self, FsMountFlags, FsOpenFlags, MountAttrFlags};
use rustix::process::{getpriority_process, setpriority_process};

use super::cgroup::{self, Cgroup, CgroupVersion};
use crate::host::sysfs::read_numbers;

/// Nice 7 weighs 215 against nice 0's 1024, which is the first step at or under a quarter.
const NICE: i32 = 7;
/// On a bare host this cgroup is made at the top of the hierarchy. Backups that run at once share it.
const HOST_CGROUP: &str = "tiptoe";

/// Text that identifies cgroups by their names, such as a pod's UID.
#[derive(Clone, Debug, Default)]
pub struct CgroupNames {
    /// The cgroup that holds this process and nothing of anyone else's.
    pub own: Option<String>,
    pub database: Option<String>,
}

/// The lowered weight or priority of this process. The default has changed nothing.
#[derive(Default)]
pub struct CpuShare {
    /// Tells the user how the share is kept.
    pub explanation: String,
    cgroup: Option<WeightedCgroup>,
}

/// The cgroup whose weight we set.
struct WeightedCgroup {
    dir: PathBuf,
    scale: WeightScale,
    weight: u64,
    /// The cgroup that this process was in, if it moved.
    came_from: Option<PathBuf>,
    /// `dir` may be reached through a mount that lasts only as long as this descriptor.
    _mount: Option<OwnedFd>,
}

/// How one version of cgroups writes CPU weights.
#[derive(Clone, Copy)]
struct WeightScale {
    file: &'static str,
    default: u64,
    minimum: u64,
}

impl WeightScale {
    fn of(cgroup: &Cgroup) -> Self {
        match cgroup.version {
            CgroupVersion::V1 { .. } => Self { file: "cpu.shares", default: 1024, minimum: 2 },
            CgroupVersion::V2 => Self { file: "cpu.weight", default: 100, minimum: 1 },
        }
    }

    /// Returns `percent` of the database's weight, or of the default weight where that is not known.
    fn share_of(self, database_weight: Option<u64>, percent: u32) -> u64 {
        let share = database_weight.unwrap_or(self.default) * u64::from(percent) / 100;
        share.max(self.minimum)
    }
}

impl WeightedCgroup {
    fn write_weight(&self) -> io::Result<()> {
        // An idle cgroup takes no weight. Kernels before 5.15 have no such file.
        fs::write(self.dir.join("cpu.idle"), "0").ok();
        fs::write(self.dir.join(self.scale.file), self.weight.to_string())
    }
}

impl CpuShare {
    /// Lowers this process's weight to `percent` of the database's, or else its priority.
    ///
    /// It must be called before any thread starts, since threads inherit their priority.
    pub fn claim(names: &CgroupNames, percent: u32) -> Self {
        let mut share = set_cgroup_weight(names, percent).unwrap_or_else(|error| Self {
            explanation: format!("{}, as no cgroup weight can be set ({error})", lower_priority()),
            cgroup: None,
        });
        share.explanation =
            format!("CPU: {}; it holds itself to {percent}:100 while the machine is busy", share.explanation);
        share
    }

    /// Turns the cgroup into an idle one, or back.
    ///
    /// A light weight still lets a reader finish its time slice while a query waits. An idle cgroup gives way at
    /// once, but starves on a machine with no CPU to spare.
    pub fn set_idle(&self, is_idle: bool) {
        let Some(cgroup) = &self.cgroup else { return };
        if is_idle {
            fs::write(cgroup.dir.join("cpu.idle"), "1").ok();
        } else {
            cgroup.write_weight().ok();
        }
    }

    /// Leaves a cgroup that this process made, and removes it unless another backup is in it.
    pub fn release(&self) {
        let Some(WeightedCgroup { dir, came_from: Some(came_from), .. }) = &self.cgroup else { return };
        self.set_idle(false);
        if move_into(came_from).is_ok() {
            fs::remove_dir(dir).ok();
        }
    }
}

fn set_cgroup_weight(names: &CgroupNames, percent: u32) -> io::Result<CpuShare> {
    let cgroup = Cgroup::of_this_process("cpu").ok_or_else(|| io::Error::other("no CPU controller is mounted"))?;
    match &names.own {
        Some(own_name) => weigh_enclosing_cgroup(&cgroup, own_name, names.database.as_deref(), percent),
        None => move_to_host_cgroup(&cgroup, percent),
    }
}

/// Returns what it did, in words.
fn lower_priority() -> String {
    let nice = NICE.max(getpriority_process(None).unwrap_or(0));
    match setpriority_process(None, nice) {
        Ok(()) => format!("priority lowered to nice {nice}"),
        Err(_) => "unchanged priority".to_owned(),
    }
}

fn move_into(cgroup_dir: &Path) -> io::Result<()> {
    fs::write(cgroup_dir.join("cgroup.procs"), std::process::id().to_string())
}

/// Outside a container the process shares its cgroup with others, so it moves into one of its own.
fn move_to_host_cgroup(current: &Cgroup, percent: u32) -> io::Result<CpuShare> {
    // On v1 memory has a hierarchy of its own, in which the process would stay.
    let would_escape_memory_limit = current.version == CgroupVersion::V2 && cgroup::memory_limit_bytes().is_some();
    if cgroup::cpu_limit().is_some() || current.is_confined() || would_escape_memory_limit {
        return Err(io::Error::other("moving would escape this cgroup's limits"));
    }

    let scale = WeightScale::of(current);
    let weighted = WeightedCgroup {
        dir: current.mount.join(HOST_CGROUP),
        scale,
        weight: scale.share_of(None, percent),
        came_from: Some(current.dir.clone()),
        _mount: None,
    };
    fs::create_dir_all(&weighted.dir)?;
    if let Err(error) = weighted.write_weight().and_then(|()| move_into(&weighted.dir)) {
        fs::remove_dir(&weighted.dir).ok();
        return Err(error);
    }
    let explanation = format!("moved to cgroup /{HOST_CGROUP} with weight {percent}");
    Ok(CpuShare { explanation, cgroup: Some(weighted) })
}

/// In a pod it is the pod's cgroup, and not the container's, that competes with the database's.
fn weigh_enclosing_cgroup(
    current: &Cgroup,
    own_name: &str,
    database_name: Option<&str>,
    percent: u32,
) -> io::Result<CpuShare> {
    let outermost = current.path.ancestors().filter(|path| is_named(path, own_name)).last();
    let outermost = outermost.ok_or_else(|| io::Error::other("the node's cgroups are out of sight"))?;
    let scale = WeightScale::of(current);
    fs::write(current.dir.join(scale.file), scale.share_of(None, percent).to_string())?;

    let own_mount = match &current.version {
        CgroupVersion::V1 { controllers } => Some(mount_whole_v1(controllers)?),
        CgroupVersion::V2 => None,
    };
    let top = match &own_mount {
        Some(descriptor) => PathBuf::from(format!("/proc/self/fd/{}", descriptor.as_raw_fd())),
        None => current.mount.clone(),
    };
    let dir = top.join(outermost.strip_prefix("/").unwrap_or(outermost));
    let database_dir = database_name.and_then(|name| find_sibling(&dir, name));
    let database_weight = database_dir.and_then(|dir| read_numbers(&dir.join(scale.file)).first().copied());

    let weight = scale.share_of(database_weight, percent);
    let weighted = WeightedCgroup { dir, scale, weight, came_from: None, _mount: own_mount };
    weighted.write_weight()?;
    let explanation = match database_weight {
        Some(database_weight) => format!("cgroup weight {weight} against the database's {database_weight}"),
        None => format!("cgroup weight {percent}"),
    };
    Ok(CpuShare { explanation, cgroup: Some(weighted) })
}

/// systemd's cgroup driver writes a name's dashes as underscores.
fn is_named(path: &Path, text: &str) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.replace('_', "-").contains(text)
}

fn find_sibling(dir: &Path, name: &str) -> Option<PathBuf> {
    fs::read_dir(dir.parent()?).ok()?.flatten().map(|entry| entry.path()).find(|path| is_named(path, name))
}

/// On v1 even a privileged container is shown only its own cgroup. This mount of the whole
/// hierarchy is attached nowhere, and ends with the descriptor.
fn mount_whole_v1(controllers: &[String]) -> io::Result<OwnedFd> {
    let context = mount::fsopen("cgroup", FsOpenFlags::FSOPEN_CLOEXEC)?;
    for controller in controllers {
        mount::fsconfig_set_flag(&context, controller)?;
    }
    mount::fsconfig_create(&context)?;
    Ok(mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())?)
}
