//! The recoverable windows in a policy's status. One is left open only while shipping is known to extend it.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use tiptoe_api::wal::{Shipping, Survey};
use tiptoe_crds::policy::KnownCluster;
use tiptoe_crds::wal::Window;

use crate::reporting::clock;

/// The survey of each cluster that reaches furthest.
fn best_surveys<'a>(reports: &[&'a Shipping]) -> BTreeMap<&'a String, &'a Survey> {
    let mut surveys: Vec<_> = reports.iter().filter_map(|report| report.survey.as_ref()).collect();
    surveys.sort_by_key(|survey| (survey.needs_backup.is_none(), survey.windows.last().map(|last| last.until)));
    let cluster_of = |survey: &'a Survey| survey.windows.first().map_or(&survey.cluster, |first| &first.cluster);
    surveys.into_iter().map(|survey| (cluster_of(survey), survey)).collect()
}

/// Brings `windows` up to date, and `ends`, which is where each cluster's last window ended when a shipper last said.
/// `is_shipping` says that nothing is wrong with any shipper.
pub fn update(
    windows: &mut Vec<Window>,
    ends: &mut BTreeMap<String, Timestamp>,
    reports: &[&Shipping],
    known_clusters: &[KnownCluster],
    is_shipping: bool,
) {
    let surveys = best_surveys(reports);
    // Nobody watches what a prune takes from a cluster that has gone, so its windows cannot be vouched for.
    let is_known = |id: &String| !is_shipping || known_clusters.iter().any(|known| known.system_id == *id);
    windows.retain(|window| !surveys.contains_key(&window.system_id) && is_known(&window.system_id));
    for window in windows.iter_mut().filter(|window| window.until.is_none()) {
        let last_known = ends.get(&window.system_id).copied().map(clock::to_api);
        window.until = last_known.max(Some(window.from.clone()));
    }
    for (cluster, survey) in surveys {
        for (position, reported) in survey.windows.iter().enumerate() {
            let is_last = position + 1 == survey.windows.len();
            let is_open = is_shipping && is_last && survey.needs_backup.is_none() && reported.gap_until_lsn.is_none();
            // Status has whole seconds, and both ends as shown must lie inside the window.
            let from = clock::to_api(reported.from.checked_add(SignedDuration::from_secs(1)).unwrap_or(reported.from));
            let until = (!is_open).then(|| clock::to_api(reported.until));
            windows.push(Window { system_id: cluster.clone(), timeline: reported.timeline.into(), from, until });
            ends.insert(cluster.clone(), reported.until);
        }
    }
    ends.retain(|cluster, _| windows.iter().any(|window| window.system_id == *cluster));
    windows.sort_by(|a, b| (&a.system_id, &a.from).cmp(&(&b.system_id, &b.from)));
}
