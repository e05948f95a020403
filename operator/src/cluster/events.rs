//! Publishing Kubernetes Events. They are a courtesy: status holds the same facts, so a failure here is only logged.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::runtime::events::{Event, EventType, Recorder, Reporter};
use kube::{Client, Resource, ResourceExt};

use super::names::{self, OPERATOR_NAME};
use crate::reporting::health::Health;
use crate::reporting::reason::StatusReason;

/// The API server refuses a longer note.
const MAX_NOTE_BYTES: usize = 1024;

pub struct EventPublisher {
    recorder: Recorder,
}

impl EventPublisher {
    pub fn new(client: Client) -> Self {
        let reporter = Reporter { controller: OPERATOR_NAME.into(), instance: std::env::var("HOSTNAME").ok() };
        Self { recorder: Recorder::new(client, reporter) }
    }

    /// Publishes an Event about `object`, and logs it too.
    pub async fn publish(
        &self,
        object: &impl Resource<DynamicType = ()>,
        type_: EventType,
        reason: &StatusReason,
        note: &str,
    ) {
        let reason = reason.to_string();
        tracing::info!(namespace = object.namespace(), name = object.name_any(), reason, "{note}");
        let note = &note[..note.floor_char_boundary(MAX_NOTE_BYTES)];
        // The recorder folds Events with one reason and action into a series, and would lose a new note.
        let action = format!("Reconcile-{}", names::short_hash(note));
        let event = Event { type_, reason, note: Some(note.into()), action, secondary: None };
        if let Err(error) = self.recorder.publish(&event, &object.object_ref(&())).await {
            tracing::warn!(%error, "cannot publish an Event");
        }
    }

    /// Publishes the object's health, unless its `previous` conditions said the same.
    pub async fn publish_health(
        &self,
        object: &impl Resource<DynamicType = ()>,
        health: &Health,
        previous: &[Condition],
    ) {
        if !health.differs_from(previous) {
            return;
        }
        let type_ = match health {
            Health::Ready { .. } | Health::Working { .. } => EventType::Normal,
            Health::Troubled(_) => EventType::Warning,
        };
        self.publish(object, type_, health.reason(), health.message()).await;
    }
}
