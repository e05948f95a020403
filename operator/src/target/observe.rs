//! Asking the API server for what [`super::resolve`] needs.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;

use k8s_openapi::api::core::v1::{Namespace, Node, Pod, ServiceAccount};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::api::ListParams;
use kube::core::{Selector, SelectorExt};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tiptoe_crds::policy::BackupPolicy;

use super::{Observed, SERVICE_ACCOUNT_OPT_IN, Targets, resolve};
use crate::context::{Context, tolerating};
use crate::names::BACKUP_LABEL;
use crate::problem::Problem;

const ENFORCE_LABEL: &str = "pod-security.kubernetes.io/enforce";

pub fn selects(selector: &Option<LabelSelector>, labels: &BTreeMap<String, String>) -> bool {
    selector
        .clone()
        .and_then(|selector| Selector::try_from(selector).ok())
        .is_some_and(|selector| selector.matches(labels))
}

pub async fn find(context: &Context, policy: &BackupPolicy) -> kube::Result<Result<Targets, Problem>> {
    let (source, nodes) = (&policy.spec.source, Api::<Node>::all(context.client.clone()));
    let matched = match &source.node_selector {
        Some(_) => list(&nodes, &source.node_selector).await?.map(|nodes| Observed { nodes, ..Observed::default() }),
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
    for name in hosts {
        observed.nodes.extend(nodes.get_opt(&name).await?);
    }

    let namespaces = Api::<Namespace>::all(context.client.clone());
    observed.pod_security =
        namespaces.get(&policy.namespace().unwrap_or_default()).await?.labels().get(ENFORCE_LABEL).cloned();
    if let Some(name) = &policy.spec.service_account_name {
        let account = context.api::<ServiceAccount>(policy).get_opt(name).await?;
        let opted_in =
            |account: ServiceAccount| account.annotations().get(SERVICE_ACCOUNT_OPT_IN).is_some_and(|v| v == "true");
        observed.service_account_opted_in = account.map(opted_in);
    }
    Ok(resolve(policy, &observed, &context.config))
}

/// `None` for a selector that cannot be used.
async fn list<K>(api: &Api<K>, wanted: &Option<LabelSelector>) -> kube::Result<Option<Vec<K>>>
where
    K: Resource + Clone + Debug + DeserializeOwned,
{
    let selector = wanted.clone().and_then(|selector| Selector::try_from(selector).ok());
    let Some(selector) = selector.filter(|selector| !selector.selects_all()) else { return Ok(None) };
    let listed = tolerating(400, api.list(&ListParams::default().labels_from(&selector)).await)?;
    // Matched again here, since a value with a comma in it reads differently as a query.
    Ok(listed.map(|listed| listed.into_iter().filter(|object| selector.matches(object.labels())).collect()))
}

/// Finished pods, such as a database operator's set-up Jobs, and our own may carry the same labels.
fn may_be_a_database(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    !matches!(phase, Some("Succeeded" | "Failed")) && !pod.labels().contains_key(BACKUP_LABEL)
}
