//! `countersign grants`.

use std::process::ExitCode;

use miette::miette;

use super::output::print;
use crate::config::{Grant, Home, list_grants, revoke_grant};
use crate::text::printable;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// List the rules that answers of "always" have written
    List {
        /// Print one JSON object for each
        #[arg(long)]
        json: bool,
    },
    /// Remove one, so that its calls are asked about again
    Revoke {
        /// As shown by `grants list`
        id: String,
    },
}

pub(super) fn run(args: Args) -> miette::Result<ExitCode> {
    let home = Home::locate()?;
    let text = match args.command {
        Command::List { json: true } => {
            list_grants(&home)?.iter().map(|grant| format!("{}\n", serde_json::json!(grant))).collect()
        }
        Command::List { json: false } => match list_grants(&home)?.as_slice() {
            [] => "No rule has been written by an answer of \"always\".\n".to_owned(),
            grants => grants.iter().map(|grant| format!("{}  {}\n", grant.id, describe(grant))).collect(),
        },
        Command::Revoke { id } => {
            let unknown = || {
                miette!(
                    help = "`countersign grants list` shows the ids",
                    "there is no grant `{}`",
                    printable(&id)
                )
            };
            format!("Revoked {}\n", describe(&revoke_grant(&home, &id)?.ok_or_else(unknown)?))
        }
    };
    print(&text, ExitCode::SUCCESS)
}

fn describe(grant: &Grant) -> String {
    let place =
        grant.workspace.as_ref().map_or("everywhere".to_owned(), |folder| format!("in {}", folder.display()));
    let since = grant.created.as_ref().map(|time| format!(", since {time}")).unwrap_or_default();
    printable(&format!("{}  {place}{since}", grant.rule)).into_owned()
}
