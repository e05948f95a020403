//! Runs programs, and asserts how they ended.
//!
//! A program's three streams are always pipes, and a program that is still running is killed when its handle is
//! dropped, so a failed scenario leaves no process behind.

use std::io::Write;
use std::net::TcpListener;
use std::process::{Child, Command, Output, Stdio};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

/// How a program ended, and what it printed.
#[derive(Debug)]
pub struct Outcome {
    /// The exit code, or `None` if a signal killed the program.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    /// The program and its arguments, for the messages of assertions.
    command: String,
}

impl Outcome {
    fn new(output: &Output, command: String) -> Self {
        Self {
            code: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
            command,
        }
    }

    /// Asserts that the program succeeded. Unlike `Result::ok`, it never discards a failure.
    #[track_caller]
    pub fn ok(self) -> Self {
        assert!(self.code == Some(0), "{} gave {:?}\n{}\n{}", self.command, self.code, self.stdout, self.stderr);
        self
    }

    /// Asserts that the program exited with `code`, and that its standard error says each of `words`.
    #[track_caller]
    pub fn fails(self, code: i32, words: &[&str]) -> Self {
        let says_all = words.iter().all(|word| self.stderr.contains(word));
        assert!(self.code == Some(code) && says_all, "expected exit {code} and {words:?}, got {self:#?}");
        self
    }

    /// Parses every line of standard output as JSON.
    pub fn json_lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).expect(line)).collect()
    }

    /// Returns the last of [`Self::json_lines`], which is where `tiptoe --json` puts its result or its error.
    pub fn last_json(&self) -> Value {
        self.json_lines().pop().expect("a line of output")
    }
}

/// The ways to run a [`Command`]. Each panics if the program cannot be started.
pub trait Run {
    /// Starts the program, and does not wait for it.
    fn start(&mut self) -> Running;

    /// Runs the program to its end, whether or not it succeeds.
    fn outcome(&mut self) -> Outcome {
        self.start().finish()
    }

    /// Runs the program to its end with `input` on its standard input, whether or not it succeeds.
    fn with_input(&mut self, input: &str) -> Outcome {
        let mut running = self.start();
        let stdin = running.child().stdin.as_mut().expect("piped");
        stdin.write_all(input.as_bytes()).expect("the program reads its input");
        running.finish()
    }

    /// Runs the program, asserts that it succeeds, and returns its trimmed standard output.
    #[track_caller]
    fn text(&mut self) -> String {
        self.outcome().ok().stdout.trim().to_owned()
    }
}

impl Run for Command {
    fn start(&mut self) -> Running {
        let arguments: Vec<_> = self.get_args().collect();
        let command = format!("{:?} {arguments:?}", self.get_program());
        self.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        match self.spawn() {
            Ok(child) => Running { child: Some(child), command },
            Err(error) => panic!("cannot run {command}: {error}"),
        }
    }
}

/// A program that has been started. It is killed when this is dropped.
pub struct Running {
    /// Only [`Self::finish`] and `drop` take the child out.
    child: Option<Child>,
    /// The program and its arguments, for messages.
    pub command: String,
}

impl Running {
    /// Gives access to the process's ID and pipes.
    pub fn child(&mut self) -> &mut Child {
        self.child.as_mut().expect("held until finished")
    }

    pub fn is_alive(&mut self) -> bool {
        self.child().try_wait().expect("our own child").is_none()
    }

    pub fn signal(&mut self, signal: Signal) {
        kill_process(Pid::from_child(self.child()), signal).expect("our own child");
    }

    /// Closes the program's standard input, and waits for it to end, with no deadline.
    pub fn finish(mut self) -> Outcome {
        let child = self.child.take().expect("held until finished");
        let output = child.wait_with_output().expect("our own child");
        Outcome::new(&output, std::mem::take(&mut self.command))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let Some(mut child) = self.child.take() else { return };
        if child.kill().is_ok() {
            child.wait().ok();
        }
    }
}

/// Returns a port on loopback on which nothing listens.
///
/// The port lies below the ephemeral range, so that no outgoing connection takes it before its server does. Each
/// process starts at a place of its own in the range, so that test programs seldom race each other for a port.
pub fn free_port() -> u16 {
    const FIRST_PORT: u32 = 20_000;
    const PORT_COUNT: u32 = 12_000;
    const PORTS_PER_PROCESS: u32 = 200;
    static PORTS_TRIED: AtomicU32 = AtomicU32::new(0);

    for _ in 0..PORT_COUNT {
        let position = std::process::id() * PORTS_PER_PROCESS + PORTS_TRIED.fetch_add(1, Relaxed);
        let port = (FIRST_PORT + position % PORT_COUNT) as u16;
        if TcpListener::bind(("127.0.0.1", port)).is_ok() {
            return port;
        }
    }
    panic!("there is no free port");
}
