//! Measures what a database feels of a backup: how much slower its queries get, against how long the backup takes.

mod experiment;
mod trial;

pub use self::experiment::run;
