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

/// The first failure among threads that work together.
#[derive(Default)]
pub struct Abort(OnceLock<Failure>);

impl Abort {
    /// Records a failure unless an earlier one caused it.
    pub fn on_failure<T>(&self, result: Result<T>) -> Option<T> {
        result.map_err(|failure| self.0.set(failure)).ok()
    }

    pub fn check(&self) -> Result<()> {
        self.0.get().cloned().map_or(Ok(()), Err)
    }
}

pub trait Worker {
    type Task: Send;
    type Output: Send;

    fn process(&mut self, task: Self::Task) -> Result<Self::Output>;

    /// Runs once there are no more tasks, unless something failed.
    fn finish(self) -> Result<()>;
}

/// Hands tasks to the workers, waiting while they are all busy.
pub struct Submitter<'a, W: Worker> {
    tasks: Sender<(W::Task, Sender<W::Output>)>,
    order: Sender<Receiver<W::Output>>,
    abort: &'a Abort,
}

impl<W: Worker> Submitter<'_, W> {
    pub fn submit(&self, task: W::Task) -> Result<()> {
        let (reply, result) = bounded(1);
        // A closed queue means that its reader failed, which `abort` reports.
        if self.order.send(result).is_ok() {
            self.tasks.send((task, reply)).ok();
        }
        self.abort.check()
    }
}

pub fn spawn<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    name: &str,
    work: impl FnOnce() -> T + Send + 'scope,
) -> ScopedJoinHandle<'scope, T> {
    thread::Builder::new().name(name.to_owned()).spawn_scoped(scope, work).expect("a thread starts")
}

/// Applies `work` to every item, on up to `threads` threads, and keeps the order.
pub fn map<'a, T: Sync, R: Send>(items: &'a [T], threads: usize, work: impl Fn(&'a T) -> R + Sync) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let claim = || Some(next.fetch_add(1, Relaxed)).filter(|at| *at < items.len());
    let drain = || std::iter::from_fn(claim).map(|at| (at, work(&items[at]))).collect::<Vec<_>>();
    let mut results = thread::scope(|scope| {
        let helpers: Vec<_> = (1..threads.min(items.len())).map(|_| spawn(scope, "request", drain)).collect();
        let own = drain();
        helpers.into_iter().flat_map(|helper| helper.join().expect("no panic")).chain(own).collect::<Vec<_>>()
    });
    results.sort_by_key(|(at, _)| *at);
    results.into_iter().map(|(_, result)| result).collect()
}

/// Runs each worker on a thread named `name`, `produce` on another, and `consume` on this one.
pub fn run<W: Worker + Send>(
    name: &str,
    abort: &Abort,
    workers: Vec<W>,
    produce: impl FnOnce(&Submitter<W>) -> Result<()> + Send,
    mut consume: impl FnMut(W::Output) -> Result<()>,
) -> Result<()> {
    let (tasks, queue) = bounded::<(W::Task, Sender<W::Output>)>(workers.len());
    let (order, results) = bounded(workers.len() * RESULTS_PER_WORKER);
    thread::scope(|scope| {
        for mut worker in workers {
            let queue = queue.clone();
            spawn(scope, name, move || {
                // After a failure the queue is still drained, so that nobody waits on a reply.
                for (task, reply) in queue {
                    if let Some(output) = abort.on_failure(abort.check().and_then(|()| worker.process(task))) {
                        reply.send(output).ok();
                    }
                }
                abort.on_failure(abort.check().and_then(|()| worker.finish()));
            });
        }
        drop(queue);
        spawn(scope, "planner", move || {
            let submitter = Submitter { tasks, order, abort };
            abort.on_failure(produce(&submitter));
        });
        for result in results {
            if result.recv().ok().and_then(|output| abort.on_failure(consume(output))).is_none() {
                break;
            }
        }
    });
    abort.check()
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
            (0..task % 7).for_each(|_| thread::yield_now());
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
