//! One server behind the gateway: started, greeted in whichever era it speaks, and started again when it ends.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::client::Client;
use super::eras::{Era, STATELESS_VERSION};
use super::lists::List;
use super::serving::Unserved;
use crate::gate::Gate;
use crate::mcp::{CANCELLED, ConfiguredServer, ToolFilter, server_name_in_rules};
use crate::vocabulary::{Effect, Peer};
use crate::wire::{self, Message, Object, RequestId, code};
use countersign_policy::text::shortened;

/// How long the others wait for a slow server. Some clients give the whole gateway only ten seconds to start.
pub(super) fn patience(gate: &Gate) -> Duration {
    gate.policy(None).settings().server_wait.unwrap_or(Duration::from_secs(5))
}

/// A server from before 2026-07-28 may never answer `server/discover`.
const PROBING_TIME: Duration = Duration::from_secs(3);
/// Enough for a runner such as `npx` to fetch the server first.
const STARTING_TIME: Duration = Duration::from_secs(120);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// After this long in service, a server's earlier failures no longer count.
const STEADY_TIME: Duration = Duration::from_secs(30);
/// A request waits for a server that is due to start again within this time.
const RESTART_WAIT: Duration = Duration::from_secs(2);

#[derive(Debug)]
enum State {
    /// No client has spoken yet.
    Idle,
    Starting(Starting),
    Ready {
        era: Era,
        steady_from: Timestamp,
    },
    /// It was told to end, for this reason.
    Stopping(String),
    Down {
        why: String,
        restart: Timestamp,
    },
}

#[derive(Debug)]
struct Starting {
    request: RequestId,
    era: Era,
    /// The eras to try if this one fails, from the last to the next.
    fallbacks: Vec<Era>,
    /// When the gateway stops waiting for an answer to `server/discover`.
    probe_ends: Option<Timestamp>,
    deadline: Timestamp,
    /// Why it turned `initialize` down, which says more than an unknown `server/discover`.
    refusal: Option<String>,
}

#[derive(Debug)]
pub(super) struct Member {
    /// Its name in rules.
    name: String,
    is_remote: bool,
    tools: ToolFilter,
    link: u32,
    index: u32,
    state: State,
    /// Until when the others wait for its first start.
    awaited_until: Option<Timestamp>,
    failures: u32,
    /// The last failure that the user was told of.
    reported: Option<String>,
    /// It ended when it was probed, as some older servers do, or it is known to need a session.
    opens_with_initialize: bool,
    /// What it said at its last start. It is kept while the server is down, and so are its lists.
    offer: Option<Offer>,
    /// It is started again when it ends.
    restarts: bool,
    /// The gateway's own requests whose answers change nothing.
    unheeded: BTreeSet<RequestId>,
}

/// How a server has answered `initialize` or `server/discover`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum GreetingState {
    Accepted,
    Refused,
}

/// What a server says of itself when it starts.
#[derive(Debug)]
pub(super) struct Offer {
    pub(super) era: Era,
    pub(super) capabilities: Value,
    pub(super) instructions: Option<String>,
}

