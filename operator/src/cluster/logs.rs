//! Reading the events that a sidecar prints to its log, one JSON object a line.
//!
//! A log is chosen by time and never by a count of lines, so other output cannot push an event out of sight. It is
//! streamed, and only one line of bounded length is held at a time.

use std::pin::pin;
use std::time::Duration;

use futures::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Pod;
use kube::api::LogParams;
use kube::{Api, ResourceExt};
use tiptoe_api::event::Event;

use super::pods::MAIN_CONTAINER;

/// A kubelet that does not answer must not hold up a reconciler for longer.
const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// The longest event is a shipper's state, and this is room for thousands of recovery windows in it.
pub const MAX_EVENT_BYTES: usize = 1 << 20;

/// How much of a log to read.
#[derive(Clone, Copy, Debug)]
pub enum LogRange {
    /// All that the kubelet has, which begins at the last rotation.
    Whole,
    /// What was printed within this time. The kubelet measures it, so the clocks need not agree.
    Last(SignedDuration),
}

pub struct LoggedEvent {
    /// By the node's clock.
    pub printed_at: Timestamp,
    pub event: Event,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogRead {
    Complete,
    /// The read failed or timed out, so later events may be missing.
    CutShort,
}

/// Hands each event in the log of the pod's main container to `visit`, oldest first. Other lines are skipped.
pub async fn read_events(pods: &Api<Pod>, pod: &Pod, range: LogRange, visit: impl FnMut(LoggedEvent)) -> LogRead {
    let pod_name = pod.name_any();
    let since_seconds = match range {
        LogRange::Whole => None,
        LogRange::Last(duration) => Some(duration.as_secs()),
    };
    let parameters =
        LogParams { container: Some(MAIN_CONTAINER.into()), since_seconds, timestamps: true, ..LogParams::default() };
    let read = async {
        let log = pods.log_stream(&pod_name, &parameters).await?;
        visit_events(log, visit).await?;
        anyhow::Ok(())
    };
    match tokio::time::timeout(READ_TIMEOUT, read).await {
        Ok(Ok(())) => LogRead::Complete,
        Ok(Err(_)) | Err(_) => {
            tracing::debug!(pod = pod_name, "cannot read the log");
            LogRead::CutShort
        }
    }
}

async fn visit_events(log: impl AsyncBufRead, mut visit: impl FnMut(LoggedEvent)) -> std::io::Result<()> {
    let mut log = pin!(log);
    let mut chunk = Vec::new();
    // A line that is too long arrives in several chunks, and none of them may pass for a line of its own.
    let mut is_at_line_start = true;
    loop {
        chunk.clear();
        let mut limited = log.as_mut().take(MAX_EVENT_BYTES as u64);
        if limited.read_until(b'\n', &mut chunk).await? == 0 {
            return Ok(());
        }
        if is_at_line_start && let Some(event) = parse_line(&chunk) {
            visit(event);
        }
        is_at_line_start = chunk.ends_with(b"\n");
    }
}

/// The kubelet puts the time and a space before what the container printed.
fn parse_line(line: &[u8]) -> Option<LoggedEvent> {
    let (time, printed) = str::from_utf8(line).ok()?.split_once(' ')?;
    let event = serde_json::from_str(printed).ok()?;
    Some(LoggedEvent { printed_at: time.parse().ok()?, event })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn warning_line(reason: &str) -> Vec<u8> {
        let event = serde_json::json!({"event": "warning", "reason": reason, "message": "m"});
        format!("2026-03-01T12:00:00.123456789Z {event}\n").into_bytes()
    }

    #[tokio::test]
    async fn only_whole_events_are_taken_from_a_log_with_garbage_in_it() {
        let log = [
            warning_line("First"),
            b"2026-03-01T12:00:01Z plain text\n\n\xff\xfe\n".to_vec(),
            b"2026-03-01T12:00:01Z {\"event\":\"novel\"}\n".to_vec(),
            vec![b'x'; 2 * MAX_EVENT_BYTES],
            warning_line("EndOfALongLine"),
            warning_line("Last"),
            warning_line("Torn")[..50].to_vec(),
        ];
        let mut reasons = Vec::new();
        let collect_reason = |logged: LoggedEvent| match logged.event {
            Event::Warning(warning) => reasons.push(warning.reason),
            other => panic!("{other:?} is not in the log"),
        };
        visit_events(log.concat().as_slice(), collect_reason).await.unwrap();
        assert_eq!(reasons, ["First", "Last"]);
    }
}
