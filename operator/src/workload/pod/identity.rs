//! Whom a container runs as, and with what privileges. Every container's root file system is read-only.

use k8s_openapi::api::core::v1::{Capabilities, PodSecurityContext, SeccompProfile, SecurityContext};

use crate::target::layout::DatabaseLayout;

/// The user of the official PostgreSQL image, which stands in where nothing names another.
pub const USUAL_POSTGRES_UID: i64 = 999;

#[derive(Clone, Copy)]
pub struct UnixUser {
    pub uid: i64,
    pub gid: i64,
}

impl UnixUser {
    const ROOT: Self = Self::with_own_group(0);

    /// Gives the user whose group has the same number.
    pub const fn with_own_group(uid: i64) -> Self {
        Self { uid, gid: uid }
    }

    /// Gives the user that owns the database's files, or the usual one if its pod does not say. It is never root.
    pub fn of_database(layout: &DatabaseLayout) -> Self {
        let uid = layout.owner_uid().unwrap_or(USUAL_POSTGRES_UID);
        Self { uid, gid: layout.run_as_group.unwrap_or(uid) }
    }
}

#[derive(Clone, Copy)]
pub enum ContainerIdentity {
    /// The container runs as root, with every capability and the node's devices.
    Privileged,
    /// The container runs as root, with these capabilities alone.
    Root { capabilities: &'static [&'static str] },
    /// The container runs as this user, with no capability.
    User(UnixUser),
}

impl ContainerIdentity {
    pub fn security_context(self) -> SecurityContext {
        match self {
            Self::Privileged => SecurityContext { privileged: Some(true), ..running_as(UnixUser::ROOT) },
            Self::Root { capabilities } => confined(UnixUser::ROOT, capabilities),
            Self::User(user) => confined(user, &[]),
        }
    }
}

fn running_as(user: UnixUser) -> SecurityContext {
    SecurityContext {
        run_as_user: Some(user.uid),
        run_as_group: Some(user.gid),
        read_only_root_filesystem: Some(true),
        ..SecurityContext::default()
    }
}

/// Takes away every privilege but `capabilities`.
fn confined(user: UnixUser, capabilities: &[&str]) -> SecurityContext {
    let added = capabilities.iter().map(|capability| capability.to_string()).collect();
    SecurityContext {
        run_as_non_root: Some(user.uid != 0),
        allow_privilege_escalation: Some(false),
        capabilities: Some(Capabilities { drop: Some(vec!["ALL".into()]), add: Some(added) }),
        seccomp_profile: Some(SeccompProfile { type_: "RuntimeDefault".into(), localhost_profile: None }),
        ..running_as(user)
    }
}

/// Has the kubelet open the pod's volumes to a group. That rewrites the group and mode of every file in them, so it is
/// never for a pod that mounts a live database's volume.
pub fn open_volumes_to_group(gid: i64) -> PodSecurityContext {
    PodSecurityContext {
        fs_group: Some(gid),
        fs_group_change_policy: Some("OnRootMismatch".into()),
        ..PodSecurityContext::default()
    }
}
