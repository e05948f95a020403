//! Adds up what happened in a campaign's rounds, for each kind of fault, and prints it as a Markdown table.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::AddAssign;

use crate::faults::Fault;

/// What happened in one round, or in many.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub rounds: u64,
    /// The rounds in which the fault met a running process or a request.
    pub landed: u64,
    /// The backups, prunes and restores that the fault made fail.
    pub failed: u64,
    /// The rounds that left a gap in the WAL archive, under a fault that excuses one.
    pub gaps: u64,
    /// The restores that PostgreSQL accepted.
    pub judged: u64,
    /// The rounds in which a check failed.
    pub broken: u64,
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.rounds += other.rounds;
        self.landed += other.landed;
        self.failed += other.failed;
        self.gaps += other.gaps;
        self.judged += other.judged;
        self.broken += other.broken;
    }
}

/// The counts of a whole campaign.
#[derive(Default)]
pub struct Tally {
    by_fault: BTreeMap<Fault, Counts>,
}

impl Tally {
    pub fn add(&mut self, fault: Fault, counts: Counts) {
        *self.by_fault.entry(fault).or_default() += counts;
    }

    /// A campaign in which no fault landed has shown nothing, so it does not pass.
    pub fn has_passed(&self) -> bool {
        let total = self.total();
        total.landed > 0 && total.broken == 0
    }

    fn total(&self) -> Counts {
        let mut total = Counts::default();
        for counts in self.by_fault.values() {
            total += *counts;
        }
        total
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "| Fault | Rounds | Landed | Commands failed | Gaps | Restores judged | Promise broken |")?;
        writeln!(f, "|---|---|---|---|---|---|---|")?;
        for (fault, counts) in &self.by_fault {
            write_row(f, fault.name(), *counts)?;
        }
        write_row(f, "all", self.total())
    }
}

fn write_row(f: &mut fmt::Formatter<'_>, name: &str, counts: Counts) -> fmt::Result {
    let Counts { rounds, landed, failed, gaps, judged, broken } = counts;
    writeln!(f, "| {name} | {rounds} | {landed} | {failed} | {gaps} | {judged} | {broken} |")
}
