//! Threads that keep computing away from the I/O threads.

use std::sync::Arc;

use snapflight_core::{Error, Result};
use thread_priority::{ThreadPriority, set_current_thread_priority};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::Semaphore;

use super::task::Task;

/// The stack leaves room for decoders that recurse as deep as their input nests.
const STACK_BYTES: usize = 64 << 20;
const MAX_BLOCKING_THREADS: usize = 8;
/// On a scale from 0 to 99. On Linux it is a niceness of 10, which still gets a tenth of a contested core.
const BULK_PRIORITY: u8 = 22;

/// A tokio runtime apart from that of the I/O threads, for async work that computes much between its waits.
pub struct Threads {
    /// The runtime is `None` only while it is being dropped.
    runtime: Option<Runtime>,
    handle: Handle,
}

impl Threads {
    /// Threads for long work. The operating system runs them after those that answer small reads.
    pub fn for_bulk_work(name: &str, count: usize) -> Result<Self> {
        let mut builder = Builder::new_multi_thread();
        builder.on_thread_start(lower_own_priority);
        Self::start(builder, name, count)
    }

    pub(super) fn for_urgent_work(name: &str, count: usize) -> Result<Self> {
        Self::start(Builder::new_multi_thread(), name, count)
    }

    fn start(mut builder: Builder, name: &str, count: usize) -> Result<Self> {
        builder.worker_threads(count).max_blocking_threads(MAX_BLOCKING_THREADS).enable_all().thread_name(name);
        let runtime = builder.thread_stack_size(STACK_BYTES).build().map_err(Error::internal)?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }

    pub fn spawn<T: Send + 'static>(&self, work: impl Future<Output = Result<T>> + Send + 'static) -> Task<T> {
        let _entered = self.handle.enter();
        Task::spawn(work)
    }
}

fn lower_own_priority() {
    let Ok(priority) = BULK_PRIORITY.try_into() else { return };
    // This fails in a process whose priority is lower already.
    if let Err(error) = set_current_thread_priority(ThreadPriority::Crossplatform(priority)) {
        tracing::debug!("a thread for bulk work keeps its priority: {error}");
    }
}

impl Drop for Threads {
    /// Shuts down without waiting. A runtime that is merely dropped blocks, which async code must not.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

/// The threads that decode and index: a fixed number, and always the same ones.
///
/// The allocator keeps free pages for each thread. Work that went to whichever thread was idle would leave such pages
/// on all of them, outside the memory budget.
pub(super) struct ComputePool {
    /// Each piece of work is a task that never waits, and has its thread to itself.
    threads: Threads,
    /// One permit for each thread. Work waits for a permit and not in the pool's queue, so that it is dropped with its
    /// request.
    idle_threads: Arc<Semaphore>,
}

impl ComputePool {
    pub fn new(threads: Threads) -> Self {
        let idle_threads = Arc::new(Semaphore::new(threads.handle.metrics().num_workers()));
        Self { threads, idle_threads }
    }

    /// Runs `work` when a thread is idle. Once it has begun, dropping the future does not stop it.
    pub async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
        let permit = Arc::clone(&self.idle_threads).acquire_owned().await.map_err(Error::internal)?;
        let task = self.threads.handle.spawn(async move {
            let _permit = permit;
            work()
        });
        task.await.map_err(Error::internal)?
    }
}
