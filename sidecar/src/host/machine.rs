//! Gathers the facts about this machine that the sizing rules need, and this process's own use of it.

use std::ffi::OsStr;
use std::io;
use std::path::Path;

use procfs::process::Process;
use rustix::fs::FileType;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tiptoe_api::instance;
use tiptoe_api::plan::Machine;
use tiptoe_api::size::KIB;

use super::cpu::cgroup;
use super::device::topology;
use super::io::dir::Dir;
use super::io::direct;
use super::io::reader::{FileReader, ReadMethod};

/// ext4 can keep a smaller file in its inode, and then ignores O_DIRECT for that file alone.
const MIN_TYPICAL_FILE_BYTES: i64 = 4096;

/// Finds the CPUs, the memory and the limits of this process's cgroup.
pub fn detect() -> Machine {
    let memory = rustix::system::sysinfo();
    Machine {
        vcpus: rustix::thread::sched_getaffinity(None).map_or(1, |cpus| cpus.count()),
        memory_bytes: memory.totalram * u64::from(memory.mem_unit),
        family: instance_family(),
        cpu_limit: cgroup::cpu_limit(),
        memory_limit_bytes: cgroup::memory_limit_bytes(),
        ..Machine::default()
    }
}

/// EC2's firmware gives the instance type as the product's name. Other machines have no family.
fn instance_family() -> Option<String> {
    let product = std::fs::read_to_string("/sys/devices/virtual/dmi/id/product_name").ok()?;
    let instance_type = product.trim();
    instance::lookup(instance_type).map(|_| instance::family(instance_type).to_owned())
}

/// Adds to `machine` the device under `dir`, and whether O_DIRECT works there.
pub fn examine(machine: &mut Machine, dir: &Dir) -> io::Result<()> {
    machine.device = topology::device(Path::new("/sys"), dir.stat()?.st_dev);
    let sample = open_sample_file(dir)?;
    machine.direct_io_obstacle = direct::obstacle(dir, sample.as_ref())?;
    Ok(())
}

/// Opens a file of `dir` to try O_DIRECT on. One that cannot be opened is passed over, since the backup will name it.
fn open_sample_file(dir: &Dir) -> io::Result<Option<FileReader>> {
    let names = dir.list()?;
    let typical = names.iter().filter(|name| regular_file_bytes(dir, name) >= MIN_TYPICAL_FILE_BYTES);
    let tiny = names.iter().filter(|name| (1..MIN_TYPICAL_FILE_BYTES).contains(&regular_file_bytes(dir, name)));
    Ok(typical.chain(tiny).find_map(|name| FileReader::open(dir, name, ReadMethod::Direct).ok()))
}

/// Anything but a regular file counts as empty.
fn regular_file_bytes(dir: &Dir, name: &OsStr) -> i64 {
    match dir.stat_child(name) {
        Ok(stat) if FileType::from_raw_mode(stat.st_mode).is_file() => stat.st_size,
        _ => 0,
    }
}

/// Hundreds of readers with their files and sockets outgrow the usual soft limit of 1,024.
pub fn raise_open_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).ok();
}

/// Returns the most memory that this process has had resident, or 0 where `/proc` does not say.
pub fn peak_memory_bytes() -> u64 {
    let status = Process::myself().and_then(|process| process.status());
    let peak_kib = status.ok().and_then(|status| status.vmhwm);
    peak_kib.unwrap_or(0) * KIB
}
