//! An agent's own hooks, as data: how to add ours, what they are told, and how they answer.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::fields::{Field, Fields, Pattern};
use super::profile::{Launch, Role};

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct HookSetup {
    /// The programs and packages whose name in the command of `countersign run` selects this profile.
    pub programs: Vec<String>,
    /// An argument that matches makes the agent run with no screen of its own.
    pub headless: Option<Pattern>,
    /// What would switch the hooks off, so that the agent is not started.
    pub refuse: Vec<OffSwitch>,
    /// What each of the agent's events is to us. Each gets one handler.
    pub events: BTreeMap<String, HookEvent>,
    /// `{hook}` stands for our command as a shell reads it, and `{hook_words}` for its arguments after `{countersign}`.
    pub handler: Map<String, Value>,
    /// For an event, what is merged over `handler`.
    pub handler_for: BTreeMap<HookEvent, Map<String, Value>>,
    /// What the agent must trust before it runs a hook.
    pub trust: Option<HookTrust>,
    /// In it, `{hooks}` stands for the table of events and handlers, and `{hooks_toml}` for the same as TOML.
    pub launch: Launch,
    /// The most seconds that a hook is held. It must be some seconds less than the agent would wait.
    pub longest_wait: u64,
    /// What the agent's own prompt can do for a question of ours.
    pub(crate) prompt: AgentPrompt,
    /// The agent's own prompt comes before the hook that judges a call, so it is waved through.
    pub(crate) prompts_first: bool,
    pub(crate) input: HookInput,
    /// In place of the profile's own. They point into the hook's input, where `/rawInput` is the call's arguments.
    pub(crate) fields: Option<Fields>,
    /// More names, beside the profile's own.
    pub(crate) tools: BTreeMap<Role, Vec<String>>,
    pub(crate) answers: HookAnswers,
    /// How `countersign acp` adds the hook. Without it, calls are judged there by ACP alone.
    pub acp: Option<super::AcpHooks>,
    /// Where `countersign hooks install` adds the hooks.
    pub install: Option<HookInstall>,
}

/// An argument, a variable or a setting under which the agent runs no hooks.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OffSwitch {
    /// Unless `variable` or `setting` is given, it is tried on each argument, and on each two in a row joined by `=`.
    pub pattern: Pattern,
    /// The pattern is tried on this variable's value.
    pub variable: Option<String>,
    /// The pattern is tried on the JSON text at this pointer, in each of `files`.
    pub setting: Option<String>,
    /// A relative path counts from the current folder.
    #[serde(default)]
    pub files: Vec<PathBuf>,
    pub reason: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum HookTrust {
    /// Each hook, by its digest.
    Codex,
    /// The folder that it starts in.
    Gemini,
}

/// The user's own settings of an agent, in JSON or TOML.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HookInstall {
    /// The variable that names the folder of the file.
    pub variable: String,
    /// That folder in the home folder, if the variable is not set.
    pub folder: PathBuf,
    pub file: PathBuf,
    /// Settings under which no hook would run.
    #[serde(default)]
    pub refuse: Vec<OffSwitch>,
}

/// What an agent's event means.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum HookEvent {
    SessionStart,
    /// The user has sent a message.
    TurnStart,
    /// A call is about to run.
    Call,
    /// The agent is about to show, or is showing, a prompt of its own.
    Prompt,
    /// A call has run.
    Result,
    /// A call has failed, perhaps without running.
    Failure,
    TurnEnd,
    SessionEnd,
}

impl HookEvent {
    const ALL: [Self; 8] = [
        Self::SessionStart,
        Self::TurnStart,
        Self::Call,
        Self::Prompt,
        Self::Result,
        Self::Failure,
        Self::TurnEnd,
        Self::SessionEnd,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::SessionStart => "session_start",
            Self::TurnStart => "turn_start",
            Self::Call => "call",
            Self::Prompt => "prompt",
            Self::Result => "result",
            Self::Failure => "failure",
            Self::TurnEnd => "turn_end",
            Self::SessionEnd => "session_end",
        }
    }

    /// Whether the agent must stop if the proxy gives no answer. To block the end of a turn would keep it going.
    pub fn fails_closed(self) -> bool {
        matches!(self, Self::TurnStart | Self::Call | Self::Prompt | Self::Result)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("that is no event of an agent's hooks")]
