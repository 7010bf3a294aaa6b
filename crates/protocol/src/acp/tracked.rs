//! A tool call as the merge of its updates and requests, since no single message tells all of it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use serde_json::{Map, Value, json};

use crate::agents::{FileChanges, Profile, Report, find};
use crate::vocabulary::{CallId, meta};
use crate::wire::Object;
use countersign_policy::action::{Call, Permissions, Subject};

/// The most calls that one conversation remembers. Agents need not say that a call has ended.
const MOST_TRACKED: usize = 4096;
/// How many subagents deep a call's origin is followed.
const DEEPEST_SUBAGENT: usize = 32;
const UNNAMED_SUBAGENT: &str = "subagent";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    #[default]
    Pending,
    Running,
    Failed,
    Completed,
}

#[derive(Debug, Default)]
pub(super) struct TrackedCall {
    fields: Value,
    changes: FileChanges,
    stage: Stage,
    has_run: bool,
    /// It was a command that ran to its end, whatever its kind and status say.
    has_exit_code: bool,
    announced: bool,
    /// Some message about it had a flaw in its text.
    is_mended: bool,
    /// The items that the orchestrator shows for it, as JSON, until it ends.
    content: Arc<[String]>,
    /// The gate has seen it, by a request for permission or by a request that carries it out.
    judged: bool,
    /// The agent asked, and was not told yes.
    refused: bool,
    /// Its last request that was allowed, in case it asks again.
    allowed: Option<Allowed>,
    /// The subagent that it starts, and the call whose subagent made it. These outlast `fields`.
    starts: Option<String>,
    parent: Option<String>,
}

#[derive(Debug)]
struct Allowed {
    id: CallId,
    call: Call,
    params: String,
}

