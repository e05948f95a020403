//! Mutating real inputs for every parser of stored or foreign bytes. Checksums are put right after each mutation, so
//! that it reaches the code behind them. Any answer will do but a panic, or a large allocation.
//!
//! In the tests a seed chooses the mutations. Under `cargo fuzz`, libFuzzer chooses them.

mod allocator;
#[cfg(feature = "fuzz-targets")]
pub mod guided;
mod mutator;
mod postgres;
mod repository;
mod sample;
#[cfg(test)]
mod seeded;
mod settings;
mod walg;

use self::mutator::Mutator;

/// Gives a parser one mutated input, and returns whether the parser accepted it.
type Case = Box<dyn FnMut(&mut Mutator) -> bool>;

/// Takes each function that prepares a `Case`, with the number of seeded inputs that it gets. Each becomes both a test
/// and a target for `cargo fuzz`, so that neither can be forgotten.
macro_rules! parsers {
    ($($module:ident::$name:ident: $inputs:literal,)*) => {
        #[cfg(feature = "fuzz-targets")]
        const PARSERS: &[(&str, fn() -> Case)] = &[$((stringify!($name), $module::$name)),*];

        $(
            #[test]
            fn $name() {
                seeded::run($inputs, $module::$name());
            }
        )*
    };
}

parsers! {
    postgres::pg_control: 20_000,
    postgres::wal_pages: 10_000,
    postgres::wal_records: 20_000,
    postgres::real_wal_records: 20_000,
    postgres::histories_and_names: 20_000,
    postgres::wal_summaries: 5_000,
    repository::manifests: 400,
    repository::indexes_and_frame_records: 300,
    repository::any_object_and_any_key: 300,
    repository::frames_roots_and_footers: 10_000,
    repository::streams_of_the_page_transform: 10_000,
    repository::wal_pieces: 5_000,
    settings::env_files: 20_000,
    settings::config_files: 20_000,
    walg::walg_repositories: 500,
}
