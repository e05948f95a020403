//! Which PostgreSQL clusters a backup is told about, by their system identifiers.
//!
//! A policy remembers the cluster that it last backed up at each target, a pod or a node. The sidecar refuses another,
//! so that a blank database in the place of a lost one is not backed up as if nothing had happened.

use std::collections::BTreeSet;

use tiptoe_crds::policy::KnownCluster;

use crate::target::Targets;

/// The clusters that a backup of `target` may find there, sorted.
///
/// It is empty where any cluster will do: for a first backup, and for a new member of a policy that has several.
pub fn expected_system_ids<'a>(known: &'a [KnownCluster], target: Option<&str>) -> Vec<&'a String> {
    // A policy's only match is known without a name, and may be any of the members that it had or will have.
    let may_be_any = target.is_none() || known.iter().all(|cluster| cluster.target.is_none());
    let expected = known.iter().filter(|cluster| may_be_any || cluster.target.as_deref() == target);
    distinct_system_ids(expected)
}

/// The clusters of the policy's other targets, sorted. They live on, whatever is found at `own_target`.
pub fn system_ids_of_other_targets<'a>(
    known: &'a [KnownCluster],
    targets: &Targets,
    own_target: &str,
) -> Vec<&'a String> {
    if targets.one_cluster {
        return Vec::new();
    }
    let mut other_names: BTreeSet<_> = targets.chosen().into_iter().map(|target| target.name.as_str()).collect();
    other_names.remove(own_target);
    let of_others =
        known.iter().filter(|cluster| cluster.target.as_deref().is_some_and(|name| other_names.contains(name)));
    distinct_system_ids(of_others)
}

fn distinct_system_ids<'a>(clusters: impl Iterator<Item = &'a KnownCluster>) -> Vec<&'a String> {
    let sorted: BTreeSet<_> = clusters.map(|cluster| &cluster.system_id).collect();
    sorted.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::target;
    use crate::testing::{config, observed, pod, policy};

    fn known(target: Option<&str>, system_id: &str) -> KnownCluster {
        KnownCluster { target: target.map(String::from), system_id: system_id.into() }
    }

    #[test]
    fn a_change_in_the_number_of_matches_does_not_let_a_blank_database_in() {
        let alone = vec![known(None, "1")];
        let both = vec![known(Some("a"), "1"), known(Some("b"), "2")];
        for (known, target, expected) in [
            (&vec![], None, vec![]),
            (&alone, None, vec!["1"]),
            (&alone, Some("a"), vec!["1"]),
            (&both, None, vec!["1", "2"]),
            (&both, Some("b"), vec!["2"]),
            (&both, Some("c"), vec![]),
        ] {
            assert_eq!(expected_system_ids(known, target), expected, "{known:?} at {target:?}");
        }
    }

    #[test]
    fn only_the_clusters_of_other_targets_that_still_exist_live_on() {
        let known = [known(Some("a"), "1"), known(Some("b"), "2"), known(Some("gone"), "3"), known(None, "4")];
        for (one_cluster, expected) in [(false, vec!["1"]), (true, vec![])] {
            let policy = policy(json!({"spec": {"source": {"oneCluster": one_cluster}}}));
            let pods = vec![pod("a", json!({})), pod("b", json!({}))];
            let targets = target::resolve(&policy, &observed(pods), &config(&[])).unwrap();
            assert_eq!(system_ids_of_other_targets(&known, &targets, "b"), expected);
        }
    }
}
