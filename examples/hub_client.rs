//! Answers questions through the API of `countersign serve`, from a prompt.
//!
//! ```sh
//! cargo run --example hub_client -- ws://127.0.0.1:8787/rpc ~/.local/state/countersign/serve-token
//! ```

use std::error::Error;
use std::io::{self, Write};

use jsonrpsee::core::client::{ClientT, SubscriptionClientT};
use jsonrpsee::core::params::ObjectParams;
use jsonrpsee::rpc_params;
use jsonrpsee::ws_client::{HeaderMap, WsClientBuilder};
use serde::Deserialize;

/// The members that this client needs. `schemas/hub.openrpc.json` describes them all.
#[derive(Deserialize)]
struct Changes {
    updates: Vec<Update>,
}

#[derive(Deserialize)]
struct Update {
    /// Absent when a question has ended.
    entry: Option<Entry>,
}

#[derive(Deserialize)]
struct Entry {
    id: String,
    digest: String,
    asker: String,
    reasons: Vec<String>,
    blocks: Vec<Block>,
    context: serde_json::Value,
}

#[derive(Deserialize)]
struct Block {
    kind: String,
    text: String,
}

#[derive(Deserialize)]
struct Receipt {
    message: String,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let [_, url, token_file] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: hub_client ws://HOST:PORT/rpc TOKEN_FILE".into());
    };
    let mut headers = HeaderMap::new();
    let token = std::fs::read_to_string(token_file)?;
    headers.insert("authorization", format!("Bearer {}", token.trim()).parse()?);
    let hub = WsClientBuilder::new().set_headers(headers).build(url).await?;

    let mut subscription =
        hub.subscribe::<Changes, _>("approvals.subscribe", rpc_params![], "approvals.unsubscribe").await?;
    while let Some(changes) = subscription.next().await {
        for entry in changes?.updates.into_iter().filter_map(|update| update.entry) {
            let Some(choice) = ask(&entry)? else { return Ok(()) };
            let mut params = ObjectParams::new();
            params.insert("id", &entry.id)?;
            // The digest ties the answer to the call that was shown.
            params.insert("digest", &entry.digest)?;
            params.insert("choice", choice)?;
            // An error here is ordinary: someone else may have answered first.
            let receipt = hub.request::<Receipt, _>("approvals.answer", params).await;
            writeln!(
                io::stdout(),
                "{}",
                receipt.map_or_else(|error| error.to_string(), |done| done.message)
            )?;
        }
    }
    Ok(())
}

/// The choice, or `None` at the end of the input.
fn ask(entry: &Entry) -> io::Result<Option<&'static str>> {
    let mut out = io::stdout();
    let tool = entry.context["approval_context"]["display_tool_name"].as_str().unwrap_or_default();
    writeln!(out, "\n{} wants to use {tool}. {}", entry.asker, entry.reasons.join(" "))?;
    for Block { kind, text } in &entry.blocks {
        text.lines().try_for_each(|line| writeln!(out, "{kind:>10}  {line}"))?;
    }
    write!(out, "Allow it? [y/N] ")?;
    out.flush()?;
    let line = io::stdin().lines().next().transpose()?;
    Ok(line.map(|line| if line.trim() == "y" { "allow_once" } else { "deny" }))
}
