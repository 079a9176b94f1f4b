//! Spawned work that belongs to whoever waits for it.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures::FutureExt;
use snapflight_core::{Error, Result};
use tokio_util::task::AbortOnDropHandle;

/// A spawned piece of work that stops when this handle is dropped. A panic in it becomes an internal error.
pub struct Task<T>(AbortOnDropHandle<Result<T>>);

impl<T: Send + 'static> Task<T> {
    pub fn spawn(work: impl Future<Output = Result<T>> + Send + 'static) -> Self {
        Self(AbortOnDropHandle::new(tokio::spawn(work)))
    }
}

impl<T> Future for Task<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.poll_unpin(context).map(|joined| joined.map_err(Error::internal)?)
    }
}
