//! Random names and keys, from the operating system.

use rustix::rand::{GetRandomFlags, getrandom};

pub fn bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    const { assert!(N <= 256, "the kernel never cuts a request this small short") };
    getrandom(&mut bytes, GetRandomFlags::empty()).expect("the kernel provides random bytes");
    bytes
}

/// `N` random bytes as `2 * N` hexadecimal digits.
pub fn hex<const N: usize>() -> String {
    hex::encode(bytes::<N>())
}
