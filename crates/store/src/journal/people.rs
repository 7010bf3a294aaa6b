//! Who is behind a run, a session and an answer, and whether anything proves that.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::row::Row;

/// The last characters of a run's id, which tell its sessions from those of other runs.
const RUN_MARK: usize = 6;
/// A client says its name in one of the first messages.
const LAST_GREETING: u64 = 64;

/// What the system told the proxy. Nothing proves it to a reader.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Origin {
    pub(super) user: Option<String>,
    pub(super) machine: Option<String>,
    /// The program that started the proxy.
    pub(super) client: Option<String>,
}

impl Origin {
    pub(super) fn here() -> Self {
        let parent = std::fs::read_to_string(format!("/proc/{}/comm", std::os::unix::process::parent_id()));
        Self {
            user: whoami::username().ok(),
            machine: whoami::hostname().ok(),
            client: parent.ok().map(|name| name.trim().to_owned()),
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [user, machine] = [&self.user, &self.machine].map(|name| name.as_deref().unwrap_or("unknown"));
        write!(formatter, "{user} on {machine}")
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Trust {
    /// The system or a peer said so.
    Claimed,
    /// By a named token, or by an identity provider.
    Verified,
}

impl Trust {
    pub fn name(self) -> &'static str {
        if self == Self::Claimed { "claimed" } else { "verified" }
    }
}

/// A session's name is unique only within its run.
pub fn session_label(run: &str, session: &str) -> String {
    format!("{session}@{}", &run[run.floor_char_boundary(run.len().saturating_sub(RUN_MARK))..])
}

#[derive(Debug, Default)]
pub(super) struct People {
    pub(super) origin: Origin,
    /// The name of each session's token.
    holders: BTreeMap<String, String>,
    /// The run serves clients over HTTP, who need not be its user.
    listens: bool,
    /// What each session's agent or client calls itself.
    pub(super) agents: BTreeMap<String, String>,
    has_greeting: bool,
}

impl People {
    pub(super) fn new(origin: Option<Origin>) -> Self {
        Self { origin: origin.unwrap_or_default(), ..Self::default() }
    }

    pub(super) fn see(&mut self, row: &Row) {
        let record = || serde_json::from_str::<Value>(&row.json).unwrap_or_default();
        match row.event.as_str() {
            "client.connected" => {
                let record = record();
                self.listens = true;
                self.holders.extend(
                    record["caller"]["holder"]
                        .as_str()
                        .map(|name| (format!("{name}-{}", record["link"]), name.to_owned())),
                );
            }
            "session.started" => {
                self.agents.extend(row.session.clone().zip(record()["agent"].as_str().map(str::to_owned)))
            }
            "frame"
                if !self.has_greeting
                    && !self.listens
                    && row.seq < LAST_GREETING
                    && row.json.contains("clientInfo\"") =>
            {
                let params = record()["message"]["params"].take();
                let name = params["clientInfo"]["name"]
                    .as_str()
                    .or(params["_meta"]["io.modelcontextprotocol/clientInfo"]["name"].as_str());
                self.origin.client = name.map(str::to_owned).or(self.origin.client.take());
                self.has_greeting = true;
            }
            _ => {}
        }
    }

    pub(super) fn user_of(&self, session: Option<&str>) -> Option<(String, Trust)> {
        let holder =
            session.and_then(|session| self.holders.get(session)).map(|name| (name.clone(), Trust::Verified));
        holder.or_else(|| Some((self.origin.user.clone().filter(|_| !self.listens)?, Trust::Claimed)))
    }

    pub(super) fn client_of(&self, session: Option<&str>) -> Option<String> {
        if self.listens { self.agents.get(session?).cloned() } else { self.origin.client.clone() }
    }

    /// The person behind the `by` of an answer, if it was one.
    pub(super) fn approver(&self, by: &str, session: Option<&str>) -> Option<(String, Trust)> {
        match by.split_once(':') {
            None if by == "client" => self.user_of(session),
            None | Some(("hook", _)) => None,
            Some(("oidc" | "web" | "api", name)) => Some((name.to_owned(), Trust::Verified)),
            Some((_, name)) => Some((name.to_owned(), Trust::Claimed)),
        }
    }
}