impl TrackedCall {
    /// Its fields are the members of a `toolCall`, with `firstTitle`, `firstText`, `firstCommand` and `openCalls`.
    pub(super) fn report(&self) -> Report<'_> {
        Report { fields: &self.fields, changes: &self.changes }
    }

    pub(super) fn changes(&self) -> &FileChanges {
        &self.changes
    }

    /// Whether the orchestrator has had an update about it.
    pub(super) fn is_announced(&self) -> bool {
        self.announced
    }

    pub(super) fn content(&self) -> &Arc<[String]> {
        &self.content
    }

    pub(super) fn is_mended(&self) -> bool {
        self.is_mended
    }

    pub(super) fn has_run(&self) -> bool {
        self.has_run
    }

    pub(super) fn ran_unjudged(&self) -> bool {
        self.has_run && !self.judged
    }

    pub(super) fn failed_without_exit_code(&self) -> bool {
        self.stage == Stage::Failed && !self.has_exit_code
    }

    /// Agents report a refused call as failed, so only one that completes has run against the answer.
    pub(super) fn completed_though_refused(&self) -> bool {
        self.refused && self.stage == Stage::Completed
    }

    pub(super) fn mark_judged(&mut self) {
        self.judged = true;
    }

    /// What ran is not what was allowed, so it has to be judged again.
    pub(super) fn mark_unjudged(&mut self) {
        self.judged = false;
    }

    pub(super) fn mark_refused(&mut self) {
        self.refused = true;
    }

    /// `params` are those of the request that was allowed. The proxy may have `announced` the call to ask about it.
    pub(super) fn mark_allowed(&mut self, id: CallId, call: &Call, params: &str, announced: bool) {
        self.announced |= announced;
        self.allowed = Some(Allowed { id, call: call.clone(), params: params.to_owned() });
    }

    pub(super) fn allowed_call(&self) -> Option<&Call> {
        self.allowed.as_ref().map(|allowed| &allowed.call)
    }

    /// The allowed request, if one with these `params` is a second question about the same action. The very same
    /// request again is taken for a new action.
    pub(super) fn allowed_as(&self, call: &Call, params: &str) -> Option<CallId> {
        let allowed = self.allowed.as_ref()?;
        (allowed.params != params && is_same_action(&allowed.call, call)).then_some(allowed.id)
    }

    pub(super) fn has_ended(&self) -> bool {
        self.stage >= Stage::Failed
    }

    pub(super) fn text(&self, key: &str) -> Option<&str> {
        self.fields[key].as_str()
    }

    /// Adds what one message says. An empty field takes nothing back.
    fn merge(&mut self, update: &Object, profile: &Profile) {
        if self.is_replaced_by(update) {
            self.start_over(update);
        }
        self.is_mended |= update.keys().filter_map(|key| update.raw(key)).any(crate::wire::is_mended);
        for key in ["toolCallId", "name", "title", "kind"] {
            if let Some(text) = update.text(key).filter(|text| !text.is_empty()) {
                self.fields[key] = text.into();
            }
        }
        if self.fields["firstTitle"].is_null() {
            self.fields["firstTitle"] = self.fields["title"].clone();
        }
        // Key by key, so that one value which cannot be read does not hide the others.
        let input = update.object("rawInput");
        let members = input.keys().filter_map(|key| Some((key, input.get(key)?)));
        let whole =
            update.raw("rawInput").filter(|json| !json.starts_with('{')).and_then(|_| update.get("rawInput"));
        for (key, value) in
            members.chain(whole.filter(|value| !is_empty(value)).map(|value| ("input", value)))
        {
            if !is_empty(&value) || self.fields["rawInput"].get(key).is_none() {
                self.fields["rawInput"][key] = value;
            }
        }
        if is_announcement(update) {
            self.fields["firstCommand"] = self.fields["rawInput"]["command"].clone();
        }
        self.merge_meta(update);
        self.merge_content(update, profile);
        self.starts = find(&profile.fields.subagent, &self.fields).map(str::to_owned).or(self.starts.take());
        self.parent = find(&profile.fields.parent, &self.fields).map(str::to_owned).or(self.parent.take());
    }

    /// Whether the agent uses the id again, for another call, without having said that this one has ended.
    fn is_replaced_by(&self, update: &Object) -> bool {
        let is_pending = matches!(update.text("status").as_deref(), None | Some("pending"));
        let is_request = update.raw("sessionUpdate").is_none();
        let names_a_subject = update.object("rawInput").keys().next().is_some()
            || !update.items("locations").is_empty()
            || is_request && !update.items("content").is_empty();
        match is_announcement(update) {
            // A call that was allowed may be announced late, or once more when it starts.
            true => {
                self.refused
                    || is_pending && self.allowed.is_some() && self.fields.get("firstCommand").is_some()
            }
            false => self.refused && names_a_subject && (is_pending || is_request),
        }
    }

    fn start_over(&mut self, update: &Object) {
        let earlier = std::mem::take(self);
        self.announced = earlier.announced;
        self.advance(update);
        // A message that names no tool is about the same one as before.
        if !is_announcement(update) && update.raw("kind").or(update.raw("name")).is_none() {
            for key in ["name", "kind", "firstTitle", "_meta"] {
                self.fields[key] = earlier.fields[key].clone();
            }
        }
    }

    fn merge_meta(&mut self, update: &Object) {
        // Results travel in `_meta` too, and only what is said before a call is judged matters.
        if !self.judged
            && let Some(members @ Value::Object(_)) = update.get("_meta")
        {
            // Another Countersign, nearer the agent, has refused it.
            self.judged = members.get(meta::DECISION).is_some();
            crate::agents::merge(&mut self.fields["_meta"], &members);
        }
    }

    fn merge_content(&mut self, update: &Object, profile: &Profile) {
        let chunk = update.raw("content").filter(|chunk| chunk.starts_with('{'));
        let listed = update.items("content");
        if self.has_ended() {
            self.content = Arc::default();
        } else if chunk.is_none() && update.raw("content").is_some() {
            self.content = listed.iter().copied().map(str::to_owned).collect();
        }
        let [content, locations] = [[listed, Vec::from_iter(chunk)].concat(), update.items("locations")]
            .map(|items| items.into_iter().map(|item| Object::lenient(Some(item))).collect::<Vec<_>>());
        if self.fields["firstText"].is_null()
            && !self.has_ended()
            && let Some(text) = content.iter().find_map(|item| item.object("content").get::<String>("text"))
        {
            self.fields["firstText"] = text.into();
        }
        for item in locations.iter().chain(&content) {
            self.changes.add_paths(item);
        }
        if !self.judged {
            self.changes.add_diffs(&content, chunk.is_some());
        }
        if profile.locations_are_sources && self.text("kind") == Some("edit") && !locations.is_empty() {
            self.changes.find_moves(&locations);
        }
    }

    fn advance(&mut self, update: &Object) {
        self.stage = match update.text("status").as_deref() {
            Some("in_progress") => Stage::Running,
            Some("completed") => Stage::Completed,
            Some("failed" | "cancelled") => Stage::Failed,
            _ => self.stage,
        };
        // An agent's own refusal fails too, but only a command that ran has an exit code.
        let has_exit_code =
            |holder: &Object| ["exit_code", "exitCode"].iter().any(|key| holder.get::<i64>(key).is_some());
        self.has_exit_code = self.stage == Stage::Failed && has_exit_code(&update.object("rawOutput"));
        self.has_run |= matches!(self.stage, Stage::Running | Stage::Completed) || self.has_exit_code;
    }

    /// Lets go of all that a call which has ended no longer needs.
    fn forget_details(&mut self) {
        let (starts, parent) = (self.starts.take(), self.parent.take());
        *self = Self { stage: self.stage, announced: true, judged: true, starts, parent, ..Self::default() };
    }
}

