//! A new cluster, with the operator from `deploy/`, and nothing of the old one but its bucket.

use serde_json::json;
use tiptoe_e2e::kube::{Namespace, S3_ENDPOINT};

#[test]
fn one_restore_brings_the_database_back() {
    let namespace = Namespace::new("elsewhere");
    let s3 =
        json!({"bucket": "backups", "prefix": "disaster", "endpoint": S3_ENDPOINT, "secretRef": {"name": "s3-keys"}});

    // The Restore comes before its claim exists, since the order of application does not matter.
    let spec = json!({"storage": {"s3": s3}, "into": {"claimName": "data", "subPath": "data"}});
    let restore = namespace.create("Restore", "orders", spec);
    let volume = namespace.claim("data");
    assert_eq!(namespace.ended(&restore, "Succeeded")["timeline"], 2);

    namespace.start_restored("orders-db", volume, |_| {});
    assert_eq!(namespace.sql("orders-db", "SELECT (TABLE afterwards), count(*) > 40 FROM t"), "healed|t");
}
