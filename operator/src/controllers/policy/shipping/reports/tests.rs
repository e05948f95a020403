//! A shipper's report reaches the operator whatever happens to its port or its log, and is never taken for fresher than
//! it is. Both the shipper and the API server are stand-ins on the loopback address.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use hyper::StatusCode;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use serde_json::{Value, json};
use tokio::net::TcpSocket;

use super::reader::ReportReader;
use crate::cluster::logs::MAX_EVENT_BYTES;
use crate::controllers::policy::shipping::shipper::ShipperReport;
use crate::testing::{
    LogLine, Reply, StandIn, container_status, ended_with, error_event, log_line, log_reply, patched, pod,
    seconds_later,
};

/// A shipper's state. The tests tell states apart by `label`, which stands in the place of the stored LSN.
fn state(label: &str) -> Value {
    json!({"holdsWal": true, "storedLsn": label, "lagBytes": 0, "lagMillis": 0, "gaps": 0})
}

fn state_line(second: i64, label: &str) -> LogLine {
    log_line(second, patched::<Value>(state(label), json!({"event": "shipping"})))
}

fn in_words(report: Option<ShipperReport>) -> String {
    match report {
        Some(ShipperReport::State(state)) => state.stored_lsn.unwrap(),
        Some(ShipperReport::Exit(failure)) => failure.reason.to_string(),
        None => "silent".into(),
    }
}

/// A running shipper's pod, with its status page at `address`, or with no port.
fn shipper_pod(address: Option<SocketAddr>, container_patch: Value) -> Pod {
    let ports = address.map(|address| [json!({"name": "metrics", "containerPort": address.port()})]);
    let container: Value = patched(container_status("tiptoe", json!({"running": {}})), container_patch);
    let status = json!({"podIP": "127.0.0.1", "containerStatuses": [container]});
    pod("shipper", json!({"spec": {"containers": [{"name": "tiptoe", "ports": ports}]}, "status": status}))
}

/// A shipper's log, and the time on its node.
struct NodeLog {
    lines: Vec<LogLine>,
    clock_second: i64,
}

/// A reader, and the API server that it reads a log from.
struct ReaderRig {
    reader: ReportReader,
    api_server: StandIn,
    log: Arc<Mutex<NodeLog>>,
    node_clock_lead_seconds: i64,
}

impl ReaderRig {
    async fn with_log(lines: Vec<LogLine>) -> Self {
        let log = Arc::new(Mutex::new(NodeLog { lines, clock_second: 0 }));
        let served = log.clone();
        let api_server = StandIn::start(move |request| {
            let log = served.lock().unwrap();
            log_reply(&log.lines, request, seconds_later(log.clock_second))
        })
        .await;
        Self { reader: ReportReader::default(), api_server, log, node_clock_lead_seconds: 0 }
    }

    fn rotate_log(&self) {
        self.log.lock().unwrap().lines.clear();
    }

    fn api(&self) -> Api<Pod> {
        Api::namespaced(self.api_server.client(), "db")
    }

    async fn read_at(&self, second: i64, pod: &Pod) -> String {
        self.log.lock().unwrap().clock_second = second + self.node_clock_lead_seconds;
        in_words(self.reader.read(&self.api(), pod, seconds_later(second)).await)
    }
}

#[tokio::test]
async fn a_shipper_that_answers_needs_no_log() {
    let rig = ReaderRig::with_log(vec![state_line(0, "log")]).await;
    let shipper = StandIn::start(|path| match path {
        "/status" => Reply::Body(state("page").to_string()),
        _ => Reply::Status(StatusCode::NOT_FOUND),
    })
    .await;
    let pod = shipper_pod(Some(shipper.address), json!({}));
    assert_eq!(rig.read_at(0, &pod).await, "page");
    assert_eq!(rig.api_server.request_count(), 0);

    let node_lost = json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}});
    let pod = patched(json!(pod), node_lost);
    rig.rotate_log();
    assert_eq!(rig.read_at(20, &pod).await, "page", "what it said on its page is remembered");
    assert_eq!(rig.read_at(21, &pod).await, "silent");
    assert_eq!(shipper.request_count(), 1, "its address may be another pod's by now");
}

#[tokio::test]
async fn the_log_serves_where_the_page_does_not_and_the_port_is_then_left_alone() {
    let too_large = format!("{}{}", state("page"), " ".repeat(MAX_EVENT_BYTES));
    for reply in
        [Reply::Never, Reply::Status(StatusCode::FORBIDDEN), Reply::Body("<html>".into()), Reply::Body(too_large)]
    {
        let rig = ReaderRig::with_log(Vec::new()).await;
        let shipper = StandIn::start(move |_| reply.clone()).await;
        let pod = shipper_pod(Some(shipper.address), json!({}));
        for (second, expected_requests) in [(300, 1), (599, 1), (600, 2)] {
            rig.log.lock().unwrap().lines.push(state_line(second, "log"));
            assert_eq!(rig.read_at(second, &pod).await, "log");
            assert_eq!(shipper.request_count(), expected_requests, "at second {second}");
        }
    }
}

#[tokio::test]
async fn the_log_serves_where_the_port_is_closed_or_there_is_none() {
    // The port is bound and so stays ours, but nothing listens on it.
    let closed_port = TcpSocket::new_v4().unwrap();
    closed_port.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    for address in [Some(closed_port.local_addr().unwrap()), None] {
        let rig = ReaderRig::with_log(vec![state_line(0, "log")]).await;
        assert_eq!(rig.read_at(5, &shipper_pod(address, json!({}))).await, "log");
    }
}

