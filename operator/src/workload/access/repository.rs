//! Letting the sidecar reach the repository, which is the bucket and prefix that hold the backups.
//!
//! A pod needs both halves: [`options`] names some files, and [`grant`] mounts them.

use k8s_openapi::api::core::v1::SecretKeySelector;
use tiptoe_api::invocation::RepositoryOptions;
use tiptoe_crds::policy::PolicySpec;
use tiptoe_crds::storage::{AccessKeysRef, Proxy, Storage};

use super::secrets::{self, Credential};
use crate::settings::fields::positive;
use crate::workload::pod::builder::SidecarPodBuilder;

const CA_DIRECTORY: &str = "/etc/tiptoe/s3-ca";
const ENCRYPTION_KEYS_DIRECTORY: &str = "/etc/tiptoe/keys";
const ACCESS_KEYS_DIRECTORY: &str = "/etc/tiptoe/s3-keys";

/// Tells the sidecar where the repository is, and where it finds the files that [`grant`] mounts.
pub fn options(storage: &Storage) -> RepositoryOptions {
    let s3 = &storage.s3;
    let is_encrypted = storage.encryption.is_some();
    RepositoryOptions {
        location: Some(format!("s3://{}/{}", s3.bucket, s3.prefix.as_deref().unwrap_or_default())),
        format: None,
        key_file: is_encrypted.then(|| format!("{ENCRYPTION_KEYS_DIRECTORY}/key")),
        previous_key_file: is_encrypted.then(|| format!("{ENCRYPTION_KEYS_DIRECTORY}/previousKey")),
        s3_endpoint: s3.endpoint.clone(),
        s3_region: s3.region.clone(),
        s3_path_style: s3.path_style,
        s3_ca_file: s3.ca_secret_ref.is_some().then(|| secrets::ca_file_in(CA_DIRECTORY)),
        s3_storage_class: s3.storage_class.clone(),
        s3_server_side_encryption: s3.server_side_encryption.clone(),
        s3_kms_key_id: s3.kms_key_id.clone(),
    }
}

/// Works as [`options`] does, for a pod that may create the policy's repository or upgrade it.
pub fn options_for_writing(policy_spec: &PolicySpec) -> RepositoryOptions {
    RepositoryOptions { format: positive(policy_spec.repository_format), ..options(&policy_spec.storage) }
}

/// Gives the pod the store's CA and credentials, the encryption keys, and the variables that the AWS SDK reads.
pub fn grant(pod: &mut SidecarPodBuilder, storage: &Storage) {
    if let Some(secret) = &storage.s3.ca_secret_ref {
        secrets::mount_ca(pod, CA_DIRECTORY, secret);
    }
    if let Some(encryption) = &storage.encryption {
        // The entries are not named one by one, since the previous key may be absent.
        secrets::mount_whole(pod, ENCRYPTION_KEYS_DIRECTORY, &encryption.secret_ref);
    }
    if let Some(access_keys) = &storage.s3.secret_ref {
        give_access_keys(pod, access_keys);
    }
    if let Some(proxy) = &storage.s3.proxy {
        set_proxy(pod, proxy);
    }
    if storage.s3.checksums.as_deref() == Some("WhenRequired") {
        pod.environment.set("AWS_REQUEST_CHECKSUM_CALCULATION", "when_required");
        pod.environment.set("AWS_RESPONSE_CHECKSUM_VALIDATION", "when_required");
    }
    if !pod.config.allow_node_role {
        // A policy without credentials would otherwise quietly act as the node.
        pod.environment.set("AWS_EC2_METADATA_DISABLED", true);
    }
}

fn set_proxy(pod: &mut SidecarPodBuilder, proxy: &Proxy) {
    for variable in ["HTTPS_PROXY", "HTTP_PROXY"] {
        pod.environment.set_if_given(variable, proxy.url.as_ref());
        if let Some(secret) = &proxy.secret_ref {
            let entry = SecretKeySelector { name: secret.name.clone(), key: "url".into(), optional: None };
            pod.environment.set_from_secret(variable, entry);
        }
    }
    pod.environment.set_if_given("NO_PROXY", proxy.no_proxy.as_ref());
}

fn give_access_keys(pod: &mut SidecarPodBuilder, secret: &AccessKeysRef) {
    let id_entry = secret.access_key_id_key.as_deref().unwrap_or("AWS_ACCESS_KEY_ID");
    let secret_entry = secret.secret_access_key_key.as_deref().unwrap_or("AWS_SECRET_ACCESS_KEY");
    let credentials = [
        Credential::required("AWS_ACCESS_KEY_ID", id_entry),
        Credential::required("AWS_SECRET_ACCESS_KEY", secret_entry),
        Credential::optional("AWS_SESSION_TOKEN", "AWS_SESSION_TOKEN"),
    ];
    secrets::give_credentials(pod, ACCESS_KEYS_DIRECTORY, &secret.name, &credentials);
}
