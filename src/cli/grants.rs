//! `countersign grants`.

use std::process::ExitCode;

use miette::miette;

use super::event_loop::to_its_end;
use super::output::print;
use crate::transport::warn;
use countersign_policy::text::printable;
use countersign_protocol::vocabulary::{CallId, Lease};
use countersign_store::config::{Grant, Home, list_grants, revoke_grant};
use countersign_store::inbox::{
    ApproverRequest, InboxError, LocalStore, ProxyReply, QuestionStore, RunningProxy, running_proxies,
};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// List the rules that answers of "always" have written, and what running models were granted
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
    print(&to_its_end(execute(args.command, &Home::locate()?))?, ExitCode::SUCCESS)
}

async fn execute(command: Command, home: &Home) -> miette::Result<String> {
    let id = match command {
        Command::List { json } => {
            let leases: Vec<_> =
                leases(&LocalStore::new(home)).await?.into_iter().map(|(_, lease)| lease).collect();
            return Ok(list(&list_grants(home)?, &leases, json));
        }
        Command::Revoke { id } => id,
    };
    let revoked = match id.parse() {
        Ok(call) => revoke_lease(home, call).await?.as_ref().map(describe_lease),
        Err(_) => revoke_grant(home, &id)?.as_ref().map(describe),
    };
    let unknown = || {
        miette!(help = "`countersign grants list` shows the ids", "there is no grant `{}`", printable(&id))
    };
    Ok(format!("Revoked {}\n", revoked.ok_or_else(unknown)?))
}

/// What running models were granted, each with its proxy's run.
async fn leases(store: &LocalStore) -> Result<Vec<(String, Lease)>, InboxError> {
    let mut found = Vec::new();
    for RunningProxy { run, replies, sessions } in running_proxies(store).await? {
        if !replies {
            warn(&format!(
                "the proxy of run {run} does not reply, and may be suspended, so its grants are left out"
            ));
        }
        found.extend(
            sessions.into_iter().flat_map(|session| session.leases).map(|lease| (run.clone(), lease)),
        );
    }
    Ok(found)
}

/// Returns the lease, if there was one with this id.
async fn revoke_lease(home: &Home, id: CallId) -> Result<Option<Lease>, InboxError> {
    let store = LocalStore::new(home);
    let Some((run, lease)) = leases(&store).await?.into_iter().find(|(_, lease)| lease.id == id) else {
        return Ok(None);
    };
    Ok(matches!(store.send(&run, ApproverRequest::Revoke(id)).await?, ProxyReply::Done).then_some(lease))
}

fn list(grants: &[Grant], leases: &[Lease], json: bool) -> String {
    if json {
        let all = grants
            .iter()
            .map(|grant| serde_json::json!(grant))
            .chain(leases.iter().map(|lease| serde_json::json!(lease)));
        return all.map(|grant| format!("{grant}\n")).collect();
    }
    if grants.is_empty() && leases.is_empty() {
        return "No rule has been written by an answer of \"always\".\n".to_owned();
    }
    let lasting = grants.iter().map(|grant| format!("{}  {}\n", grant.id, describe(grant)));
    lasting.chain(leases.iter().map(|lease| format!("{}  {}\n", lease.id, describe_lease(lease)))).collect()
}

fn describe_lease(lease: &Lease) -> String {
    printable(&format!("{}  for this {} in {}", lease.rules.join(", "), lease.scope.name(), lease.session))
        .into_owned()
}

fn describe(grant: &Grant) -> String {
    let place =
        grant.workspace.as_ref().map_or("everywhere".to_owned(), |folder| format!("in {}", folder.display()));
    let since = grant.created.as_ref().map(|time| format!(", since {time}")).unwrap_or_default();
    let user = grant.user.as_ref().map(|name| format!(" for `{name}`")).unwrap_or_default();
    printable(&format!("{}  {place}{user}{since}", grant.rule)).into_owned()
}
