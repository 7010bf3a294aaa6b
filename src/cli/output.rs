//! How commands end their output, and how they show a policy's warnings.

use std::io::{self, Write};
use std::process::ExitCode;

use crate::config::{Finding, briefly};

/// `status`, unless the output failed. A reader that has left, as `head` does, is no failure.
pub(super) fn finish(written: io::Result<()>, status: ExitCode) -> miette::Result<ExitCode> {
    match written {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            miette::bail!("cannot write the output: {cause}")
        }
        _ => Ok(status),
    }
}

/// Prints `text` and ends with `status`.
pub(super) fn print(text: &str, status: ExitCode) -> miette::Result<ExitCode> {
    finish(io::stdout().lock().write_all(text.as_bytes()), status)
}

pub(super) fn warn_briefly(warnings: &[Finding]) {
    let lines: String = briefly(warnings).map(|warning| format!("warning: {warning}\n")).collect();
    // With stderr closed there is nobody left to tell.
    let _ = io::stderr().write_all(lines.as_bytes());
}
