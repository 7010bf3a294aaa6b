//! The agent's open sessions, and the conversations in them: the main one, and one for each announced subagent.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use jiff::Timestamp;

use super::follow_ups::FollowUps;
use super::hooked::HookedCalls;
use super::modes::AgentModes;
use super::notes::UntoldReasons;
use super::tracked::{TrackedCall, TrackedCalls};
use crate::deadline_map::{DeadlineMap, HasDeadline};
use crate::gate::SessionKey;
use crate::wire::{Message, Object};

const CLOSED_NAMES_KEPT: usize = 1024;

/// A request can cross a cancellation on the wire, so the cancellation holds until the turn has ended.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) enum Turn {
    #[default]
    Idle,
    Running,
    Cancelled,
}

#[derive(Debug, Default)]
pub(super) struct AgentSession {
    /// Its `sessionId`, once the agent has given one.
    name: Option<String>,
    /// The `sessionId`s that it or its subagents have had. Another session may have taken one since.
    conversations: BTreeSet<String>,
    workspace: Option<PathBuf>,
    is_opening: bool,
    turn: Turn,
    /// What its model was last told that it may do.
    note: String,
    /// Prompts that wait until the agent is in its asking mode, and what came after them.
    deferred: Vec<Bytes>,
    pub(super) modes: AgentModes,
    pub(super) hooked: HookedCalls,
    pub(super) untold: UntoldReasons,
}

impl AgentSession {
    pub(super) fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    pub(super) fn workspace(&self) -> Option<&Path> {
        self.workspace.as_deref()
    }

    /// Whether the agent has yet to answer the request that opens it. Calls that it reports meanwhile are history.
    pub(super) fn is_opening(&self) -> bool {
        self.is_opening
    }

    pub(super) fn set_opening(&mut self, is_opening: bool) {
        self.is_opening = is_opening;
    }

    /// Whether it is open, and no change of the agent's mode is under way.
    pub(super) fn is_settled(&self) -> bool {
        !self.is_opening && !self.modes.is_changing()
    }

    pub(super) fn is_turn_cancelled(&self) -> bool {
        self.turn == Turn::Cancelled
    }

    /// Returns the state that the turn was in.
    pub(super) fn begin_turn(&mut self) -> Turn {
        std::mem::replace(&mut self.turn, Turn::Running)
    }

    pub(super) fn cancel_turn(&mut self) {
        if self.turn == Turn::Running {
            self.turn = Turn::Cancelled;
        }
    }

    /// Returns the state that the turn was in.
    pub(super) fn end_turn(&mut self) -> Turn {
        std::mem::take(&mut self.turn)
    }

    /// Remembers the note for the model, and returns whether it differs from the last.
    pub(super) fn update_note(&mut self, note: &str) -> bool {
        std::mem::replace(&mut self.note, note.to_owned()) != note
    }

    pub(super) fn defer(&mut self, message: &Message) {
        self.deferred.push(message.line.clone());
    }

    /// Queues `message` if a prompt is deferred, so that it cannot overtake that. Returns whether it did.
    pub(super) fn defer_behind_prompt(&mut self, message: &Message) -> bool {
        let has_deferred = !self.deferred.is_empty();
        if has_deferred {
            self.defer(message);
        }
        has_deferred
    }

    /// The deferred lines, once the session is settled.
    pub(super) fn release_deferred(&mut self) -> Vec<Bytes> {
        if self.is_settled() { std::mem::take(&mut self.deferred) } else { Vec::new() }
    }
}

impl HasDeadline for AgentSession {
    fn next_deadline(&self) -> Option<Timestamp> {
        self.modes.deadline()
    }
}

/// What one `sessionId` stands for: a session's main agent, or one of its subagents.
#[derive(Debug)]
pub(super) struct Conversation {
    session: SessionKey,
    subagents: Vec<String>,
    cwd: Option<PathBuf>,
    pub(super) calls: TrackedCalls,
    pub(super) follow_ups: FollowUps,
}

impl Conversation {
    fn new(session: SessionKey, subagents: Vec<String>) -> Self {
        Self {
            session,
            subagents,
            cwd: None,
            calls: TrackedCalls::default(),
            follow_ups: FollowUps::default(),
        }
    }

    pub(super) fn session(&self) -> SessionKey {
        self.session
    }

    pub(super) fn is_subagent(&self) -> bool {
        !self.subagents.is_empty()
    }

    /// The subagents that lead to it, outermost first.
    pub(super) fn subagents(&self) -> &[String] {
        &self.subagents
    }

    /// A subagent's own folder. Its workspace is still the session's.
    pub(super) fn cwd(&self) -> Option<&Path> {
        self.cwd.as_deref()
    }
}

/// Every conversation belongs to an open session, and is closed with it.
#[derive(Debug, Default)]
pub(super) struct Sessions {
    sessions: DeadlineMap<SessionKey, AgentSession>,
    nameless: BTreeSet<SessionKey>,
    conversations: BTreeMap<String, Conversation>,
    /// The latest that were closed. A late update for one must not pass for that of a session that is opening.
    closed_names: VecDeque<String>,
}

impl Sessions {
    pub(super) fn open(&mut self, key: SessionKey, workspace: Option<PathBuf>) {
        self.sessions.insert(key, AgentSession { workspace, is_opening: true, ..AgentSession::default() });
        self.nameless.insert(key);
    }

