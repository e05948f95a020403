//! Measures time, CPU, memory and sizes, and puts the disk into a known state for that.

mod cost;
mod disk;
mod processes;
mod usage;

pub use self::cost::{Cost, measure_cost};
pub use self::disk::{bytes_in, cached_mib, remove_dir, sync_and_evict, sync_file_system, total_bytes};
pub use self::processes::{
    cpu_count, machine_busy_seconds, peak_memory_mib, process_cpu_time, resident_memory_mib, server_cpu_seconds,
    server_pids,
};
pub use self::usage::{CommandUsage, measure_usage};

pub const MB: f64 = 1e6;
pub const GB: f64 = 1e9;
pub const MIB: f64 = 1_048_576.0;
