//! What a hub tells those who run it: logs and metrics.

pub(crate) mod metrics;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Writes one JSON object a line to stderr.
pub(crate) fn start_logging(level: LevelFilter) {
    // Libraries log whole requests, which hold tokens and arguments.
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    let lines = tracing_subscriber::fmt::layer().json().flatten_event(true).with_target(false);
    let lines = lines.with_writer(std::io::stderr).log_internal_errors(false);
    let _ = tracing_subscriber::registry().with(lines).with(ours).try_init();
}
