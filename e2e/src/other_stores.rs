//! Two S3 servers besides MinIO, each on loopback and with a bucket named `backups`.
//!
//! They are here for their flaws: Garage ignores conditional writes, and SeaweedFS accepts a wrong checksum.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::command::{Outcome, Run, Running, free_port};
use crate::files::Scratch;
use crate::minio::{ACCESS_KEY, SECRET_KEY, signed_curl};
use crate::wait;

// Garage accepts keys of these shapes alone.
const GARAGE_ACCESS_KEY: &str = "GK000000000000000000000000";
const GARAGE_SECRET_KEY: &str = "1111111111111111111111111111111111111111111111111111111111111111";

/// A running S3 server. Dropping it kills the server and removes its objects.
pub struct OtherStore {
    pub port: u16,
    /// The access key and the secret key.
    pub keys: [&'static str; 2],
    _server: Running,
    _scratch: Scratch,
}

impl OtherStore {
    /// Starts SeaweedFS, and returns once it has stored an object.
    pub fn seaweedfs() -> Self {
        let scratch = Scratch::default();
        let port = free_port();
        let server = start_seaweedfs(&scratch, port);
        let store = Self { port, keys: [ACCESS_KEY, SECRET_KEY], _server: server, _scratch: scratch };
        for path in ["backups", "backups/probe"] {
            let mut put = signed_curl(&format!("http://127.0.0.1:{port}/{path}"));
            put.args(["-X", "PUT"]);
            wait::until("SeaweedFS to start", || put.outcome().code == Some(0));
        }
        store
    }

    /// Starts Garage as a cluster of one node, and returns once the keys may use the bucket.
    pub fn garage() -> Self {
        let scratch = Scratch::default();
        let port = free_port();
        let server = start_garage(&scratch, port);
        let garage = |arguments: &[&str]| run_garage_client(&scratch, arguments);
        wait::until("Garage to start", || garage(&["status"]).code == Some(0));

        let node_id = garage(&["node", "id", "--quiet"]).ok().stdout;
        garage(&["layout", "assign", "--zone=here", "--capacity=20G", &node_id[..16]]).ok();
        garage(&["layout", "apply", "--version=1"]).ok();
        garage(&["key", "import", "--yes", GARAGE_ACCESS_KEY, GARAGE_SECRET_KEY]).ok();
        garage(&["bucket", "create", "backups"]).ok();
        garage(&["bucket", "allow", "--read", "--write", "--key", GARAGE_ACCESS_KEY, "backups"]).ok();
        Self { port, keys: [GARAGE_ACCESS_KEY, GARAGE_SECRET_KEY], _server: server, _scratch: scratch }
    }
}

fn start_seaweedfs(scratch: &Scratch, s3_port: u16) -> Running {
    let keys = json!([{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]);
    let identity = json!({"name": "tiptoe", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]});
    fs::write(scratch.path("s3.json"), json!({"identities": [identity]}).to_string()).expect("room in scratch");

    let mut command = command_logging_to_file("weed", scratch);
    command.args(["server", "-dir=.", "-ip=127.0.0.1", "-master.telemetry=false", "-volume.max=100"]);
    command.args(["-master.volumeSizeLimitMB=1024", "-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]);
    command.args(["-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", &format!("-s3.port={s3_port}")]);
    for service in ["master", "volume", "filer"] {
        command.arg(format!("-{service}.port={}", free_port()));
    }
    for service in ["master", "volume", "filer", "s3"] {
        command.arg(format!("-{service}.port.grpc={}", free_port()));
    }
    command.start()
}

fn start_garage(scratch: &Scratch, s3_port: u16) -> Running {
    let rpc_port = free_port();
    let rpc_secret = "0".repeat(64);
    let settings = format!(
        "metadata_dir = 'meta'\ndata_dir = 'data'\nreplication_factor = 1\nrpc_secret = '{rpc_secret}'\n\
         rpc_bind_addr = '127.0.0.1:{rpc_port}'\nrpc_public_addr = '127.0.0.1:{rpc_port}'\n\
         [s3_api]\ns3_region = 'us-east-1'\napi_bind_addr = '127.0.0.1:{s3_port}'\n"
    );
    fs::write(scratch.path("garage.toml"), settings).expect("room in scratch");
    command_logging_to_file("garage", scratch).args(["--config=garage.toml", "server"]).start()
}

/// Runs one administrative command against the Garage server that lives in `scratch`.
fn run_garage_client(scratch: &Scratch, arguments: &[&str]) -> Outcome {
    Command::new("garage").arg("--config=garage.toml").args(arguments).current_dir(scratch.path("")).outcome()
}

/// Returns a command that runs `program` in `scratch`, with its output in the file `log`. Both servers log so much
/// that they would fill a pipe.
fn command_logging_to_file(program: &str, scratch: &Scratch) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", r#"exec "$@" >log 2>&1"#, "sh", program]).current_dir(scratch.path(""));
    command
}
