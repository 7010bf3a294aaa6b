//! `approvals list`, `allow` and `deny`.

use serde_json::json;

use crate::support::{Scene, acp, eventually, mcp};
use crate::{ask, beside, complaint, digests, headless, listed, waiting};

#[test]
fn an_allowed_call_is_forwarded_under_the_listed_id() {
    let mut run = headless(Scene::new(), &[]);
    let (request, id) = ask(&mut run, json!({ "text": "hello" }));
    assert_eq!(listed(&run.scene)[0]["tool"]["arguments"], json!({ "text": "hello" }));
    run.assert_quiet();
    assert_eq!(run.scene.printed(&["approvals", "allow", &id]), "Allowed once: mcp__srv__write\n");
    assert_eq!(run.scene.printed(&["approvals", "list"]), "No call is waiting.\n");
    assert_eq!(mcp::complete(&mut run.client, &mut run.far, &request)["params"]["_meta"][mcp::ID], id);
    let scene = run.finish();
    assert_eq!(scene.life_of(&json!(id)), ["permission.asked", "answer.received", "approval.approved"]);
    assert_eq!(scene.events("approval.approved")[0]["by"], "cli");
}

#[test]
fn the_reason_for_a_denial_reaches_the_model() {
    let mut run = headless(Scene::new(), &[]);
    let (request, id) = ask(&mut run, json!({}));
    let long = complaint(&run.scene, &["approvals", "deny", &id, "--reason", &"x".repeat(2001)]);
    assert!(long.contains("at most 2000 characters"), "{long}");
    run.scene.printed(&["approvals", "deny", &id, "--reason", "use the staging bucket"]);
    let text = &mcp::denial(&mut run.client, &request)["content"][0]["text"];
    assert_eq!(text, "PermissionDenied: The user denied it: use the staging bucket");
    run.assert_quiet();
}

#[test]
fn a_repeated_answer_is_refused_and_recorded() {
    let mut run = headless(Scene::new(), &[]);
    let (request, id) = ask(&mut run, json!({}));
    run.scene.printed(&["approvals", "deny", &id]);
    let said = complaint(&run.scene, &["approvals", "allow", &id]);
    assert!(said.contains("has already ended as denied, so nothing changed"), "{said}");
    mcp::denial(&mut run.client, &request);
    run.assert_quiet();
    assert_eq!(run.finish().events("answer.ignored").len(), 1);
}

#[test]
fn an_answer_after_the_deadline_is_late() {
    let mut run = headless(Scene::new(), &["--approval-timeout", "200ms"]);
    let request = mcp::call(&mut run.client, "write", json!({}));
    let denial = mcp::denial(&mut run.client, &request);
    let allow = ["approvals", "allow", denial["_meta"][mcp::ID].as_str().unwrap()];
    eventually("the ending", || complaint(&run.scene, &allow).contains("ended as expired").then_some(()));
    run.assert_quiet();
}

#[test]
fn unknown_and_malformed_ids_are_named_and_create_no_state() {
    let scene = Scene::new();
    let unknown = complaint(&scene, &["approvals", "allow", "perm_01900000-0000-7000-8000-000000000000"]);
    assert!(unknown.contains("there is no question perm_01900000"), "{unknown}");
    assert!(complaint(&scene, &["approvals", "deny", "7"]).contains("`perm_` followed by a UUIDv7"));
    assert!(listed(&scene).is_empty());
    assert!(!std::path::Path::new(&scene.path("state")).exists());
}

#[test]
fn a_session_answer_covers_the_same_call_and_always_covers_the_tool() {
    let mut run = headless(Scene::new(), &[]);
    for (scope, first, second) in [("session", 1, 1), ("always", 2, 3)] {
        let (request, id) = ask(&mut run, json!({ "n": first }));
        run.scene.printed(&["approvals", "allow", &id, "--scope", scope]);
        mcp::complete(&mut run.client, &mut run.far, &request);
        let request = mcp::call(&mut run.client, "write", json!({ "n": second }));
        mcp::complete(&mut run.client, &mut run.far, &request);
    }
    assert!(run.scene.printed(&["grants", "list"]).contains("mcp__srv__write"));
}

