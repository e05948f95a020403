use super::leader::LeaderElection;
use http_body_util::BodyExt;
use hyper::{Method, Request, Response, body::Incoming};
use kube_lease_manager::LeaseManagerBuilder;
use serde_json::{Value, json};
use std::io::Write;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use tokio::time::timeout;

type Held = Arc<Mutex<(Value, bool)>>;

async fn api(spec: Value, behind: i64) -> (kube::Client, Held) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap()).parse().unwrap();
    let held: Held = Arc::new(Mutex::new((json!({"metadata": {"name": "l"}, "spec": spec}), false)));
    let shared = held.clone();
    let service = hyper::service::service_fn(move |request: Request<Incoming>| {
        let held = shared.clone();
        async move {
            let hangs = held.lock().unwrap().1;
            if hangs {
                std::future::pending::<()>().await
            }
            let is_write = request.method() != Method::GET;
            let body = request.into_body().collect().await.unwrap().to_bytes();
            let lease = &mut held.lock().unwrap().0;
            if is_write {
                json_patch::merge(lease, &serde_json::from_slice(&body).unwrap());
            }
            if lease["spec"]["holderIdentity"] == "rival" {
                lease["spec"]["renewTime"] =
                    json!(format!("{:.6}", jiff::Timestamp::now() - jiff::SignedDuration::from_secs(behind)));
            }
            Ok::<_, std::convert::Infallible>(Response::new(lease.to_string()))
        }
    });
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(
                hyper::server::conn::http1::Builder::new()
                    .serve_connection(hyper_util::rt::TokioIo::new(stream), service.clone()),
            );
        }
    });
    (kube::Client::try_from(kube::Config::new(url)).unwrap(), held)
}
fn say(text: String) {
    writeln!(std::io::stderr(), "MEASURED {text}").unwrap();
}
const WAIT: Duration = Duration::from_secs(25);
fn rival() -> Value {
    json!({"holderIdentity": "rival", "leaseDurationSeconds": 15})
}
async fn manager(client: kube::Client) -> kube_lease_manager::LeaseManager {
    LeaseManagerBuilder::new(client, "l").with_duration(15).with_grace(13).build().await.unwrap()
}
async fn crate_skew(behind: i64) {
    let manager = manager(api(rival(), behind).await.0).await;
    let start = Instant::now();
    let got = timeout(WAIT, manager.changed()).await;
    say(format!("crate, live holder {behind} s behind: {got:?} after {:?}", start.elapsed()));
}
#[tokio::test]
async fn measure() {
    let ours_skew = async {
        let mut ours = LeaderElection::new(api(rival(), 20).await.0, "l");
        say(format!("ours, live holder 20 s behind: {:?}", timeout(WAIT, ours.run_as_leader(async { Ok(()) })).await));
    };
    let crate_hang = async {
        let (client, held) = api(json!({}), 0).await;
        let manager = manager(client).await;
        assert!(manager.changed().await.unwrap());
        held.lock().unwrap().1 = true;
        say(format!("crate, hung API for 25 s: {:?}", timeout(WAIT, manager.changed()).await));
    };
    let ours_hang = async {
        let (client, held) = api(json!({}), 0).await;
        let start = Instant::now();
        let work = async {
            held.lock().unwrap().1 = true;
            std::future::pending().await
        };
        let got = timeout(WAIT, LeaderElection::new(client, "l").run_as_leader(work)).await;
        say(format!("ours, hung API: {:?} after {:?}", got.map(|r| r.map_err(|e| e.to_string())), start.elapsed()));
    };
    tokio::join!(crate_skew(0), crate_skew(20), ours_skew, crate_hang, ours_hang);
}
