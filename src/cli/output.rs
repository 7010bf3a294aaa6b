//! How commands end their output, and how they show a policy's warnings.

use std::io::{self, Write};
use std::process::ExitCode;

use countersign_store::config::{Finding, briefly};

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

/// Tells stderr of each of `warnings`.
pub(super) fn warn(warnings: &[Finding]) {
    // With stderr closed there is nobody left to tell.
    let _ = warnings.iter().try_for_each(|warning| writeln!(io::stderr(), "warning: {warning}"));
}

/// A unified diff that is safe to show.
pub(super) fn difference(before: &str, after: &str) -> String {
    let diff =
        similar::TextDiff::configure().timeout(std::time::Duration::from_secs(1)).diff_lines(before, after);
    let text = diff.unified_diff().missing_newline_hint(false).to_string();
    text.lines()
        .map(|line| format!("{}\n", countersign_policy::text::printable(&line.replace('\t', "    "))))
        .collect()
}

/// An error with its causes and its remedy.
pub(super) fn in_one_line(error: &dyn miette::Diagnostic) -> String {
    let causes = std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string);
    let text = std::iter::once(error.to_string()).chain(causes).collect::<Vec<_>>().join(": ");
    let help = error.help().map(|help| format!(" ({help})")).unwrap_or_default();
    countersign_policy::text::printable(&countersign_policy::secrets::masked(&(text + &help))).into_owned()
}
