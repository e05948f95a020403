//! The control loop against a seeded model of a database.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::Budget;
use super::control::{Control, Order, Window};

const PLANNED: u32 = 48;
const BUDGET: Budget = Budget { latency_percent: 20, floor_percent: 10 };

/// Each reader beyond `spare` stalls some queries, and each beyond `device_spare` slows the writes.
#[derive(Clone, Copy)]
struct Database {
    busy: bool,
    usual_micros: f64,
    spare: f64,
    device_spare: f64,
}

const BUSY: Database = Database { busy: true, usual_micros: 50.0, spare: 48.0, device_spare: 48.0 };

struct Simulation {
    control: Control,
    order: Order,
    state: u64,
}

impl Simulation {
    fn new(seed: u64, budget: Budget) -> Self {
        Self { control: Control::new(PLANNED, budget), order: Order::FullSpeed, state: seed }
    }

    fn uniform(&mut self) -> f64 {
        self.state = self.state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        ((self.state >> 11) + 1) as f64 / (1u64 << 53) as f64
    }

    /// The mean readers, and the share of queries that the backup stalled.
    fn run(&mut self, database: Database, windows: u32) -> (f64, f64) {
        let (mut readers_sum, mut stalled_sum) = (0.0, 0.0);
        for _ in 0..windows {
            let readers = match self.order {
                Order::FullSpeed => PLANNED.into(),
                Order::Calm => 0.0,
                Order::Readers(readers) => readers,
            };
            let stalled = if readers > 0.0 { ((readers - database.spare) * 0.01).clamp(0.0, 0.5) } else { 0.0 };
            let probe = |_| {
                let usual = database.usual_micros * (1.0 - 0.2 * self.uniform().ln());
                if self.uniform() < stalled { usual * 20.0 } else { usual }
            };
            let probe_micros = (0..100).map(probe).collect();
            let device = 200.0 * (0.9 + 0.2 * self.uniform()) + 40.0 * (readers - database.device_spare).max(0.0);
            self.order = self.control.next(&Window {
                probe_micros,
                device_write_micros: Some(device),
                database_is_busy: database.busy,
            });
            (readers_sum, stalled_sum) = (readers_sum + readers, stalled_sum + stalled);
        }
        (readers_sum / f64::from(windows), stalled_sum / f64::from(windows))
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn an_idle_database_gets_full_speed_and_one_that_feels_nothing_nearly_so(seed: u64) {
        let mut simulation = Simulation::new(seed, BUDGET);
        prop_assert_eq!(simulation.run(Database { busy: false, spare: 0.0, ..BUSY }, 100).0, 48.0);
        prop_assert!(simulation.run(BUSY, 1000).0 > 40.0);
    }

    #[test]
    fn the_readers_settle_near_what_the_database_can_spare(seed: u64, spare in 8.0..30.0) {
        let (readers, stalled) = Simulation::new(seed, BUDGET).run(Database { spare, ..BUSY }, 1000);
        prop_assert!(readers > spare * 0.6 && stalled < 0.012, "{readers} readers stall {stalled}");
        let (readers, _) = Simulation::new(seed, BUDGET).run(Database { device_spare: spare, ..BUSY }, 1000);
        prop_assert!((spare * 0.6..spare + 4.0).contains(&readers), "{readers} readers");
    }

    #[test]
    fn the_floor_holds_however_much_it_hurts(seed: u64, floor_percent in 10u32..=100) {
        let budget = Budget { floor_percent, ..BUDGET };
        let (readers, _) = Simulation::new(seed, budget).run(Database { spare: -50.0, ..BUSY }, 1000);
        let floor = 0.48 * f64::from(floor_percent);
        prop_assert!((floor * 0.95..floor * 1.01).contains(&readers), "{readers} readers");
    }

    #[test]
    fn a_change_of_load_is_not_blamed_on_the_backup_for_long(seed: u64) {
        let (mut simulation, heavier) = (Simulation::new(seed, BUDGET), Database { usual_micros: 500.0, ..BUSY });
        simulation.run(BUSY, 200);
        simulation.run(heavier, 150);
        prop_assert!(simulation.run(heavier, 500).0 > 36.0);
    }
}
