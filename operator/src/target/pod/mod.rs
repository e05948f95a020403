//! Reading from a database's pod how to reach it: its volumes, its address and its user.

mod container;
mod mounts;
mod variables;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use tiptoe_crds::source::Source;

use self::container::PostgresContainer;
use super::layout::DatabaseLayout;
use crate::reporting::problem::Problem;
use crate::settings::host_path::HostPathRules;

/// Fails if PostgreSQL's container cannot be found, if its data cannot be shared, or lastly if it is not ready.
pub fn read_layout(pod: &Pod, source: &Source, rules: HostPathRules) -> Result<DatabaseLayout, Problem> {
    let spec = pod.spec.clone().unwrap_or_default();
    let postgres = PostgresContainer::find(pod, &spec, source.container.as_deref())?;
    let mounts = mounts::find_shareable(&postgres, source, rules)?;
    let host = postgres.ready_address().ok_or_else(|| not_ready(pod))?;
    let user = postgres.user();
    Ok(DatabaseLayout {
        unmounted: mounts::paths_left_out(&postgres, &mounts),
        mounts,
        data_directory: source.data_directory.clone(),
        host,
        port: postgres.port(),
        host_network: false,
        tolerations: spec.tolerations.clone().unwrap_or_default(),
        pod_uid: pod.uid(),
        image: postgres.container.image.clone(),
        image_pull_policy: postgres.container.image_pull_policy.clone(),
        image_pull_secrets: spec.image_pull_secrets.iter().flatten().map(|secret| secret.name.clone()).collect(),
        run_as_user: source.owner.or(user.uid),
        run_as_group: user.gid,
        se_linux: user.se_linux,
        se_linux_change_policy: spec
            .security_context
            .as_ref()
            .and_then(|context| context.se_linux_change_policy.clone()),
        extensions: mounts::find_extensions(&postgres),
        library_path: postgres.variables().value("LD_LIBRARY_PATH"),
    })
}

pub fn not_ready(pod: &Pod) -> Problem {
    let cause = format!("pod {} is not ready", pod.name_any());
    Problem::transient("SourceNotReady", cause, "see `kubectl describe pod` if it stays so")
}
