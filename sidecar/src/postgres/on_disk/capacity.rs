//! The five settings that size the server's shared memory, such as `max_connections`.
//!
//! They must be at least as high during recovery as they were when the WAL was written. PostgreSQL records them in
//! `pg_control`, and in a WAL record whenever it starts with other values.

use super::fields::u32_at;

pub const MAX_PREPARED_TRANSACTIONS: &str = "max_prepared_transactions";
pub const MAX_LOCKS_PER_TRANSACTION: &str = "max_locks_per_transaction";

/// These are in the order that both `pg_control` and WAL have them.
const NAMES: [&str; 5] = [
    "max_connections",
    "max_worker_processes",
    "max_wal_senders",
    MAX_PREPARED_TRANSACTIONS,
    MAX_LOCKS_PER_TRANSACTION,
];

/// A value for each of the five settings. By default all are 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CapacitySettings([u32; NAMES.len()]);

/// One of the five settings, with its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CapacitySetting {
    pub name: &'static str,
    pub value: u32,
}

impl CapacitySettings {
    /// Reads the five values from the start of `bytes`, which must be long enough.
    pub(super) fn read(bytes: &[u8]) -> Self {
        Self(std::array::from_fn(|index| u32_at(bytes, index * size_of::<u32>())))
    }

    /// Returns the higher of the two values for each setting.
    pub fn at_least(self, other: Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index].max(other.0[index])))
    }

    /// Returns the settings that are higher here than in `other`.
    pub fn higher_than(self, other: Self) -> impl Iterator<Item = CapacitySetting> {
        (0..NAMES.len())
            .filter(move |index| self.0[*index] > other.0[*index])
            .map(move |index| CapacitySetting { name: NAMES[index], value: self.0[index] })
    }

    /// Returns the settings that are not 0.
    pub fn nonzero(self) -> impl Iterator<Item = CapacitySetting> {
        self.higher_than(Self::default())
    }

    pub fn allows_prepared_transactions(self) -> bool {
        self.nonzero().any(|setting| setting.name == MAX_PREPARED_TRANSACTIONS)
    }
}

/// Writes settings as lines of a configuration file.
pub fn as_config_lines(settings: impl Iterator<Item = CapacitySetting>) -> String {
    settings.map(|setting| format!("{} = {}\n", setting.name, setting.value)).collect()
}
