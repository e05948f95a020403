//! Tests of the governor's policy, which decides how many readers may work, against a seeded model of a database.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::policy::{GovernorBudget, LatencySample, ReaderAllowance, ReaderPolicy};

const PLANNED_READERS: u32 = 48;
const PROBES_PER_SAMPLE: usize = 100;
const BUDGET: GovernorBudget = GovernorBudget { latency_percent: 20, floor_percent: 10 };

#[derive(Clone, Copy)]
struct DatabaseModel {
    is_busy: bool,
    spare_cpus: Option<f64>,
    usual_probe_micros: f64,
    /// Each reader beyond this many stalls another 1% of the queries.
    readers_before_stalls: f64,
    /// Each reader beyond this many slows the writes to the WAL's device.
    readers_before_slow_writes: f64,
}

/// A busy database that can bear all of the planned readers.
const BUSY: DatabaseModel = DatabaseModel {
    is_busy: true,
    spare_cpus: None,
    usual_probe_micros: 50.0,
    readers_before_stalls: 48.0,
    readers_before_slow_writes: 48.0,
};

impl DatabaseModel {
    fn stalled_share(self, readers: f64) -> f64 {
        if readers > 0.0 { ((readers - self.readers_before_stalls) * 0.01).clamp(0.0, 0.5) } else { 0.0 }
    }
}

/// The means over a stretch of samples.
#[derive(Debug)]
struct SimulatedMeans {
    readers: f64,
    /// The share of the queries that the backup stalled.
    stalled_share: f64,
}

struct GovernorSimulation {
    policy: ReaderPolicy,
    allowance: ReaderAllowance,
    random_state: u64,
}

impl GovernorSimulation {
    fn new(seed: u64, budget: GovernorBudget) -> Self {
        let policy = ReaderPolicy::new(PLANNED_READERS, budget);
        Self { policy, allowance: ReaderAllowance::FullSpeed, random_state: seed }
    }

    /// Lets the policy govern `database` for that many samples.
    fn run(&mut self, database: DatabaseModel, samples: u32) -> SimulatedMeans {
        let mut readers_sum = 0.0;
        let mut stalled_share_sum = 0.0;
        for _ in 0..samples {
            let readers = self.working_readers();
            let sample = self.draw_sample(database, readers);
            self.allowance = self.policy.decide(&sample, database.spare_cpus);
            readers_sum += readers;
            stalled_share_sum += database.stalled_share(readers);
        }
        let samples = f64::from(samples);
        SimulatedMeans { readers: readers_sum / samples, stalled_share: stalled_share_sum / samples }
    }

    fn working_readers(&self) -> f64 {
        match self.allowance {
            ReaderAllowance::FullSpeed => PLANNED_READERS.into(),
            ReaderAllowance::Pause => 0.0,
            ReaderAllowance::Limited(readers) => readers,
        }
    }

    fn draw_sample(&mut self, database: DatabaseModel, readers: f64) -> LatencySample {
        let probe_micros = (0..PROBES_PER_SAMPLE).map(|_| self.draw_probe_micros(database, readers)).collect();
        let usual_write_micros = 200.0 * (0.9 + 0.2 * self.draw_uniform());
        let excess_readers = (readers - database.readers_before_slow_writes).max(0.0);
        LatencySample {
            probe_micros,
            device_write_micros: Some(usual_write_micros + 40.0 * excess_readers),
            database_is_busy: database.is_busy,
        }
    }

    /// A probe's latency has an exponential tail, and is 20 times as long if the backup stalls it.
    fn draw_probe_micros(&mut self, database: DatabaseModel, readers: f64) -> f64 {
        let micros = database.usual_probe_micros * (1.0 - 0.2 * self.draw_uniform().ln());
        let is_stalled = self.draw_uniform() < database.stalled_share(readers);
        if is_stalled { micros * 20.0 } else { micros }
    }

    /// A number above 0 and up to 1, from a linear congruential generator.
    fn draw_uniform(&mut self) -> f64 {
        self.random_state =
            self.random_state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        ((self.random_state >> 11) + 1) as f64 / (1u64 << 53) as f64
    }
}

fn repeatable_cases() -> ProptestConfig {
    ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

proptest! {
    #![proptest_config(repeatable_cases())]

    #[test]
    fn an_idle_database_gets_full_speed_and_one_that_feels_nothing_nearly_so(seed: u64) {
        let mut simulation = GovernorSimulation::new(seed, BUDGET);
        let idle = DatabaseModel { is_busy: false, readers_before_stalls: 0.0, ..BUSY };
        prop_assert_eq!(simulation.run(idle, 100).readers, 48.0);
        prop_assert!(simulation.run(BUSY, 1000).readers > 40.0);
    }

    #[test]
    fn the_readers_settle_near_what_the_database_can_spare(seed: u64, spare in 8.0..30.0) {
        let stalling = DatabaseModel { readers_before_stalls: spare, ..BUSY };
        let means = GovernorSimulation::new(seed, BUDGET).run(stalling, 1000);
        prop_assert!(means.readers > spare * 0.6, "{means:?}");
        prop_assert!(means.stalled_share < 0.016, "{means:?}");

        let slow_to_write = DatabaseModel { readers_before_slow_writes: spare, ..BUSY };
        let means = GovernorSimulation::new(seed, BUDGET).run(slow_to_write, 1000);
        prop_assert!((spare * 0.6..spare + 4.0).contains(&means.readers), "{means:?}");
    }

    #[test]
    fn the_readers_leave_a_quarter_of_the_spare_cpus_but_keep_their_floor(seed: u64) {
        for (spare_cpus, expected_readers) in [(33.0, 24.0), (0.1, 4.8)] {
            let mut simulation = GovernorSimulation::new(seed, BUDGET);
            let database = DatabaseModel { spare_cpus: Some(spare_cpus), ..BUSY };
            simulation.run(database, 1);
            let most_readers = (0..200).map(|_| simulation.run(database, 1).readers).fold(0.0, f64::max);
            prop_assert_eq!(most_readers, expected_readers);
        }
    }

    #[test]
    fn a_first_baseline_that_was_fast_by_chance_is_soon_replaced(seed: u64) {
        let mut simulation = GovernorSimulation::new(seed, BUDGET);
        simulation.run(DatabaseModel { usual_probe_micros: 25.0, ..BUSY }, 3);
        prop_assert!(simulation.run(BUSY, 50).readers > 30.0);
    }

    #[test]
    fn the_floor_holds_however_much_it_hurts(seed: u64, floor_percent in 10u32..=100) {
        let budget = GovernorBudget { floor_percent, ..BUDGET };
        let always_stalling = DatabaseModel { readers_before_stalls: -50.0, ..BUSY };
        let means = GovernorSimulation::new(seed, budget).run(always_stalling, 1000);
        let floor = 0.48 * f64::from(floor_percent);
        prop_assert!((floor * 0.95..floor * 1.01).contains(&means.readers), "{means:?}");
    }

    #[test]
    fn a_change_of_load_is_not_blamed_on_the_backup_for_long(seed: u64) {
        let mut simulation = GovernorSimulation::new(seed, BUDGET);
        let under_heavier_load = DatabaseModel { usual_probe_micros: 500.0, ..BUSY };
        simulation.run(BUSY, 200);
        simulation.run(under_heavier_load, 150);
        prop_assert!(simulation.run(under_heavier_load, 500).readers > 36.0);
    }
}
