//! Runs the commands that wait on sockets.

use std::process::ExitCode;

use futures::future::select_all;
use miette::{IntoDiagnostic, WrapErr};
use tokio::signal::unix::{SignalKind, signal};

pub(super) fn to_its_end<T>(work: impl Future<Output = miette::Result<T>>) -> miette::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.into_diagnostic().wrap_err("cannot start the event loop")?.block_on(work)
}

/// Runs `work` until it ends or a signal comes. Either way it is dropped, and so tidies up.
pub(super) fn until_stopped(
    work: impl Future<Output = miette::Result<ExitCode>>,
) -> miette::Result<ExitCode> {
    to_its_end(async {
        let mut signals = Vec::new();
        for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()] {
            let mut signal = signal(kind).into_diagnostic().wrap_err("cannot listen for signals")?;
            signals.push(Box::pin(async move { signal.recv().await }));
        }
        tokio::select! {
            ended = work => ended,
            _ = select_all(signals) => Ok(ExitCode::SUCCESS),
        }
    })
}
