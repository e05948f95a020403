//! What a shipper is given when it starts: its settings, and the way to its repository.

use std::time::Duration;

use crate::postgres::client::wal_guard::WalHoldLimits;
use crate::reporting::error::Result;
use crate::repository::Repository;
use crate::repository::format::encoding::codec::Codec;
use crate::repository::keys::user_key::UserKeys;
use crate::source::SourceAddress;

/// The settings that stay the same for as long as a shipper runs.
pub struct ShipperSettings {
    /// Where the server's data directory is.
    pub address: SourceAddress,
    pub codec: Codec,
    /// The longest time from a commit until it is in the store.
    pub max_delay: Duration,
    /// When the shipper must stop holding WAL on the database's disk.
    pub limits: WalHoldLimits,
    /// The name of a replication slot that outlives the shipper. Without it, the slot is temporary.
    pub persistent_slot: Option<String>,
}

/// The way to the repository. Each call reads the user's settings and key files afresh.
pub trait RepositoryAccess: Send + Sync + 'static {
    fn open(&self) -> Result<Repository>;
    fn keys(&self) -> Result<UserKeys>;
}
