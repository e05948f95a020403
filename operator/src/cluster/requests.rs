//! Requests to the API server that can be repeated safely, and what its error codes mean.

use std::fmt::Debug;

use hyper::StatusCode;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use kube::{Api, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::names::OPERATOR_NAME;
use crate::reporting::problem::Problem;
use crate::reporting::reason::StatusReason;

/// The bounds that requests about a kind of object need.
pub trait ApiObject: Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned {}

impl<K: Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned> ApiObject for K {}

/// The HTTP status, if the API server answered at all.
pub fn status_code(error: &kube::Error) -> Option<StatusCode> {
    let kube::Error::Api(status) = error else { return None };
    StatusCode::from_u16(status.code).ok()
}

/// Turns the error with this HTTP status into `Ok(None)`.
pub fn tolerating<T>(code: StatusCode, result: kube::Result<T>) -> kube::Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if status_code(&error) == Some(code) => Ok(None),
        Err(error) => Err(error),
    }
}

/// Returns the new object, or `None` if one of that name exists.
pub async fn create_if_absent<K: ApiObject>(api: &Api<K>, object: &K) -> kube::Result<Option<K>> {
    tolerating(StatusCode::CONFLICT, api.create(&PostParams::default(), object).await)
}

/// Creates the object unless it exists. If the cluster refuses it, this returns why, as a problem with `reason`.
pub async fn create_or_explain<K: ApiObject>(
    api: &Api<K>,
    object: &K,
    reason: StatusReason,
) -> kube::Result<Option<Problem>> {
    let Err(error) = create_if_absent(api, object).await else { return Ok(None) };
    let cause = format!("the cluster refuses the {}: {error}", K::kind(&()));
    let hint = "check podLabels, resources, quotas and admission rules";
    match status_code(&error) {
        Some(StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY) => {
            Ok(Some(Problem::stalled(reason, cause, hint)))
        }
        Some(StatusCode::FORBIDDEN) => Ok(Some(Problem::transient(reason, cause, hint))),
        _ => Err(error),
    }
}

pub async fn delete_if_present<K: ApiObject>(api: &Api<K>, name: &str, parameters: &DeleteParams) -> kube::Result<()> {
    tolerating(StatusCode::NOT_FOUND, api.delete(name, parameters).await)?;
    Ok(())
}

/// Replaces the object's status by server-side apply. An object that has gone is no error.
pub async fn write_status<K: ApiObject>(api: &Api<K>, object: &K, status: &impl Serialize) -> kube::Result<()> {
    let name = object.name_any();
    let patch = Patch::Apply(json!({
        "apiVersion": K::api_version(&()),
        "kind": K::kind(&()),
        // The UID keeps this off a newer object of the same name.
        "metadata": {"name": name, "uid": object.uid()},
        "status": status,
    }));
    let parameters = PatchParams::apply(OPERATOR_NAME).force();
    tolerating(StatusCode::NOT_FOUND, api.patch_status(&name, &parameters, &patch).await)?;
    Ok(())
}
