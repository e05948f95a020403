//! Matching and listing objects by a user's label selector, which may be empty or malformed.

use std::collections::BTreeMap;

use hyper::StatusCode;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::api::ListParams;
use kube::core::{Selector, SelectorExt};
use kube::{Api, ResourceExt};

use super::requests::{ApiObject, tolerating};

/// An absent or malformed selector selects nothing.
pub fn selects(selector: &Option<LabelSelector>, labels: &BTreeMap<String, String>) -> bool {
    let Some(selector) = selector else { return false };
    // Every pod's event meets every policy, and nearly all pairs end at this cheap test.
    let mut required_labels = selector.match_labels.iter().flatten();
    if !required_labels.all(|(name, value)| labels.get(name) == Some(value)) {
        return false;
    }
    Selector::try_from(selector.clone()).is_ok_and(|selector| selector.matches(labels))
}

/// Returns `None` for a selector that is absent, empty or malformed.
pub async fn list_matching<K: ApiObject>(
    api: &Api<K>,
    selector: &Option<LabelSelector>,
) -> kube::Result<Option<Vec<K>>> {
    let Some(Ok(selector)) = selector.clone().map(Selector::try_from) else { return Ok(None) };
    if selector.selects_all() {
        return Ok(None);
    }
    // The API server's cache answers this. Otherwise it may read every pod of the namespace from etcd, for each policy.
    let parameters = ListParams::default().match_any().labels_from(&selector);
    let Some(listed) = tolerating(StatusCode::BAD_REQUEST, api.list(&parameters).await)? else { return Ok(None) };
    // The objects are matched again here, since a value with a comma in it reads differently as a query.
    let matching = listed.into_iter().filter(|object| selector.matches(object.labels()));
    Ok(Some(matching.collect()))
}
