//! The shared async runtime. It drives sockets and signals; all other work is on plain threads.

use std::sync::LazyLock;

use tokio::runtime::{Builder, Runtime};

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    // TLS runs on these threads, at well over 1 GB/s each.
    let cpus = std::thread::available_parallelism().map_or(1, usize::from);
    let workers = cpus.div_ceil(4).max(2);
    let runtime = Builder::new_multi_thread().worker_threads(workers).thread_name("network").enable_all().build();
    runtime.expect("the network threads start")
});

pub fn shared() -> &'static Runtime {
    &RUNTIME
}

pub fn block_on<F: Future>(future: F) -> F::Output {
    RUNTIME.block_on(future)
}

pub fn spawn(future: impl Future<Output = ()> + Send + 'static) {
    RUNTIME.spawn(future);
}
