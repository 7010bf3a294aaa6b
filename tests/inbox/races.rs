//! Answers from everywhere at once. Whichever wins, a call has one ending, and only the winner is told so.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::served::{Hub, answer};
use crate::support::{Run, Scene, acp, eventually};

const ROUNDS: u64 = 24;
/// Every racer starts within this time before or after the deadline.
const SPREAD_MS: u64 = 40;

/// A start time that differs by round and racer, so that each gets to be first.
fn wait_for_start(deadline: Timestamp, round: u64, racer: u64) {
    let offset = (round * 37 + racer * (round * 13 + 29)) % (2 * SPREAD_MS);
    let start = deadline - Duration::from_millis(SPREAD_MS) + Duration::from_millis(offset);
    std::thread::sleep(Duration::try_from(start.duration_since(Timestamp::now())).unwrap_or_default());
}

/// Returns the call's id, what the agent heard, and who was told that their answer had counted.
fn race(run: &mut Run, hub: &Hub, round: u64) -> (Value, String, Vec<&'static str>) {
    let call = acp::shell(&format!("t{round}"), "make deploy");
    let request = run
        .far
        .request(acp::PERMISSION, json!({ "sessionId": "s", "toolCall": call, "options": acp::options() }));
    let mut messages = std::iter::repeat_with(|| run.client.receive());
    let prompt = messages.find(|message| message["method"] == acp::PERMISSION).unwrap();
    let context = &prompt["params"]["_meta"]["countersign/context"];
    let deadline: Timestamp = context["decision_required_by"].as_str().unwrap().parse().unwrap();
    let id = context["request_id"].clone();
    // On a busy machine the question may expire before it is seen here.
    let entry = eventually("the entry", || {
        let listed = hub.call("approvals.list", json!({}));
        let entry = listed.as_array().unwrap().iter().find(|entry| entry["id"] == id).cloned();
        entry.or_else(|| (deadline < Timestamp::now()).then(|| json!({ "id": id, "digest": "" })))
    });
    let (scene, client, is_even) = (&run.scene, &mut run.client, round.is_multiple_of(2));
    let winners = std::thread::scope(|threads| {
        let cli = threads.spawn(|| {
            wait_for_start(deadline - Duration::from_millis(10), round, 0);
            let verb = if is_even { "allow" } else { "deny" };
            scene.output(&["approvals", verb, id.as_str().unwrap()]).status.success().then_some("cli")
        });
        let api = threads.spawn(|| {
            wait_for_start(deadline, round, 1);
            hub.try_call("approvals.answer", answer(&entry, if is_even { "deny" } else { "allow_once" }))
                .ok()
                .map(|_| "api")
        });
        for racer in if round.is_multiple_of(3) { [3, 2] } else { [2, 3] } {
            wait_for_start(deadline, round, racer);
            match racer {
                2 => client.respond(&prompt, acp::pick("allow_once")),
                _ => client.notify("session/cancel", json!({ "sessionId": "s" })),
            }
        }
        [cli, api].into_iter().filter_map(|racer| racer.join().unwrap()).collect()
    });
    let mut heard = [run.far.receive(), run.far.receive()];
    heard.sort_by_key(|message| message["id"] != request);
    assert_eq!((&heard[0]["id"], &heard[1]["method"]), (&request, &json!("session/cancel")));
    (id, heard[0]["result"]["outcome"].to_string(), winners)
}

#[test]
fn three_answers_a_cancellation_and_the_deadline_give_exactly_one_ending() {
    let mut run = acp::session(Scene::new(), &["--approval-timeout", "150ms"]);
    let hub = Hub::start(&run.scene, &[]);
    let rounds: Vec<_> = (0..ROUNDS)
        .map(|round| {
            let turn = run.client.request("session/prompt", json!({ "sessionId": "s", "prompt": [] }));
            let prompt = run.far.expect("session/prompt");
            let outcome = race(&mut run, &hub, round);
            run.far.respond(&prompt, json!({ "stopReason": "cancelled" }));
            while run.client.receive()["id"] != turn {}
            outcome
        })
        .collect();
    let records = run.finish().records();
    for (id, heard, winners) in rounds {
        let is_ending = |record: &&Value| {
            record["id"] == id && record["event"].as_str().unwrap().starts_with("approval.")
        };
        let [ending] = records.iter().filter(is_ending).collect::<Vec<_>>()[..] else {
            panic!("{id} has not one ending")
        };
        // A cancellation that is read together with the approval still stops the call.
        let is_called_off =
            records.iter().any(|record| record["id"] == id && record["event"] == "task.cancelled");
        let may_run = ending["event"] == "approval.approved" && !is_called_off;
        assert_eq!(heard.contains("\"yes\""), may_run, "{heard} {ending}");
        assert_eq!(
            winners,
            Vec::from_iter(["cli", "api"].into_iter().find(|by| ending["by"] == *by)),
            "{ending}"
        );
    }
    assert_eq!(hub.call("approvals.list", json!({})), json!([]));
}
