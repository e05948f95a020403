//! All that a command prints: JSON lines, or text with a progress bar on a terminal.

use std::io::Write;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use serde::Serialize;
use tiptoe_api::event::{Event, Progress, Stage, Warning};
use tiptoe_api::plan::Plan;
use tiptoe_api::size;

use crate::reporting::error::Failure;
use crate::reporting::observer::Observer;

const JSON_INTERVAL: Duration = Duration::from_secs(1);
const BAR_INTERVAL: Duration = Duration::from_millis(200);
/// Kubernetes keeps only 4 KiB of a termination message.
const MAX_RESULT_TEXT_BYTES: usize = 1500;

#[derive(Clone)]
pub struct Report(Arc<Shared>);

struct Shared {
    json: bool,
    result_file: Option<PathBuf>,
    bar: ProgressBar,
    done_bytes: AtomicU64,
    total_bytes: AtomicU64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    stage: Option<Stage>,
    copying_since: Option<Instant>,
    /// No progress may follow the result.
    ended: bool,
    secured: Option<Secured>,
}

/// The result of a backup that is stored, and so stands whatever happens to the prune after it.
pub struct Secured {
    pub event: Event,
    pub text: String,
    pub exit_code: u8,
}

impl Report {
    pub fn new(json: bool, result_file: Option<PathBuf>) -> Self {
        let (done_bytes, total_bytes) = Default::default();
        Self(Arc::new(Shared {
            json,
            result_file,
            bar: ProgressBar::hidden(),
            done_bytes,
            total_bytes,
            state: Mutex::default(),
        }))
    }

    pub fn is_json(&self) -> bool {
        self.0.json
    }

    /// A closed pipe is no reason to abandon a backup, so errors are ignored.
    pub fn text(&self, text: impl std::fmt::Display) {
        writeln!(std::io::stdout(), "{text}").ok();
    }

    pub fn json(&self, value: &impl Serialize) {
        self.text(serde_json::to_string(value).expect("events are plain data"));
    }

    /// One line for people, or one for programs.
    pub fn either(&self, text: impl std::fmt::Display, value: &impl Serialize) {
        self.0.bar.suspend(|| if self.is_json() { self.json(value) } else { self.text(text) });
    }

    /// No progress is shown after this.
    pub fn end_progress(&self) {
        self.state().stage = None;
        self.0.bar.finish_and_clear();
    }

    pub fn note(&self, text: impl std::fmt::Display) {
        self.0.bar.suspend(|| writeln!(std::io::stderr(), "{text}").ok());
    }

    pub fn result(&self, event: &Event, text: &str) {
        self.end(event);
        if !self.is_json() {
            self.text(text);
        }
    }

    /// Writes the result file at once, since the process may yet be killed.
    pub fn secure(&self, secured: Secured) {
        self.write_result_file(&secured.event);
        self.state().secured = Some(secured);
    }

    /// For a process that must end early. If a result is secured, this prints it and returns its exit code.
    pub fn fall_back_on_secured(&self, cause: &str) -> Option<u8> {
        let Secured { event, text, exit_code } = self.state().secured.take()?;
        self.warn(Warning::new("PruneFailed", format!("the backup is stored, but its prune did not finish: {cause}")));
        self.result(&event, &text);
        Some(exit_code)
    }

    /// Returns the exit code.
    pub fn fail(&self, failure: &Failure) -> u8 {
        if let Some(exit_code) = self.fall_back_on_secured(&failure.message) {
            return exit_code;
        }
        let clip = |text: &str| text[..text.floor_char_boundary(MAX_RESULT_TEXT_BYTES)].replace(char::is_control, " ");
        self.end(&Event::Error(Failure::new(failure.reason, clip(&failure.message), clip(&failure.hint))));
        self.note(format_args!("error: {}\nhint: {}", failure.message, failure.hint));
        failure.reason.exit_code()
    }

    fn end(&self, event: &Event) {
        if std::mem::replace(&mut self.state().ended, true) {
            return;
        }
        self.0.bar.finish_and_clear();
        self.write_result_file(event);
        if self.is_json() {
            self.json(event);
        }
    }

    fn write_result_file(&self, event: &Event) {
        if let Some(file) = &self.0.result_file
            && let Err(error) = std::fs::write(file, serde_json::to_vec(event).expect("events are plain data"))
        {
            self.note(format_args!("warning: cannot write {}: {error}", file.display()));
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().expect("no panic holds this lock")
    }

    /// Returns whether the work is still going on.
    fn show_progress(&self) -> bool {
        let state = self.state();
        let Some(stage) = state.stage.filter(|_| !state.ended) else { return false };
        let done_bytes = self.0.done_bytes.load(Relaxed);
        let total_bytes = self.0.total_bytes.load(Relaxed).max(done_bytes);
        if self.is_json() {
            let seconds = state.copying_since.map_or(f64::INFINITY, |since| since.elapsed().as_secs_f64());
            let bytes_per_second = (done_bytes as f64 / seconds.max(0.001)) as u64;
            self.json(&Event::Progress(Progress { stage, done_bytes, total_bytes, bytes_per_second }));
        } else {
            self.0.bar.set_length(total_bytes);
            self.0.bar.set_position(done_bytes);
        }
        true
    }
}

impl Observer for Report {
    fn plan(&self, plan: &Plan) {
        if self.is_json() {
            return self.json(&Event::Plan(plan.clone()));
        }
        let (read, memory) = (size::format(plan.read_size_bytes), size::format(plan.memory_bytes));
        self.note(format_args!(
            "plan: {} reads of {read}, readers: {}, memory: up to {memory}",
            plan.io_mode, plan.readers
        ));
        plan.reasons.iter().filter(|reason| reason.starts_with("CPU")).for_each(|reason| self.note(reason));
    }

    fn stage(&self, stage: Stage) {
        let is_first = self.state().stage.replace(stage).is_none();
        match stage {
            Stage::Checkpoint if !self.is_json() => self.note("waiting for a checkpoint"),
            Stage::Copying => {
                self.state().copying_since = Some(Instant::now());
                if !self.is_json() {
                    let template =
                        "{wide_bar} {binary_bytes} of {binary_total_bytes}, {binary_bytes_per_sec}, {eta} left";
                    self.0.bar.set_style(ProgressStyle::with_template(template).expect("a valid template"));
                    self.0.bar.set_draw_target(ProgressDrawTarget::stderr());
                    self.0.bar.reset();
                }
            }
            _ => {}
        }
        self.show_progress();
        if is_first {
            let (report, interval) = (self.clone(), if self.is_json() { JSON_INTERVAL } else { BAR_INTERVAL });
            std::thread::spawn(move || {
                std::thread::sleep(interval);
                while report.show_progress() {
                    std::thread::sleep(interval);
                }
            });
        }
    }

    fn total(&self, bytes: u64) {
        self.0.total_bytes.store(bytes, Relaxed);
        self.0.done_bytes.store(0, Relaxed);
    }

    fn advance(&self, bytes: u64) {
        self.0.done_bytes.fetch_add(bytes, Relaxed);
    }

    fn warn(&self, warning: Warning) {
        self.note(format_args!("warning: {}", warning.message));
        if self.is_json() {
            self.json(&Event::Warning(warning));
        }
    }
}
