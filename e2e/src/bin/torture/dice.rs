//! Every choice of a campaign comes from here, so a seed repeats them all. It cannot repeat how threads interleave.

use std::ops::Range;
use std::time::Duration;

use tiptoe_e2e::files::noise;

pub struct Dice(u64);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(seed)
    }

    fn next(&mut self) -> u64 {
        self.0 = u64::from_le_bytes(noise(self.0, 8).try_into().expect("8 bytes"));
        self.0
    }

    /// For another thread, which may roll any number of times.
    pub fn split(&mut self) -> Self {
        Self(!self.next())
    }

    pub fn within(&mut self, range: Range<u64>) -> u64 {
        range.start + self.next() % (range.end - range.start)
    }

    pub fn one_in(&mut self, n: u64) -> bool {
        self.within(0..n) == 0
    }

    pub fn pick<T: Copy>(&mut self, all: &[T]) -> T {
        all[self.within(0..all.len() as u64) as usize]
    }

    pub fn millis(&mut self, range: Range<u64>) -> Duration {
        Duration::from_millis(self.within(range))
    }
}
