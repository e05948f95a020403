//! What a campaign counts, and its table.

use std::collections::BTreeMap;
use std::fmt;

use crate::fault::Fault;

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub rounds: u64,
    /// Rounds in which the fault met a running process or a request.
    pub landed: u64,
    /// Backups, prunes and restores that it made fail.
    pub failed: u64,
    pub gaps: u64,
    /// Restores that PostgreSQL accepted.
    pub judged: u64,
    pub broken: u64,
}

#[derive(Default)]
pub struct Tally(BTreeMap<Fault, [u64; 6]>);

fn add(sums: &mut [u64; 6], row: [u64; 6]) {
    sums.iter_mut().zip(row).for_each(|(sum, count)| *sum += count);
}

impl Tally {
    pub fn add(&mut self, fault: Fault, Counts { rounds, landed, failed, gaps, judged, broken }: Counts) {
        add(self.0.entry(fault).or_default(), [rounds, landed, failed, gaps, judged, broken]);
    }

    fn total(&self) -> [u64; 6] {
        let mut total = [0; 6];
        self.0.values().for_each(|row| add(&mut total, *row));
        total
    }

    pub fn is_sound(&self) -> bool {
        let [_, landed, .., broken] = self.total();
        landed > 0 && broken == 0
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "| Fault | Rounds | Landed | Commands failed | Gaps | Restores judged | Promise broken |")?;
        writeln!(f, "{}|", "|---".repeat(7))?;
        let rows = self.0.iter().map(|(fault, row)| (fault.name(), *row)).chain([("all", self.total())]);
        rows.into_iter()
            .try_for_each(|(name, row)| writeln!(f, "| {name} | {} |", row.map(|it| it.to_string()).join(" | ")))
    }
}
