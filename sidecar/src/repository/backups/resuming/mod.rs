//! Reusing the data of an attempt at a backup that died before it wrote its manifest (a dead run).

mod announcements;
pub mod dead_run;
