//! The campaign's source of random choices.
//!
//! Every choice comes from here, so a seed repeats them all, as long as the throws stay in the same order. A seed
//! cannot repeat how threads interleave.

use std::ops::Range;
use std::time::Duration;

use tiptoe_e2e::files::noise;

/// A seeded generator. Each of its methods makes exactly one throw.
pub struct Dice {
    /// The seed at first, and then the latest throw.
    state: u64,
}

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self { state: seed }
    }

    fn throw(&mut self) -> u64 {
        self.state = u64::from_le_bytes(noise(self.state, 8).try_into().expect("8 bytes"));
        self.state
    }

    /// Returns new dice, which another thread may throw any number of times without moving these.
    pub fn split(&mut self) -> Self {
        Self::new(!self.throw())
    }

    /// Returns a number from a range, which must not be empty.
    pub fn within(&mut self, range: Range<u64>) -> u64 {
        range.start + self.throw() % (range.end - range.start)
    }

    /// Returns true once in so many `throws`, on average.
    pub fn one_in(&mut self, throws: u64) -> bool {
        self.within(0..throws) == 0
    }

    /// Returns one of `choices`. A choice that is listed twice is twice as likely.
    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        let index = self.within(0..choices.len() as u64);
        choices[index as usize]
    }

    /// Returns a duration from a range of milliseconds.
    pub fn millis(&mut self, range: Range<u64>) -> Duration {
        Duration::from_millis(self.within(range))
    }
}
