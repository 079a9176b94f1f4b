//! The threads that decode and index: one for each core, and always the same ones.
//!
//! The allocator keeps free pages for each thread. Work that went to whichever thread was idle would leave such pages
//! on all of them, outside the memory budget.

use std::sync::Arc;

use snapflight_core::{Error, Result};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::Semaphore;

/// Room for decoders that recurse as deep as their input nests.
const STACK_BYTES: usize = 64 << 20;

pub struct Cores {
    /// Only its pool of blocking threads is used.
    runtime: Option<Runtime>,
    handle: Handle,
    /// Work waits here and not in the pool, so that it is dropped with its request.
    free: Arc<Semaphore>,
}

impl Cores {
    pub fn new(count: usize) -> Result<Self> {
        let mut builder = Builder::new_current_thread();
        builder.max_blocking_threads(count).thread_stack_size(STACK_BYTES).thread_name("compute");
        let runtime = builder.build().map_err(Error::internal)?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime), free: Arc::new(Semaphore::new(count)) })
    }

    pub async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
        let core = Arc::clone(&self.free).acquire_owned().await.map_err(Error::internal)?;
        let task = self.handle.spawn_blocking(move || {
            let _core = core;
            work()
        });
        task.await.map_err(Error::internal)?
    }
}

impl Drop for Cores {
    /// A runtime that is merely dropped blocks, which async code must not.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
