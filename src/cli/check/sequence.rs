//! Calls that follow one another, so that `over` and `after` see the earlier ones.

use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::checker::Checker;
use countersign_policy::action::{Actor, Call, History, MemoryHistory};
use countersign_policy::policy::{CONNECTION, Judgement, Verdict, connection_call, parse_duration};
use countersign_policy::text::shortened;

/// One line of a batch or a test file.
#[derive(Clone, Default, Deserialize)]
pub(super) struct Request {
    pub(super) tool: String,
    #[serde(default)]
    input: Map<String, Value>,
    user: Option<String>,
    #[serde(default)]
    session: Value,
    /// If it is asked about, a person lets it run.
    #[serde(default)]
    approved: bool,
    /// The time that passes before it.
    #[serde(default, deserialize_with = "duration")]
    wait: Duration,
}

impl Request {
    /// The call alone, of a line whose `user`, `approved` or `wait` means something else to the program that wrote it.
    pub(super) fn bare(line: &[u8]) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Bare {
            tool: String,
            #[serde(default)]
            input: Map<String, Value>,
        }
        serde_json::from_slice(line).map(|Bare { tool, input }| Self { tool, input, ..Self::default() })
    }
}

fn duration<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    parse_duration(&String::deserialize(input)?).map_err(serde::de::Error::custom)
}

/// It starts with no earlier calls, and leaves nothing in the state folder.
pub(super) struct Sequence {
    history: MemoryHistory,
    /// The caller of a line that names none.
    user: Option<String>,
    calls: usize,
}

impl Sequence {
    pub(super) fn new(user: Option<String>) -> Self {
        Self { history: MemoryHistory::default(), user, calls: 0 }
    }

    pub(super) fn judge(&mut self, checker: &mut Checker, request: Request) -> Judgement {
        let Request { tool, input, user, session, approved, wait } = request;
        let destination = input.get("destination").and_then(Value::as_str).filter(|_| tool == CONNECTION);
        let call = destination.map(connection_call).unwrap_or_else(|| Call::new(tool, input));
        let user = user.or_else(|| self.user.clone());
        // Two callers never share a session.
        let actor =
            Actor { session: serde_json::json!([user, session]).to_string(), user, ..Actor::default() };
        self.history.now.update(|now| now.checked_add(wait).unwrap_or(Timestamp::MAX));
        self.calls += 1;
        let (call, judgement) = checker.judge(call, &actor, &self.history);
        let verdict = judgement.decision.verdict;
        if verdict == Verdict::Allow || verdict == Verdict::Ask && approved {
            self.history.note(
                &actor,
                &judgement.trace,
                &format!("{} (call {})", shortened(&call.tool, 120), self.calls),
            );
        }
        judgement
    }
}
