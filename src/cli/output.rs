//! How commands end their output, and how they show a policy's warnings.

use std::io::{self, Write};
use std::process::ExitCode;

use crate::config::Finding;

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

/// Tells stderr of the first few `warnings`. An imported file can have hundreds.
pub(super) fn warn_briefly(warnings: &[Finding]) {
    const MOST: usize = 5;
    let mut lines: String =
        warnings.iter().take(MOST).map(|warning| format!("warning: {warning}\n")).collect();
    if warnings.len() > MOST {
        lines += &format!("warning: {} more; `countersign lint` shows them all\n", warnings.len() - MOST);
    }
    // With stderr closed there is nobody left to tell.
    let _ = io::stderr().write_all(lines.as_bytes());
}
