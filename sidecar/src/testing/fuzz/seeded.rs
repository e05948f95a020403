//! Having a seed choose the mutations. `FUZZ_SEED` picks another seed, and `FUZZ_SCALE` multiplies their number.

use std::panic::{self, AssertUnwindSafe};

use super::Case;
use super::mutator::Mutator;

/// Some inputs must be accepted and some refused, or the mutations miss their mark.
pub fn run(inputs: u64, mut case: Case) {
    let setting = |name| std::env::var(name).map_or(1, |value| value.parse::<u64>().unwrap());
    let seed = setting("FUZZ_SEED");
    let inputs = inputs * setting("FUZZ_SCALE");
    let mut accepted = 0;
    for number in 0..inputs {
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| case(&mut Mutator::new(seed << 32 | number))));
        accepted += u64::from(outcome.unwrap_or_else(|_| panic!("input {number} of seed {seed} panicked")));
    }
    println!("{accepted} of {inputs} inputs were accepted");
    assert!(0 < accepted && accepted < inputs);
}
