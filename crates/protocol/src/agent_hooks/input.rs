//! Reads what an agent gives its hook.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::agents::{self, Category, FileChanges, HookEvent, HookInput, Profile, Report, find};
use crate::gate::Preview;
use crate::vocabulary::meta;
use crate::wire::{Ambiguity, GARBLED, Message, is_mended, read_strictly};
use countersign_policy::action::{Call, Permissions, Subject};
use countersign_policy::digest::sha256;

const LONGEST_SESSION_NAME: usize = 256;

#[derive(Debug, thiserror::Error)]
pub(crate) enum BadInput {
    #[error(transparent)]
    Ambiguous(#[from] Ambiguity),
    #[error("the hook's input names no session, or one with a name of over {LONGEST_SESSION_NAME} bytes")]
    NoSession,
}

pub(crate) struct HookedInput {
    pub(crate) session: String,
    pub(super) mode: Option<String>,
    pub(super) message: Option<String>,
    pub(crate) cwd: Option<PathBuf>,
    /// The result as the model should get it, and what to tell the model, if the proxy has changed it.
    pub(super) replacement: Option<(Value, String)>,
    pub(crate) task: Option<String>,
    subagent: Option<String>,
    /// It asks about a call, and its text has a flaw.
    is_mended: bool,
    /// The whole input, with the tool's `name` and its `rawInput` where a profile's fields look for them.
    fields: Value,
}

/// A call as a hook reports it.
pub(crate) struct ReportedCall {
    pub(crate) call: Call,
    pub(crate) category: Category,
    /// The agent's id for it.
    pub(crate) task: Option<String>,
    pub(crate) subagent: Option<String>,
    pub(crate) previews: Vec<Preview>,
    /// A digest of what it does. The folder is left out, since a `cd` changes that before the result is reported.
    pub(super) action: [u8; 32],
}

impl HookedInput {
    pub(crate) fn read(
        message: &Message,
        event: HookEvent,
        at: &HookInput,
        nesting: usize,
    ) -> Result<Self, BadInput> {
        let mut fields = Value::Object(match event {
            HookEvent::Call | HookEvent::Prompt => {
                read_strictly(message.raw_params().unwrap_or("null"), &[], nesting)?
            }
            // Member by member, so that a result which cannot be read does not hide its call.
            _ => {
                let params = message.params();
                params.keys().filter_map(|key| Some((key.to_owned(), params.get(key)?))).collect()
            }
        });
        fields["name"] = json!(find(&at.tool, &fields));
        fields["rawInput"] = match fields.pointer_mut(&at.arguments).map(Value::take) {
            Some(arguments @ Value::Object(_)) => arguments,
            Some(Value::Null) | None => json!({}),
            Some(other) => json!({ "input": other }),
        };
        let text = |places| find(places, &fields).map(str::to_owned);
        Ok(Self {
            session: text(&at.session)
                .filter(|name| name.len() <= LONGEST_SESSION_NAME)
                .ok_or(BadInput::NoSession)?,
            mode: text(&at.mode),
            message: text(&at.message),
            cwd: text(&at.cwd).map(PathBuf::from),
            replacement: fields[meta::MASKED]
                .as_str()
                .map(|note| (fields.pointer(&at.result).cloned().unwrap_or_default(), note.to_owned())),
            task: text(&at.id),
            subagent: text(&at.subagent),
            is_mended: matches!(event, HookEvent::Call | HookEvent::Prompt) && is_mended(message.line),
            fields,
        })
    }

    /// The call that it is about, if it names a tool. `relayed` gives the server and tool of all that relays offer.
    pub(crate) fn call<'a>(
        &self,
        profile: &Profile,
        workspace: Option<&Path>,
        relayed: impl Iterator<Item = (&'a str, &'a str)>,
    ) -> Option<ReportedCall> {
        self.fields["name"].as_str()?;
        let changes = FileChanges::in_arguments(&self.fields, &profile.fields);
        let reading = agents::read(Report { fields: &self.fields, changes: &changes }, profile, relayed);
        let (mut call, mut category) = (reading.call, reading.category);
        let arguments = (call.subject == Subject::Opaque).then_some(&call.input);
        let action = json!([call.tool, call.subject, call.input.get(Permissions::ARGUMENT), arguments]);
        let folder = match (&self.cwd, call.cwd.take()) {
            (Some(agents), Some(own)) => Some(agents.join(own)),
            (agents, own) => own.or_else(|| agents.clone()),
        };
        call.cwd = folder.filter(|folder| Some::<&Path>(folder) != workspace);
        if self.is_mended && category.is_judged() && agents::is_garbled(&call) {
            category = Category::Refused(GARBLED.to_owned());
        }
        Some(ReportedCall {
            call,
            category,
            task: self.task.clone(),
            subagent: self.subagent.clone(),
            previews: changes.previews(),
            action: sha256(action.to_string()),
        })
    }
}

impl ReportedCall {
    /// Whether the tool is the agent's own dialogue with the person, which no hook may answer for them.
    pub(super) fn is_for_the_person(&self) -> bool {
        matches!(self.category, Category::Question | Category::LeavePlan)
    }

    /// A command that fails has run. Any other tool that fails has done nothing.
    pub(super) fn may_have_acted(&self, event: HookEvent) -> bool {
        self.category.is_judged()
            && (event == HookEvent::Result || matches!(self.call.subject, Subject::Command(_)))
    }
}
