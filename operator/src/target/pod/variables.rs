//! The values of a container's environment variables, worked out from its pod as the kubelet would.
//!
//! The operator reads no Secret or ConfigMap, so a value that comes from one is unknown, and so is any value that
//! refers to it.

use k8s_openapi::api::core::v1::{Container, EnvVar, Pod};
use kube::ResourceExt;

/// Variables that each repeat the one before could otherwise grow without bound.
const MAX_EXPANDED_BYTES: usize = 4096;

/// The variables that a `$(NAME)` can refer to at one place in a container's spec.
#[derive(Clone, Copy)]
pub struct ContainerVariables<'a> {
    pod: &'a Pod,
    definitions: &'a [EnvVar],
}

impl<'a> ContainerVariables<'a> {
    pub fn new(pod: &'a Pod, container: &'a Container) -> Self {
        Self { pod, definitions: container.env.as_deref().unwrap_or_default() }
    }

    /// Gives `None` if the variable is not set or its value is unknown. Of several definitions, the last counts.
    pub fn value(self, name: &str) -> Option<String> {
        let position = self.definitions.iter().rposition(|definition| definition.name == name)?;
        let definition = &self.definitions[position];
        match pod_field_path(definition) {
            Some("metadata.name") => self.pod.metadata.name.clone(),
            Some("metadata.namespace") => self.pod.namespace(),
            _ => {
                // A definition can refer only to those before it.
                let earlier = Self { definitions: &self.definitions[..position], ..self };
                earlier.expand(definition.value.as_deref()?)
            }
        }
    }

    /// Replaces each `$(NAME)`. Gives `None` if one of them has no known value, or if the result is too long.
    pub fn expand(self, text: &str) -> Option<String> {
        let Some((before, reference)) = text.split_once("$(") else { return Some(text.to_owned()) };
        let (name, after) = reference.split_once(')')?;
        let expanded = format!("{before}{}{}", self.value(name)?, self.expand(after)?);
        (expanded.len() <= MAX_EXPANDED_BYTES).then_some(expanded)
    }
}

/// Gives the field of the pod from which the variable takes its value, if it does.
fn pod_field_path(definition: &EnvVar) -> Option<&str> {
    let field = definition.value_from.as_ref()?.field_ref.as_ref()?;
    Some(&field.field_path)
}
