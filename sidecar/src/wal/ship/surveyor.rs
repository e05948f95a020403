//! The thread that finds out what can be restored, and whether a backup is needed.
//!
//! Listing the archive is costly, so it is done only when the backups, the timeline or the gaps have changed, and
//! when shipping has caught up with a backup that was ahead of it.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use tiptoe_api::wal::Survey;

use super::Shared;
use crate::error::{Reason, Result};
use crate::postgres::history::History;
use crate::postgres::lsn::Lsn;
use crate::repository::Repository;
use crate::repository::archive::Archive;
use crate::repository::names::{BackupId, ClusterId};
use crate::wal::window;

const AT_REST: Duration = Duration::from_secs(300);
/// While a backup is needed, the pause grows from the first to the second.
const WHILE_WAITING: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(30));

pub fn run(shared: &Shared, repository: &Repository) {
    let (mut seen, mut names_seen, mut due, mut pause) = (None, None, Instant::now(), WHILE_WAITING.0);
    let mut awaited: Option<Lsn> = None;
    loop {
        std::thread::sleep(Duration::from_millis(250));
        let state = shared.state();
        let (Some((cluster, history)), Some(stored)) = (state.shipped.clone(), state.stored) else { continue };
        let (now, last) = (Some((cluster.clone(), history.clone(), state.gaps)), state.survey.clone());
        drop(state);
        if awaited.take_if(|end| *end <= stored).is_some() || now != seen {
            (seen, names_seen, pause) = (now, None, WHILE_WAITING.0);
        } else if Instant::now() < due {
            continue;
        }
        let time = Timestamp::now();
        let surveyed = repository.find(Some(&cluster), None).and_then(|names| {
            let survey = match last.filter(|_| names_seen.as_ref() == Some(&names)) {
                Some(unchanged) => Survey { time, ..unchanged },
                None => {
                    let found;
                    (found, awaited) = survey(Archive { repository, cluster: &cluster }, &names, &history, stored)?;
                    Survey { time, ..found }
                }
            };
            names_seen = Some(names);
            Ok(survey)
        });
        let is_content = surveyed.as_ref().is_ok_and(|survey| survey.needs_backup.is_none());
        due = Instant::now() + if is_content { AT_REST } else { pause };
        pause = (2 * pause).min(WHILE_WAITING.1);
        match surveyed {
            Ok(survey) => shared.state().survey = Some(survey),
            Err(failure) if failure.reason == Reason::KeyWrong => return shared.end(Err(failure)),
            Err(failure) => tracing::warn!("cannot tell what can be restored: {failure}"),
        }
    }
}

/// Also returns the nearest end of a backup that lies beyond `stored`: its window opens when the archive gets there.
fn survey(
    archive: Archive,
    names: &[(ClusterId, BackupId)],
    history: &History,
    stored: Lsn,
) -> Result<(Survey, Option<Lsn>)> {
    let (manifests, unreadable) = archive.repository.manifests(names);
    unreadable
        .into_iter()
        .find(|(_, failure)| !failure.reason.is_damage())
        .map_or(Ok(()), |(_, failure)| Err(failure))?;
    let listing = window::list(archive, &manifests)?;
    let route = listing.route(history);
    let furthest = manifests.iter().filter_map(|manifest| window::reach(&route, manifest)).max();
    // The stretch that is being shipped starts at the last break.
    let mut breaks = route.within(&(Lsn(0)..stored)).windows(2).filter(|pair| pair[0].range.end < pair[1].range.start);
    let gap = || format!("{}/{}", history.id(), breaks.next_back().map(|pair| pair[1].range.start).unwrap_or_default());
    let ends = manifests.iter().filter_map(|manifest| Some(manifest.online()?.end()));
    let survey = Survey {
        time: Timestamp::now(),
        windows: window::of_route(archive.repository, &route, &manifests)?,
        needs_backup: (furthest < Some(stored)).then(gap),
    };
    Ok((survey, ends.filter(|end| *end > stored).min()))
}
