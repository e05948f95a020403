//! The facts about this machine that the sizing rules need.

use std::ffi::OsStr;
use std::io;
use std::path::Path;

use rustix::fs::FileType;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tiptoe_api::instance;
use tiptoe_api::plan::Machine;

use super::cpu::cgroup;
use super::device::topology;
use super::io::dir::Dir;
use super::io::reader::{self, FileReader, ReadMethod};

/// CPUs, memory and limits, and the instance family where the firmware names it, as EC2's does.
pub fn detect() -> Machine {
    let memory = rustix::system::sysinfo();
    let product = std::fs::read_to_string("/sys/devices/virtual/dmi/id/product_name").unwrap_or_default();
    Machine {
        vcpus: rustix::thread::sched_getaffinity(None).map_or(1, |cpus| cpus.count()),
        memory_bytes: memory.totalram * u64::from(memory.mem_unit),
        family: instance::lookup(product.trim()).map(|_| instance::family(product.trim()).to_owned()),
        cpu_limit: cgroup::cpu_limit(),
        memory_limit_bytes: cgroup::memory_limit_bytes(),
        ..Machine::default()
    }
}

/// Adds the device under `dir`, and whether O_DIRECT works there.
pub fn examine(machine: &mut Machine, dir: &Dir) -> io::Result<()> {
    machine.device = topology::device(Path::new("/sys"), dir.stat()?.st_dev);
    machine.direct_io_obstacle = reader::direct_io_obstacle(dir, sample(dir)?.as_ref())?;
    Ok(())
}

/// A file of `dir` to try O_DIRECT on. One that cannot be opened is passed over, since the walk will name it.
fn sample(dir: &Dir) -> io::Result<Option<FileReader>> {
    let bytes = |name: &OsStr| {
        dir.stat_child(name).ok().filter(|it| FileType::from_raw_mode(it.st_mode).is_file()).map_or(0, |it| it.st_size)
    };
    let names = dir.list()?;
    // ext4 can keep a tiny file in its inode, and then ignores O_DIRECT for that file alone.
    let large = names.iter().filter(|name| bytes(name) >= 4096);
    let tiny = names.iter().filter(|name| (1..4096).contains(&bytes(name)));
    Ok(large.chain(tiny).find_map(|name| FileReader::open(dir, name, ReadMethod::Direct).ok()))
}

/// Hundreds of readers with their files and sockets outgrow the usual soft limit of 1,024.
pub fn raise_open_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).ok();
}

/// The most memory that this process has had resident.
pub fn peak_memory_bytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let kib =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse::<u64>().ok());
    kib.unwrap_or(0) * 1024
}
