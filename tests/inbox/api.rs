//! What the hub's methods do.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::headless;
use crate::served::{Hub, answer};
use crate::support::{Scene, acp, eventually, mcp};

const DESCRIPTION: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/schemas/hub.openrpc.json");

/// Calls a method, and checks its result against the published description.
fn described(hub: &Hub, method: &str, params: Value) -> Value {
    let document = hub.call("rpc.discover", json!({}));
    let about = document["methods"].as_array().unwrap().iter().find(|about| about["name"] == method).unwrap();
    let schema = json!({ "allOf": [about["result"]["schema"]], "components": document["components"] });
    let result = hub.call(method, params);
    jsonschema::draft7::validate(&schema, &result).unwrap();
    result
}

fn session(hub: &Hub) -> Value {
    let listed = described(hub, "sessions.list", json!({}));
    json!({ "run": listed[0]["run"], "session": listed[0]["session"] })
}

fn with(mut params: Value, key: &str, value: Value) -> Value {
    params[key] = value;
    params
}

#[test]
fn the_published_schemas_hold_what_the_hub_says_of_itself() {
    let document = format!("{:#}\n", Hub::start(&Scene::new(), &[]).call("rpc.discover", json!({})));
    if std::env::var_os("UPDATE_SCHEMAS").is_some() {
        std::fs::write(DESCRIPTION, &document).unwrap();
    }
    let is_current = std::fs::read_to_string(DESCRIPTION).unwrap() == document;
    assert!(is_current, "{DESCRIPTION} is out of date: run `UPDATE_SCHEMAS=1 cargo test schemas`");
}

#[test]
fn a_subscriber_sees_a_question_come_and_end() {
    let mut run = headless(Scene::new(), &[]);
    let hub = Hub::start(&run.scene, &[]);
    let mut subscriber = hub.subscribe();
    assert_eq!(subscriber.next(), json!([]));
    mcp::call(&mut run.client, "write", json!({ "n": 1 }));
    let entry = subscriber.next()[0]["entry"].take();
    assert_eq!(described(&hub, "approvals.list", json!({})), json!([entry]));
    assert_eq!(hub.subscribe().next(), json!([{ "event": "asked", "entry": entry }]));

    described(&hub, "approvals.answer", with(answer(&entry, "allow_once"), "arguments", json!({ "n": 2 })));
    assert_eq!(run.far.expect("tools/call")["params"]["arguments"], json!({ "n": 2 }));
    let ended =
        json!({ "event": "ended", "id": entry["id"], "digest": entry["digest"], "ending": "approved" });
    assert_eq!(subscriber.next(), json!([ended]));
}

#[test]
fn a_subscriber_hears_at_once_that_a_proxy_was_killed() {
    for is_hub_first in [true, false] {
        let scene = Scene::new();
        let hub = is_hub_first.then(|| Hub::start(&scene, &[]));
        let mut run = headless(scene, &[]);
        let hub = hub.unwrap_or_else(|| Hub::start(&run.scene, &[]));
        let mut subscriber = hub.subscribe();
        subscriber.next();
        mcp::call(&mut run.client, "write", json!({}));
        subscriber.next();
        run.process.signal(Signal::KILL);
        assert_eq!(subscriber.next()[0]["ending"], "cancelled");
    }
}

#[test]
fn each_kind_of_bad_answer_has_its_code_and_changes_nothing() {
    let mut run = headless(Scene::new(), &["--ask", "mcp__srv"]);
    let hub = Hub::start(&run.scene, &[]);
    let request = mcp::call(&mut run.client, "write", json!({}));
    let good = answer(&hub.entry(), "allow_once");
    for (key, value, code) in [
        ("id", json!("perm_01900000-0000-7000-8000-000000000000"), 404),
        ("digest", json!(""), 409),
        ("choice", json!("allow_always"), 422),
        ("choice", json!("yes"), -32602),
        ("digest", json!(null), -32602),
        ("arguments", json!("{}"), -32602),
        ("argument", json!({}), -32602),
    ] {
        assert_eq!(
            hub.try_call("approvals.answer", with(good.clone(), key, value)).unwrap_err()["code"],
            code,
            "{key}"
        );
    }
    run.assert_quiet();
    assert_eq!(hub.call("approvals.answer", good.clone())["message"], "Allowed once: mcp__srv__write");
    assert_eq!(hub.try_call("approvals.answer", good).unwrap_err()["code"], 410);
    mcp::complete(&mut run.client, &mut run.far, &request);
}

