//! What the controllers share: the client, the configuration, what is kept in memory, and what to do with an error.

use std::sync::Arc;
use std::time::Duration;

use hyper::StatusCode;
use k8s_openapi::NamespaceResourceScope;
use kube::runtime::controller::{self, Action};
use kube::runtime::watcher;
use kube::{Api, Client, Resource, ResourceExt};

use super::admission::BackupAdmission;
use crate::cluster::cache::ClusterCache;
use crate::cluster::events::EventPublisher;
use crate::cluster::requests;
use crate::metrics::OperatorMetrics;
use crate::settings::config::OperatorConfig;

const RETRY_AFTER_API_ERROR: Duration = Duration::from_secs(5);
/// A missing permission takes a person to mend.
const RETRY_AFTER_FORBIDDEN: Duration = Duration::from_secs(60);

pub struct ControllerContext {
    pub client: Client,
    pub config: OperatorConfig,
    pub cache: ClusterCache,
    pub events: EventPublisher,
    pub admission: BackupAdmission,
    pub metrics: Arc<OperatorMetrics>,
}

/// What one set of controllers watches.
#[derive(Clone, Copy)]
pub enum WatchScope<'a> {
    AllNamespaces,
    Namespace(&'a str),
}

impl<'a> WatchScope<'a> {
    /// Gives a scope for each namespace that the configuration names, or one for all if it names none.
    pub fn all_in(config: &'a OperatorConfig) -> Vec<Self> {
        if config.namespaces.is_empty() {
            return vec![Self::AllNamespaces];
        }
        config.namespaces.iter().map(|name| Self::Namespace(name)).collect()
    }
}

impl ControllerContext {
    /// Returns once the cache of nodes and namespaces is filled.
    pub async fn new(client: Client, config: OperatorConfig, metrics: Arc<OperatorMetrics>) -> Self {
        let cache = ClusterCache::watch(&client).await;
        let events = EventPublisher::new(client.clone());
        Self { client, config, cache, events, admission: BackupAdmission::default(), metrics }
    }

    pub fn api_within<K>(&self, scope: WatchScope) -> Api<K>
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
    {
        match scope {
            WatchScope::AllNamespaces => Api::all(self.client.clone()),
            WatchScope::Namespace(name) => Api::namespaced(self.client.clone(), name),
        }
    }

    /// The API for `K` in the namespace of `object`.
    pub fn api_beside<K>(&self, object: &impl Resource) -> Api<K>
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
    {
        Api::namespaced(self.client.clone(), &object.namespace().unwrap_or_default())
    }
}

/// Logs why a reconciler failed, and says when to try again.
///
/// Problems with an object go to its status, so what arrives here is trouble with the API server.
pub fn retry_after_api_error<K: Resource, C>(object: Arc<K>, error: &kube::Error, _context: Arc<C>) -> Action {
    tracing::warn!(namespace = object.namespace(), name = object.name_any(), %error, "cannot reconcile");
    match requests::status_code(error) {
        Some(StatusCode::FORBIDDEN) => Action::requeue(RETRY_AFTER_FORBIDDEN),
        _ => Action::requeue(RETRY_AFTER_API_ERROR),
    }
}

/// Logs only a failed watch. A reconciler's errors were logged where they were handled, and a vanished object is no
/// news.
pub async fn log_watch_error<T>(outcome: Result<T, controller::Error<kube::Error, watcher::Error>>) {
    if let Err(controller::Error::QueueError(error)) = outcome {
        tracing::warn!(%error, "a watch failed and will be retried");
    }
}
