//! Gives libFuzzer's inputs to the target that `FUZZ_TARGET` names. Without that variable it lists the targets.
//!
//! One program holds them all, since each would take as long to link as tiptoe does.

#![no_main]

use std::cell::RefCell;

use tiptoe::fuzz_targets::{Target, prepare_target, target_names};

thread_local! {
    static TARGET: RefCell<Option<Target>> = const { RefCell::new(None) };
}

fn choose_target() {
    let Ok(name) = std::env::var("FUZZ_TARGET") else {
        target_names().for_each(|name| println!("{name}"));
        std::process::exit(0);
    };
    TARGET.set(Some(prepare_target(&name).expect("FUZZ_TARGET names no target: unset it to list them")));
}

libfuzzer_sys::fuzz_target!(init: choose_target(), |input: &[u8]| {
    TARGET.with_borrow_mut(|target| target.as_mut().expect("the target is chosen before the first input")(input));
});
