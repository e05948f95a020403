//! `tiptoe wal ship`

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tiptoe_api::event::Event;
use tiptoe_api::wal::Shipping;
use tiptoe_api::{duration, size};
use tokio::signal::unix::{SignalKind, signal};

use super::metrics;
use crate::cli::options::repository::RepositoryArgs;
use crate::cli::output::report::Report;
use crate::concurrency::runtime;
use crate::host::heap;
use crate::postgres::client::wal_guard::Limits;
use crate::reporting::error::{Failure, Reason, Result};
use crate::repository::Repository;
use crate::repository::format::codec::Codec;
use crate::repository::keys::user_key::UserKeys;
use crate::shipping::{self, RepositoryAccess, Settings};
use crate::source::{Address, Mode};

const POLL: Duration = Duration::from_millis(100);
const REPEAT: Duration = Duration::from_secs(10);
/// The shipper itself tries again for ever, and says why in its status.
const STORE_ATTEMPTS: u32 = 3;
/// For the last upload, once it has been decided to end.
const LAST_UPLOAD: Duration = Duration::from_secs(8);

#[derive(clap::Args)]
pub struct Args {
    /// The data directory [default: what the server reports]
    data_dir: Option<std::path::PathBuf>,

    /// Look up the data directory and every link in it as if DIR were /
    #[arg(long, value_name = "DIR", default_value = "/", hide_default_value = true)]
    root: std::path::PathBuf,

    /// How soon a commit is in the store
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse_delay)]
    max_delay: Duration,

    /// Stop holding WAL on the database's disk when this much is waiting
    #[arg(long, value_name = "SIZE", default_value = "16GiB", value_parser = size::parse)]
    max_backlog: u64,

    /// Or when less than this is free there [default: a tenth of the volume, at most 8GiB]
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    min_free: Option<u64>,

    /// After SIGTERM, go on for this long unless PostgreSQL stops first; SIGINT or a second SIGTERM ends it at once
    #[arg(long, value_name = "TIME", default_value = "20s", value_parser = duration::parse)]
    grace: Duration,

    #[arg(long, env = "TIPTOE_COMPRESSION", value_enum, default_value = "lz4")]
    compression: Codec,

    /// Use a persistent slot of this name, which holds WAL while no shipper runs; needs max_slot_wal_keep_size
    #[arg(long, value_name = "NAME")]
    slot: Option<String>,

    /// Serve /metrics and /status there, such as 0.0.0.0:9187
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
}

fn parse_delay(text: &str) -> std::result::Result<Duration, String> {
    let delay = duration::parse(text).map_err(|error| error.to_string())?;
    if (1..=3600).contains(&delay.as_secs()) { Ok(delay) } else { Err("choose 1s to 1h".into()) }
}

/// Counts each SIGTERM as 1, and each SIGINT as 2.
fn count_signals() -> Arc<AtomicU32> {
    let count = Arc::<AtomicU32>::default();
    for (kind, weight) in [(SignalKind::terminate(), 1), (SignalKind::interrupt(), 2)] {
        let (count, Ok(mut stream)) = (count.clone(), runtime::block_on(async { signal(kind) })) else { continue };
        runtime::spawn(async move {
            while stream.recv().await.is_some() {
                count.fetch_add(weight, Relaxed);
            }
        });
    }
    count
}

impl RepositoryAccess for RepositoryArgs {
    fn open(&self) -> Result<Repository> {
        self.open_with_attempts(STORE_ATTEMPTS)
    }

    fn keys(&self) -> Result<UserKeys> {
        RepositoryArgs::keys(self)
    }
}

/// The status without the figures that move with every piece.
fn essence(status: &Shipping) -> Shipping {
    let mut essence = Shipping { lag_bytes: 0, lag_millis: 0, ..status.clone() };
    essence.stored_lsn = essence.stored_lsn.map(|_| String::new());
    if let Some(last) = essence.survey.as_mut().and_then(|survey| survey.windows.last_mut()) {
        (last.until, last.until_lsn) = (last.from, String::new());
    }
    essence
}

pub fn run(args: Args, repository: RepositoryArgs, report: &Report) -> Result<u8> {
    heap::release_large_blocks_at_once();
    let signals = count_signals();
    let listener = args.listen.map(metrics::bind).transpose()?;
    let settings = Settings {
        address: Address { path: args.data_dir, root: args.root, mode: Mode::Online },
        codec: args.compression,
        max_delay: args.max_delay,
        limits: Limits { max_backlog_bytes: args.max_backlog, min_free_bytes: args.min_free },
        persistent_slot: args.slot,
    };
    let shipper = shipping::start(settings, repository);
    if let Some((listener, shipper)) = listener.map(|listener| (listener, shipper.clone())) {
        metrics::serve(listener, move || shipper.status());
    }

    let (mut printed, mut terminated_at, mut finishing_since) = (None::<(Shipping, Instant)>, None, None);
    let outcome = loop {
        std::thread::sleep(POLL);
        if let Some(outcome) = shipper.outcome() {
            break outcome;
        }
        let status = shipper.status();
        let essence = essence(&status);
        let is_news =
            printed.as_ref().is_none_or(|(last, at)| *last != essence || report.is_json() && at.elapsed() >= REPEAT);
        if is_news {
            if report.is_json() || printed.as_ref().is_none_or(|(last, _)| describe(last) != describe(&essence)) {
                report.either(describe(&status), &Event::Shipping(status));
            }
            printed = Some((essence, Instant::now()));
        }
        let signals = signals.load(Relaxed);
        let is_over = |since: &Instant| signals > 1 || since.elapsed() >= args.grace || shipper.has_server_stopped();
        if signals > 0 && is_over(terminated_at.get_or_insert_with(Instant::now)) {
            shipper.finish();
            if finishing_since.get_or_insert_with(Instant::now).elapsed() > LAST_UPLOAD {
                let message = format!("stopped with {} of WAL not stored", size::format(shipper.status().lag_bytes));
                break Err(Failure::new(
                    Reason::Terminated,
                    message,
                    "start it again soon, while the server still has that WAL",
                ));
            }
        }
    };
    let status = outcome.map(|()| shipper.status())?;
    let text =
        status.stored_lsn.as_ref().map_or("stopped".to_owned(), |lsn| format!("stopped; WAL is stored up to {lsn}"));
    report.result(&Event::Shipping(status), &text);
    Ok(0)
}

fn describe(status: &Shipping) -> String {
    let needs_backup = status.survey.as_ref().is_some_and(|survey| survey.needs_backup.is_some());
    match status {
        Shipping { problem: Some(problem), .. } => format!("waiting: {}; {}", problem.message, problem.hint),
        Shipping { stored_lsn: None, .. } => "starting".into(),
        Shipping { holds_wal: false, .. } => "behind, and no longer holding WAL on the database's disk".into(),
        Shipping { is_cut_off: true, .. } => "shipping, but this standby is not streaming from a primary".into(),
        _ if needs_backup => "shipping, but no backup leads to this WAL; take one".into(),
        _ => "shipping".into(),
    }
}
