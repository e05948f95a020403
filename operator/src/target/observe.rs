//! Asking the API server for what [`super::resolve`] needs.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;

use k8s_openapi::api::core::v1::{Node, Pod, ServiceAccount};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::api::ListParams;
use kube::core::{Selector, SelectorExt};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tiptoe_crds::policy::BackupPolicy;

use super::{Observed, SERVICE_ACCOUNT_OPT_IN, Targets, resolve};
use crate::cluster::names::{RUN_LABEL, SHIPPER_LABEL};
use crate::controllers::context::{Context, tolerating};
use crate::reporting::problem::Problem;

pub fn selects(selector: &Option<LabelSelector>, labels: &BTreeMap<String, String>) -> bool {
    // Every pod's event meets every policy, and nearly all pairs end here.
    let may_match =
        |it: &&LabelSelector| it.match_labels.iter().flatten().all(|(name, value)| labels.get(name) == Some(value));
    let selector = selector.as_ref().filter(may_match).and_then(|it| Selector::try_from(it.clone()).ok());
    selector.is_some_and(|selector| selector.matches(labels))
}

/// `None` if there is no such service account.
pub async fn opted_in(context: &Context, beside: &impl Resource, name: Option<&String>) -> kube::Result<Option<bool>> {
    let Some(name) = name else { return Ok(None) };
    let account = context.api::<ServiceAccount>(beside).get_opt(name).await?;
    Ok(account.map(|account| account.annotations().get(SERVICE_ACCOUNT_OPT_IN).is_some_and(|value| value == "true")))
}

pub async fn find(context: &Context, policy: &BackupPolicy) -> kube::Result<Result<Targets, Problem>> {
    let source = &policy.spec.source;
    let matched = match &source.node_selector {
        Some(_) => list(&Api::<Node>::all(context.client.clone()), &source.node_selector)
            .await?
            .map(|nodes| Observed { nodes, ..Observed::default() }),
        None => {
            list(&context.api(policy), &source.pod_selector).await?.map(|pods| Observed { pods, ..Observed::default() })
        }
    };
    let Some(mut observed) = matched else {
        let hint = "give matchLabels or matchExpressions with valid label names and values";
        return Ok(Err(Problem::invalid_spec("the source's selector is empty or malformed", hint)));
    };
    observed.pods.retain(may_be_a_database);
    let hosts: BTreeSet<_> = observed.pods.iter().filter_map(|pod| pod.spec.as_ref()?.node_name.clone()).collect();
    observed.nodes.extend(hosts.iter().filter_map(|name| context.surroundings.node(name)));
    observed.pod_security = context.surroundings.pod_security(policy);
    observed.service_account_opted_in = opted_in(context, policy, policy.spec.service_account_name.as_ref()).await?;
    Ok(resolve(policy, &observed, &context.config))
}

/// `None` for a selector that cannot be used.
async fn list<K>(api: &Api<K>, wanted: &Option<LabelSelector>) -> kube::Result<Option<Vec<K>>>
where
    K: Resource + Clone + Debug + DeserializeOwned,
{
    let selector = wanted.clone().and_then(|selector| Selector::try_from(selector).ok());
    let Some(selector) = selector.filter(|selector| !selector.selects_all()) else { return Ok(None) };
    // From the API server's cache: otherwise it may read every pod of the namespace from etcd, for each policy.
    let listed = tolerating(400, api.list(&ListParams::default().match_any().labels_from(&selector)).await)?;
    // Matched again here, since a value with a comma in it reads differently as a query.
    Ok(listed.map(|listed| listed.into_iter().filter(|object| selector.matches(object.labels())).collect()))
}

/// Finished pods, such as a database operator's set-up Jobs, and our own may carry the same labels.
fn may_be_a_database(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    !matches!(phase, Some("Succeeded" | "Failed"))
        && ![RUN_LABEL, SHIPPER_LABEL].iter().any(|ours| pod.labels().contains_key(*ours))
}