#[test]
fn a_change_of_mode_settles_what_waits_and_reaches_the_orchestrator() {
    let mut run = acp::session(Scene::new(), &["--approvals", "inbox"]);
    let hub = Hub::start(&run.scene, &[]);
    let session = session(&hub);
    let request = acp::ask(&mut run, acp::shell("t", "make deploy"));
    hub.entry();
    described(&hub, "sessions.setMode", with(session, "mode", json!("bypassPermissions")));
    assert_eq!(run.client.expect(acp::UPDATE)["params"]["update"]["currentModeId"], "bypassPermissions");
    assert_eq!(acp::heard(&mut run, &request), "yes");
    assert_eq!(run.finish().events("session.steered")[0]["by"], "api");
}

#[test]
fn a_prohibited_mode_and_an_unknown_session_or_run_are_refused() {
    let run = headless(Scene::new().with_policy("bypass_mode = \"prohibited\""), &["--mode", "plan"]);
    let hub = Hub::start(&run.scene, &[]);
    let params = with(session(&hub), "mode", json!("default"));
    for (key, value, why) in [
        ("mode", "bypassPermissions", "prohibits"),
        ("session", "other", "no session `other`"),
        ("run", "../approvers", "no running proxy"),
    ] {
        let error = hub.try_call("sessions.setMode", with(params.clone(), key, json!(value))).unwrap_err();
        assert!(error["message"].as_str().unwrap().contains(why), "{error}");
    }
    assert_eq!(hub.call("sessions.list", json!({}))[0]["mode"], "plan");
}

#[test]
fn a_call_is_asked_about_again_once_its_grant_is_revoked() {
    let mut run = headless(Scene::new(), &[]);
    let hub = Hub::start(&run.scene, &[]);
    let mut allow = |choice| {
        let request = mcp::call(&mut run.client, "write", json!({}));
        hub.call("approvals.answer", answer(&hub.entry(), choice));
        mcp::complete(&mut run.client, &mut run.far, &request);
    };
    allow("allow_session");
    described(&hub, "sessions.revokeGrants", session(&hub));
    allow("allow_always");
    let grant = json!({ "id": described(&hub, "grants.list", json!({}))[0]["id"] });
    assert_eq!(described(&hub, "grants.revoke", grant.clone())["rule"], "mcp__srv__write");
    assert_eq!(hub.try_call("grants.revoke", grant).unwrap_err()["code"], 404);
    eventually("the rule to go", || {
        let loaded = run.scene.events("policy.loaded").pop()?;
        (!loaded.to_string().contains("mcp__srv__write")).then_some(())
    });
    mcp::call(&mut run.client, "write", json!({}));
    hub.entry();
}

#[test]
fn a_past_run_is_listed_and_reported_but_no_other_file() {
    let mut run = headless(Scene::new(), &["--deny", "mcp__srv__write"]);
    let request = mcp::call(&mut run.client, "write", json!({}));
    mcp::denial(&mut run.client, &request);
    let scene = run.finish();
    let hub = Hub::start(&scene, &[]);
    let listed = described(&hub, "runs.list", json!({}))["runs"][0].take();
    assert_eq!((&listed["state"], &listed["outcomes"]), (&json!("sealed"), &json!({ "denied": 1 })));
    assert_eq!(
        hub.call("runs.list", json!({ "before": listed["run"] })),
        json!({ "runs": [], "more": false })
    );
    assert_eq!(
        described(&hub, "runs.report", json!({ "run": listed["run"] })),
        scene.printed(&["audit", "report"])
    );
    assert_eq!(hub.try_call("runs.report", json!({ "run": scene.journals()[0] })).unwrap_err()["code"], 404);
}

#[test]
fn an_agents_diff_is_shown_in_both_versions_of_the_protocol() {
    let texts = json!({ "type": "diff", "path": "/p/a.txt", "oldText": "one\n", "newText": "two\n" });
    let changes = json!([{ "operation": "modify", "path": "/p/a.txt" }]);
    let patch = json!({ "type": "diff", "changes": changes, "patch": { "format": "git_patch", "text": "-one\n+two\n" } });
    for diff in [texts, patch] {
        let mut run = acp::session(Scene::new(), &["--approvals", "inbox"]);
        let hub = Hub::start(&run.scene, &[]);
        acp::ask(&mut run, json!({ "toolCallId": "t", "title": "Edit", "kind": "edit", "content": [diff] }));
        let shown = [json!({ "kind": "removed", "text": "one" }), json!({ "kind": "added", "text": "two" })];
        assert!(hub.entry()["blocks"].as_array().unwrap().ends_with(&shown), "{}", hub.entry());
    }
}
