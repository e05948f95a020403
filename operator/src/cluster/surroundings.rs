//! Nodes and namespaces, kept in memory with only the fields that are read.

use futures::StreamExt;
use k8s_openapi::api::core::v1::{Namespace, Node, NodeStatus};
use kube::runtime::reflector::{self, ObjectRef, Store};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource, ResourceExt};

const ENFORCE_LABEL: &str = "pod-security.kubernetes.io/enforce";

pub struct Surroundings {
    nodes: Store<Node>,
    namespaces: Store<Namespace>,
}

async fn mirror<K>(client: &Client, trim: fn(&mut K)) -> Store<K>
where
    K: Resource<DynamicType = ()> + Clone + std::fmt::Debug + serde::de::DeserializeOwned + Send + Sync + 'static,
{
    let (store, writer) = reflector::store();
    let events = watcher(Api::all(client.clone()), watcher::Config::default().page_size(100)).default_backoff().modify(
        move |object: &mut K| {
            (object.meta_mut().managed_fields, object.meta_mut().annotations) = (None, None);
            trim(object);
        },
    );
    tokio::spawn(events.reflect(writer).for_each(async |event| {
        event.inspect_err(|error| tracing::warn!(%error, "a watch failed and will be retried")).ok();
    }));
    store.wait_until_ready().await.expect("the watch never ends");
    store
}

impl Surroundings {
    pub async fn watch(client: &Client) -> Self {
        let trim = |node: &mut Node| {
            node.status = node.status.take().map(|it| NodeStatus { capacity: it.capacity, ..NodeStatus::default() })
        };
        Self { nodes: mirror(client, trim).await, namespaces: mirror(client, |_| {}).await }
    }

    pub fn node(&self, name: &str) -> Option<Node> {
        self.nodes.get(&ObjectRef::new(name)).as_deref().cloned()
    }

    /// The level that the object's namespace enforces.
    pub fn pod_security(&self, object: &impl Resource) -> Option<String> {
        self.namespaces.get(&ObjectRef::new(&object.namespace()?))?.labels().get(ENFORCE_LABEL).cloned()
    }
}
