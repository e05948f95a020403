//! Two volumes of a pod that runs a copy of a database: scratch space to restore into, and an `/etc/passwd` that knows its user.
//!
//! PostgreSQL refuses to run as a user without a name, and the database's image need not know this one. So the pod
//! carries a line for `/etc/passwd` in an annotation, which the downward API turns into a file.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    DownwardAPIVolumeFile, DownwardAPIVolumeSource, EmptyDirVolumeSource, EphemeralVolumeSource, ObjectFieldSelector,
    PersistentVolumeClaimSpec, PersistentVolumeClaimTemplate, Volume, VolumeMount, VolumeResourceRequirements,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use super::builder::SidecarMount;
use super::identity::UnixUser;

/// Where the pod's containers see the scratch volume.
pub const SCRATCH_DIRECTORY: &str = "/tiptoe-scratch";
/// The pod's annotation that holds its [`passwd_line`].
pub const PASSWD_ANNOTATION: &str = "tiptoe.dev/passwd";
const PASSWD_VOLUME: &str = "users";
const PASSWD_FILE: &str = "passwd";

/// The scratch volume is a claim that lives as long as the pod if it has a size, and else an `emptyDir`.
pub fn scratch_mount(size_bytes: Option<u64>, storage_class_name: Option<&String>) -> SidecarMount {
    let volume = match size_bytes {
        Some(size_bytes) => ephemeral_claim(size_bytes, storage_class_name.cloned()),
        None => Volume { empty_dir: Some(EmptyDirVolumeSource::default()), ..Volume::default() },
    };
    SidecarMount { volume, path: SCRATCH_DIRECTORY.to_owned(), sub_path: None, is_writable: true }
}

fn ephemeral_claim(size_bytes: u64, storage_class_name: Option<String>) -> Volume {
    let requests = BTreeMap::from([("storage".to_owned(), Quantity(size_bytes.to_string()))]);
    let spec = PersistentVolumeClaimSpec {
        access_modes: Some(vec!["ReadWriteOnce".into()]),
        storage_class_name,
        resources: Some(VolumeResourceRequirements { requests: Some(requests), limits: None }),
        ..PersistentVolumeClaimSpec::default()
    };
    let template = PersistentVolumeClaimTemplate { metadata: None, spec };
    Volume { ephemeral: Some(EphemeralVolumeSource { volume_claim_template: Some(template) }), ..Volume::default() }
}

/// Names the user `postgres`, with the scratch volume as its home.
pub fn passwd_line(user: UnixUser) -> String {
    format!("postgres:x:{}:{}::{SCRATCH_DIRECTORY}:/bin/sh\n", user.uid, user.gid)
}

pub fn passwd_volume() -> Volume {
    let field_path = format!("metadata.annotations['{PASSWD_ANNOTATION}']");
    let file = DownwardAPIVolumeFile {
        path: PASSWD_FILE.to_owned(),
        field_ref: Some(ObjectFieldSelector { field_path, api_version: None }),
        ..DownwardAPIVolumeFile::default()
    };
    let source = DownwardAPIVolumeSource { items: Some(vec![file]), default_mode: None };
    Volume { name: PASSWD_VOLUME.to_owned(), downward_api: Some(source), ..Volume::default() }
}

pub fn passwd_mount() -> VolumeMount {
    VolumeMount {
        name: PASSWD_VOLUME.to_owned(),
        mount_path: "/etc/passwd".to_owned(),
        sub_path: Some(PASSWD_FILE.to_owned()),
        ..VolumeMount::default()
    }
}