#[tokio::test]
async fn the_last_report_is_found_behind_any_amount_of_other_output() {
    let mut lines = vec![state_line(0, "older"), state_line(1, "last")];
    lines.extend((0..10_000).map(|number| log_line(2, format!("chatter {number}"))));
    lines.push(log_line(3, r#"{"event":"shipping","holdsWal":"garbage"}"#));
    lines.push(log_line(3, r#"{"event":"warning","reason":"Harmless","message":"m"}"#));
    assert_eq!(ReaderRig::with_log(lines).await.read_at(5, &shipper_pod(None, json!({}))).await, "last");
}

#[tokio::test]
async fn a_rotated_log_is_no_news_until_the_last_report_is_too_old() {
    let pod = shipper_pod(None, json!({}));
    let rig = ReaderRig::with_log(vec![state_line(0, "log")]).await;
    assert_eq!(rig.read_at(30, &pod).await, "log");
    rig.rotate_log();
    assert_eq!(rig.read_at(40, &pod).await, "log");
    assert_eq!(rig.read_at(41, &pod).await, "silent", "its age counts from when it was printed");
}

#[tokio::test]
async fn a_shipper_that_stops_printing_falls_silent_in_time_whatever_its_nodes_clock_says() {
    let pod = shipper_pod(None, json!({}));
    for lead_seconds in [-3600, 0, 3600] {
        let mut rig = ReaderRig::with_log(vec![state_line(lead_seconds, "log")]).await;
        rig.node_clock_lead_seconds = lead_seconds;
        for (second, expected) in [(15, "log"), (40, "log"), (41, "silent")] {
            assert_eq!(rig.read_at(second, &pod).await, expected, "at second {second}, {lead_seconds} s ahead");
        }
    }
}

#[tokio::test]
async fn no_remembered_report_stands_in_for_a_log_that_cannot_be_read() {
    let pod = shipper_pod(None, json!({}));
    let rig = ReaderRig::with_log(vec![state_line(0, "log")]).await;
    assert_eq!(rig.read_at(0, &pod).await, "log");
    let failing = StandIn::start(|_| Reply::Status(StatusCode::INTERNAL_SERVER_ERROR)).await;
    let api = Api::namespaced(failing.client(), "db");
    assert_eq!(in_words(rig.reader.read(&api, &pod, seconds_later(1)).await), "silent");
}

#[tokio::test]
async fn a_report_does_not_outlive_its_container_or_its_pod() {
    let pod = shipper_pod(None, json!({}));
    let restarted = shipper_pod(None, json!({"restartCount": 1}));
    let namesake = patched(json!(pod), json!({"metadata": {"uid": "another"}}));
    // The middle column is the second at which the reader tidies its memory.
    for (read_next, tidied_at, expected) in
        [(&pod, 599, "log"), (&pod, 600, "silent"), (&restarted, 0, "silent"), (&namesake, 0, "silent")]
    {
        let rig = ReaderRig::with_log(vec![state_line(0, "log")]).await;
        assert_eq!(rig.read_at(0, &pod).await, "log");
        rig.rotate_log();
        rig.reader.forget_pods_that_are_gone(seconds_later(tidied_at));
        assert_eq!(rig.read_at(1, read_next).await, expected);
    }
}

#[tokio::test]
async fn a_crashed_shipper_is_judged_by_what_it_said_last_however_long_ago() {
    let error = || ended_with(1, error_event("LoginFailed"));
    let killed = || json!({"terminated": {"exitCode": 137, "message": "plain text"}});
    let backing_off = |last_state: Value| json!({"state": {"running": null, "waiting": {}}, "lastState": last_state});
    let just_ended = json!({"state": {"running": null, "terminated": error()["terminated"]}, "lastState": killed()});
    for (container_patch, lines, expected) in [
        (just_ended, vec![], "LoginFailed"),
        (backing_off(error()), vec![state_line(0, "log")], "LoginFailed"),
        (backing_off(killed()), vec![state_line(0, "log"), log_line(1, error_event("KeyWrong"))], "KeyWrong"),
        (backing_off(killed()), vec![state_line(0, "log")], "log"),
        (backing_off(json!(null)), vec![], "silent"),
    ] {
        let pod = shipper_pod(None, container_patch);
        assert_eq!(ReaderRig::with_log(lines).await.read_at(3600, &pod).await, expected);
    }
}

#[tokio::test]
async fn each_of_many_pods_gets_its_own_report() {
    let api_server = StandIn::start(|request| {
        let pod_name = request.split('/').nth(6).unwrap();
        log_reply(&[state_line(0, pod_name)], request, seconds_later(0))
    })
    .await;
    let named = |number| json!({"metadata": {"name": format!("shipper-{number}"), "uid": format!("uid-{number}")}});
    let pods = (0..20).map(|number| patched(json!(shipper_pod(None, json!({}))), named(number))).collect();
    let shippers = ReportReader::default().read_all(&Api::namespaced(api_server.client(), "db"), pods).await;
    assert_eq!(shippers.len(), 20);
    for shipper in shippers {
        assert_eq!(Some(in_words(shipper.report)), shipper.pod.metadata.name);
    }
}
