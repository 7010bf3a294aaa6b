//! Each fault that a schedule has found, as the few steps that bring it about.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::disk::EmptyDisk;
use super::rules::Rules;
use super::world::WORKSPACES;
use crate::proxy::{Input, Proxy, RunSetup};
use crate::vocabulary::{Advice, Answer, CallId, Choice, Effect, JournalEntry, Opinion, Peer, Steering};
use countersign_policy::action::Facts;
use countersign_policy::policy::{Mode, Verdict};

/// An ACP session named `s`, under a policy with no rules.
struct Script {
    proxy: Proxy,
    now: Timestamp,
}

impl Script {
    fn new() -> Self {
        let (now, setup) = (Timestamp::constant(1_800_000_000, 0), super::acp::setup());
        let (workspace, policy) = (Some(WORKSPACES[0].into()), Rules::of(json!({}), [None; 3]).policy);
        let proxy = Proxy::new(RunSetup { seed: 1, setup, command: Vec::new(), workspace, policy }, now);
        let mut script = Self { proxy, now };
        script.say(
            Peer::Client,
            json!({ "id": 0, "method": "session/new", "params": { "cwd": WORKSPACES[0] } }),
        );
        script.say(Peer::Agent, json!({ "id": 0, "result": { "sessionId": "s" } }));
        script.work_off();
        script
    }

    fn feed(&mut self, input: Input) {
        self.proxy.handle(input, self.now, &Facts::default());
    }

    /// Returns the call that it has searched for.
    fn feed_on_slow_disk(&mut self, input: Input) -> CallId {
        self.proxy.handle(input, self.now, &EmptyDisk { is_slow: true });
        let searched = self.proxy.take_effects().into_iter().find_map(|effect| match effect {
            Effect::Search(task) => Some(task.id),
            _ => None,
        });
        searched.unwrap()
    }

    fn say(&mut self, from: Peer, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        self.feed(Input::Line(from, message.to_string().into()));
    }

    fn run_build(&mut self) {
        let params = json!({ "sessionId": "s", "command": "build 1" });
        self.say(Peer::Agent, json!({ "id": 1, "method": "terminal/create", "params": params }));
    }

    /// The names of the new events, and the messages that are sent.
    fn work_off(&mut self) -> (Vec<Value>, Vec<(Peer, Value)>) {
        while self.proxy.awaits_commit() {
            self.feed(Input::Committed(Ok(())));
        }
        let events = self.proxy.drain_entries().filter_map(|entry| match entry {
            JournalEntry::Event(event) => Some(json!(event)["event"].take()),
            JournalEntry::Frame(_) => None,
        });
        let events = events.collect();
        (
            events,
            self.proxy.drain_lines().map(|(to, line)| (to, serde_json::from_slice(&line).unwrap())).collect(),
        )
    }

    /// Requires that the agent's request is refused. Returns the names of the new events.
    fn refuses_the_build(&mut self) -> Vec<Value> {
        let (events, sent) = self.work_off();
        assert!(sent.iter().all(|(_, message)| message["method"] != "terminal/create"), "{sent:?}");
        let is_refusal = |(to, message): &(Peer, Value)| {
            *to == Peer::Agent && message["id"] == 1 && message["error"].is_object()
        };
        assert!(sent.iter().any(is_refusal), "{sent:?}");
        events
    }
}

fn allowing_builds() -> Input {
    Input::Policy {
        workspace: None,
        loaded: Ok(Rules::of(json!({}), [Some(Verdict::Allow), None, None]).policy),
    }
}

fn steering_to(mode: Mode) -> Input {
    let (session, by) = ("s".to_owned(), "person".to_owned());
    Input::Steer(Steering { session, by, mode: Some(mode), revoke_grants: false })
}

#[test]
fn a_new_rule_or_mode_that_comes_between_the_deadline_and_its_tick_revives_nothing() {
    for change in [allowing_builds(), steering_to(Mode::BypassPermissions)] {
        let mut script = Script::new();
        script.run_build();
        script.now += SignedDuration::from_mins(5);
        script.feed(change);
        assert!(script.refuses_the_build().contains(&json!("approval.expired")));
    }
}

