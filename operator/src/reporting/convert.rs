//! Showing the sidecar's figures in a status.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Gives the sidecar's plan or impact report as the CRD's type, whose fields have the same names. Returns `None` if a
/// value does not fit that type.
pub fn to_status_type<T: DeserializeOwned>(from_sidecar: &impl Serialize) -> Option<T> {
    let fields = serde_json::to_value(from_sidecar).ok()?;
    serde_json::from_value(fields).ok()
}
