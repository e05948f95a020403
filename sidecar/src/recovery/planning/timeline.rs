//! Choosing the timeline that a recovery follows.
//!
//! A number does not identify a timeline, since a restored copy and a promoted standby may both take the same one. An
//! ID does, because it holds a hash of the timeline's whole history. Between two with one number, the user must choose.

use crate::postgres::on_disk::wal::history::History;
use crate::reporting::error::{Result, invalid_settings};

/// Returns the timeline whose number or ID is `name`. Without a name, it is the highest of those that pass
/// `is_eligible`. `histories` are sorted by timeline, lowest first.
pub fn choose_timeline<'a>(
    histories: &'a [History],
    name: Option<&str>,
    is_eligible: impl Fn(&History) -> bool,
) -> Result<&'a History> {
    let is_wanted = |history: &&History| match name {
        Some(name) => has_name(history, name),
        None => is_eligible(history),
    };
    let mut matching: Vec<&History> = histories.iter().filter(is_wanted).collect();
    let highest = matching.last().map(|history| history.timeline);
    matching.retain(|history| Some(history.timeline) == highest);

    match matching[..] {
        [only] => Ok(only),
        [] => {
            let message = format!("there is no timeline {}", name.unwrap_or_default());
            Err(invalid_settings(message, hint_to_choose_among(histories)))
        }
        [first, ..] => {
            let message = format!("several timelines are numbered {}", first.timeline.0);
            Err(invalid_settings(message, hint_to_choose_among(matching)))
        }
    }
}

fn has_name(history: &History, name: &str) -> bool {
    name == history.timeline.0.to_string() || name.eq_ignore_ascii_case(&history.id())
}

fn hint_to_choose_among<'a>(histories: impl IntoIterator<Item = &'a History>) -> String {
    let descriptions: Vec<String> = histories.into_iter().map(describe).collect();
    format!("choose with --timeline: {}", descriptions.join("; "))
}

/// The timeline's ID, with where and why it left its parent.
fn describe(history: &History) -> String {
    match history.forks.last() {
        Some(fork) => format!("{} (forked at {}, {})", history.id(), fork.at, fork.reason),
        None => history.id(),
    }
}