fn is_same_action(one: &Call, other: &Call) -> bool {
    (&one.tool, &one.subject, &one.cwd, &one.env) == (&other.tool, &other.subject, &other.cwd, &other.env)
        && one.input.get(Permissions::ARGUMENT) == other.input.get(Permissions::ARGUMENT)
        && (one.subject != Subject::Opaque || one.input == other.input)
}

fn is_announcement(update: &Object) -> bool {
    update.text("sessionUpdate").as_deref() == Some("tool_call")
}

/// Arguments that stand for each of `all`. Where they differ there is a list, of which a deny rule needs one
/// value to match, and an allow rule all.
fn any_of(all: &[Map<String, Value>]) -> Map<String, Value> {
    let mut joined = Map::new();
    for key in all.iter().flat_map(Map::keys) {
        let mut values: Vec<_> = all.iter().map(|one| one.get(key).cloned().unwrap_or_default()).collect();
        values.dedup();
        joined.insert(key.clone(), if values.len() == 1 { values.remove(0) } else { values.into() });
    }
    if all.iter().any(|one| *one != joined) {
        // A list of commands reads as the words of one, so each call is also given whole.
        joined.insert("one of these open calls".to_owned(), json!(all));
    }
    joined
}

fn is_empty(value: &Value) -> bool {
    [json!(null), json!(""), json!([]), json!({})].contains(value)
}

/// The calls of one conversation, by `toolCallId`.
#[derive(Debug, Default)]
pub(super) struct TrackedCalls {
    calls: BTreeMap<String, TrackedCall>,
    oldest_first: VecDeque<String>,
}

impl TrackedCalls {
    pub(super) fn get(&self, id: &str) -> Option<&TrackedCall> {
        self.calls.get(id)
    }

    pub(super) fn get_mut(&mut self, id: &str) -> Option<&mut TrackedCall> {
        self.calls.get_mut(id)
    }

