//! Converting between Kubernetes' times, which have whole seconds, and ours.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::Resource;

/// Drops the fraction of a second, so that a status equals itself when it is read back.
pub fn to_api(time: Timestamp) -> Time {
    Time(k8s_openapi::jiff::Timestamp::from_second(time.as_second()).unwrap_or_default())
}

pub fn from_api(time: &Time) -> Timestamp {
    Timestamp::from_second(time.0.as_second()).unwrap_or_default()
}

/// When the API server created the object, or the epoch for one that it has not seen.
pub fn created_at(object: &impl Resource) -> Timestamp {
    object.meta().creation_timestamp.as_ref().map(from_api).unwrap_or_default()
}
