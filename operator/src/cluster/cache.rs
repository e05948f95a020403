//! Nodes and namespaces, watched and kept in memory with only the fields that are read.

use std::fmt::Debug;

use futures::StreamExt;
use k8s_openapi::api::core::v1::{Namespace, Node, NodeStatus};
use kube::runtime::reflector::{self, ObjectRef, Store};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;

use super::namespace_rules::{NamespaceRules, UID_RANGE_ANNOTATION};

pub struct ClusterCache {
    nodes: Store<Node>,
    namespaces: Store<Namespace>,
}

impl ClusterCache {
    /// Starts the watches, and returns once both have listed what there is.
    pub async fn watch(client: &Client) -> Self {
        let nodes = watch_all(client, trim_node).await;
        let namespaces = watch_all(client, trim_metadata::<Namespace>).await;
        Self { nodes, namespaces }
    }

    pub fn node(&self, name: &str) -> Option<Node> {
        self.nodes.get(&ObjectRef::new(name)).as_deref().cloned()
    }

    /// The rules of the object's namespace.
    pub fn namespace_rules(&self, object: &impl Resource) -> NamespaceRules {
        let namespace = object.namespace().and_then(|name| self.namespaces.get(&ObjectRef::new(&name)));
        namespace.as_deref().map(NamespaceRules::of).unwrap_or_default()
    }
}

/// Keeps a store of every `K` up to date for as long as the process lives. `trim` drops what need not be kept.
async fn watch_all<K>(client: &Client, trim: fn(&mut K)) -> Store<K>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
{
    let (store, writer) = reflector::store();
    let watch = watcher(Api::<K>::all(client.clone()), watcher::Config::default().page_size(100));
    let events = watch.default_backoff().modify(move |object: &mut K| trim(object)).reflect(writer);
    tokio::spawn(events.for_each(async |event| {
        if let Err(error) = event {
            tracing::warn!(%error, "a watch failed and will be retried");
        }
    }));
    store.wait_until_ready().await.expect("the watch never ends");
    store
}

fn trim_metadata<K: Resource>(object: &mut K) {
    object.meta_mut().managed_fields = None;
    object.annotations_mut().retain(|name, _| name == UID_RANGE_ANNOTATION);
}

fn trim_node(node: &mut Node) {
    trim_metadata(node);
    if let Some(status) = node.status.take() {
        node.status = Some(NodeStatus { capacity: status.capacity, ..NodeStatus::default() });
    }
}