    /// Adds what an update says. `None` if it is about a call that has ended, and so is ignored.
    pub(super) fn updated(
        &mut self,
        id: &str,
        update: &Object,
        profile: &Profile,
    ) -> Option<&mut TrackedCall> {
        let call = self.entry(id);
        match (call.has_ended(), is_announcement(update)) {
            (true, true) => *call = TrackedCall::default(),
            (true, false) => return None,
            (false, _) => {}
        }
        call.advance(update);
        call.merge(update, profile);
        call.announced = true;
        Some(call)
    }

    /// Adds what the `toolCall` of a request for permission says.
    pub(super) fn requested(&mut self, id: &str, tool_call: &Object, profile: &Profile) -> &TrackedCall {
        let call = self.entry(id);
        if call.has_ended() {
            *call = TrackedCall::default();
        }
        call.merge(tool_call, profile);
        (call.judged, call.refused) = (true, false);
        self.tie_to_open_calls(id, profile);
        self.entry(id)
    }

    pub(super) fn forget_details(&mut self, id: &str) {
        if let Some(call) = self.calls.get_mut(id) {
            call.forget_details();
        }
    }

    fn entry(&mut self, id: &str) -> &mut TrackedCall {
        if !self.calls.contains_key(id) {
            self.oldest_first.push_back(id.to_owned());
            if self.oldest_first.len() > MOST_TRACKED
                && let Some(oldest) = self.oldest_first.pop_front()
            {
                self.calls.remove(&oldest);
            }
        }
        self.calls.entry(id.to_owned()).or_default()
    }

    /// If `id` is an approval that names only a server and perhaps a tool, gives it the tool and the arguments of
    /// the open calls that it may be about. Nothing tells which one that is, so it is judged as all of them.
    fn tie_to_open_calls(&mut self, id: &str, profile: &Profile) {
        let at = &profile.fields;
        let Some(approval) = self.calls.get(id) else { return };
        let Some(server) = find(&at.mcp_approval, &approval.fields) else { return };
        let named_tool = find(&at.mcp_tool, &approval.fields);
        let fits = |(_, call): &(&str, &TrackedCall)| {
            find(&at.mcp_server, &call.fields) == Some(server)
                && named_tool.is_none_or(|tool| find(&at.mcp_tool, &call.fields) == Some(tool))
        };
        let open: Vec<_> = self.live().filter(fits).collect();
        let tools: BTreeSet<_> =
            open.iter().filter_map(|(_, call)| find(&at.mcp_tool, &call.fields)).collect();
        let Some(tool) = tools.first().filter(|_| tools.len() == 1) else { return };
        let arguments = |call: &TrackedCall| call.fields.pointer(&at.mcp_arguments)?.as_object().cloned();
        let all: Vec<_> = open.iter().map(|(_, call)| arguments(call).unwrap_or_default()).collect();
        let tied = json!({ "tool": tool, "arguments": any_of(&all) });
        for judged in open.iter().map(|(id, _)| (*id).to_owned()).collect::<Vec<_>>() {
            self.entry(&judged).judged = true;
        }
        self.entry(id).fields["openCalls"] = tied;
    }

    /// The calls that have not ended, newest first.
    pub(super) fn live(&self) -> impl Iterator<Item = (&str, &TrackedCall)> {
        let calls = self.oldest_first.iter().rev().filter_map(|id| Some((id.as_str(), self.calls.get(id)?)));
        calls.filter(|(_, call)| !call.has_ended())
    }

    /// The subagents that a call is marked as coming through, outermost first.
    pub(super) fn subagents_of(&self, id: &str) -> Vec<String> {
        let parent_of = |id: &str| self.calls.get(id)?.parent.as_deref();
        let parents = std::iter::successors(parent_of(id), |parent| parent_of(parent)).take(DEEPEST_SUBAGENT);
        let name = |parent| {
            self.calls.get(parent).and_then(|call| call.starts.as_deref()).unwrap_or(UNNAMED_SUBAGENT)
        };
        let mut names: Vec<_> = parents.map(|parent| name(parent).to_owned()).collect();
        names.reverse();
        names
    }
}
