//! The signals that stop the server.

use futures::future::BoxFuture;

/// Ends at SIGINT or SIGTERM. Both are caught from this call on, even before the future is polled.
#[cfg(unix)]
pub fn stop_signal() -> std::io::Result<BoxFuture<'static, ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(Box::pin(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }))
}

/// Ends at Ctrl-C.
#[cfg(not(unix))]
pub fn stop_signal() -> std::io::Result<BoxFuture<'static, ()>> {
    Ok(Box::pin(async { tokio::signal::ctrl_c().await.unwrap_or_default() }))
}