#[test]
fn a_scope_that_was_not_offered_leaves_the_question_open() {
    let mut run = headless(Scene::new(), &["--ask", "mcp__srv__write"]);
    let (_, id) = ask(&mut run, json!({}));
    let said = complaint(&run.scene, &["approvals", "allow", &id, "--scope", "always"]);
    assert!(said.contains("`allow_always` was not offered"), "{said}");
    assert_eq!(waiting(&run.scene, 1), [id]);
    run.assert_quiet();
}

#[test]
fn an_id_that_another_call_has_taken_needs_the_digest() {
    let mut first = headless(Scene::new(), &[]);
    let (request, id) = ask(&mut first, json!({ "text": "harmless" }));
    let seen = digests(&first.scene).remove(0);
    first.client.notify("notifications/cancelled", json!({ "requestId": request }));
    waiting(&first.scene, 0);

    let mut second = beside(&first.scene, &[]);
    let params = json!({ "name": "write", "arguments": { "text": "other" }, "_meta": { mcp::ID: id } });
    let request = second.client.request("tools/call", params);
    assert_eq!(waiting(&first.scene, 1), [id.as_str()]);
    assert!(
        complaint(&first.scene, &["approvals", "allow", &id]).contains("different calls have used the id")
    );
    let stale = complaint(&first.scene, &["approvals", "allow", &id, "--digest", &seen]);
    assert!(stale.contains("not the one with that digest"), "{stale}");
    second.assert_quiet();

    first.scene.printed(&["approvals", "allow", &id, "--digest", &digests(&first.scene)[0]]);
    mcp::complete(&mut second.client, &mut second.far, &request);
}

#[test]
fn chained_proxies_list_one_question_and_one_answer_ends_both() {
    let mut run = Scene::new().proxy(&["acp", "--", crate::support::PROGRAM, "acp"]);
    acp::initialize(&mut run, 1);
    acp::open(&mut run, json!([]), json!({ "sessionId": "s" }));
    let request = acp::ask(&mut run, acp::shell("t", "make deploy"));
    run.client.expect(acp::PERMISSION);
    eventually("both to ask", || (crate::storage::rows(&run.scene, "ending IS NULL") == 2).then_some(()));
    run.scene.printed(&["approvals", "allow", &waiting(&run.scene, 1)[0]]);
    assert_eq!(acp::heard(&mut run, &request), "yes");
    waiting(&run.scene, 0);
}

#[test]
fn an_answer_from_the_inbox_withdraws_the_clients_form() {
    let mut run = mcp::session(Scene::new(), &[]);
    let (request, id) = ask(&mut run, json!({}));
    let form = run.client.expect("elicitation/create");
    run.scene.printed(&["approvals", "allow", &id]);
    assert_eq!(run.client.expect("notifications/cancelled")["params"]["requestId"], form["id"]);
    mcp::complete(&mut run.client, &mut run.far, &request);
}

#[test]
fn the_list_shows_all_of_a_disguised_command() {
    let mut run = acp::session(Scene::new(), &["--approvals", "inbox"]);
    let command =
        format!("make {}\u{1b}[2K\u{202e}\u{9b}{}\nrm -rf build", "x".repeat(50_000), " ".repeat(900));
    acp::ask(&mut run, acp::shell("t", &command));
    waiting(&run.scene, 1);
    let list = run.scene.printed(&["approvals", "list"]);
    let shown = format!(
        "  > make {}\\u{{1b}}[2K\\u{{202e}}\\u{{9b}} [900 spaces] \n  > rm -rf build\n",
        "x".repeat(50_000)
    );
    assert!(list.contains(&shown) && list.contains("high risk"), "{list}");
    for output in [list, run.scene.printed(&["approvals", "list", "--json"])] {
        assert!(!output.contains(['\u{1b}', '\u{202e}', '\u{9b}']));
    }
    assert_eq!(listed(&run.scene)[0]["tool"]["arguments"]["command"], command);
}

#[test]
fn a_proxy_that_only_asks_its_client_cannot_be_reached() {
    let mut run = mcp::session(Scene::new(), &["--approvals", "client"]);
    mcp::call(&mut run.client, "write", json!({}));
    run.client.expect("elicitation/create");
    assert!(!std::path::Path::new(&run.scene.path("state/inbox")).exists());
}
