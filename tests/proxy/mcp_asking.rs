//! Questions to an MCP client, as elicitations.

use serde_json::{Value, json};

use crate::support::mcp::{self, DECISION, ID};
use crate::support::{Run, Scene};

/// Calls `write`, answers its form with `decision`, and returns the call's request id and the form.
fn answered(run: &mut Run, arguments: Value, decision: &str) -> (Value, Value) {
    let id = mcp::call(&mut run.client, "write", arguments);
    let form = run.client.expect("elicitation/create");
    run.client.respond(&form, mcp::choose(decision));
    (id, form)
}

#[test]
fn one_id_is_in_the_prompt_the_forwarded_call_and_the_journal() {
    let mut run = mcp::session(Scene::new(), &[]);
    let (id, form) = answered(&mut run, json!({ "text": "a\u{202e}b" }), "allow_once");
    let schema = &form["params"]["requestedSchema"];
    assert_eq!(
        (&schema["required"], schema["properties"]["decision"].get("default")),
        (&json!(["decision"]), None)
    );
    assert_eq!(
        schema["properties"]["decision"]["enum"],
        json!(["allow_once", "allow_session", "allow_always", "deny"])
    );
    assert!(
        form["params"]["message"].as_str().unwrap().starts_with("mcp__srv__write: text=\"a\\u{202e}b\"\n")
    );
    let forwarded = mcp::complete(&mut run.client, &mut run.far, &id);
    assert_eq!(forwarded["params"]["_meta"][ID], form["params"]["_meta"][ID]);
    assert_eq!(run.finish().life_of(&form["params"]["_meta"][ID]), ["permission.asked", "approval.approved"]);
}

#[test]
fn once_keeps_nothing_and_a_session_grant_keeps_the_exact_call() {
    let mut run = mcp::session(Scene::new(), &[]);
    for decision in ["allow_once", "allow_session"] {
        let (id, _) = answered(&mut run, json!({ "text": "a" }), decision);
        mcp::complete(&mut run.client, &mut run.far, &id);
    }
    let id = mcp::call(&mut run.client, "write", json!({ "text": "a" }));
    mcp::complete(&mut run.client, &mut run.far, &id);
    let (id, _) = answered(&mut run, json!({ "text": "b" }), "deny");
    mcp::denial(&mut run.client, &id);

    mcp::initialize(&mut run.client, &mut run.far, json!({ "elicitation": {} }));
    mcp::call(&mut run.client, "write", json!({ "text": "a" }));
    run.client.expect("elicitation/create");
    assert_eq!(run.finish().events("permission.allowed")[0]["source"], "session");
}

#[test]
fn a_session_grant_also_answers_the_same_call_that_waits_already() {
    let mut run = mcp::session(Scene::new(), &[]);
    let waiting = mcp::call(&mut run.client, "write", json!({}));
    let first = run.client.expect("elicitation/create");
    let (id, _) = answered(&mut run, json!({}), "allow_session");
    assert_eq!(run.client.expect("notifications/cancelled")["params"]["requestId"], first["id"]);
    assert_eq!([run.far.receive()["id"].take(), run.far.receive()["id"].take()], [id, waiting]);
    run.finish();
}

#[test]
fn always_outlasts_the_run() {
    let mut run = mcp::session(Scene::new(), &[]);
    let (id, form) = answered(&mut run, json!({ "text": "a" }), "allow_always");
    assert!(form["params"]["message"].as_str().unwrap().contains("Always allow mcp__srv__write"));
    mcp::complete(&mut run.client, &mut run.far, &id);
    let mut run = mcp::session(run.finish(), &[]);
    let id = mcp::call(&mut run.client, "write", json!({ "text": "b" }));
    mcp::complete(&mut run.client, &mut run.far, &id);
    run.finish();
}

#[test]
fn only_an_explicit_choice_allows() {
    let mut run = mcp::session(Scene::new(), &[]);
    for answer in [
        json!({ "result": { "action": "accept" } }),
        json!({ "result": { "action": "accept", "content": {} } }),
        json!({ "result": mcp::choose("yes") }),
        json!({ "result": { "action": "decline", "content": { "decision": "allow_once" } } }),
        json!({ "result": mcp::choose("allow_once"), "error": { "code": 1, "message": "no" } }),
    ] {
        let id = mcp::call(&mut run.client, "write", json!({}));
        let mut answer = answer;
        answer["id"] = run.client.expect("elicitation/create")["id"].take();
        run.client.send(&answer);
        mcp::denial(&mut run.client, &id);
    }
    run.assert_quiet();
    assert_eq!(run.finish().events("approval.denied").len(), 5);
}

#[test]
fn a_repeated_answer_changes_nothing() {
    let mut run = mcp::session(Scene::new(), &[]);
    let (id, form) = answered(&mut run, json!({}), "allow_once");
    mcp::complete(&mut run.client, &mut run.far, &id);
    run.client.respond(&form, mcp::choose("allow_once"));
    run.assert_quiet();
    assert_eq!(run.finish().events("answer.ignored")[0]["id"], form["params"]["_meta"][ID]);
}

#[test]
fn a_waiting_call_delays_no_other() {
    let mut run = mcp::session(
        Scene::new().with_policy("limits.pending_approvals = 1"),
        &["--allow", "mcp__srv__read"],
    );
    mcp::call(&mut run.client, "write", json!({}));
    run.client.expect("elicitation/create");
    let id = mcp::call(&mut run.client, "read", json!({}));
    mcp::complete(&mut run.client, &mut run.far, &id);
    let id = mcp::call(&mut run.client, "write", json!({}));
    assert_eq!(mcp::denial(&mut run.client, &id)["_meta"][DECISION]["reason"], "limit");
    run.finish();
}

#[test]
fn progress_starts_while_the_call_waits_and_keeps_increasing() {
    let mut run = mcp::session(Scene::new(), &[]);
    run.client.request("tools/call", json!({ "name": "write", "_meta": { "progressToken": "t" } }));
    let form = run.client.expect("elicitation/create");
    let mut values =
        vec![run.client.expect("notifications/progress")["params"]["progress"].as_f64().unwrap()];
    run.client.respond(&form, mcp::choose("allow_once"));
    run.far.expect("tools/call");
    for progress in [0, 1, 2] {
        run.far.notify(
            "notifications/progress",
            json!({ "progressToken": "t", "progress": progress, "total": 2 }),
        );
    }
    while values.last() != Some(&2.0) {
        values.push(run.client.expect("notifications/progress")["params"]["progress"].as_f64().unwrap());
    }
    assert!(
        values.is_sorted_by(|earlier, later| earlier < later) && values.ends_with(&[1.0, 2.0]),
        "{values:?}"
    );
    run.finish();
}

#[test]
fn a_client_that_only_opens_links_is_not_sent_a_form() {
    let mut run = mcp::session_with(Scene::new(), &[], json!({ "elicitation": { "url": {} } }));
    let id = mcp::call(&mut run.client, "write", json!({}));
    assert_eq!(mcp::denial(&mut run.client, &id)["_meta"][DECISION]["reason"], "nobody_to_ask");
    run.finish();
}

#[test]
fn an_id_from_another_countersign_is_kept_once_and_proves_nothing() {
    let offered = json!("perm_01900000-0000-7000-8000-000000000001");
    let mut run = mcp::session(Scene::new(), &[]);
    let kept = [(); 2].map(|()| {
        run.client.request("tools/call", json!({ "name": "write", "_meta": { ID: offered } }));
        run.client.expect("elicitation/create")["params"]["_meta"][ID] == offered
    });
    assert_eq!(kept, [true, false]);
    run.finish();
}
