//! Letting the sidecar reach a database: it runs on the same node, mounts the same volumes read-only, and logs in.
//!
//! The database's *layout* says which volumes those are, and where its server listens.

use k8s_openapi::api::core::v1::PodSecurityContext;
use tiptoe_crds::source::Postgres;

use super::secrets::{self, Credential};
use crate::target::layout::DatabaseLayout;
use crate::workload::pod::builder::{SidecarMount, SidecarPodBuilder};
use crate::workload::pod::scheduling;

/// The database's volumes are mounted beneath this, so that none can cover the sidecar's own files. The sidecar must
/// be told to take it for the database's `/`.
pub const SOURCE_ROOT: &str = "/source";
const CA_DIRECTORY: &str = "/etc/tiptoe/postgres-ca";
const LOGIN_DIRECTORY: &str = "/etc/tiptoe/login";

/// Puts the pod on the database's node, and gives it the database's volumes and a login.
pub fn grant(pod: &mut SidecarPodBuilder, postgres: &Postgres, node: &str, layout: &DatabaseLayout) {
    scheduling::require_node(&mut pod.spec, node, &layout.tolerations);
    let dns_policy = if layout.host_network { "ClusterFirstWithHostNet" } else { "ClusterFirst" };
    pod.spec.host_network = Some(layout.host_network);
    pod.spec.dns_policy = Some(dns_policy.into());
    mount_volumes(pod, layout);
    give_login(pod, postgres, layout);
}

fn mount_volumes(pod: &mut SidecarPodBuilder, layout: &DatabaseLayout) {
    // The pod has no fsGroup, and has the database's own SELinux label. With a group or with another label, the kubelet
    // would rewrite the database's volume.
    pod.spec.security_context = Some(PodSecurityContext {
        se_linux_options: layout.se_linux.clone(),
        se_linux_change_policy: layout.se_linux_change_policy.clone(),
        ..PodSecurityContext::default()
    });
    for mount in &layout.mounts {
        pod.mount(SidecarMount {
            volume: mount.volume.clone(),
            path: format!("{SOURCE_ROOT}{}", mount.path.display()),
            sub_path: mount.sub_path.clone(),
            is_writable: false,
        });
    }
}

/// Sets libpq's variables. The policy's address outranks the one that was found in the database's pod.
fn give_login(pod: &mut SidecarPodBuilder, postgres: &Postgres, layout: &DatabaseLayout) {
    pod.environment.set("PGHOST", postgres.host.as_ref().unwrap_or(&layout.host));
    pod.environment.set("PGPORT", postgres.port.unwrap_or(layout.port));
    pod.environment.set_if_given("PGDATABASE", postgres.database.as_ref());
    pod.environment.set_if_given("PGSSLMODE", postgres.ssl_mode.as_ref());
    if let Some(secret) = &postgres.ca_secret_ref {
        secrets::mount_ca(pod, CA_DIRECTORY, secret);
        pod.environment.set("PGSSLROOTCERT", secrets::ca_file_in(CA_DIRECTORY));
    }

    let login = &postgres.secret_ref;
    let credentials = [
        Credential::required("PGUSER", login.username_key_or_default()),
        Credential::required("PGPASSWORD", login.password_key_or_default()),
    ];
    secrets::give_credentials(pod, LOGIN_DIRECTORY, &login.name, &credentials);
}
