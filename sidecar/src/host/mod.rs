//! The machine that tiptoe runs on.

pub mod cpu;
pub mod device;
pub mod heap;
pub mod io;
pub mod machine;
pub mod planning;
pub mod random;
mod sysfs;