#[test]
fn a_request_whose_orchestrator_leaves_while_its_decision_is_written_gets_an_error() {
    let mut script = Script::new();
    script.feed(allowing_builds());
    script.run_build();
    script.feed(Input::Closed(Peer::Client, "it left".to_owned()));
    assert!(script.refuses_the_build().contains(&json!("task.cancelled")));
}

#[test]
fn a_request_that_was_answered_while_its_policy_loaded_is_not_answered_again() {
    let cancellation =
        json!({ "jsonrpc": "2.0", "method": "$/cancel_request", "params": { "requestId": 1 } });
    let endings = [
        Input::Closed(Peer::Agent, "it left".to_owned()),
        Input::Line(Peer::Client, cancellation.to_string().into()),
    ];
    for ending in endings {
        let mut script = Script::new();
        script.say(
            Peer::Client,
            json!({ "id": 1, "method": "session/new", "params": { "cwd": WORKSPACES[1] } }),
        );
        script.feed(ending);
        script.feed(Input::Policy {
            workspace: Some(WORKSPACES[1].into()),
            loaded: Err("it is broken".to_owned()),
        });
        let (_, sent) = script.work_off();
        assert_eq!(sent.iter().filter(|(_, message)| message["id"] == 1).count(), 1, "{sent:?}");
    }
}

#[test]
fn a_late_update_does_not_revive_a_closed_session_as_the_one_that_is_opening() {
    let mut script = Script::new();
    script.feed(allowing_builds());
    script.say(Peer::Client, json!({ "id": 1, "method": "session/close", "params": { "sessionId": "s" } }));
    script.say(Peer::Client, json!({ "id": 2, "method": "session/new", "params": { "cwd": WORKSPACES[0] } }));
    let update = json!({ "sessionUpdate": "tool_call_update", "toolCallId": "a" });
    script.say(
        Peer::Agent,
        json!({ "method": "session/update", "params": { "sessionId": "s", "update": update } }),
    );
    script.run_build();
    assert!(script.refuses_the_build().contains(&json!("permission.denied")));
}

#[test]
fn a_classifier_whose_yes_waits_for_a_search_loses_its_say_with_the_mode() {
    let classifier = json!({ "api": "openai", "url": "https://models.example", "model": "m" });
    let settings = json!({ "mode": "auto", "classifier": classifier });
    let load =
        || Input::Policy { workspace: None, loaded: Ok(Rules::of(settings.clone(), [None; 3]).policy) };
    let mut script = Script::new();
    script.feed(load());
    script.run_build();
    let id = script.feed_on_slow_disk(load());
    script.feed(Input::Screened(
        id,
        Opinion { by: "classifier".to_owned(), verdict: Advice::Allow, justification: None },
    ));
    script.feed(steering_to(Mode::Default));
    script.feed(Input::SearchEnded(id));
    let (events, sent) = script.work_off();
    assert!(
        !events.contains(&json!("approval.approved")) && !events.contains(&json!("answer.ignored")),
        "{events:?}"
    );
    assert_eq!(sent.last().unwrap().1["method"], "session/request_permission");
}

#[test]
fn a_yes_for_the_session_during_a_review_covers_no_later_call() {
    let mut script = Script::new();
    script.run_build();
    let loaded = Ok(Rules::of(json!({}), [None; 3]).policy);
    let id = script.feed_on_slow_disk(Input::Policy { workspace: None, loaded });
    script.feed(Input::Answer(id, Answer::new(Choice::AllowSession, "person")));
    script.feed(Input::SearchEnded(id));
    assert!(script.work_off().1.iter().any(|(_, message)| message["method"] == "terminal/create"));
    script.say(
        Peer::Agent,
        json!({ "id": 2, "method": "terminal/create", "params": { "sessionId": "s", "command": "build 1" } }),
    );
    assert!(script.work_off().0.contains(&json!("permission.asked")));
}
