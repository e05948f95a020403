//! Conditions in Flux's convention, and the one step that writes status.

use std::fmt::Debug;

use jiff::Timestamp;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::api::{Patch, PatchParams};
use kube::runtime::events::EventType;
use kube::{Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::clock;
use super::problem::Problem;
use crate::controllers::context::{Context, tolerating};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    Ready(&'static str, String),
    /// On its way, with nothing wrong.
    Working(&'static str, String),
    /// Reconciling while the problem is transient, else Stalled.
    Troubled(Problem),
}

impl Health {
    pub fn conditions(&self, previous: &[Condition], generation: Option<i64>, now: Timestamp) -> Vec<Condition> {
        let (abnormal, reason, message) = match self {
            Self::Ready(reason, message) => (None, *reason, message),
            Self::Working(reason, message) => (Some("Reconciling"), *reason, message),
            Self::Troubled(Problem { reason, message, transient }) => {
                (Some(if *transient { "Reconciling" } else { "Stalled" }), reason.as_str(), message)
            }
        };
        let condition = |type_, is_true| condition(previous, (type_, is_true), (reason, message), generation, now);
        match abnormal {
            None => vec![condition("Ready", true)],
            Some(type_) => vec![condition("Ready", false), condition(type_, true)],
        }
    }

    /// Publishes an Event if this is news.
    pub async fn announce(&self, context: &Context, object: &impl Resource<DynamicType = ()>, previous: &[Condition]) {
        let (type_, reason, message) = match self {
            Self::Ready(reason, message) | Self::Working(reason, message) => (EventType::Normal, *reason, message),
            Self::Troubled(problem) => (EventType::Warning, problem.reason.as_str(), &problem.message),
        };
        if ready(previous).is_none_or(|old| old.reason != reason || old.message != *message) {
            context.publish(object, type_, reason, message).await;
        }
    }
}

/// A condition keeps its time for as long as its status does, so an unchanged state writes nothing.
pub fn condition(
    previous: &[Condition],
    (type_, is_true): (&str, bool),
    (reason, message): (&str, &str),
    generation: Option<i64>,
    now: Timestamp,
) -> Condition {
    let status = if is_true { "True" } else { "False" };
    let unchanged = previous.iter().find(|old| old.type_ == type_ && old.status == status);
    Condition {
        last_transition_time: unchanged.map_or(clock::to_api(now), |old| old.last_transition_time.clone()),
        type_: type_.into(),
        status: status.into(),
        reason: reason.into(),
        message: message.into(),
        observed_generation: generation,
    }
}

pub fn ready(conditions: &[Condition]) -> Option<&Condition> {
    conditions.iter().find(|condition| condition.type_ == "Ready")
}

pub async fn write<K>(context: &Context, object: &K, status: &impl Serialize) -> kube::Result<()>
where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + Debug + DeserializeOwned,
{
    // The UID keeps this off a newer object of the same name.
    let metadata = json!({"name": object.name_any(), "uid": object.uid()});
    let patch =
        json!({"apiVersion": K::api_version(&()), "kind": K::kind(&()), "metadata": metadata, "status": status});
    let (api, parameters) = (context.api::<K>(object), PatchParams::apply("tiptoe-operator").force());
    tolerating(404, api.patch_status(&object.name_any(), &parameters, &Patch::Apply(patch)).await).map(drop)
}

/// The sidecar's plan or impact report as the API's type, whose fields have the same names.
pub fn convert<T: DeserializeOwned>(from_sidecar: &impl Serialize) -> Option<T> {
    serde_json::from_value(serde_json::to_value(from_sidecar).ok()?).ok()
}
