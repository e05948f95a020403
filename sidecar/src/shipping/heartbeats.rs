//! The thread that asks the store something whenever no piece has for a while.
//!
//! For a primary that is a heartbeat, which lets an idle database's window go on. Either way, a store that has begun
//! to refuse the shipper is found out before there is WAL to lose.

use std::time::{Duration, Instant};

use super::{Shipped, Shipper, TICK};
use crate::reporting::error::Result;
use crate::repository::Repository;
use crate::repository::archive::{Archive, Heartbeat, HeartbeatWriter};

pub const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(30);
const RETRY_INTERVAL: Duration = Duration::from_secs(2);
/// Right after a piece, heartbeats come sooner. Each of those must have been earned by this many pieces, or a
/// database that commits every few seconds would pay more for heartbeats than for WAL.
const PIECES_PER_EARLY_HEARTBEAT: u64 = 6;
const MAX_EARLY_HEARTBEATS: u64 = 3;

pub fn run(shipper: &Shipper, repository: &Repository) {
    let max_credit = MAX_EARLY_HEARTBEATS * PIECES_PER_EARLY_HEARTBEAT;
    let (mut writer, mut credit, mut uploads_seen) = (HeartbeatWriter::default(), max_credit, 0);
    let (mut quiet_since, mut early_interval) = (Instant::now(), HEARTBEAT_INTERVAL);
    loop {
        std::thread::sleep(2 * TICK);
        let state = shipper.state();
        if state.uploads > uploads_seen {
            credit = (credit + state.uploads - uploads_seen).min(max_credit);
            uploads_seen = state.uploads;
            (quiet_since, early_interval) = (Instant::now(), shipper.settings.max_delay / 2);
        }
        let is_idle = state.backlog.waiting_since().is_none();
        let has_news = state.shipped.as_ref().is_some_and(|shipped| shipped.complete_until > state.stored_until);
        let interval = if state.heartbeat_problem.is_some() { RETRY_INTERVAL } else { HEARTBEAT_INTERVAL };
        drop(state);
        if quiet_since.elapsed() < interval {
            if !(is_idle && has_news && credit >= PIECES_PER_EARLY_HEARTBEAT && quiet_since.elapsed() >= early_interval)
            {
                continue;
            }
            credit -= PIECES_PER_EARLY_HEARTBEAT;
        }
        let problem = send(shipper, repository, &mut writer).err();
        shipper.state().heartbeat_problem = problem;
        (quiet_since, early_interval) = (Instant::now(), (2 * early_interval).min(HEARTBEAT_INTERVAL));
    }
}

/// A standby cannot know that its primary is idle, and only reads.
pub fn send(shipper: &Shipper, repository: &Repository, writer: &mut HeartbeatWriter) -> Result<()> {
    if let Some(Shipped { cluster, history, position, complete_until: Some(time), .. }) = shipper.shipped() {
        writer.write(Archive { repository, cluster: &cluster }, &history, Heartbeat { position, time })?;
        let mut state = shipper.state();
        if state.shipped.is_some() {
            state.stored_until = state.stored_until.max(Some(time));
        }
    } else {
        repository.exists()?;
    }
    shipper.state().last_store_answer = Some(Instant::now());
    Ok(())
}
