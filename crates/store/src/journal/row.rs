//! A record in words: what the timeline, the CSV export and the report all show.
//!
//! Events are read by their members' names rather than as types, so one that this version does not know
//! is still shown.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::chain::{FULL, Line, OPENED, SEALED};
use super::reader::Damage;
use super::record::StoredFrame;
use countersign_policy::text::shortened;
use countersign_protocol::wire::read_json;

/// What became of a call.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    clap::ValueEnum,
    serde::Serialize,
    serde::Deserialize,
    schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// Allowed by the policy
    #[value(alias = "allow")]
    Allowed,
    /// Put to a person
    #[value(alias = "ask")]
    Asked,
    /// Allowed by an approver
    Approved,
    /// Denied by the policy or an approver
    #[value(alias = "deny")]
    Denied,
    /// Called off while it waited
    Cancelled,
    /// Not answered in time
    Expired,
    /// Run by the agent without asking
    Unasked,
}

impl Outcome {
    pub(crate) fn of(event: &str) -> Option<Self> {
        Some(match event {
            "permission.allowed" => Self::Allowed,
            "permission.asked" => Self::Asked,
            "approval.approved" => Self::Approved,
            "permission.denied" | "approval.denied" => Self::Denied,
            "approval.cancelled" | "task.cancelled" => Self::Cancelled,
            "approval.expired" => Self::Expired,
            "tool.unasked" => Self::Unasked,
            _ => return None,
        })
    }

    /// As [`Self::of`], but once for each call: a cancelled approval also cancels its task.
    pub(super) fn to_count(event: &str) -> Option<Self> {
        Self::of(event).filter(|_| event != "task.cancelled")
    }

    /// Its name as the last word about a call, where `asked` means that no answer came.
    pub fn final_name(self) -> &'static str {
        if self == Self::Asked { "unanswered" } else { self.name() }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Allowed => "allowed",
            Self::Asked => "asked",
            Self::Approved => "approved",
            Self::Denied => "denied",
            Self::Cancelled => "cancelled",
            Self::Expired => "expired",
            Self::Unasked => "unasked",
        }
    }
}

/// How much a row tells a person.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Weight {
    #[default]
    Story,
    /// Frames, seals and ticks, which are shown on request.
    Plumbing,
}

/// No text here is safe to show as it is.
#[derive(Debug, Clone, Default)]
pub struct Row {
    pub(crate) seq: u64,
    pub(crate) time: Timestamp,
    pub(crate) event: String,
    pub(crate) weight: Weight,
    /// What happened, in a word.
    pub(crate) label: &'static str,
    pub(crate) outcome: Option<Outcome>,
    pub(crate) id: Option<String>,
    pub(crate) session: Option<String>,
    pub(crate) tool: Option<String>,
    /// The command, paths, addresses or arguments.
    pub(crate) subject: Option<String>,
    /// Whether the subject is what an approver put in place of the call's own arguments.
    pub(crate) is_edited: bool,
    pub(crate) rule: Option<String>,
    pub(crate) layer: Option<String>,
    pub(crate) by: Option<String>,
    pub(crate) waited: Option<Duration>,
    /// The reason or the rest, in a sentence.
    pub(crate) detail: String,
    /// For a frame about an agent's tool call: its session and the agent's own id for it.
    pub(super) task: Option<String>,
    /// For a frame that would end an allowed call: whether that failed, and what it said.
    pub(super) ending: Option<(bool, String)>,
    /// Whether the call was judged again here, and denied.
    pub(super) is_denying_review: bool,
    /// The record itself.
    pub json: String,
}

impl Row {
    /// Frames that concern no call are only described if `describes_frames`.
    pub(super) fn of(line: &Line, describes_frames: bool) -> Result<Self, Damage> {
        let mut row = Self {
            seq: line.seq,
            time: line.time,
            event: line.event.into(),
            outcome: Outcome::of(line.event),
            json: line.text.into(),
            ..Self::default()
        };
        match line.frame()? {
            Some(frame) => row.read_frame(&frame, describes_frames),
            None => row.read_event(&line.parse()?),
        }
        Ok(row)
    }

