//! A question as approvers get it.

use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::view::{self, Block};
use countersign_policy::digest::sha256;
use countersign_policy::secrets::without_secrets;
use countersign_policy::text::{printable, shortened};
use countersign_protocol::gate::{CallDetails, Gate};
use countersign_protocol::vocabulary::{CallId, Case, Choice, PermissionContext, Question};

const DIGEST_BYTES: usize = 12;
const LONGEST_NAME: usize = 200;

/// A question that waits. Every text outside `context` is safe to show as it is.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Entry")]
pub struct InboxEntry {
    pub id: CallId,
    /// The run of the proxy that asks.
    pub run: String,
    /// Stands for all of this entry. An answer that names it can reach no other call.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub digest: String,
    /// The agent or client, and the subagents that the call came through.
    pub asker: String,
    /// With `~` for the home directory.
    pub workspace: Option<String>,
    /// Why it asks, and what else an approver should know.
    pub reasons: Vec<String>,
    /// The whole call, laid out for reading.
    pub blocks: Vec<Block>,
    pub choices: Vec<Choice>,
    /// The rules that `allow_always` would write.
    pub always: Vec<String>,
    /// Whether an answer may replace the call's arguments.
    pub editable: bool,
    /// In a chain, how many proxies nearer the agent ask the same. The outermost one's answer ends all.
    #[serde(default)]
    pub askers_below: u32,
    pub context: PermissionContext,
}

/// What a proxy knows of a question. Laying it out is left to another thread.
#[derive(Debug)]
pub struct Posting {
    pub(crate) question: Arc<Question>,
    case: Arc<Case>,
    /// The session's agent or client.
    agent: String,
    details: CallDetails,
    editable: bool,
}

/// An entry ready for the database.
#[derive(Debug)]
pub struct SerializedEntry {
    pub id: CallId,
    pub digest: String,
    pub likeness: String,
    pub json: String,
}

impl Posting {
    /// `None` if the question has ended already.
    pub fn of(id: CallId, gate: &Gate) -> Option<Self> {
        let (question, (case, agent)) = (gate.question(id)?.clone(), gate.asked_by(id)?);
        Some(Self {
            question,
            case: case.clone(),
            agent: agent.to_owned(),
            details: gate.details(id)?.clone(),
            editable: gate.is_editable(id),
        })
    }

    pub(crate) fn serialize(&self, run: &str) -> SerializedEntry {
        let Self { question, case, agent, details, editable } = self;
        let safe = |text: &str| printable(&shortened(text, LONGEST_NAME)).into_owned();
        let names: Vec<_> = [agent].into_iter().chain(&question.subagents).map(|name| safe(name)).collect();
        let rules = question.proposal.iter().flat_map(|proposal| &proposal.rules);
        let entry = InboxEntry {
            id: question.id,
            run: run.to_owned(),
            digest: String::new(),
            asker: names.join(" > "),
            workspace: case.place.workspace.as_deref().map(|folder| safe(&from_home(folder))),
            reasons: question.reasons(),
            blocks: view::lay_out(&case.call, &details.previews),
            choices: question.choices.clone(),
            always: rules.map(|rule| printable(rule).into_owned()).collect(),
            editable: *editable,
            askers_below: details.askers_below,
            context: question.context.clone(),
        };
        let json = serde_json::to_string(&entry).unwrap_or_default();
        SerializedEntry { id: entry.id, digest: digest(json.as_bytes()), likeness: self.likeness(), json }
    }

    /// A digest of the call that is the same in every proxy of a chain. It is kept after the question has ended,
    /// so secrets are left out of it: otherwise someone could test guesses against it.
    fn likeness(&self) -> String {
        let call = &self.case.call;
        // Each proxy of a chain has its own name for the server.
        let tool = call.tool.rsplit("__").next();
        let json = json!([tool, call.input, call.subject, call.env]).to_string();
        digest(without_secrets(&json).as_bytes())
    }
}

impl InboxEntry {
    /// The digest comes from the text that was read, so the proxy can tell whether that is what it wrote.
    pub fn read(json: &str) -> serde_json::Result<Self> {
        Ok(Self { digest: digest(json.as_bytes()), ..Self::parse(json)? })
    }

    /// An entry as a hub hands it on, with its digest in it.
    pub fn parse(json: &str) -> serde_json::Result<Self> {
        let mut reader = serde_json::Deserializer::from_str(json);
        // The arguments were within `limits.nesting`, and lie a few levels down here.
        reader.disable_recursion_limit();
        Self::deserialize(&mut reader)
    }

    pub fn tool(&self) -> &str {
        &self.context.approval_context.display_tool_name
    }

    pub fn risk(&self) -> String {
        format!("{:?}", self.context.approval_context.risk_label).to_lowercase()
    }

    pub fn summary(&self) -> &str {
        &self.context.approval_context.display_arguments_summary
    }

    /// Who asks and why, and what "always" would write, each under a label.
    pub fn facts(&self) -> Vec<(&'static str, String)> {
        let session = crate::journal::session_label(
            &self.run,
            &shortened(&self.context.session.session_id, LONGEST_NAME),
        );
        let place = self.workspace.as_ref().map(|folder| format!(", in {folder}")).unwrap_or_default();
        let mut facts = vec![("From", format!("{}, session {}{place}", self.asker, printable(&session)))];
        for (label, texts) in [("Why", &self.reasons), ("Always", &self.always)] {
            facts.extend([label].into_iter().chain(std::iter::repeat("")).zip(texts.iter().cloned()));
        }
        facts
    }

    /// The time until it expires, as `4:07` or `2:04:07`.
    pub fn time_left(&self, now: Timestamp) -> String {
        let seconds = self.context.decision_required_by.duration_since(now).as_secs().max(0);
        match (seconds / 3600, seconds / 60 % 60, seconds % 60) {
            (0, minutes, seconds) => format!("{minutes}:{seconds:02}"),
            (hours, minutes, seconds) => format!("{hours}:{minutes:02}:{seconds:02}"),
        }
    }
}

/// `folder` with `~` for the user's home.
fn from_home(folder: &Path) -> String {
    let home = std::env::home_dir().filter(|home| home.parent().is_some());
    let below = home.and_then(|home| folder.strip_prefix(home).ok());
    below.map_or_else(|| folder.display().to_string(), |below| format!("~/{}", below.display()))
}

fn digest(bytes: &[u8]) -> String {
    hex::encode(&sha256(bytes)[..DIGEST_BYTES])
}
