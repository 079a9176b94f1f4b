//! The threads that decode and index: one for each core, and always the same ones.
//!
//! The allocator keeps free pages for each thread. Work that went to whichever thread was idle would leave such pages
//! on all of them, outside the memory budget.

use std::sync::Arc;

use snapflight_core::{Error, Result};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::Semaphore;

use crate::Task;

/// Room for decoders that recurse as deep as their input nests.
const STACK_BYTES: usize = 64 << 20;

/// A runtime apart from that of the I/O threads.
pub struct Threads {
    runtime: Option<Runtime>,
    handle: Handle,
}

impl Threads {
    /// For async work that computes much between its waits.
    pub fn new(name: &str, count: usize) -> Result<Self> {
        Self::of(
            Builder::new_multi_thread().worker_threads(count).max_blocking_threads(8).enable_all().thread_name(name),
        )
    }

    fn of(builder: &mut Builder) -> Result<Self> {
        let runtime = builder.thread_stack_size(STACK_BYTES).build().map_err(Error::internal)?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }

    pub fn spawn<T: Send + 'static>(&self, work: impl Future<Output = Result<T>> + Send + 'static) -> Task<T> {
        let _within = self.handle.enter();
        Task::spawn(work)
    }
}

impl Drop for Threads {
    /// A runtime that is merely dropped blocks, which async code must not.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

pub struct ComputePool {
    /// Only its pool of blocking threads is used.
    threads: Threads,
    /// Work waits here and not in the pool, so that it is dropped with its request.
    free: Arc<Semaphore>,
}

impl ComputePool {
    pub fn new(count: usize) -> Result<Self> {
        let threads = Threads::of(Builder::new_current_thread().max_blocking_threads(count).thread_name("compute"))?;
        Ok(Self { threads, free: Arc::new(Semaphore::new(count)) })
    }

    pub async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
        let core = Arc::clone(&self.free).acquire_owned().await.map_err(Error::internal)?;
        let task = self.threads.handle.spawn_blocking(move || {
            let _core = core;
            work()
        });
        task.await.map_err(Error::internal)?
    }
}
