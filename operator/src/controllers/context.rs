//! What the controllers share: the client, the configuration, what is kept in memory, and publishing Events.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::NamespaceResourceScope;
use kube::runtime::controller::{self, Action};
use kube::runtime::events::{Event, EventType, Recorder, Reporter};
use kube::runtime::watcher;
use kube::{Api, Client, Resource, ResourceExt};

use super::admission::Admission;
use crate::cluster::surroundings::Surroundings;
use crate::metrics::Metrics;
use crate::settings::config::Config;

/// The API server refuses a longer note.
const MAX_NOTE_BYTES: usize = 1024;

pub struct Context {
    pub client: Client,
    pub config: Config,
    pub surroundings: Surroundings,
    pub admission: Admission,
    pub metrics: Arc<Metrics>,
    recorder: Recorder,
}

impl Context {
    pub async fn new(client: Client, config: Config, metrics: Arc<Metrics>) -> Self {
        let reporter = Reporter { controller: "tiptoe-operator".into(), instance: std::env::var("HOSTNAME").ok() };
        let (surroundings, admission) = (Surroundings::watch(&client).await, Admission::default());
        Self { recorder: Recorder::new(client.clone(), reporter), surroundings, admission, metrics, client, config }
    }

    /// The API for `K` in one namespace, or in all.
    pub fn within<K>(&self, namespace: Option<&str>) -> Api<K>
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
    {
        namespace.map_or_else(|| Api::all(self.client.clone()), |name| Api::namespaced(self.client.clone(), name))
    }

    /// The API for `K` in the namespace of `beside`.
    pub fn api<K>(&self, beside: &impl Resource) -> Api<K>
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
    {
        Api::namespaced(self.client.clone(), &beside.namespace().unwrap_or_default())
    }

    /// Events are a courtesy: status holds the same facts, so a failure here is only logged.
    pub async fn publish(&self, object: &impl Resource<DynamicType = ()>, type_: EventType, reason: &str, note: &str) {
        tracing::info!(namespace = object.namespace(), name = object.name_any(), reason, "{note}");
        let note = &note[..note.floor_char_boundary(MAX_NOTE_BYTES)];
        // The recorder folds Events with one reason and action into a series, and would lose a new note.
        let action = format!("Reconcile-{}", crate::cluster::names::short_hash(note));
        let event = Event { type_, reason: reason.into(), note: Some(note.into()), action, secondary: None };
        if let Err(error) = self.recorder.publish(&event, &object.object_ref(&())).await {
            tracing::warn!(%error, "cannot publish an Event");
        }
    }
}

/// Problems with an object go to its status, so what arrives here is trouble with the API server.
pub fn on_api_error<K: Resource>(object: Arc<K>, error: &kube::Error, _: Arc<Context>) -> Action {
    tracing::warn!(namespace = object.namespace(), name = object.name_any(), %error, "cannot reconcile");
    Action::requeue(Duration::from_secs(if status_code(error) == Some(403) { 60 } else { 5 }))
}

pub fn status_code(error: &kube::Error) -> Option<u16> {
    if let kube::Error::Api(status) = error { Some(status.code) } else { None }
}

/// Takes one HTTP status for success: 404 when deleting, 409 when creating.
pub fn tolerating<T>(code: u16, result: kube::Result<T>) -> kube::Result<Option<T>> {
    match result {
        Err(error) if status_code(&error) == Some(code) => Ok(None),
        other => other.map(Some),
    }
}

/// Reconcile errors were logged where they were handled, and a vanished object is no news.
pub async fn log_watch_error<T>(outcome: Result<T, controller::Error<kube::Error, watcher::Error>>) {
    if let Err(controller::Error::QueueError(error)) = outcome {
        tracing::warn!(%error, "a watch failed and will be retried");
    }
}
