//! The code blocks of the README and the manual.

use std::fs;

use crate::files::beneath;
use crate::project;

pub fn blocks(language: &str) -> Vec<String> {
    let mut pages = beneath(&project("docs"));
    pages.retain(|page| page.extension().is_some_and(|it| it == "md"));
    let of_page = |page| {
        let text = fs::read_to_string(page).expect("a page");
        let inside = text.split("```").skip(1).step_by(2);
        inside.filter_map(|it| Some(it.strip_prefix(language)?.strip_prefix('\n')?.to_owned())).collect::<Vec<_>>()
    };
    pages.into_iter().chain([project("README.md")]).flat_map(of_page).collect()
}

#[track_caller]
pub fn block(language: &str, holding: &str) -> String {
    let found: Vec<_> = blocks(language).into_iter().filter(|block| block.contains(holding)).collect();
    assert_eq!(found.len(), 1, "one {language} block should hold {holding:?}");
    found.concat()
}

/// The shell blocks that `tests/cluster/manual.rs` runs, in this order.
pub const IN_A_CLUSTER: [&str; 6] = [
    "'^CREATE ROLE'",
    "secret generic orders-login",
    "secret generic orders-key",
    "condition=Ready",
    "cancel=true",
    "tiptoe logs",
];

/// The shell block that `tests/walg/restores.rs` runs.
pub const ON_WALGS_BACKUPS: &str = "--env-file /etc/wal-g.env list";
