//! `countersign approvals`.

use std::io::{IsTerminal, Write};
use std::process::ExitCode;
use std::sync::Arc;

use jiff::Timestamp;
use miette::IntoDiagnostic;
use serde_json::{Map, Value};

use super::event_loop::{to_its_end, until_stopped};
use super::hub::ApproverOptions;
use super::output::{finish, print};
use countersign_policy::text::printable_json;
use countersign_protocol::vocabulary::{Answer, CallId, Choice};
use countersign_store::config::Home;
use countersign_store::inbox::{self, InboxEntry, LocalStore, QuestionFeed, QuestionStore, QuestionUpdate};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    hub: ApproverOptions,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Show the calls that wait for an answer, from all running proxies
    List {
        /// Print one PermissionContext a line
        #[arg(long)]
        json: bool,
    },
    /// Answer calls as they come, with one key each. Proxies wait for an answer while this runs
    Watch {
        /// Print each question as one PermissionContext, in place of the screen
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
    /// Sign in to a hub with its OpenID provider, by confirming a code in any browser
    Login,
    /// Forget the sign-in to a hub
    Logout,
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
    /// All edits in the project, while the session lasts
    Edits,
    /// All edits in the project, from now on
    EditsAlways,
}

pub(super) fn run(args: Args) -> miette::Result<ExitCode> {
    match args.command {
        command @ Command::Watch { .. } => until_stopped(execute(command, args.hub)),
        command => to_its_end(execute(command, args.hub)),
    }
}

async fn open(hub: &ApproverOptions, stays: bool) -> miette::Result<Box<dyn QuestionStore>> {
    if let Some(remote) = hub.connect().await? {
        return Ok(Box::new(remote));
    }
    let store = LocalStore::new(&Home::locate()?);
    if stays {
        store.attach().await?;
    }
    Ok(Box::new(store))
}

async fn execute(command: Command, hub: ApproverOptions) -> miette::Result<ExitCode> {
    let (call, answer) = match command {
        Command::Login => return print(&hub.log_in().await?, ExitCode::SUCCESS),
        Command::Logout => return print(&hub.log_out()?, ExitCode::SUCCESS),
        Command::List { json } => {
            return print(&list(&inbox::pending(&*open(&hub, false).await?).await?, json), ExitCode::SUCCESS);
        }
        Command::Watch { json } => {
            let store = open(&hub, true).await?;
            if json || !std::io::stdout().is_terminal() {
                return stream(&*store, json).await;
            }
            super::screen::show(&*store, approver("watch")).await?;
            return Ok(ExitCode::SUCCESS);
        }
        Command::Allow { call, scope, arguments } => {
            let choice = match scope {
                Scope::Once => Choice::AllowOnce,
                Scope::Session => Choice::AllowSession,
                Scope::Always => Choice::AllowAlways,
                Scope::Edits => Choice::AllowEditsSession,
                Scope::EditsAlways => Choice::AllowEditsAlways,
            };
            (call, Answer { arguments, ..Answer::new(choice, approver("cli")) })
        }
        Command::Deny { call, reason } => {
            (call, Answer { reason, ..Answer::new(Choice::Deny, approver("cli")) })
        }
    };
    let choice = answer.choice;
    let entry = inbox::answer(&*open(&hub, false).await?, call.id, call.digest.as_deref(), answer).await?;
    print(&(inbox::receipt(&entry, choice) + "\n"), ExitCode::SUCCESS)
}

/// The name in the journal. Nothing verifies it.
fn approver(route: &str) -> String {
    std::env::var("USER").map_or_else(|_| route.to_owned(), |user| format!("{route}:{user}"))
}

fn list(entries: &[Arc<InboxEntry>], json: bool) -> String {
    match entries {
        [] if !json => "No call is waiting.\n".to_owned(),
        _ => entries.iter().map(|entry| describe(entry, json)).collect(),
    }
}

/// Prints each question as it comes.
async fn stream(store: &dyn QuestionStore, json: bool) -> miette::Result<ExitCode> {
    let (mut feed, mut changes) = (QuestionFeed::default(), store.changes());
    loop {
        for update in feed.read(store).await? {
            if let QuestionUpdate::Asked { entry } = update
                && let Err(error) = std::io::stdout().write_all(describe(&entry, json).as_bytes())
            {
                return finish(Err(error), ExitCode::SUCCESS);
            }
        }
        changes.changed().await.into_diagnostic()?;
    }
}

fn describe(entry: &InboxEntry, json: bool) -> String {
    if json {
        return printable_json(&serde_json::json!(entry.context)) + "\n";
    }
    let risk = entry.risk();
    let mut text =
        format!("{}  {}  {risk} risk, {} left\n", entry.id, entry.tool(), entry.time_left(Timestamp::now()));
    for block in &entry.blocks {
        text.extend(block.text.split('\n').flat_map(|line| ["  ", block.kind.gutter(), line, "\n"]));
    }
    for (label, fact) in entry.facts().into_iter().chain([("Digest", entry.digest.clone())]) {
        text += &format!("  {label:<7} {fact}\n");
    }
    text + "\n"
}
