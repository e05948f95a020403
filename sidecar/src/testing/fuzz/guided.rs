//! Having libFuzzer choose a test's mutations, by the coverage that they reach. Only `e2e/fuzz/run` links it in.

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int};
use std::panic::{self, AssertUnwindSafe};

use super::mutator::Mutator;

type Case<'a> = &'a mut dyn FnMut(&mut Mutator) -> bool;

thread_local! {
    /// libFuzzer's callback takes no context, so the test's case waits here.
    static CASE: RefCell<Option<Case<'static>>> = const { RefCell::new(None) };
}

#[allow(unsafe_code, reason = "no binding runs libFuzzer inside a test")]
unsafe extern "C" {
    fn LLVMFuzzerRunDriver(
        argument_count: *mut c_int,
        arguments: *mut *const *const c_char,
        callback: extern "C" fn(*const u8, usize) -> c_int,
    ) -> c_int;
}

/// Runs libFuzzer with the arguments in `FUZZ_ARGUMENTS`, one to a line. It ends the process when it is done.
#[allow(unsafe_code, reason = "no binding runs libFuzzer inside a test")]
pub fn run(case: Case) {
    let lines = std::env::var("FUZZ_ARGUMENTS").unwrap();
    let words: Vec<CString> =
        ["fuzz"].into_iter().chain(lines.lines()).map(|word| CString::new(word).unwrap()).collect();
    let pointers: Vec<*const c_char> = words.iter().map(|word| word.as_ptr()).collect();
    // SAFETY: Only the callback uses the case, and it is taken out again before this function returns.
    CASE.set(Some(unsafe { std::mem::transmute::<Case<'_>, Case<'static>>(case) }));
    // SAFETY: The count is that of the pointers, whose strings outlive the call.
    let status = unsafe { LLVMFuzzerRunDriver(&mut (pointers.len() as c_int), &mut pointers.as_ptr(), try_input) };
    CASE.set(None);
    assert_eq!(status, 0);
}

/// A panic aborts the process, upon which libFuzzer saves the input.
#[allow(unsafe_code, reason = "libFuzzer passes a pointer and a length")]
extern "C" fn try_input(start: *const u8, len: usize) -> c_int {
    // SAFETY: libFuzzer allocates every input, even an empty one, and keeps it until this returns.
    let mut mutator = Mutator::scripted(unsafe { std::slice::from_raw_parts(start, len) });
    let run_case = || CASE.with_borrow_mut(|case| case.as_mut().unwrap()(&mut mutator));
    if panic::catch_unwind(AssertUnwindSafe(run_case)).is_err() {
        std::process::abort();
    }
    0
}