    /// Its time, what happened in a word, and the rest in a sentence.
    pub fn step(&self) -> (Timestamp, &'static str, &str) {
        (self.time, self.label, &self.detail)
    }

    /// Whether the policy spoke here, rather than an approver or a peer.
    pub(crate) fn is_decision(&self) -> bool {
        self.layer.is_some()
    }

    fn read_frame(&mut self, frame: &StoredFrame, describes_frames: bool) {
        (self.weight, self.label, self.id) = (Weight::Plumbing, "frame", frame.id.map(Into::into));
        let is_update = |line: &[u8]| memchr::memmem::find(line, b"\"tool_call_update\"").is_some();
        if self.id.is_none() && !describes_frames && !frame.line.as_deref().is_some_and(is_update) {
            return;
        }
        let [from, to] =
            [frame.from, frame.to].map(|peer| peer.map_or("proxy".into(), |peer| peer.to_string()));
        let Some(line) = &frame.line else {
            self.detail = format!("{from} → {to}  (only its digest is kept)");
            return;
        };
        self.detail = format!("{from} → {to}  {}", shortened(&String::from_utf8_lossy(line), 100_000));
        let message: Value = read_json(line).unwrap_or_default();
        let params = &message["params"];
        self.session = params["sessionId"].as_str().map(Into::into);
        self.subject = [
            &params["arguments"],
            &params["tool_input"],
            &params["toolCall"]["rawInput"],
            &params["update"]["rawInput"],
        ]
        .into_iter()
        .find(|arguments| arguments.as_object().is_some_and(|members| !members.is_empty()))
        .map(Value::to_string);
        self.task =
            [&params["update"], &params["toolCall"], &params["subject"], &params["subject"]["toolCall"]]
                .into_iter()
                .find_map(|call| call["toolCallId"].as_str())
                .filter(|_| self.id.is_some() || is_update(line))
                .map(|task| format!("{}\n{task}", words(&params["sessionId"])));
        self.ending = ending(&message).filter(|_| frame.from.is_some());
    }

    fn read_event(&mut self, event: &Value) {
        let member = |name: &str| event[name].as_str().map(String::from);
        (self.id, self.session, self.tool) = (member("id"), member("session"), member("tool"));
        (self.subject, self.by) = (member("subject"), member("by"));
        (self.rule, self.layer) = (member("matched_rule_id"), member("policy_layer"));
        self.is_denying_review = self.event == "permission.reviewed" && event["decision"] == "deny";
        self.waited = event["waited_ms"].as_u64().map(Duration::from_millis);
        (self.label, self.detail) = describe(&self.event, event);
        if let Some(arguments) = event["answer"].get("arguments") {
            (self.subject, self.is_edited) = (Some(arguments.to_string()), true);
            self.by = event["answer"]["by"].as_str().map(String::from);
        }
        let is_routine = match self.event.as_str() {
            OPENED | SEALED | "clock.ticked" | "connection.admitted" => true,
            "search.started" | "search.ended" | "policy.unloaded" => true,
            "answer.received" => !self.is_edited,
            "pins.checked" => event["changed"][0].is_null(),
            "connection.changed" => event["state"] == "opened" || event["state"] == "command",
            _ => false,
        };
        if is_routine {
            self.weight = Weight::Plumbing;
        }
    }
}

fn ending(message: &Value) -> Option<(bool, String)> {
    let (result, update) = (&message["result"], &message["params"]["update"]);
    if let Some(error) = message["error"]["message"].as_str() {
        return Some((true, error.into()));
    }
    if let Some(method @ ("hook/result" | "hook/failure")) = message["method"].as_str() {
        return Some((method == "hook/failure", words(&message["params"]["error"])));
    }
    if let Some(status @ ("completed" | "failed")) = update["status"].as_str() {
        return Some((status == "failed", words(&update["content"][0]["content"]["text"])));
    }
    let is_final = message.get("result").is_some() && result["resultType"] != "input_required";
    is_final.then(|| (result["isError"] == true, words(&result["content"][0]["text"])))
}

