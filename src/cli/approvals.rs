//! `countersign approvals`.

use std::fmt::Write;
use std::process::ExitCode;
use std::sync::Arc;

use jiff::Timestamp;
use miette::{IntoDiagnostic, WrapErr};
use serde_json::{Map, Value};

use super::output::print;
use crate::config::Home;
use crate::gate::{Answer, CallId, Choice};
use crate::inbox::{self, Entry, LocalStore};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Show the calls that wait for an answer, from all running proxies
    List {
        /// Print one PermissionContext a line
        #[arg(long)]
        json: bool,
    },
    /// Let a waiting call run
    Allow {
        #[command(flatten)]
        call: Meant,
        /// What the answer covers
        #[arg(long, value_enum, default_value_t)]
        scope: Scope,
        /// Run an MCP call once with this JSON object as its arguments, if the policy does not deny that
        #[arg(long, value_name = "JSON", value_parser = inbox::read_arguments)]
        arguments: Option<Map<String, Value>>,
    },
    /// Refuse a waiting call
    Deny {
        #[command(flatten)]
        call: Meant,
        /// Tell the model why, or what to do instead
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
}

#[derive(Debug, clap::Args)]
struct Meant {
    /// As shown by `approvals list`
    id: CallId,
    /// Answer only if this is still the digest that `approvals list` shows
    #[arg(long)]
    digest: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, clap::ValueEnum)]
enum Scope {
    /// This call
    #[default]
    Once,
    /// The very same call, while the session lasts
    Session,
    /// Whatever matches the rule that the question shows
    Always,
}

pub(super) fn run(args: Args) -> miette::Result<ExitCode> {
    let store = LocalStore::new(&Home::locate()?);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.into_diagnostic().wrap_err("cannot start the event loop")?;
    print(&runtime.block_on(execute(args.command, store))?, ExitCode::SUCCESS)
}

async fn execute(command: Command, store: LocalStore) -> miette::Result<String> {
    let (call, answer) = match command {
        Command::List { json } => return Ok(list(&inbox::pending(&store).await?, json)),
        Command::Allow { call, scope, arguments } => {
            let choice = match scope {
                Scope::Once => Choice::AllowOnce,
                Scope::Session => Choice::AllowSession,
                Scope::Always => Choice::AllowAlways,
            };
            (call, Answer { arguments, ..Answer::new(choice, approver("cli")) })
        }
        Command::Deny { call, reason } => {
            (call, Answer { reason, ..Answer::new(Choice::Deny, approver("cli")) })
        }
    };
    let choice = answer.choice;
    let entry = inbox::answer(&store, call.id, call.digest.as_deref(), answer).await?;
    Ok(inbox::receipt(&entry, choice) + "\n")
}

/// The name in the journal. Nothing verifies it.
fn approver(route: &str) -> String {
    std::env::var("USER").map_or_else(|_| route.to_owned(), |user| format!("{route}:{user}"))
}

fn list(entries: &[Arc<Entry>], json: bool) -> String {
    match entries {
        _ if json => entries.iter().map(|entry| json_line(&serde_json::json!(entry.context))).collect(),
        [] => "No call is waiting.\n".to_owned(),
        _ => entries.iter().map(|entry| describe(entry)).collect::<Vec<_>>().join("\n"),
    }
}

/// JSON leaves direction overrides and the C1 controls as they are, and this may be read on a terminal.
fn json_line(value: &Value) -> String {
    let mut line = String::new();
    for character in value.to_string().chars() {
        if crate::text::is_deceptive(character) {
            line.extend(character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        } else {
            line.push(character);
        }
    }
    line + "\n"
}

fn describe(entry: &Entry) -> String {
    let risk = entry.risk();
    let mut text =
        format!("{}  {}  {risk} risk, {} left\n", entry.id, entry.tool(), entry.time_left(Timestamp::now()));
    for block in &entry.blocks {
        text.extend(block.text.split('\n').flat_map(|line| ["  ", block.kind.gutter(), line, "\n"]));
    }
    for (label, fact) in entry.facts().into_iter().chain([("Digest", entry.digest.clone())]) {
        let _ = writeln!(text, "  {label:<7} {fact}");
    }
    text
}
