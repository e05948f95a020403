//! tiptoe beside the real programs that manage a database on Kubernetes. Each goes through the same [`story`].
//!
//! The story drains a node, so `e2e/test` runs each test alone, as the suite `cloudnative_pg`, `zalando` or `patroni_pods`.

mod cloudnative_pg;
mod lab;
mod orders;
mod patroni;
mod patroni_api;
mod story;
mod zalando;

#[test]
fn under_cloudnative_pg() {
    story::run(&cloudnative_pg::CloudNativePg::install());
}

#[test]
fn under_zalando() {
    story::run(&zalando::Zalando::install());
}

#[test]
fn under_patroni_pods() {
    story::run(&patroni::Patroni::install());
}
