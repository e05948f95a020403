//! A pod that treats its files as Bitnami's entrypoint does. The image is the lab's, and not Bitnami's.

use serde_json::{Value, json};
use tiptoe_e2e::kube::Namespace;

/// The settings are written anew on an `emptyDir` at each start. The data directory loses its own, and its signal files.
const ENTRYPOINT: &str = "
    export PGDATA=/var/lib/postgresql/data
    [ -d $PGDATA ] || initdb --no-sync --locale=C
    cd $PGDATA
    rm -f postgresql.conf pg_hba.conf recovery.signal standby.signal
    printf '%s\\n' 'local all all trust' 'host all all all scram-sha-256' >/conf/pg_hba.conf
    printf '%s\\n' \"listen_addresses = '*'\" \"unix_socket_directories = '/tmp'\" \
        'checkpoint_completion_target = 0.02' >/conf/postgresql.conf
    exec postgres --config-file=/conf/postgresql.conf --hba_file=/conf/pg_hba.conf
";

fn start_as_bitnami_does(pod: &mut Value) {
    pod["spec"]["volumes"].as_array_mut().unwrap().push(json!({"name": "conf", "emptyDir": {}}));
    let container = &mut pod["spec"]["containers"][0];
    container["volumeMounts"].as_array_mut().unwrap().push(json!({"name": "conf", "mountPath": "/conf"}));
    container["command"] = json!(["sh", "-ec", ENTRYPOINT]);
}

#[test]
fn a_restore_stops_at_its_target_although_the_entrypoint_deletes_its_files() {
    let namespace = Namespace::new("bitnami");
    namespace.database("orders-db", start_as_bitnami_does);
    let quick_drill = json!({"schedule": "0 6 1 1 *"});
    namespace.policy("orders", json!({"wal": {"enabled": true, "maxDelay": "2s"}, "quickDrill": quick_drill})).ok();
    namespace.wait_for_reason("WalShipping", "Shipping");
    namespace.wait_for_reason("QuickDrillPassed", "Passed");

    namespace.sql("orders-db", "CREATE TABLE t AS SELECT 'wanted' AS v");
    let time = namespace.sql("orders-db", "SELECT now()");
    namespace.sql("orders-db", "INSERT INTO t VALUES ('too late')");
    namespace.wait_until_recoverable(&time);

    let volume = namespace.restore_into_claim("restored", json!({"target": {"time": time}}));
    namespace.start_restored("restored", volume, start_as_bitnami_does);
    assert_eq!(namespace.sql("restored", "TABLE t"), "wanted");
}
