//! The source: the directory that is backed up, or whose WAL is shipped.
//!
//! A source is a running PostgreSQL cluster, a stopped one, or plain files. This module finds out which, and proves
//! that a running cluster's directory belongs to the server that we logged in to. It writes nothing there.

mod address;
mod checks;
pub mod configuration;
mod configuration_access;
mod directory;
mod open;

pub use self::address::{SourceAddress, SourceMode};
pub use self::directory::{Source, SourceCluster, follow_link};
pub use self::open::OpenedSource;

// FORWARDERS
#[deprecated(note = "use SourceAddress")]
pub type Address = SourceAddress;
#[deprecated(note = "use SourceMode")]
pub type Mode = SourceMode;

impl Source {
    #[deprecated(note = "use OpenedSource::open, which gives a struct")]
    pub fn open(
        address: &SourceAddress,
    ) -> crate::reporting::error::Result<(Self, Option<crate::postgres::client::session::Session>)> {
        OpenedSource::open(address).map(|opened| (opened.source, opened.session))
    }
}
