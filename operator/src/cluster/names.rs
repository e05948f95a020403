//! Names and labels of what the operator creates. Each name follows from its owner, so creating
//! something twice is a conflict and never a duplicate.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use kube::{Resource, ResourceExt};

/// On Jobs and their pods; the value is the UID of the Backup, the Restore, or a drill's policy.
pub const RUN_LABEL: &str = "tiptoe.dev/run-of";
/// On shippers; the value is the policy's UID.
pub const SHIPPER_LABEL: &str = "tiptoe.dev/shipper-of";
/// A Job's name also becomes a label's value.
const MAX_NAME_BYTES: usize = 63;

/// FNV-1a, which unlike the standard library's hasher is the same in every release.
pub fn short_hash(text: &str) -> String {
    let hash = text.bytes().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    format!("{hash:08x}")
}

/// The owner's name, shortened as needed, then `suffix`, then a part of the owner's UID.
pub fn child(owner: &impl Resource, suffix: &str) -> String {
    let tail = format!("-{suffix}-{}", &short_hash(&owner.uid().unwrap_or_default())[..5]);
    let name = owner.name_any().replace('.', "-");
    format!("{}{tail}", name[..name.len().min(MAX_NAME_BYTES - tail.len())].trim_end_matches('-'))
}

/// None of the owner's labels or annotations are copied: GitOps tools would claim the child by them.
pub fn child_meta(owner: &impl Resource<DynamicType = ()>, name: String) -> ObjectMeta {
    let reference = owner.controller_owner_ref(&()).map(|owner| OwnerReference { block_owner_deletion: None, ..owner });
    ObjectMeta {
        name: Some(name),
        namespace: owner.namespace(),
        owner_references: Some(reference.into_iter().collect()),
        ..ObjectMeta::default()
    }
}

pub fn is_owned_by(child: &impl Resource, owner: &impl Resource) -> bool {
    child.owner_references().iter().any(|reference| Some(&reference.uid) == owner.meta().uid.as_ref())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::policy;

    #[test]
    fn long_names_are_shortened_and_stay_distinct() {
        let (mut first, mut second) = (policy(serde_json::json!({})), policy(serde_json::json!({})));
        first.metadata.name = Some("a.".repeat(100) + "1");
        (second.metadata.name, second.metadata.uid) = (Some("a.".repeat(100) + "2"), Some("other".into()));
        let names = [child(&first, "20260101-0300"), child(&second, "20260101-0300")];
        assert!(names.iter().all(|name| name.len() <= 63 && !name.contains("--")), "{names:?}");
        assert_ne!(names[0], names[1]);
    }
}
