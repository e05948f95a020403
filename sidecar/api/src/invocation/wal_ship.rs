//! The command line of `tiptoe wal ship`.

use std::net::SocketAddr;
use std::time::Duration;

use super::choices::Compression;
use super::command_line::{Argument, CommandLine, Invocation};
use super::options::{OutputOptions, RepositoryOptions};

/// Runs a shipper, which copies a server's WAL to the repository as it is written, until it is stopped. The
/// database's login comes from the environment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WalShipInvocation {
    /// `None` leaves it to the server to say.
    pub data_directory: Option<String>,
    /// The directory that stands for `/`, for the data directory and for every link in it.
    pub root: Option<String>,
    pub compression: Option<Compression>,
    /// How soon a commit is in the store.
    pub max_delay: Option<Duration>,
    /// The shipper stops holding WAL on the database's disk when this much is waiting.
    pub max_backlog_bytes: Option<u64>,
    /// It also stops holding WAL when less than this is free there.
    pub min_free_bytes: Option<u64>,
    /// How long the shipper goes on after SIGTERM, unless PostgreSQL stops first.
    pub grace: Option<Duration>,
    /// Where to serve `/metrics` and `/status`.
    pub listen: Option<SocketAddr>,

    pub repository: RepositoryOptions,
    pub output: OutputOptions,
}

impl Invocation for WalShipInvocation {
    fn arguments(&self) -> Vec<Argument> {
        let mut line = CommandLine::new(&["wal", "ship"]);
        line.optional("root", self.root.as_ref());
        line.choice("compression", self.compression);
        line.duration("max-delay", self.max_delay);
        line.optional("max-backlog", self.max_backlog_bytes);
        line.optional("min-free", self.min_free_bytes);
        line.duration("grace", self.grace);
        line.optional("listen", self.listen);

        self.repository.add_to(&mut line);
        self.output.add_to(&mut line);
        line.finish(self.data_directory.as_deref())
    }
}
