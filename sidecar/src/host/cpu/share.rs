//! Giving this process a CPU weight of 25 against the database's 100.
//!
//! Only sibling cgroups compete, so a weight alone keeps the ratio only where ours and the database's
//! are siblings. [`crate::host::cpu::hold`] keeps it everywhere else.

use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::mount::{self, FsMountFlags, FsOpenFlags, MountAttrFlags};

use super::cgroup::{self, Cgroup, numbers};

/// Nice 7 weighs 215 against nice 0's 1024: the first step at or under a quarter.
const NICE: i32 = 7;
/// On a bare host, at the top of the hierarchy. Backups that run at once share it.
const HOST_CGROUP: &str = "tiptoe";

/// Text that identifies cgroups by their names, such as a pod's UID.
#[derive(Clone, Debug, Default)]
pub struct CgroupNames {
    /// The cgroup that holds this process and nothing of anyone else's.
    pub own: Option<String>,
    pub database: Option<String>,
}

#[derive(Default)]
pub struct CpuShare {
    pub explanation: String,
    weighted: Option<Weighted>,
}

/// The cgroup whose weight we set.
struct Weighted {
    dir: PathBuf,
    scale: Scale,
    weight: u64,
    /// Where this process was, if it moved.
    came_from: Option<PathBuf>,
    /// What `dir` is reached through.
    _mount: Option<OwnedFd>,
}

#[derive(Clone, Copy)]
struct Scale {
    file: &'static str,
    default: u64,
    minimum: u64,
}

impl Scale {
    fn of(cgroup: &Cgroup) -> Self {
        match cgroup.v1_controllers {
            Some(_) => Self { file: "cpu.shares", default: 1024, minimum: 2 },
            None => Self { file: "cpu.weight", default: 100, minimum: 1 },
        }
    }

    fn share(self, theirs: Option<u64>, percent: u32) -> u64 {
        (theirs.unwrap_or(self.default) * u64::from(percent) / 100).max(self.minimum)
    }
}

impl Weighted {
    fn write_weight(&self) -> io::Result<()> {
        // An idle cgroup takes no weight. Kernels before 5.15 have no such file.
        fs::write(self.dir.join("cpu.idle"), "0").ok();
        fs::write(self.dir.join(self.scale.file), self.weight.to_string())
    }
}

impl CpuShare {
    /// Call before starting threads: they inherit their priority from this one.
    pub fn claim(names: &CgroupNames, percent: u32) -> Self {
        let cgroup = Cgroup::own("cpu").ok_or_else(|| io::Error::other("no CPU controller is mounted"));
        let claimed = cgroup.and_then(|cgroup| match &names.own {
            Some(own) => weigh_enclosing(&cgroup, own, names.database.as_deref(), percent),
            None => move_to_new(&cgroup, percent),
        });
        let (weighted, means) = match claimed {
            Ok((weighted, means)) => (Some(weighted), means),
            Err(error) => {
                let nice = NICE.max(rustix::process::getpriority_process(None).unwrap_or(0));
                let lowered = rustix::process::setpriority_process(None, nice);
                let priority =
                    lowered.map_or("unchanged priority".to_owned(), |()| format!("priority lowered to nice {nice}"));
                (None, format!("{priority}, as no cgroup weight can be set ({error})"))
            }
        };
        Self {
            explanation: format!("CPU: {means}; it holds itself to {percent}:100 while the machine is busy"),
            weighted,
        }
    }

    /// A light weight still lets a reader finish its time slice while a query waits. An idle cgroup
    /// gives way at once, but starves on a machine with no CPU to spare.
    pub fn set_idle(&self, idle: bool) {
        let Some(weighted) = &self.weighted else { return };
        if idle { fs::write(weighted.dir.join("cpu.idle"), "1") } else { weighted.write_weight() }.ok();
    }

    /// Leaves a cgroup that this process made, and removes it unless another backup is in it.
    pub fn release(&self) {
        if let Some(Weighted { dir, came_from: Some(came_from), .. }) = &self.weighted {
            self.set_idle(false);
            join(came_from).and_then(|()| fs::remove_dir(dir)).ok();
        }
    }
}

fn join(dir: &Path) -> io::Result<()> {
    fs::write(dir.join("cgroup.procs"), std::process::id().to_string())
}

fn move_to_new(cgroup: &Cgroup, percent: u32) -> io::Result<(Weighted, String)> {
    let is_v2 = cgroup.v1_controllers.is_none();
    if cgroup::cpu_limit().is_some() || cgroup.is_confined() || (is_v2 && cgroup::memory_limit_bytes().is_some()) {
        return Err(io::Error::other("moving would escape this cgroup's limits"));
    }
    let (dir, scale) = (cgroup.mount.join(HOST_CGROUP), Scale::of(cgroup));
    fs::create_dir_all(&dir)?;
    let weighted =
        Weighted { dir, scale, weight: scale.share(None, percent), came_from: Some(cgroup.dir.clone()), _mount: None };
    if let Err(error) = weighted.write_weight().and_then(|()| join(&weighted.dir)) {
        fs::remove_dir(&weighted.dir).ok();
        return Err(error);
    }
    Ok((weighted, format!("moved to cgroup /{HOST_CGROUP} with weight {percent}")))
}

fn weigh_enclosing(cgroup: &Cgroup, own: &str, database: Option<&str>, percent: u32) -> io::Result<(Weighted, String)> {
    let outer = cgroup.path.ancestors().filter(|path| is_named(path, own)).last();
    let outer = outer.ok_or_else(|| io::Error::other("the node's cgroups are out of sight"))?;
    let scale = Scale::of(cgroup);
    fs::write(cgroup.dir.join(scale.file), scale.share(None, percent).to_string())?;

    let whole_v1 = cgroup.v1_controllers.as_deref().map(mount_whole_v1).transpose()?;
    let top = whole_v1.as_ref().map_or(cgroup.mount.clone(), |fd| format!("/proc/self/fd/{}", fd.as_raw_fd()).into());
    let dir = top.join(outer.strip_prefix("/").unwrap_or(outer));
    let theirs = database.and_then(|name| numbers(&sibling(&dir, name)?.join(scale.file)).first().copied());
    let weighted = Weighted { dir, scale, weight: scale.share(theirs, percent), came_from: None, _mount: whole_v1 };
    weighted.write_weight()?;
    let means = match theirs {
        Some(theirs) => format!("cgroup weight {} against the database's {theirs}", weighted.weight),
        None => format!("cgroup weight {percent}"),
    };
    Ok((weighted, means))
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
