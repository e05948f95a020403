use std::sync::Arc;

use super::checks::{Check, Violation};
use super::database::SEGMENT_BYTES;
use super::shipper::SteppedShipper;
use super::site::Site;
use super::{Bug, Year};
use crate::postgres::lsn::Lsn;
use crate::repository::archive::Archive;
use crate::repository::keys::user_key::UserKeys;
use crate::testing::simulation::store::{Fate, Interruption};

#[test]
fn every_year_is_safe_and_ends_well() {
    let setting = |name, default| std::env::var(name).map_or(default, |value| value.parse::<u64>().unwrap());
    let first = setting("YEAR_FIRST_SEED", 3);
    let seeds = first..first + setting("YEAR_SEEDS", 3);
    let describe = |seed| {
        let mut year = Year::new(seed, None);
        let Violation { check, detail } = year.run().err()?;
        let last_events: Vec<_> = year.events.iter().rev().take(20).collect();
        Some(format!("seed {seed}: {check:?}: {detail}; with {:?}, after {last_events:.0?}", year.rules))
    };
    let violations: Vec<_> = seeds.filter_map(describe).collect();
    assert!(violations.is_empty(), "{violations:#?}");
}

#[test]
fn each_check_catches_the_bug_that_it_is_for() {
    for (bug, check) in [
        (Bug::PruneDeletesEverything, Check::BackupsKept),
        (Bug::PruneTakesNeededWal, Check::MomentsKept),
        (Bug::KeysAreNotRenewed, Check::BackupsKept),
        (Bug::HeartbeatIgnoresTheBacklog, Check::Recoverable),
        (Bug::ShipperSticksAfterAnOutage, Check::CaughtUp),
        (Bug::PartsAreNeverDeleted, Check::Merged),
        (Bug::PruneFreesNothing, Check::Freed),
    ] {
        // Not every year has the events that a bug needs.
        let violation = (1..10).find_map(|seed| Year::new(seed, Some(bug)).run().err());
        assert_eq!(violation.map(|violation| violation.check), Some(check), "{bug:?}");
    }
}

#[test]
fn a_listing_misses_no_wal_wherever_a_merge_falls_into_it() {
    for steps in 0..20 {
        let site = Arc::new(Site::new(UserKeys::default()));
        let repository = &site.open(None).unwrap();
        let cluster = &site.database().cluster();
        let mut shipper = SteppedShipper::start(Archive { repository, cluster }, &site.database).unwrap();
        for _ in 0..70 {
            site.database().write_filler(10);
            shipper.catch_up(site.now()).unwrap();
        }
        let stored = shipper.position();
        let rivals_site = site.clone();
        let merge = move || {
            let site = rivals_site;
            site.database().switch_segment();
            let repository = &site.open(None).unwrap();
            let cluster = &site.database().cluster();
            let mut rival = SteppedShipper::start(Archive { repository, cluster }, &site.database).unwrap();
            rival.catch_up(site.now()).unwrap();
            rival.merge().unwrap();
            Fate::LivesOn
        };
        let reading = site.open_with(Some(Interruption { after_steps: steps, happen: Box::new(merge) })).unwrap();
        let history = site.database().history.clone();
        let listing = Archive { repository: &reading, cluster }.list([&history]).unwrap();
        assert!(listing.route(&history).reach(Lsn(SEGMENT_BYTES)) >= stored, "with a merge after {steps} steps");
    }
}
