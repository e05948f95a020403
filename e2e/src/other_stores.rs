//! Two more S3 servers on loopback, each with a bucket named `backups`. Garage ignores conditional writes, and
//! SeaweedFS accepts a wrong checksum.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::command::{Run, Running, free_port};
use crate::files::Scratch;
use crate::minio::{ACCESS_KEY, SECRET_KEY, signed_curl};
use crate::wait;

/// Garage takes keys of this shape alone.
const GARAGE_KEYS: [&str; 2] =
    ["GK000000000000000000000000", "1111111111111111111111111111111111111111111111111111111111111111"];

pub struct OtherStore {
    pub port: u16,
    /// The access key and the secret key.
    pub keys: [&'static str; 2],
    _server: Running,
    _scratch: Scratch,
}

/// Both write much to their logs, which would fill a pipe.
fn logging_to_file(program: &str, scratch: &Scratch) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", r#"exec "$@" >log 2>&1"#, "sh", program]).current_dir(scratch.path(""));
    command
}

impl OtherStore {
    pub fn seaweedfs() -> Self {
        let (scratch, port) = (Scratch::default(), free_port());
        let keys = json!([{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]);
        let identity = json!({"name": "tiptoe", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]});
        fs::write(scratch.path("s3.json"), json!({"identities": [identity]}).to_string()).expect("room in scratch");
        let mut command = logging_to_file("weed", &scratch);
        command.args(["server", "-dir=.", "-ip=127.0.0.1", "-master.telemetry=false", "-volume.max=100"]);
        command.args(["-master.volumeSizeLimitMB=1024", "-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]);
        command.args(["-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", &format!("-s3.port={port}")]);
        let others = ["master.port", "volume.port", "filer.port"];
        command.args(others.map(|name| format!("-{name}={}", free_port())));
        command.args(others.into_iter().chain(["s3.port"]).map(|name| format!("-{name}.grpc={}", free_port())));
        let store = Self { port, keys: [ACCESS_KEY, SECRET_KEY], _server: command.start(), _scratch: scratch };
        for path in ["backups", "backups/probe"] {
            let mut put = signed_curl(&format!("http://127.0.0.1:{port}/{path}"));
            put.args(["-X", "PUT"]);
            wait::until("SeaweedFS to start", || put.outcome().code == Some(0));
        }
        store
    }

    pub fn garage() -> Self {
        let (scratch, port, rpc) = (Scratch::default(), free_port(), free_port());
        let settings = format!(
            "metadata_dir = 'meta'\ndata_dir = 'data'\nreplication_factor = 1\nrpc_secret = '{}'\n\
             rpc_bind_addr = '127.0.0.1:{rpc}'\nrpc_public_addr = '127.0.0.1:{rpc}'\n\
             [s3_api]\ns3_region = 'us-east-1'\napi_bind_addr = '127.0.0.1:{port}'\n",
            "0".repeat(64)
        );
        fs::write(scratch.path("garage.toml"), settings).expect("room in scratch");
        let server = logging_to_file("garage", &scratch).args(["--config=garage.toml", "server"]).start();
        let garage = |arguments: &[&str]| {
            Command::new("garage").arg("--config=garage.toml").args(arguments).current_dir(scratch.path("")).outcome()
        };
        wait::until("Garage to start", || garage(&["status"]).code == Some(0));
        let node = garage(&["node", "id", "--quiet"]).ok().stdout;
        garage(&["layout", "assign", "--zone=here", "--capacity=20G", &node[..16]]).ok();
        garage(&["layout", "apply", "--version=1"]).ok();
        garage(&["key", "import", "--yes", GARAGE_KEYS[0], GARAGE_KEYS[1]]).ok();
        garage(&["bucket", "create", "backups"]).ok();
        garage(&["bucket", "allow", "--read", "--write", "--key", GARAGE_KEYS[0], "backups"]).ok();
        Self { port, keys: GARAGE_KEYS, _server: server, _scratch: scratch }
    }
}
