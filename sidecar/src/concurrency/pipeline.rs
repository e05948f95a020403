//! Parallel work whose results are consumed in the order that it was submitted.
//!
//! Both queues are bounded, so memory does not grow with the input, and the first failure stops
//! every thread.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::{self, Scope, ScopedJoinHandle};

use crossbeam_channel::{Receiver, Sender, bounded};

use crate::reporting::error::{Failure, Result};

/// How many finished results per worker may wait behind a slow one.
const RESULTS_PER_WORKER: usize = 8;

/// Holds the first failure among threads that work together, so that each of them can stop.
#[derive(Default)]
pub struct Abort(OnceLock<Failure>);

impl Abort {
    /// Returns the value of a success. A failure is recorded instead, unless an earlier one may have caused it.
    pub fn on_failure<T>(&self, result: Result<T>) -> Option<T> {
        match result {
            Ok(value) => Some(value),
            Err(failure) => {
                self.0.set(failure).ok();
                None
            }
        }
    }

    /// Fails if any of the threads has.
    pub fn check(&self) -> Result<()> {
        match self.0.get() {
            Some(failure) => Err(failure.clone()),
            None => Ok(()),
        }
    }
}

/// What one thread of a pipeline does. Each thread has a worker of its own, which may hold buffers.
pub trait Worker {
    type Task: Send;
    type Output: Send;

    fn process(&mut self, task: Self::Task) -> Result<Self::Output>;

    /// Runs once there are no more tasks, unless something failed.
    fn finish(self) -> Result<()>;
}

/// A task, and the channel that its output goes to.
struct Assignment<W: Worker> {
    task: W::Task,
    output: Sender<W::Output>,
}

/// Hands tasks to the workers, waiting while they are all busy.
pub struct Submitter<'a, W: Worker> {
    assignments: Sender<Assignment<W>>,
    /// The consumer takes each task's channel from here, and so sees the outputs in the tasks' order.
    outputs_in_order: Sender<Receiver<W::Output>>,
    abort: &'a Abort,
}

impl<W: Worker> Submitter<'_, W> {
    pub fn submit(&self, task: W::Task) -> Result<()> {
        let (output, awaited_output) = bounded(1);
        // A closed queue means that its reader failed, which `abort` reports.
        if self.outputs_in_order.send(awaited_output).is_ok() {
            self.assignments.send(Assignment { task, output }).ok();
        }
        self.abort.check()
    }
}

/// Starts a scoped thread under a name that shows in `top` and in panics.
pub fn spawn<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    name: &str,
    work: impl FnOnce() -> T + Send + 'scope,
) -> ScopedJoinHandle<'scope, T> {
    thread::Builder::new().name(name.to_owned()).spawn_scoped(scope, work).expect("a thread starts")
}

/// Runs `first` on this thread and `second` on another, so that their requests wait for the store together.
pub fn join<A, B: Send>(first: impl FnOnce() -> A, second: impl FnOnce() -> B + Send) -> (A, B) {
    thread::scope(|scope| {
        let other_thread = spawn(scope, "request", second);
        (first(), other_thread.join().expect("no panic"))
    })
}

/// Applies `work` to every item, on this thread and up to `threads - 1` others. The results keep the items' order.
pub fn map<'a, T: Sync, R: Send>(items: &'a [T], threads: usize, work: impl Fn(&'a T) -> R + Sync) -> Vec<R> {
    let next_position = AtomicUsize::new(0);
    let work_until_none_is_left = || {
        let mut results = Vec::new();
        loop {
            let position = next_position.fetch_add(1, Relaxed);
            let Some(item) = items.get(position) else { return results };
            results.push((position, work(item)));
        }
    };
    let mut results = thread::scope(|scope| {
        let other_threads: Vec<_> =
            (1..threads.min(items.len())).map(|_| spawn(scope, "request", work_until_none_is_left)).collect();
        let mut results = work_until_none_is_left();
        for other_thread in other_threads {
            results.extend(other_thread.join().expect("no panic"));
        }
        results
    });
    results.sort_by_key(|(position, _)| *position);
    results.into_iter().map(|(_, result)| result).collect()
}

/// Works as [`map`] does, but starts no more work after the first failure, which is the one that it returns.
pub fn try_map<'a, T: Sync, R: Send>(
    items: &'a [T],
    threads: usize,
    work: impl Fn(&'a T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let abort = Abort::default();
    let results = map(items, threads, |item| abort.on_failure(abort.check().and_then(|()| work(item))));
    abort.check()?;
    Ok(results.into_iter().flatten().collect())
}

/// Runs each worker on a thread named `name`, `produce` on another, and `consume` on this one.
pub fn run<W: Worker + Send>(
    name: &str,
    abort: &Abort,
    workers: Vec<W>,
    produce: impl FnOnce(&Submitter<W>) -> Result<()> + Send,
    mut consume: impl FnMut(W::Output) -> Result<()>,
) -> Result<()> {
    let (assignments, queue) = bounded(workers.len());
    let (outputs_in_order, awaited_outputs) = bounded(workers.len() * RESULTS_PER_WORKER);
    thread::scope(|scope| {
        for worker in workers {
            let queue = queue.clone();
            spawn(scope, name, move || work_through(queue, worker, abort));
        }
        drop(queue);
        spawn(scope, "planner", move || {
            let submitter = Submitter { assignments, outputs_in_order, abort };
            abort.on_failure(produce(&submitter));
        });
        for awaited_output in awaited_outputs {
            // A channel closes without an output only after a failure.
            let Ok(output) = awaited_output.recv() else { break };
            if abort.on_failure(consume(output)).is_none() {
                break;
            }
        }
    });
    abort.check()
}

fn work_through<W: Worker>(queue: Receiver<Assignment<W>>, mut worker: W, abort: &Abort) {
    for assignment in queue {
        // After a failure the queue is still drained, so that nobody waits for an output.
        if abort.check().is_ok()
            && let Some(output) = abort.on_failure(worker.process(assignment.task))
        {
            assignment.output.send(output).ok();
        }
    }
    if abort.check().is_ok() {
        abort.on_failure(worker.finish());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reporting::error::damaged;

    struct Echo {
        fails_at: u32,
    }

    impl Worker for Echo {
        type Task = u32;
        type Output = u32;

        fn process(&mut self, task: u32) -> Result<u32> {
            for _ in 0..task % 7 {
                thread::yield_now();
            }
            if task == self.fails_at { Err(damaged(task)) } else { Ok(task) }
        }

        fn finish(self) -> Result<()> {
            Ok(())
        }
    }

    fn echo(tasks: u32, fails_at: u32, consume: impl FnMut(u32) -> Result<()>) -> Result<()> {
        let workers = (0..5).map(|_| Echo { fails_at }).collect();
        run("echo", &Abort::default(), workers, |queue| (0..tasks).try_for_each(|task| queue.submit(task)), consume)
    }

    #[test]
    fn results_come_in_submission_order() {
        let mut seen = Vec::new();
        let record = |output| {
            seen.push(output);
            Ok(())
        };
        echo(2000, u32::MAX, record).unwrap();
        assert_eq!(seen, (0..2000).collect::<Vec<_>>());
    }

    #[test]
    fn a_failure_on_either_side_stops_an_endless_producer() {
        assert_eq!(echo(u32::MAX, 300, |_| Ok(())), Err(damaged(300)));
        assert_eq!(echo(u32::MAX, u32::MAX, |output| Err(damaged(output))), Err(damaged(0)));
    }
}
