//! A Restore finds wal-g's backups by itself.

use serde_json::json;
use tiptoe_e2e::files::Scratch;
use tiptoe_e2e::kube::{Namespace, S3_ENDPOINT};
use tiptoe_e2e::postgres::Server;
use tiptoe_e2e::wal_rus;

#[test]
fn a_restore_object_recovers_what_wal_g_has_stored() {
    let namespace = Namespace::new("from-walg");
    let scratch = Scratch::default();
    let server = Server::create(18, &scratch.path("data"), &[]);
    let env_file = scratch.path("wal-g.env");
    server.set_hba("local all all trust");

    wal_rus::set_up(&server, &env_file, &wal_rus::in_bucket(S3_ENDPOINT, &namespace.name));
    wal_rus::back_up(&server, &env_file);
    server.sql("CREATE TABLE t AS SELECT 42");
    wal_rus::archive_all(&server);

    namespace.policy("orders", json!({"suspend": true})).ok();
    namespace.restore_and_start("copy", json!({"owner": 999}));
    assert_eq!(namespace.sql("copy", "TABLE t"), "42");
}
