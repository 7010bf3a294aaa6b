//! Answers that replace an MCP call's arguments.

use serde_json::{Value, json};

use crate::support::{Run, Scene, acp, mcp};
use crate::{ask, complaint, headless, waiting};

#[test]
fn the_server_gets_the_edited_call_and_the_model_is_told() {
    let mut run = headless(Scene::new(), &[]);
    let (request, id) = ask(&mut run, json!({ "path": "a.txt" }));
    run.scene.printed(&["approvals", "allow", &id, "--arguments", r#"{"path": "b.txt"}"#]);
    let forwarded = run.far.expect("tools/call");
    assert_eq!(
        forwarded["params"],
        json!({ "name": "write", "arguments": { "path": "b.txt" }, "_meta": { mcp::ID: id } })
    );
    run.far.respond(&forwarded, json!({ "content": [{ "type": "text", "text": "done" }] }));
    let content = &run.client.response(&request)["result"]["content"];
    assert_eq!(content[0]["text"], "done");
    assert_eq!(
        content[1]["text"],
        r#"The user changed the arguments before this call ran, to: {"path":"b.txt"}"#
    );
    let scene = run.finish();
    assert_eq!(scene.life_of(&json!(id))[2..], ["permission.reviewed", "approval.approved"]);
    scene.printed(&["replay", "last"]);
}

#[test]
fn an_approver_hears_that_the_limit_was_reached_meanwhile() {
    let rule = "[[rule]]\ndecision = 'deny'\npattern = 'mcp__srv__write'\nover = '1/1h'";
    let mut run = headless(Scene::new().with_policy(rule), &[]);
    let requests = [1, 2].map(|number| mcp::call(&mut run.client, "write", json!({ "number": number })));
    let ids = waiting(&run.scene, 2);
    run.scene.printed(&["approvals", "allow", &ids[0]]);
    mcp::complete(&mut run.client, &mut run.far, &requests[0]);
    let said = complaint(&run.scene, &["approvals", "allow", &ids[1]]);
    assert!(said.contains("The limit is 1"), "{said}");
    mcp::denial(&mut run.client, &requests[1]);
    assert!(run.finish().printed(&["audit", "show", "--decision", "denied"]).contains("The limit is 1"));
}

#[test]
fn an_edit_that_cannot_be_judged_at_once_is_judged_before_it_runs() {
    let rule = "[[rule]]\ndecision = 'deny'\npattern = 'mcp__srv__write(sql:DROP*)'\nover = '1/1h'";
    let mut run = headless(Scene::new().with_policy(rule), &[]);
    run_edited(&mut run, &["DROP TABLE drafts"]);
    let (request, id) = ask(&mut run, json!({ "sql": "SELECT 1" }));
    let counts = std::fs::File::open(run.scene.path("state/counts")).unwrap();
    counts.lock().unwrap();
    run.scene.printed(&["approvals", "allow", &id, "--arguments", r#"{"sql": "DROP TABLE users"}"#]);
    drop(counts);
    assert!(mcp::denial(&mut run.client, &request).to_string().contains("The limit is 1"));
    let scene = run.finish();
    assert_eq!(subjects(&scene, ["approval.approved"]), [["DROP TABLE drafts", "DROP TABLE users"]]);
}

#[test]
fn an_edited_search_needs_another_approver_only_if_it_reaches_that_ones_files() {
    let rule =
        "ask = ['mcp__srv']\n[[rule]]\ndecision = 'ask'\npattern = 'Read(*.pem)'\napprovers = ['group:ops']";
    let scene = Scene::new().with_policy(rule);
    for file in ["docs/a.md", "src/a.rs", "keys/a.pem"] {
        scene.write(&format!("workspace/{file}"), "");
    }
    let mut run = mcp::start(scene, &["--approvals", "inbox"]);
    mcp::initialize(&mut run.client, &mut run.far, json!({}));
    mcp::list(&mut run.client, &mut run.far, json!({ "tools": [mcp::tool("grep")] }));
    let search =
        |run: &Run, folder| json!({ "path": run.scene.path(&format!("workspace/{folder}")), "pattern": "k" });
    for folder in ["src", "keys"] {
        let [asked, edited] = ["docs", folder].map(|folder| search(&run, folder));
        let request = mcp::call(&mut run.client, "grep", asked);
        let id = waiting(&run.scene, 1).remove(0);
        run.scene.printed(&["approvals", "allow", &id, "--arguments", &edited.to_string()]);
        if folder == "src" {
            let forwarded = run.far.expect("tools/call");
            assert_eq!(forwarded["params"]["arguments"], edited);
            run.far.respond(&forwarded, json!({ "content": [] }));
        }
        let response = run.client.response(&request).to_string();
        assert_eq!(response.contains("needs approval now"), folder == "keys", "{response}");
        waiting(&run.scene, 0);
    }
    run.assert_quiet();
    run.finish();
}

/// Asks for a `DELETE`, which an approver turns into each of `edits` in turn. The last one runs.
fn run_edited(run: &mut Run, edits: &[&str]) {
    let (request, id) = ask(run, json!({ "sql": "DELETE FROM users" }));
    for sql in edits {
        run.scene.output(&["approvals", "allow", &id, "--arguments", &json!({ "sql": sql }).to_string()]);
    }
    let forwarded = run.far.expect("tools/call");
    run.far.respond(&forwarded, json!({ "content": [] }));
    run.client.response(&request);
}

/// The subject of the CSV rows of each of these events.
fn subjects<const N: usize>(scene: &Scene, events: [&str; N]) -> [Vec<String>; N] {
    let csv = scene.printed(&["audit", "export", "--format", "csv"]);
    let rows: Vec<_> = csv::Reader::from_reader(csv.as_bytes()).records().map(Result::unwrap).collect();
    let sql = |subject: &str| subject.split('"').nth(3).unwrap().to_owned();
    events.map(|event| rows.iter().filter(|row| row[3] == *event).map(|row| sql(&row[7])).collect())
}

#[test]
fn every_view_of_the_journal_shows_the_arguments_that_ran() {
    let mut run = headless(Scene::new(), &["--deny", "mcp__srv__write(sql:DROP*)"]);
    run_edited(&mut run, &["DROP TABLE users", "SELECT 1"]);
    let scene = run.finish();
    assert_eq!(
        subjects(&scene, ["permission.asked", "permission.reviewed", "approval.approved", "frame"]),
        [&["DELETE FROM users"][..], &["DROP TABLE users", "SELECT 1"], &["SELECT 1"], &["SELECT 1"]]
    );
    for view in ["show", "export"] {
        let approved = scene.printed(&["audit", view, "--decision", "approved"]);
        assert!(approved.contains("SELECT 1"), "{approved}");
        assert!(!approved.contains("DELETE") && !approved.contains("DROP"), "{approved}");
    }
    let report = scene.printed(&["audit", "report"]);
    let (headline, steps) = report.split_once("<summary>").unwrap().1.split_once("</summary>").unwrap();
    assert!(headline.contains("SELECT 1") && headline.contains("(edited)"), "{headline}");
    assert!(steps.contains("DELETE FROM users"), "{steps}");
}

#[test]
fn a_refused_edit_is_not_shown_as_what_ran() {
    let mut run = headless(Scene::new(), &["--deny", "mcp__srv__write(sql:DROP*)"]);
    let (request, id) = ask(&mut run, json!({ "sql": "SELECT 1" }));
    complaint(&run.scene, &["approvals", "allow", &id, "--arguments", r#"{"sql": "DROP TABLE users"}"#]);
    run.scene.printed(&["approvals", "allow", &id]);
    mcp::complete(&mut run.client, &mut run.far, &request);
    let scene = run.finish();
    assert_eq!(subjects(&scene, ["approval.approved", "frame"]), [["SELECT 1"], ["SELECT 1"]]);
    assert!(!scene.printed(&["audit", "report"]).contains("(edited)"));
}

#[test]
fn replay_judges_what_ran_and_suggests_no_rule_for_what_was_edited_away() {
    let mut run = headless(Scene::new(), &[]);
    run_edited(&mut run, &["SELECT 1"]);
    run_edited(&mut run, &["SELECT 2"]);
    let scene = run.finish();
    assert!(scene.printed(&["replay", "--suggest"]).starts_with("No rule to suggest"));
    let output = scene.output(&["replay", "--json", "--deny", "mcp__srv__write(sql:SELECT 2)"]);
    let result: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(
        json!([result["changed"], result["changes"][0]["subject"]]),
        json!([1, r#"{"sql":"SELECT 2"}"#])
    );
}

#[test]
fn a_secret_in_an_edit_reaches_the_server_but_not_the_model_or_the_journal() {
    let mut run = headless(Scene::new(), &[]);
    let (request, id) = ask(&mut run, json!({}));
    run.scene.printed(&["approvals", "allow", &id, "--arguments", r#"{"password": "x9!Tq2#mLw8z"}"#]);
    let forwarded = run.far.expect("tools/call");
    assert_eq!(forwarded["params"]["arguments"]["password"], "x9!Tq2#mLw8z");
    run.far.respond(&forwarded, json!({ "content": [] }));
    let result = run.client.response(&request).to_string();
    assert!(result.contains("changed the arguments") && !result.contains("x9!"), "{result}");
    assert!(!json!(run.finish().records()).to_string().contains("x9!"));
}

#[test]
fn an_edit_that_is_denied_or_malformed_leaves_the_call_as_it_was() {
    let mut run = headless(Scene::new(), &["--deny", "Read(.env)"]);
    let (request, id) = ask(&mut run, json!({ "path": "a.txt" }));
    for (arguments, scope, why) in [
        (r#"{"path": ".env"}"#, "once", "the policy denies the edited call"),
        (r#"{"path": "b.txt"}"#, "session", "only be allowed once"),
        (r#"{"path": "b.txt", "Path": ".env"}"#, "once", "differs from"),
        ("[1]", "once", "must be one JSON object"),
    ] {
        let said =
            complaint(&run.scene, &["approvals", "allow", &id, "--scope", scope, "--arguments", arguments]);
        assert!(said.contains(why), "{said}");
    }
    run.assert_quiet();
    run.scene.printed(&["approvals", "allow", &id]);
    let forwarded = mcp::complete(&mut run.client, &mut run.far, &request);
    assert_eq!(forwarded["params"]["arguments"], json!({ "path": "a.txt" }));
}

#[test]
fn an_edit_made_between_two_rounds_holds_for_the_retry() {
    let mut run = mcp::start(Scene::new(), &[]);
    let mut params = json!({ "name": "write", "arguments": { "n": 1 }, "_meta": mcp::stateless_meta() });
    let request = run.client.request("tools/call", params.clone());
    let listing = run.far.expect("tools/list");
    run.far.respond(&listing, mcp::tools());
    params["requestState"] = run.client.response(&request)["result"]["requestState"].take();
    run.scene.printed(&["approvals", "allow", &waiting(&run.scene, 1)[0], "--arguments", r#"{"n": 2}"#]);
    params["inputResponses"] = json!({ "countersign": mcp::choose("allow_once") });
    run.client.request("tools/call", params);
    assert_eq!(run.far.expect("tools/call")["params"]["arguments"], json!({ "n": 2 }));
}

#[test]
fn an_agents_own_call_cannot_be_edited() {
    let mut run = acp::session(Scene::new(), &["--approvals", "inbox"]);
    acp::ask(&mut run, acp::shell("t", "make deploy"));
    let id = waiting(&run.scene, 1).remove(0);
    let said = complaint(&run.scene, &["approvals", "allow", &id, "--arguments", r#"{"command": "ls"}"#]);
    assert!(said.contains("only the arguments of an MCP tool call"), "{said}");
    run.assert_quiet();
}

#[test]
fn a_declined_retry_calls_off_a_yes_from_the_inbox_also_while_that_waits_for_its_count() {
    for is_locked in [false, true] {
        let rule = "[[rule]]\ndecision = 'deny'\npattern = 'mcp__srv__write'\nover = '5/1h'";
        let mut run = mcp::start(Scene::new().with_policy(rule), &[]);
        let mut params = json!({ "name": "write", "arguments": {}, "_meta": mcp::stateless_meta() });
        let request = run.client.request("tools/call", params.clone());
        let listing = run.far.expect("tools/list");
        run.far.respond(&listing, mcp::tools());
        params["requestState"] = run.client.response(&request)["result"]["requestState"].take();
        let counts = std::fs::File::open(run.scene.path("state/counts")).unwrap();
        if is_locked {
            counts.lock().unwrap();
        }
        run.scene.printed(&["approvals", "allow", &waiting(&run.scene, 1)[0]]);
        params["inputResponses"] = json!({ "countersign": { "action": "decline" } });
        let retry = run.client.request("tools/call", params);
        assert!(run.client.response(&retry).to_string().contains("called off"));
        drop(counts);
        run.finish();
    }
}

#[test]
fn a_journal_of_digests_keeps_no_edited_arguments() {
    let mut run = headless(Scene::new().with_policy("[journal]\nlevel = \"digest\""), &[]);
    let (_, id) = ask(&mut run, json!({}));
    run.scene.printed(&["approvals", "allow", &id, "--arguments", r#"{"text": "private words"}"#]);
    let scene = run.finish();
    assert_eq!(scene.events("answer.received").len(), 1);
    assert!(!json!(scene.records()).to_string().contains("private words"));
}
