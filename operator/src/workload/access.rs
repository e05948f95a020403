//! Giving a sidecar its way to the repository, and to a database.

use k8s_openapi::api::core::v1::{KeyToPath, SecretVolumeSource, Volume};
use serde_json::json;
use tiptoe_crds::NameRef;
use tiptoe_crds::source::Postgres;
use tiptoe_crds::storage::Storage;

use super::words::{flag, plain, secret};
use super::{Attachment, Sidecar};
use crate::target::Placement;
use crate::target::layout::Layout;

/// The database's volumes go beneath this, so that none can cover the sidecar's own files.
const SOURCE_ROOT: &str = "/source";
const CA_KEY: &str = "ca.crt";

/// One entry of a Secret, and the variable that the sidecar knows it by.
struct Credential<'a> {
    variable: &'static str,
    key: &'a str,
    is_optional: bool,
}

impl<'a> Credential<'a> {
    fn new(variable: &'static str, key: &'a Option<String>, default_key: &'static str) -> Self {
        Self { variable, key: key.as_deref().unwrap_or(default_key), is_optional: false }
    }
}

impl Sidecar<'_> {
    /// Mounts one entry of a Secret, or all of them, and returns the directory.
    fn mount_secret(&mut self, name: &str, secret: Option<&NameRef>, entry: Option<&str>) -> Option<String> {
        let items = entry.map(|key| vec![KeyToPath { key: key.into(), path: key.into(), mode: None }]);
        let secret = Some(SecretVolumeSource { secret_name: Some(secret?.name.clone()), items, ..Default::default() });
        let (volume, path) = (Volume { secret, ..Volume::default() }, format!("/etc/tiptoe/{name}"));
        self.attachments.push(Attachment { volume, path: path.clone(), sub_path: None, is_writable: false });
        Some(path)
    }

    /// Gives each credential both as a variable and as a file. The variable makes a missing Secret show at once. The
    /// kubelet keeps the file current, so a running sidecar follows a rotation.
    fn give_credentials(&mut self, name: &str, secret_name: &str, credentials: &[Credential]) {
        let dir = format!("/etc/tiptoe/{name}");
        let item = |it: &Credential| KeyToPath { key: it.key.into(), path: it.variable.into(), mode: None };
        let source = SecretVolumeSource {
            secret_name: Some(secret_name.into()),
            items: Some(credentials.iter().map(item).collect()),
            optional: Some(true),
            default_mode: None,
        };
        for Credential { variable, key, is_optional } in credentials {
            self.variables([
                secret(variable, secret_name, key, *is_optional),
                plain(&format!("{variable}_FILE"), Some(format!("{dir}/{variable}"))),
            ]);
        }
        let volume = Volume { secret: Some(source), ..Volume::default() };
        self.attachments.push(Attachment { volume, path: dir, sub_path: None, is_writable: false });
    }

    pub(super) fn reach_store(&mut self, Storage { s3, encryption, .. }: &Storage) {
        let authority = self.mount_secret("s3-ca", s3.ca_secret_ref.as_ref(), Some(CA_KEY));
        // The whole Secret, since the previous key may be absent.
        let keys = self.mount_secret("keys", encryption.as_ref().map(|it| &it.secret_ref), None);
        self.flags([
            flag("repo", Some(format!("s3://{}/{}", s3.bucket, s3.prefix.as_deref().unwrap_or_default()))),
            flag("s3-endpoint", s3.endpoint.as_ref()),
            flag("s3-region", s3.region.as_ref()),
            flag("s3-path-style", s3.path_style),
            flag("s3-ca-file", authority.map(|dir| format!("{dir}/{CA_KEY}"))),
            flag("s3-storage-class", s3.storage_class.as_ref()),
            flag("s3-sse", s3.server_side_encryption.as_ref()),
            flag("s3-kms-key-id", s3.kms_key_id.as_ref()),
            flag("key-file", keys.as_ref().map(|dir| format!("{dir}/key"))),
            flag("previous-key-file", keys.map(|dir| format!("{dir}/previousKey"))),
        ]);
        if let Some(keys) = &s3.secret_ref {
            let credentials = [
                Credential::new("AWS_ACCESS_KEY_ID", &keys.access_key_id_key, "AWS_ACCESS_KEY_ID"),
                Credential::new("AWS_SECRET_ACCESS_KEY", &keys.secret_access_key_key, "AWS_SECRET_ACCESS_KEY"),
                Credential { variable: "AWS_SESSION_TOKEN", key: "AWS_SESSION_TOKEN", is_optional: true },
            ];
            self.give_credentials("s3-keys", &keys.name, &credentials);
        }
        let when_required = (s3.checksums.as_deref() == Some("WhenRequired")).then_some("when_required");
        self.variables([
            plain("AWS_REQUEST_CHECKSUM_CALCULATION", when_required),
            plain("AWS_RESPONSE_CHECKSUM_VALIDATION", when_required),
            // Otherwise a policy without credentials would quietly act as the node.
            plain("AWS_EC2_METADATA_DISABLED", (!self.config.allow_node_role).then_some(true)),
        ]);
    }

    pub(super) fn reach_database(&mut self, postgres: &Postgres, placement: &Placement, layout: &Layout) {
        self.run_on(&placement.node, &layout.tolerations);
        self.spec["hostNetwork"] = json!(layout.host_network);
        self.spec["dnsPolicy"] = json!(if layout.host_network { "ClusterFirstWithHostNet" } else { "ClusterFirst" });
        // No fsGroup, and the database's own SELinux label: either would otherwise rewrite its volume.
        self.spec["securityContext"] = json!({"seLinuxOptions": layout.se_linux});
        self.attachments.extend(layout.mounts.iter().map(|mount| Attachment {
            volume: mount.volume.clone(),
            path: format!("{SOURCE_ROOT}{}", mount.path.display()),
            sub_path: mount.sub_path.clone(),
            is_writable: false,
        }));
        self.flags([flag("root", Some(SOURCE_ROOT))]);
        self.operand = layout.data_directory.clone();
        let (authority, login) =
            (self.mount_secret("postgres-ca", postgres.ca_secret_ref.as_ref(), Some(CA_KEY)), &postgres.secret_ref);
        self.variables([
            plain("PGHOST", Some(postgres.host.as_ref().unwrap_or(&layout.host))),
            plain("PGPORT", Some(postgres.port.unwrap_or(layout.port))),
            plain("PGDATABASE", postgres.database.as_ref()),
            plain("PGSSLMODE", postgres.ssl_mode.as_ref()),
            plain("PGSSLROOTCERT", authority.map(|dir| format!("{dir}/{CA_KEY}"))),
        ]);
        let credentials = [
            Credential::new("PGUSER", &login.username_key, "username"),
            Credential::new("PGPASSWORD", &login.password_key, "password"),
        ];
        self.give_credentials("login", &login.name, &credentials);
    }
}
