//! The controller of Clones. A Clone is one Job that keeps running, and a Service, until its time to live has passed.

mod decide;
mod reconcile;
#[cfg(test)]
mod tests;

pub use self::reconcile::run;
