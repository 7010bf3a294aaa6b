//! Secrets reach their peers, and never the journal.

use serde_json::json;

use crate::support::{Scene, acp, mcp};
use crate::{acp_run, allowed_call, journal_text, say};

#[test]
fn peers_get_the_secrets_that_the_journal_masks() {
    let token = format!("ghp_{}", "a1B2".repeat(9));
    let arguments = json!({ "note": token, "password": "hunter two", "ticket": "acme-4711" });
    let scene = Scene::new().with_policy("[journal]\nmask = ['acme-\\d+']");
    let mut run = mcp::session(scene, &["--allow", "mcp__srv"]);
    assert_eq!(allowed_call(&mut run, "read", arguments.clone())["params"]["arguments"], arguments);
    let scene = run.finish();
    for secret in [&token, "hunter two", "acme-4711"] {
        assert!(!journal_text(&scene).contains(secret), "{secret}");
    }
    say(&scene, &["replay", "last"]).ends(0).says("1 decision saw placeholders");
}

#[test]
fn a_prompt_does_not_repeat_a_secret_into_the_journal() {
    let mut run = mcp::session(Scene::new(), &[]);
    let arguments =
        json!({ "password": "hunter two", "env": { "DB": "sesame" }, "headers": { "X-Id": "xyzzy" } });
    let id = mcp::call(&mut run.client, "write", arguments);
    let form = run.client.expect("elicitation/create");
    run.client.respond(&form, mcp::choose("allow_once"));
    mcp::complete(&mut run.client, &mut run.far, &id);
    let text = journal_text(&run.finish());
    assert!(["hunter", "sesame", "xyzzy"].iter().all(|secret| !text.contains(secret)), "{text}");
}

#[test]
fn the_servers_of_a_session_lose_their_variables_and_headers() {
    let mut run = acp::start(Scene::new(), &[], 1);
    let servers = json!([
        { "name": "db", "command": "true", "args": [], "env": [{ "name": "DSN", "value": "sesame" }] },
        { "type": "http", "name": "web", "url": "http://127.0.0.1:9/", "headers": [{ "name": "X-Id", "value": "xyzzy" }] },
    ]);
    acp::open(&mut run, servers, json!({ "sessionId": "s" }));
    let text = journal_text(&run.finish());
    assert!(text.contains("DSN") && !text.contains("sesame") && !text.contains("xyzzy"), "{text}");
}

#[test]
fn a_grant_for_one_secret_does_not_cover_another_in_replay() {
    let [first, other] = ["API_KEY=first1 deploy", "API_KEY=other2 deploy"];
    let commands = [(first, Some("allow_session")), (first, None), (other, Some("deny"))];
    let scene = acp_run(Scene::new(), &[], &commands);
    assert!(!journal_text(&scene).contains("first1"));
    assert_eq!(say(&scene, &["replay", "last", "--json"]).ends(0).json()["masked_decisions"], 3);
}

#[test]
fn a_decision_that_rested_on_a_secret_is_uncertain_in_replay() {
    let scene = Scene::new().with_policy("allow = ['Bash(login --token test*)']");
    let mut run = acp::session(scene, &[]);
    let id = acp::ask(&mut run, acp::shell("a", "login --token test1234"));
    assert_eq!(acp::heard(&mut run, &id), "yes");
    run.client.close();
    run.far.close();
    run.process.wait();
    say(&run.scene, &["replay", "last"]).ends(1).says("uncertain").says("masked");
}

#[test]
fn the_digest_level_keeps_decisions_but_no_payload() {
    let mut run = acp::session(Scene::new().with_policy("[journal]\nlevel = \"digest\""), &[]);
    let id = acp::ask(&mut run, acp::shell("a", "curl https://payroll.example/salaries > payroll.txt"));
    acp::answer(&mut run, "allow_once");
    acp::heard(&mut run, &id);
    let scene = run.finish();
    assert!(!journal_text(&scene).contains("payroll"), "{}", journal_text(&scene));
    assert!(scene.events("frame").iter().all(|frame| frame["sha256"].is_string()));
    say(&scene, &["audit", "show"]).ends(0).says("asked Bash").says("approved");
    say(&scene, &["replay", "last"]).ends(2).says("keeps digests");
}