fn words(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(words).collect::<Vec<_>>().join(" "),
        other => other.to_string(),
    }
}

/// `before`, the value and `after`, or nothing if there is no value.
fn clause(before: &str, value: &Value, after: &str) -> String {
    Some(words(value))
        .filter(|text| !text.is_empty())
        .map(|text| format!("{before}{text}{after}"))
        .unwrap_or_default()
}

fn describe(name: &str, event: &Value) -> (&'static str, String) {
    let text = |member: &str| words(&event[member]);
    let (place, reason) = (clause(" in ", &event["workspace"], ""), clause(": ", &event["reason"], ""));
    let outcome = Outcome::of(name)
        .map_or(if name == "permission.screened" { "held" } else { "reviewed" }, Outcome::name);
    match name {
        OPENED => ("opened", format!("by countersign {}, with the key {}", text("program"), text("key"))),
        SEALED => ("sealed", if event["final"] == true { "at the end" } else { "so far" }.into()),
        FULL => {
            ("full", "the journal reached its size limit, and gated calls were refused from here on".into())
        }
        "run.started" => ("started", format!("{}{place}, {}", text("command"), policy(event))),
        "run.interrupted" => ("stopped", format!("by {}", text("signal"))),
        "policy.loaded" => ("policy", format!("loaded{place}, {}", policy(event))),
        "policy.rejected" => ("policy", format!("not loaded{place}{reason}")),
        "peer.closed" if text("reason").contains(&text("peer")) => ("closed", text("reason")),
        "peer.closed" => ("closed", format!("{}{reason}", text("peer"))),
        "relay.connected" => ("relay", format!("the agent started MCP server {}", text("server"))),
        "client.connected" => {
            let token = clause(", with the token of ", &event["caller"]["holder"], "");
            ("client", format!("relay.{} connected over HTTP{token}", text("link")))
        }
        "approver.changed" => {
            ("approver", if event["attached"] == true { "attached" } else { "left" }.into())
        }
        "session.started" => (
            "session",
            format!(
                "{}{}{place}, mode {}",
                text("session"),
                clause(" of ", &event["agent"], ""),
                text("mode")
            ),
        ),
        "session.closed" => ("session", format!("{} closed", text("session"))),
        "session.expired" => ("session", format!("{} expired", text("session"))),
        "mode.changed" => ("mode", format!("{} → {} in {}", text("previous"), text("mode"), text("session"))),
        "task.cancelled" => (outcome, text("reason")),
        "screening.answered" => (
            "screened",
            format!("{}: {}{}", text("by"), text("verdict"), clause(": ", &event["justification"], "")),
        ),
        "answer.received" if event["answer"].get("arguments").is_some() => {
            ("edit", format!("{} proposed other arguments", words(&event["answer"]["by"])))
        }
        "result.masked" => {
            let found = event["found"].as_array().into_iter().flatten();
            let each = found.map(|one| {
                format!(
                    "{}{} at {}",
                    words(&one["kind"]),
                    clause(" (", &one["source"], ")"),
                    words(&one["at"])
                )
            });
            (if event["exposed"] == true { "exposed" } else { "masked" }, each.collect::<Vec<_>>().join(", "))
        }
        "answer.ignored" => ("ignored", format!("an answer{reason}")),
        "frame.refused" => ("refused", format!("a message from the {}{reason}", text("from"))),
        "frame.oversized" => {
            ("refused", format!("a message of {} bytes from the {}", text("size"), text("from")))
        }
        "name.collided" => {
            let shown = clause(", so it is shown as ", &event["shown_as"], "");
            ("collision", format!("the name {} of {} is taken{shown}", text("name"), text("server")))
        }
        "pins.checked" if !event["changed"][0].is_null() => {
            let changed = event["changed"].as_array().into_iter().flatten();
            let tools = changed.map(|tool| format!("{} of {}", words(&tool["tool"]), words(&tool["server"])));
            ("changed", format!("the definition of {}", tools.collect::<Vec<_>>().join(", ")))
        }
        "connection.changed" if event["state"] == "exited" => (
            if event["status"] == 0 { "finished" } else { "failed" },
            format!("outside the sandbox, with status {}", text("status")),
        ),
        "grant.issued" => ("grant", format!("for the {}: {}", text("scope"), text("rules"))),
        "grant.revoked" => ("grant", "an approver took it back".into()),
        "grant.ended" => ("grant", format!("ended{reason}")),
        _ if event.get("decision").is_some() => (outcome, decision(name, event)),
        _ if event.get("waited_ms").is_some() => (outcome, answer(event) + &reason),
        _ => {
            let members = event.as_object().into_iter().flatten();
            let own = members.filter(|(name, _)| !["seq", "time", "event", "hash"].contains(&name.as_str()));
            ("event", own.fold(name.into(), |text, (name, value)| format!("{text} {name}={value}")))
        }
    }
}