    /// Returns the lines that were deferred in it.
    pub(super) fn close(&mut self, key: SessionKey) -> Vec<Bytes> {
        for name in self.names_in(key) {
            self.close_conversation(&name);
        }
        self.nameless.remove(&key);
        self.sessions.remove(&key).map(|session| session.deferred).unwrap_or_default()
    }

    pub(super) fn get(&self, key: SessionKey) -> Option<&AgentSession> {
        self.sessions.get(&key)
    }

    pub(super) fn get_mut(&mut self, key: SessionKey) -> Option<&mut AgentSession> {
        self.sessions.get_mut(&key)
    }

    pub(super) fn keys(&self) -> Vec<SessionKey> {
        self.sessions.keys().copied().collect()
    }

    pub(super) fn name_of(&self, key: SessionKey) -> Option<&str> {
        self.get(key)?.name()
    }

    /// The folder that a session's relative paths count from.
    pub(super) fn folder_of(&self, key: SessionKey) -> &Path {
        self.get(key).and_then(AgentSession::workspace).unwrap_or(Path::new("/"))
    }

    pub(super) fn next_deadline(&self) -> Option<Timestamp> {
        self.sessions.next_deadline()
    }

    pub(super) fn due(&self, now: Timestamp) -> Vec<SessionKey> {
        self.sessions.due(now)
    }

    /// Gives a session its `sessionId`, in place of a guessed one. Returns the session that had it until now.
    pub(super) fn set_name(&mut self, key: SessionKey, name: &str) -> Option<SessionKey> {
        let session = self.sessions.get_mut(&key)?;
        session.conversations.insert(name.to_owned());
        self.nameless.remove(&key);
        if let Some(guessed) = session.name.replace(name.to_owned()) {
            self.conversations.remove(&guessed);
        }
        let earlier = self.conversations.insert(name.to_owned(), Conversation::new(key, Vec::new()))?;
        (!earlier.is_subagent()).then_some(earlier.session)
    }

    pub(super) fn first_nameless(&mut self) -> Option<&mut AgentSession> {
        self.sessions.get_mut(self.nameless.first()?)
    }

    /// An update may precede the answer that names its session. If only one session has no name, it is that one's.
    pub(super) fn guess_owner_of(&self, name: &str) -> Option<SessionKey> {
        if self.conversations.contains_key(name) {
            return None;
        }
        let only = self.nameless.first().copied().filter(|_| self.nameless.len() == 1);
        only.filter(|_| !self.closed_names.iter().any(|closed| closed == name))
    }

    pub(super) fn conversation(&self, name: &str) -> Option<&Conversation> {
        self.conversations.get(name)
    }

    pub(super) fn conversation_mut(&mut self, name: &str) -> Option<&mut Conversation> {
        self.conversations.get_mut(name)
    }

    /// The session that a message's `sessionId` belongs to.
    pub(super) fn key_in(&self, params: &Object) -> Option<SessionKey> {
        self.conversation(&params.text("sessionId")?).map(Conversation::session)
    }

    pub(super) fn conversations_of(&self, key: SessionKey) -> impl Iterator<Item = (&str, &Conversation)> {
        let names = self.get(key).into_iter().flat_map(|session| &session.conversations);
        names.filter_map(move |name| {
            Some((name.as_str(), self.conversation(name).filter(|own| own.session == key)?))
        })
    }

    fn names_in(&self, key: SessionKey) -> Vec<String> {
        self.conversations_of(key).map(|(name, _)| name.to_owned()).collect()
    }

    pub(super) fn clear_follow_ups(&mut self, key: SessionKey) {
        for name in self.names_in(key) {
            self.conversation_mut(&name).into_iter().for_each(|conversation| conversation.follow_ups.clear());
        }
    }

    pub(super) fn tracked(&self, name: &str, tool_call: &str) -> Option<&TrackedCall> {
        self.conversation(name)?.calls.get(tool_call)
    }

    pub(super) fn tracked_mut(&mut self, name: &str, tool_call: &str) -> Option<&mut TrackedCall> {
        self.conversation_mut(name)?.calls.get_mut(tool_call)
    }

    /// The agent announces, or tells more about, a subagent with a `sessionId` of its own.
    pub(super) fn add_subagent(&mut self, parent: &str, update: &Object) {
        let either = |one, other| update.get::<String>(one).or_else(|| update.get(other));
        let (Some(parent), Some(name)) =
            (self.conversation(parent), either("subagentSessionId", "sessionId"))
        else {
            return;
        };
        let title = either("name", "title").unwrap_or_else(|| "subagent".to_owned());
        let child = Conversation::new(parent.session, [parent.subagents(), &[title]].concat());
        if let Some(session) = self.sessions.get_mut(&child.session) {
            session.conversations.insert(name.clone());
        }
        // Its first title stays, so that a subagent cannot escape its bounds by taking another.
        let child = self.conversations.entry(name).or_insert(child);
        if let Some(cwd) = update.get("cwd").filter(|_| child.is_subagent()) {
            child.cwd = Some(cwd);
        }
    }

    pub(super) fn close_conversation(&mut self, name: &str) {
        let Some((name, closed)) = self.conversations.remove_entry(name) else { return };
        if let Some(session) = self.sessions.get_mut(&closed.session) {
            session.conversations.remove(&name);
        }
        self.closed_names.truncate(CLOSED_NAMES_KEPT - 1);
        self.closed_names.push_front(name);
    }
}
