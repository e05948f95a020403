//! A database's *layout*: all that another pod needs to reach its files and its server, and to act as its user.

use std::path::PathBuf;

use k8s_openapi::api::core::v1::{
    HostPathVolumeSource, ImageVolumeSource, PersistentVolumeClaimVolumeSource, SELinuxOptions, Toleration, Volume,
};

/// PostgreSQL's usual port.
pub const DEFAULT_PORT: i32 = 5432;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DatabaseLayout {
    /// The database's volumes that another pod can mount too.
    pub mounts: Vec<DatabaseMount>,
    /// The paths at which the database has volumes that cannot be shared.
    pub unmounted: Vec<String>,
    /// `None` leaves it to the server to say.
    pub data_directory: Option<String>,

    pub host: String,
    pub port: i32,
    /// Whether that address can be reached only from the node's own network.
    pub host_network: bool,
    /// What a pod must tolerate to run on the database's node.
    pub tolerations: Vec<Toleration>,

    /// This and all the fields below it are empty for a database that runs on the node itself.
    pub pod_uid: Option<String>,
    pub image: Option<String>,
    pub image_pull_policy: Option<String>,
    pub image_pull_secrets: Vec<String>,
    pub run_as_user: Option<i64>,
    pub run_as_group: Option<i64>,
    pub se_linux: Option<SELinuxOptions>,
    /// Whether the kubelet labels the database's volumes by mounting them so, or file by file.
    pub se_linux_change_policy: Option<String>,
    pub extensions: Vec<ExtensionVolume>,
    /// The container's `LD_LIBRARY_PATH`, which may lead into those volumes.
    pub library_path: Option<String>,
}

/// An image that the database's container mounts, as CloudNativePG does for each extension.
#[derive(Clone, Debug, PartialEq)]
pub struct ExtensionVolume {
    pub image: ImageVolumeSource,
    /// This holds no character that would need quoting in a script or a setting.
    pub path: String,
    pub sub_path: Option<String>,
}

/// One volume that may hold some of the database's files.
#[derive(Clone, Debug, PartialEq)]
pub struct DatabaseMount {
    /// This is a host path or a claim, and nothing else. It has no name yet.
    pub volume: Volume,
    /// Where the database sees it.
    pub path: PathBuf,
    pub sub_path: Option<String>,
}

impl DatabaseLayout {
    /// Gives the UID that owns the files, if it is known. PostgreSQL never runs as root, so a pod that starts as root
    /// says nothing about it.
    pub fn owner_uid(&self) -> Option<i64> {
        self.run_as_user.filter(|uid| *uid != 0)
    }
}

/// Makes an unnamed volume. Its type is never `DirectoryOrCreate`, because a backup makes nothing on the node.
pub fn host_volume(path: &str) -> Volume {
    let source = HostPathVolumeSource { path: path.to_owned(), type_: None };
    Volume { host_path: Some(source), ..Volume::default() }
}

/// Makes an unnamed volume for a PersistentVolumeClaim.
pub fn claim_volume(claim_name: String) -> Volume {
    let source = PersistentVolumeClaimVolumeSource { claim_name, read_only: None };
    Volume { persistent_volume_claim: Some(source), ..Volume::default() }
}

/// Makes the same for a live database's claim. The kubelet neither relabels nor regroups a volume that is read-only.
pub fn read_only_claim_volume(claim_name: String) -> Volume {
    let source = PersistentVolumeClaimVolumeSource { claim_name, read_only: Some(true) };
    Volume { persistent_volume_claim: Some(source), ..Volume::default() }
}

/// Tolerates every taint with that key, whatever its value and effect.
pub fn tolerate(taint_key: &str) -> Toleration {
    Toleration { key: Some(taint_key.to_owned()), operator: Some("Exists".into()), ..Toleration::default() }
}