impl Member {
    pub(super) fn new(server: &ConfiguredServer, link: u32, index: u32) -> Self {
        Self {
            name: server_name_in_rules(&server.name),
            is_remote: server.is_remote,
            tools: server.tools.clone(),
            link,
            index,
            state: State::Idle,
            awaited_until: None,
            failures: 0,
            reported: None,
            opens_with_initialize: false,
            offer: None,
            restarts: true,
            unheeded: BTreeSet::new(),
        }
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn admits_tool(&self, tool: &str) -> bool {
        self.tools.admits(tool)
    }

    pub(super) fn offer(&self) -> Option<&Offer> {
        self.offer.as_ref()
    }

    pub(super) fn peer(&self) -> Peer {
        Peer::Member { link: self.link, index: self.index }
    }

    /// The era that it speaks, while it is in service.
    pub(super) fn era(&self) -> Option<Era> {
        match self.state {
            State::Ready { era, .. } => Some(era),
            _ => None,
        }
    }

    /// Whether it has the capability at a JSON pointer.
    pub(super) fn offers(&self, pointer: &str) -> bool {
        let capability = self.offer.as_ref().and_then(|offer| offer.capabilities.pointer(pointer));
        capability.is_some_and(|value| value.is_object() || *value == true)
    }

    /// Whether it can be relied on to say when a list changes. Resources often come and go unannounced, and a
    /// remote server may have no stream to say it on.
    pub(super) fn announces(&self, list: List) -> bool {
        matches!(list, List::Tools | List::Prompts)
            && !self.is_remote
            && self.offers(&format!("{}/listChanged", list.capability()))
    }

    /// Its era, if it can take a request now. The request has been waiting `since` then.
    pub(super) fn await_service(&self, since: Timestamp) -> Result<Era, Unserved> {
        let is_soon = |restart| since.checked_add(RESTART_WAIT).is_ok_and(|limit| restart <= limit);
        match &self.state {
            State::Ready { era, .. } => Ok(*era),
            State::Idle | State::Starting(_) => Err(Unserved::Later),
            State::Down { restart, .. } if is_soon(*restart) && self.restarts => Err(Unserved::Later),
            State::Down { why, .. } | State::Stopping(why) => {
                let why =
                    format!("MCP server `{}` is not running, so the request was not sent: {why}", self.name);
                Err(Unserved::Error(code::INTERNAL_ERROR, why, None))
            }
        }
    }

    pub(super) fn stop_restarting(&mut self) {
        self.restarts = false;
    }

    pub(super) fn has_never_failed(&self) -> bool {
        self.failures == 0
    }

    pub(super) fn is_on_first_start(&self) -> bool {
        matches!(self.state, State::Starting(_)) && self.offer.is_none()
    }

    /// Why it has never offered anything, if it has not.
    pub(super) fn absence(&self) -> Option<String> {
        let name = &self.name;
        match (self.offer.is_none().then_some(&self.state)?, &self.reported) {
            (State::Down { why, .. } | State::Stopping(why), _) | (State::Starting(_), Some(why)) => {
                Some(format!("MCP server `{name}` is not running: {why}"))
            }
            (State::Starting(_), None) => Some(format!("`{name}` has still to start. Try again")),
            _ => None,
        }
    }

    pub(super) fn is_awaited(&self) -> bool {
        self.awaited_until.is_some()
    }

    pub(super) fn next_deadline(&self) -> Option<Timestamp> {
        let own = match &self.state {
            State::Starting(starting) => Some(starting.probe_ends.unwrap_or(starting.deadline)),
            State::Down { restart, .. } if self.restarts => Some(*restart),
            _ => None,
        };
        own.into_iter().chain(self.awaited_until).min()
    }

    /// Sends a request of the gateway's own.
    pub(super) fn request(
        &self,
        gate: &mut Gate,
        client: &Client,
        method: &str,
        mut params: Object,
    ) -> RequestId {
        if self.era() == Some(Era::Stateless) || method == "server/discover" {
            client.introduce(&mut params);
        }
        let id = gate.ids.request();
        gate.out.send(self.peer(), wire::request(&id, method, params));
        id
    }

    /// Sends a request with one parameter, whose answer changes nothing.
    pub(super) fn tell(&mut self, gate: &mut Gate, client: &Client, method: &str, key: &str, value: Value) {
        let mut params = Object::default();
        params.set(key, value);
        let id = self.request(gate, client, method, params);
        self.unheeded.insert(id);
    }

    /// Whether `id` was a request of [`Self::tell`].
    pub(super) fn forget(&mut self, id: &RequestId) -> bool {
        self.unheeded.remove(id)
    }

    pub(super) fn cancel(&self, gate: &mut Gate, id: &RequestId, reason: &str) {
        gate.out
            .send(self.peer(), wire::notification(CANCELLED, json!({ "requestId": id, "reason": reason })));
    }

    /// A stateless server is told with each request instead.
    pub(super) fn pass_on_log_level(&mut self, gate: &mut Gate, client: &Client) {
        if let Some(level) = client.log_level()
            && self.era() == Some(Era::Session)
            && self.offers("/logging")
        {
            self.tell(gate, client, "logging/setLevel", "level", json!(level));
        }
    }

    pub(super) fn start_if_idle(&mut self, gate: &mut Gate, client: &Client) {
        if matches!(self.state, State::Idle) {
            self.start(gate, client);
        }
    }

    fn start(&mut self, gate: &mut Gate, client: &Client) {
        if matches!(self.state, State::Idle) {
            self.awaited_until = Some(gate.after(patience(gate)));
        }
        gate.out.effect(Effect::StartListed { peer: self.peer(), index: self.index as usize });
        // The client's own era loses nothing in translation, so it comes first.
        let probes = client.era() == Some(Era::Stateless) && !self.opens_with_initialize;
        let era = if probes { Era::Stateless } else { Era::Session };
        self.state = State::Starting(Starting {
            request: self.open(gate, client, era),
            era,
            // A stateless server that was slow to start has missed the probe, so it gets another.
            fallbacks: if probes { vec![Era::Stateless, Era::Session] } else { vec![Era::Stateless] },
            probe_ends: probes.then(|| gate.after(PROBING_TIME)),
            deadline: gate.after(STARTING_TIME.max(patience(gate))),
            refusal: None,
        });
    }

    fn open(&self, gate: &mut Gate, client: &Client, era: Era) -> RequestId {
        match era {
            Era::Stateless => self.request(gate, client, "server/discover", Object::default()),
            Era::Session => self.request(gate, client, "initialize", client.initialize_params()),
        }
    }

    /// Tries the next era, or gives up on this start.
    fn fall_back(&mut self, gate: &mut Gate, client: &Client, why: String) {
        let State::Starting(mut starting) = std::mem::replace(&mut self.state, State::Idle) else {
            return gate.impossible("only a server that is starting tries another era");
        };
        if starting.era == Era::Session {
            starting.refusal = Some(why.clone());
        }
        match starting.fallbacks.pop() {
            Some(era) => {
                let request = self.open(gate, client, era);
                self.state = State::Starting(Starting { request, era, probe_ends: None, ..starting });
            }
            None => {
                let why = starting.refusal.unwrap_or(why);
                self.stop(gate, format!("the server refused to start: {}", shortened(&why, 500)));
            }
        }
    }

    fn stop(&mut self, gate: &mut Gate, why: String) {
        gate.out.effect(Effect::Close(self.peer()));
        self.state = State::Stopping(why);
        self.awaited_until = None;
    }

    pub(super) fn notify_user(&self, gate: &mut Gate, text: &str) {
        gate.out.effect(Effect::Notice(format!("MCP server `{}`: {text}", self.name)));
    }

    /// `None` if `id` is not the request that it was sent when it started.
    pub(super) fn greeting_answered(
        &mut self,
        gate: &mut Gate,
        client: &Client,
        id: &RequestId,
        message: &Message,
    ) -> Option<GreetingState> {
        let era = match &self.state {
            State::Starting(starting) if starting.request == *id => starting.era,
            _ => return None,
        };
        let speaks_it = |result: &Object| {
            let versions: Vec<String> = result.get("supportedVersions").unwrap_or_default();
            era == Era::Session || versions.iter().any(|version| version == STATELESS_VERSION)
        };
        let Some(result) = message.result().filter(speaks_it) else {
            let why =
                message.error_message().unwrap_or_else(|| "it speaks no known version of MCP".to_owned());
            self.fall_back(gate, client, why);
            return Some(GreetingState::Refused);
        };
        let capabilities = result.get("capabilities").unwrap_or_default();
        self.offer = Some(Offer { era, capabilities, instructions: result.get("instructions") });
        self.state = State::Ready { era, steady_from: gate.after(STEADY_TIME) };
        self.awaited_until = None;
        self.opens_with_initialize = era == Era::Session;
        if era == Era::Session {
            gate.out.send(self.peer(), wire::notification("notifications/initialized", json!({})));
        }
        Some(GreetingState::Accepted)
    }

    /// Its process or stream has ended.
    pub(super) fn ended(&mut self, gate: &mut Gate, client: &Client, reason: &str) {
        let mut why = reason.to_owned();
        let mut was_probed = false;
        match std::mem::replace(&mut self.state, State::Idle) {
            State::Ready { steady_from, .. } if steady_from <= gate.now() => {
                (self.failures, self.reported) = (0, None);
            }
            State::Starting(starting) => was_probed = starting.era == Era::Stateless,
            State::Stopping(cause) => why = cause,
            _ => {}
        }
        self.unheeded.clear();
        if was_probed && !std::mem::replace(&mut self.opens_with_initialize, true) && self.restarts {
            return self.start(gate, client);
        }
        let pause = FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(self.failures)).min(LONGEST_PAUSE);
        self.failures = self.failures.saturating_add(1);
        let was_awaited = self.awaited_until.take().is_some();
        if self.reported.replace(why.clone()).as_ref() != Some(&why) && (self.restarts || was_awaited) {
            self.notify_user(gate, &format!("{why}. It will be tried again."));
        }
        self.state = State::Down { why, restart: gate.after(pause) };
    }

    pub(super) fn tick(&mut self, gate: &mut Gate, client: &Client) {
        let now = gate.now();
        if self.awaited_until.take_if(|until| *until <= now).is_some() {
            self.notify_user(gate, "it is slow to start, and will join the others when it is ready");
        }
        match &self.state {
            State::Starting(starting) if starting.deadline <= now => {
                self.stop(
                    gate,
                    format!(
                        "the server did not start within {} seconds",
                        STARTING_TIME.max(patience(gate)).as_secs()
                    ),
                );
            }
            State::Starting(starting) if starting.probe_ends.is_some_and(|end| end <= now) => {
                self.fall_back(gate, client, String::new());
            }
            State::Down { restart, .. } if *restart <= now && self.restarts => self.start(gate, client),
            _ => {}
        }
    }
}