fn policy(event: &Value) -> String {
    let spec = &event["policy"];
    let sets = spec["rule_sets"].as_array().into_iter().flatten();
    let listed = sets.filter_map(|set| set["rules"].as_array()).map(Vec::len);
    let ends =
        event["reused"].as_array().into_iter().flatten().flat_map(|used| [&used["first"], &used["last"]]);
    let rules =
        listed.chain(ends.filter_map(|end| end.as_u64()?.try_into().ok())).fold(0, usize::saturating_add);
    format!("{}, mode {}", counted(rules, "rule"), words(&spec["settings"]["mode"]))
}

fn decision(name: &str, event: &Value) -> String {
    let mut text = match name {
        "tool.unasked" => clause("ran without asking; the policy says ", &event["decision"], ". "),
        "permission.screened" => clause("the hooks see it first; the policy says ", &event["decision"], ". "),
        "permission.reviewed" => clause("judged again: ", &event["decision"], ". "),
        _ => String::new(),
    };
    let justification = words(&event["justification"]);
    let is_named = event["matched_rule_id"].as_str().is_some_and(|rule| justification.contains(rule));
    text += &if justification.starts_with("sha256:") {
        words(&event["reason"]).replace('_', " ")
    } else {
        justification
    };
    if event["matched_rule_id"].is_string() && !is_named {
        text += &format!(
            " (rule {}, {} policy)",
            words(&event["matched_rule_id"]),
            words(&event["policy_layer"])
        );
    }
    text += &clause(" [subagent ", &event["subagents"], "]");
    text += if event["bypass_mode"] == true { " [bypass mode]" } else { "" };
    text + &clause(" Caution: ", &event["caution"], "")
}

fn answer(event: &Value) -> String {
    let scope = match event["choice"].as_str() {
        Some("allow_once") => "once, ",
        Some("allow_session") => "for the session, ",
        Some("allow_always") => "always, ",
        Some("allow_edits_session") => "all edits for the session, ",
        Some("allow_edits_always") => "all edits always, ",
        _ => "",
    };
    let waited = span(Duration::from_millis(event["waited_ms"].as_u64().unwrap_or_default()));
    format!("{scope}by {} after {waited}{}", words(&event["by"]), clause(", adding ", &event["rules"], ""))
}

/// A length of time, as exactly as a person cares about.
pub fn span(time: Duration) -> String {
    match time.as_secs() {
        0 => format!("{} ms", time.as_millis()),
        1..60 => format!("{:.1} s", time.as_secs_f64()),
        seconds @ 60..3600 => format!("{} min {} s", seconds / 60, seconds % 60),
        seconds => format!("{} h {} min", seconds / 3600, seconds % 3600 / 60),
    }
}

/// Such as "1 call" or "2 calls".
pub fn counted(count: impl ToString, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}
