//! Arguments and variables that hold users' text.
//!
//! A policy's text only ever follows `--flag=` or `--`, with `$` escaped, so it can neither add a
//! flag nor make the kubelet expand a Secret into the command line. Secrets come by named key:
//! taking a whole Secret would let its author set `LD_PRELOAD` in a privileged container.

use std::time::Duration;

use k8s_openapi::api::core::v1::{EnvVar, EnvVarSource, ObjectFieldSelector, SecretKeySelector};

pub fn literal(text: impl ToString) -> String {
    text.to_string().replace('$', "$$")
}

pub fn flag(name: &str, value: Option<impl ToString>) -> Option<String> {
    value.map(|value| format!("--{name}={}", literal(value)))
}

pub fn switch(name: &str, is_on: bool) -> Option<String> {
    is_on.then(|| format!("--{name}"))
}

pub fn time_flag(name: &str, time: Option<Duration>) -> Option<String> {
    flag(name, time.map(|time| format!("{}s", time.as_secs().max(1))))
}

pub fn plain(name: &str, value: Option<impl ToString>) -> Option<EnvVar> {
    value.map(|value| EnvVar { name: name.into(), value: Some(literal(value)), value_from: None })
}

fn from(name: &str, source: EnvVarSource) -> Option<EnvVar> {
    Some(EnvVar { name: name.into(), value: None, value_from: Some(source) })
}

pub fn secret(name: &str, secret: &str, key: &str, optional: bool) -> Option<EnvVar> {
    let selector = SecretKeySelector { name: secret.into(), key: key.into(), optional: optional.then_some(true) };
    from(name, EnvVarSource { secret_key_ref: Some(selector), ..EnvVarSource::default() })
}

pub fn own_uid(name: &str) -> Option<EnvVar> {
    let field = ObjectFieldSelector { field_path: "metadata.uid".into(), api_version: None };
    from(name, EnvVarSource { field_ref: Some(field), ..EnvVarSource::default() })
}