pub struct UnknownHookEvent;

impl FromStr for HookEvent {
    type Err = UnknownHookEvent;

    fn from_str(name: &str) -> Result<Self, UnknownHookEvent> {
        Self::ALL.into_iter().find(|event| event.name() == name).ok_or(UnknownHookEvent)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum AgentPrompt {
    /// A hook cannot raise it, so questions wait in the inbox.
    #[default]
    None,
    /// A hook can raise it, and then only the person in front of it can answer.
    Exclusive,
    /// A `prompt` hook runs beside it and can close it, so the inbox can answer too.
    Shared,
}

/// Where the parts of a hook's input are. Unless they are given, they are where Claude Code has them.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct HookInput {
    pub(crate) session: Vec<Field>,
    pub(crate) cwd: Vec<Field>,
    /// The agent's id for the call. Over ACP, it is the `toolCallId`.
    pub(crate) id: Vec<Field>,
    pub(crate) tool: Vec<Field>,
    /// A JSON pointer to the call's arguments.
    pub(crate) arguments: String,
    /// A JSON pointer to what the model gets of a call's result.
    pub(crate) result: String,
    /// A JSON pointer to what it gets of a failure.
    pub(crate) failure: String,
    /// The name of the subagent that makes the call.
    pub(crate) subagent: Vec<Field>,
    /// The agent's own mode. Only its plan mode is followed.
    pub(crate) mode: Vec<Field>,
    /// What the user wrote.
    pub(crate) message: Vec<Field>,
}

impl Default for HookInput {
    fn default() -> Self {
        let at = |pointer: &str| vec![Field::Whole(pointer.to_owned())];
        Self {
            session: at("/session_id"),
            cwd: at("/cwd"),
            id: at("/tool_use_id"),
            tool: at("/tool_name"),
            arguments: "/tool_input".to_owned(),
            result: "/tool_response".to_owned(),
            failure: "/error".to_owned(),
            subagent: at("/agent_type"),
            mode: at("/permission_mode"),
            message: at("/prompt"),
        }
    }
}

/// What a hook prints. `{reason}` stands for our words. Where one is missing, the hook prints nothing.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct HookAnswers {
    pub(crate) call: Verdicts,
    pub(crate) prompt: Verdicts,
    /// Gives the model another result. `{result}` stands for that, and `{text}` for it as text, with our words.
    pub(crate) result: Option<Value>,
    /// At the start of a turn, gives the model a text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) note: Option<Value>,
    /// Merged into an answer, to show the user a line.
    pub(crate) warning: Option<Value>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Verdicts {
    pub(crate) allow: Option<Value>,
    pub(crate) ask: Option<Value>,
    /// Without it, a denial is an exit status of 2.
    pub(crate) deny: Option<Value>,
}

/// `template` with its placeholders filled in. A text that is one placeholder becomes that value, whatever its type.
/// What is filled in is never searched for placeholders itself.
pub fn fill_in(template: &Value, values: &[(&str, Value)]) -> Value {
    match template {
        Value::String(text) => match values.iter().find(|(name, _)| name == text) {
            Some((_, value)) => value.clone(),
            None => fill_in_text(text, values).into(),
        },
        Value::Array(items) => items.iter().map(|item| fill_in(item, values)).collect(),
        Value::Object(members) => members.iter().map(|(key, value)| (key, fill_in(value, values))).collect(),
        other => other.clone(),
    }
}

/// Inside a text, a value that is no string is written as JSON.
fn fill_in_text(text: &str, values: &[(&str, Value)]) -> String {
    let first = values.iter().filter_map(|(name, value)| Some((text.find(name)?, name.len(), value)));
    let Some((at, length, value)) = first.min_by_key(|(at, ..)| *at) else { return text.to_owned() };
    let value = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    format!("{}{value}{}", &text[..at], fill_in_text(&text[at + length..], values))
}
