//! Letting PostgreSQL say whether a restore holds the right rows. Whatever is wrong panics.

use std::collections::HashMap;
use std::path::Path;

use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::Scratch;
use tiptoe_e2e::postgres::{self, Server};
use tiptoe_e2e::tiptoe::Tiptoe;

use crate::writer::{Ledger, State};

/// From the rows themselves.
pub const STATE: &str = "SELECT steps, digest(0, 99999) FROM progress";
const SUMS: &str = "SELECT count(*), sum(v) FROM items";

#[derive(Debug)]
pub enum Expected<'a> {
    Exactly(&'a State),
    /// Any state that the database was in, from that transaction on.
    From(u64),
}

pub struct Judge {
    pub tiptoe: Tiptoe,
    pub major: u32,
    pub ledger: Ledger,
    /// For each backup that was begun, the transactions that its source held by then.
    pub floors: HashMap<String, u64>,
}

impl Judge {
    pub fn directory(&self, dir: &Path, expected: &Expected) {
        postgres::hand_to_owner(dir);
        let server = Server::judge(self.major, dir);
        let state = State::parse(&server.sql(STATE));
        let is_right = match *expected {
            Expected::Exactly(wanted) => state == *wanted,
            Expected::From(floor) => state.steps >= floor && self.ledger.entries().states.contains(&state),
        };
        assert!(is_right, "wrong rows: {state:?} where {expected:?} was due");
        // An index-only scan trusts the visibility map.
        let by = |off: &str| {
            server.sql(&format!("SET enable_{off} = off; SET enable_bitmapscan = off; {SUMS} WHERE v >= 0"))
        };
        assert_eq!(by("seqscan"), by("indexscan"), "wrong rows: the index and the table disagree");
    }

    pub fn restore(&self, arguments: &[&str], expected: &Expected) {
        let scratch = Scratch::default();
        self.tiptoe.restore(&scratch.path("restored")).args(arguments).text();
        self.directory(&scratch.path("restored"), expected);
    }

    /// Returns the IDs.
    pub fn every_listed_backup(&self) -> Vec<String> {
        let ids = self.tiptoe.ids();
        ids.iter().for_each(|id| self.restore(&["--backup", id], &Expected::From(self.floors[id])));
        ids
    }
}
