//! A policy's `source` and `postgres`: where the database is, and how to log in to it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::NameRef;
use crate::patterns::{NAME, SECRET_KEY};

/// Either pods (podSelector), or PostgreSQL on the nodes themselves (nodeSelector and hostPath).
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("has(self.podSelector) != has(self.nodeSelector)")
    .message("set exactly one of podSelector and nodeSelector"))]
#[x_kube(validation = Rule::new("has(self.nodeSelector) == has(self.hostPath)")
    .message("nodeSelector and hostPath go together"))]
#[x_kube(validation = Rule::new("has(self.podSelector) || !(has(self.container) || has(self.dataDirectory))")
    .message("container and dataDirectory need podSelector"))]
#[x_kube(validation = Rule::new("has(self.nodeSelector) || !has(self.extraHostPaths)")
    .message("extraHostPaths needs nodeSelector"))]
#[serde(rename_all = "camelCase")]
pub struct Source {
    /// The database's pods, in the policy's namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_selector: Option<LabelSelector>,

    /// The container that runs PostgreSQL. Default: found by its name, PGDATA or port.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container: Option<String>,

    /// The data directory as that container sees it. Default: what the server reports.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024), pattern("^/"))]
    pub data_directory: Option<String>,

    /// The UID that owns the data directory, for a pod that starts as root. Default: the pod's user, else 999.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 2147483647))]
    pub owner: Option<i64>,

    /// The nodes that PostgreSQL runs on. The chart's hostPathNamespaces must list this namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<LabelSelector>,

    /// The data directory on those nodes, under one of the chart's allowedHostPaths.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024), pattern("^/"))]
    pub host_path: Option<String>,

    /// Where pg_wal or tablespaces lead, if that is under another of the allowedHostPaths.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 16), inner(length(max = 1024), pattern("^/")))]
    pub extra_host_paths: Option<Vec<String>>,

    /// The matches are one cluster's primary and standbys, so backing up one of them will do.
    /// Default: every match is backed up.
    #[serde(default)]
    pub one_cluster: bool,

    /// System identifiers, in quotes, that may take the place of the one backed up before. Any other new
    /// one stalls the policy, since it is most often an empty database on a replaced disk.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(pattern("^[0-9]{1,20}$")))]
    pub accept_system_ids: Vec<String>,
}

/// The login that starts and stops the backup.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Postgres {
    pub secret_ref: LoginRef,

    /// It must lead to the very server whose files are read. Default: the pod's IP, or 127.0.0.1 on a node.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern("^[-A-Za-z0-9.:]+$"))]
    pub host: Option<String>,

    /// Default: the container's PGPORT or PostgreSQL port, else 5432.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 65535))]
    pub port: Option<i32>,

    /// The database in which the role has its grants. Default: postgres.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub database: Option<String>,

    /// As in libpq. Default: prefer.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("enum" = ["disable", "prefer", "require", "verify-ca", "verify-full"]))]
    pub ssl_mode: Option<String>,

    /// A Secret whose key ca.crt holds the CA of the server's certificate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca_secret_ref: Option<NameRef>,

    /// spread waits for a checkpoint at the server's own pace, which can take most of checkpoint_timeout. fast
    /// trades that wait for a burst of writes. Default: spread.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("enum" = ["spread", "fast"]))]
    pub checkpoint: Option<String>,

    /// false leaves pages' checksums unchecked, for pg_tde and other extensions that encrypt pages. Default: true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verify_pages: Option<bool>,
}

/// A Secret with the role's name and password.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LoginRef {
    /// In the same namespace.
    #[schemars(length(min = 1, max = 253), pattern(NAME))]
    pub name: String,

    /// Default: username.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(SECRET_KEY))]
    pub username_key: Option<String>,

    /// Default: password.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(SECRET_KEY))]
    pub password_key: Option<String>,
}

impl LoginRef {
    pub fn username_key_or_default(&self) -> &str {
        self.username_key.as_deref().unwrap_or("username")
    }

    pub fn password_key_or_default(&self) -> &str {
        self.password_key.as_deref().unwrap_or("password")
    }
}
