//! Running programs.

use std::io::Write;
use std::process::{Child, Command, Output, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    command: String,
}

impl Outcome {
    fn new(output: &Output, command: String) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr), command }
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        assert!(self.code == Some(0), "{} gave {:?}\n{}\n{}", self.command, self.code, self.stdout, self.stderr);
        self
    }

    /// Asserts the exit code, and that standard error says each of `words`.
    #[track_caller]
    pub fn fails(self, code: i32, words: &[&str]) -> Self {
        let says_all = words.iter().all(|word| self.stderr.contains(word));
        assert!(self.code == Some(code) && says_all, "expected exit {code} and {words:?}, got {self:#?}");
        self
    }

    pub fn json_lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).expect(line)).collect()
    }

    pub fn last_json(&self) -> Value {
        self.json_lines().pop().expect("a line of output")
    }
}

pub trait Run {
    fn start(&mut self) -> Running;

    fn outcome(&mut self) -> Outcome {
        self.start().finish()
    }

    fn with_input(&mut self, input: &str) -> Outcome {
        let mut running = self.start();
        running
            .child()
            .stdin
            .as_mut()
            .expect("piped")
            .write_all(input.as_bytes())
            .expect("the program reads its input");
        running.finish()
    }

    /// Asserts success, and returns the trimmed output.
    #[track_caller]
    fn text(&mut self) -> String {
        self.outcome().ok().stdout.trim().to_owned()
    }
}

impl Run for Command {
    fn start(&mut self) -> Running {
        let command = format!("{:?} {:?}", self.get_program(), self.get_args().collect::<Vec<_>>());
        let child = self.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        Running { child: Some(child.unwrap_or_else(|error| panic!("cannot run {command}: {error}"))), command }
    }
}

/// Killed when dropped.
pub struct Running {
    child: Option<Child>,
    pub command: String,
}

impl Running {
    pub fn child(&mut self) -> &mut Child {
        self.child.as_mut().expect("held until finished")
    }

    pub fn is_alive(&mut self) -> bool {
        self.child().try_wait().expect("our own child").is_none()
    }

    pub fn signal(&mut self, signal: Signal) {
        kill_process(Pid::from_child(self.child()), signal).expect("our own child");
    }

    pub fn finish(mut self) -> Outcome {
        let output = self.child.take().expect("held until finished").wait_with_output().expect("our own child");
        Outcome::new(&output, std::mem::take(&mut self.command))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            child.kill().and_then(|()| child.wait()).ok();
        }
    }
}

/// Below the ephemeral range, so that no outgoing connection takes it before its server does.
pub fn free_port() -> u16 {
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let candidates =
        std::iter::repeat_with(|| 20_000 + ((std::process::id() * 200 + TAKEN.fetch_add(1, Relaxed)) % 12_000) as u16);
    candidates.take(12_000).find(|port| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok()).expect("a free port")
}
