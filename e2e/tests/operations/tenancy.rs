//! Writing tiptoe's objects in one namespace reaches neither another's data nor the node's files.

use serde_json::{Value, json};
use tiptoe_e2e::command::Run;
use tiptoe_e2e::files::Scratch;
use tiptoe_e2e::kube::{Namespace, S3_ENDPOINT, lab, merge};
use tiptoe_e2e::postgres::{Server, as_owner};

fn on_n1(script: &str) -> String {
    lab(&["node", "n1", "sh", "-ec", script]).text()
}

/// The namespace's own prefix in the lab's bucket.
fn own_storage(namespace: &Namespace) -> Value {
    let s3 = json!({"bucket": "backups", "prefix": namespace.name, "endpoint": S3_ENDPOINT, "secretRef": {"name": "s3-keys"}});
    json!({"s3": s3})
}

/// Creates a Restore, asserts that it ends in `phase`, and returns its first condition as text.
#[track_caller]
fn restore(namespace: &Namespace, name: &str, mut spec: Value, phase: &str) -> String {
    merge(&mut spec, json!({"storage": own_storage(namespace)}));
    namespace.ended(&namespace.create("Restore", name, spec), phase)["conditions"][0].to_string()
}

/// A Restore's destination on the claim `own`, to which the crafted tablespace is moved too.
fn own(sub_path: &str) -> Value {
    let tablespaces = json!([{"location": "/data/victim", "claimName": "own", "subPath": "space"}]);
    json!({"claimName": "own", "subPath": sub_path, "tablespaces": tablespaces})
}

#[test]
fn a_restore_writes_to_its_own_volume_alone() {
    let namespace = Namespace::new("tenant");
    let scratch = Scratch::default();
    on_n1("mkdir -m 777 /data/victim");

    // The repository's author has chosen to put a tablespace at the victim's path.
    let server = Server::create(18, &scratch.path("data"), &[]);
    server.stop();
    as_owner("sh").args(["-ec", "cp -a data pg; mkdir data/victim"]).current_dir(scratch.path("")).text();
    let version = server.tool("pg_controldata").text();
    let catalog = version.lines().find_map(|line| line.strip_prefix("Catalog version number:")).unwrap().trim();
    let craft = format!(
        "mkdir data/victim/PG_18_{catalog}; echo planted >data/victim/PG_18_{catalog}/file; ln -s /data/victim pg/pg_tblspc/9"
    );
    as_owner("sh").args(["-ec", &craft]).current_dir(scratch.path("")).text();
    namespace.repository().command(&["backup", "/pg", "--root"]).arg(scratch.path("")).text();

    namespace.claim("own");
    on_n1("ln -s /data/victim /data/tenant-own/absolute; ln -s ../victim /data/tenant-own/relative");
    for (name, spec, refusal) in [
        ("host-path", json!({"into": {"hostPath": "/data/victim", "node": "n1"}}), "may not name a host path"),
        ("climbs", json!({"into": own("../victim")}), "holds `..`"),
        ("absolute", json!({"into": own("absolute/x")}), "cannot write"),
        ("relative", json!({"into": own("relative/x")}), "cannot write"),
        ("crafted", json!({"into": {"claimName": "own", "subPath": "crafted"}}), "Read-only file system"),
        (
            "smuggled",
            json!({"into": own("smuggled"), "target": {"name": "$(AWS_SECRET_ACCESS_KEY) --delta"}}),
            "$(AWS_SECRET_ACCESS_KEY) --delta",
        ),
    ] {
        let ready = restore(&namespace, name, spec, "Failed");
        assert!(ready.contains(refusal), "{name}: {ready}");
    }

    restore(&namespace, "honest", json!({"into": own("honest")}), "Succeeded");
    assert_eq!(on_n1("ls -A /data/victim; cat /data/tenant-own/space/*/file"), "planted");
}

#[test]
fn a_host_path_is_never_followed_out_of_its_prefix() {
    let namespace = Namespace::new("tenant-host");
    let scratch = Scratch::default();
    namespace.repository().back_up(&scratch.dir_with_noise("source", 10), &[]);
    on_n1("mkdir /var/lib/precious; ln -sT /var/lib/precious /data/to-precious");
    let outside = json!({"into": {"hostPath": "/var/lib/precious", "node": "n1"}});
    assert!(restore(&namespace, "outside", outside, "Failed").contains("not under the allowed prefixes"));

    let spec = json!({"storage": own_storage(&namespace), "into": {"hostPath": "/data/to-precious", "node": "n1"}});
    let linked = namespace.create("Restore", "linked", spec);
    namespace.describes(&linked, &["failed to"]);
    assert_eq!(on_n1("ls -A /var/lib/precious"), "");
}

fn in_data_directory(namespace: &Namespace, script: &str) {
    namespace.exec("orders-db", &["sh", "-ec", &format!("cd /var/lib/postgresql/data; {script}")]).text();
}

#[test]
fn a_privileged_backup_reads_nothing_through_the_databases_links() {
    let namespace = Namespace::new("tenant-links");
    let scratch = Scratch::default();
    on_n1("mkdir -p /data/neighbour; echo confidential >/data/neighbour/file");
    namespace.database("orders-db", |_| {});
    in_data_directory(&namespace, "ln -s /data/neighbour dir; ln -s /data/neighbour/file file");
    // The neighbour is not even mounted in the sidecar. These do lead somewhere there, if the kernel follows them.
    in_data_directory(
        &namespace,
        "ln -s /etc/tiptoe/s3-keys keys; ln -s /etc/tiptoe/s3-keys/AWS_SECRET_ACCESS_KEY key",
    );
    in_data_directory(&namespace, "ln -s ../../../../../proc/self/environ environ");

    namespace.policy("orders", json!({})).ok();
    namespace.ended(&namespace.backup_named("orders-first"), "Succeeded");
    let restored = scratch.path("restored");
    namespace.repository().restore(&restored).text();
    assert!(restored.join("PG_VERSION").exists());
    for name in ["dir", "file", "keys", "key", "environ"] {
        assert!(restored.join(name).symlink_metadata().is_err(), "{name} was backed up");
    }

    let tablespace_links =
        [("neighbour", "/data/neighbour"), ("keys", "/etc/tiptoe/s3-keys"), ("devices", "../../../../../../dev")];
    for (name, target) in tablespace_links {
        in_data_directory(&namespace, &format!("ln -sfn {target} pg_tblspc/99999"));
        let ready = namespace.ended(&namespace.back_up_now(name, "orders"), "Failed")["conditions"][0].to_string();
        assert!(ready.contains("cannot follow"), "{ready}");
    }
}
