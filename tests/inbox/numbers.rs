//! Numbers that a float would change, on each route that shows or carries them.

use serde_json::{Value, json};

use crate::served::Hub;
use crate::support::{Run, Scene, acp, eventually, mcp};
use crate::{ask, complaint, digests, headless, waiting};

const NUMBERS: [&str; 4] = ["25000000000000000001", "10.0", "0.10000000000000000001", "-9223372036854775809"];

fn arguments(to: &str) -> String {
    format!(r#"{{"to":"{to}","amounts":[{}]}}"#, NUMBERS.join(","))
}

fn value(json: &str) -> Value {
    json.parse().unwrap()
}

/// A proxy with one rule, about the argument `n`.
fn with_rule(verdict: &str, n: &str) -> Run {
    let rule = format!("decision = '{verdict}'\npattern = 'mcp__srv__write'\narguments = {{ n = '{n}' }}");
    headless(Scene::new().with_policy(&format!("[[rule]]\n{rule}")), &[])
}

#[track_caller]
fn assert_exact(text: &str) {
    assert!(text.contains(&NUMBERS.join(",")), "{text}");
}

/// The server gets the call with its numbers, and the model is told of them.
#[track_caller]
fn assert_runs_for_bob(run: &mut Run) {
    let forwarded = run.far.receive_raw();
    assert!(forwarded.contains(&arguments("bob")), "{forwarded}");
    run.far.respond(&value(&forwarded), json!({ "content": [] }));
    assert_exact(&run.client.receive_raw());
}

#[test]
fn the_command_line_and_the_journal_keep_them() {
    let mut run = headless(Scene::new(), &[]);
    let (_, id) = ask(&mut run, value(&arguments("alice")));
    assert_exact(&run.scene.printed(&["approvals", "list"]));
    assert_exact(&run.scene.printed(&["approvals", "list", "--json"]));
    run.scene.printed(&["approvals", "allow", &id, "--arguments", &arguments("bob")]);
    assert_runs_for_bob(&mut run);
    let scene = run.finish();
    for view in [&["show"][..], &["export"], &["export", "--format", "csv"]] {
        assert_exact(&scene.printed(&[&["audit"], view, &["--decision", "approved"]].concat()));
    }
    assert_exact(&scene.printed(&["audit", "report"]));
}

#[test]
fn the_api_keeps_them() {
    let mut run = headless(Scene::new(), &[]);
    let hub = Hub::start(&run.scene, &[]);
    let (_, id) = ask(&mut run, value(&arguments("alice")));
    let entries = hub.try_call("approvals.list", json!({})).unwrap();
    assert_exact(&entries[0]["context"]["tool"].to_string());
    let (digest, edit) = (digests(&run.scene).remove(0), value(&arguments("bob")));
    let answer = json!({ "id": id, "digest": digest, "choice": "allow_once", "arguments": edit });
    hub.try_call("approvals.answer", answer).unwrap();
    assert_runs_for_bob(&mut run);
}

#[test]
fn a_hook_and_a_form_get_them() {
    let scene = Scene::new().with_policy("[hooks.look]\ncommand = 'cat > ~/seen; echo pass'\ntimeout = '1m'");
    let mut run = mcp::session(scene, &[]);
    mcp::call(&mut run.client, "write", value(&arguments("alice")));
    assert_exact(run.client.expect("elicitation/create")["params"]["message"].as_str().unwrap());
    let seen = eventually("the hook", || std::fs::read_to_string(run.scene.path("home/seen")).ok());
    assert_exact(&value(&seen)["tool"].to_string());
}

#[test]
fn an_agents_call_keeps_them() {
    let mut run = acp::session(Scene::new(), &[]);
    acp::ask(&mut run, json!({ "toolCallId": "t", "name": "pay", "rawInput": value(&arguments("alice")) }));
    assert_exact(run.client.expect(acp::PERMISSION)["params"]["toolCall"]["title"].as_str().unwrap());
}

#[test]
fn a_grant_for_one_number_does_not_cover_its_neighbour() {
    let mut run = headless(Scene::new(), &[]);
    let (request, id) = ask(&mut run, value(r#"{"n":25000000000000000001}"#));
    run.scene.printed(&["approvals", "allow", &id, "--scope", "session"]);
    mcp::complete(&mut run.client, &mut run.far, &request);
    mcp::call(&mut run.client, "write", value(r#"{"n":25000000000000000002}"#));
    waiting(&run.scene, 1);
    run.assert_quiet();
}

#[test]
fn a_rule_goes_by_a_numbers_exact_value_and_a_deny_also_by_its_nearest_float() {
    for (verdict, wanted, given, expected) in [
        ("allow", "25000000000000000001", "25000000000000000001", "allow"),
        ("allow", "25000000000000000000", "25000000000000000001", "ask"),
        ("allow", "100", "1.00e2", "allow"),
        ("allow", "100", "100.00000000000000001", "ask"),
        ("deny", "25000000000000000001", "25000000000000000001", "deny"),
        ("deny", "100", "100.00000000000000001", "deny"),
        ("deny", "0", "-0.0", "deny"),
    ] {
        let mut run = with_rule(verdict, wanted);
        mcp::call(&mut run.client, "write", value(&format!(r#"{{"n":{given}}}"#)));
        let decided = || run.scene.records().into_iter().find_map(|record| record.get("decision").cloned());
        assert_eq!(eventually("the decision", decided), expected, "{verdict} {wanted} for {given}");
    }
}

/// serde_json would read this object as the number 5.
const DISGUISED: &str = r#"{"$serde_json::private::Number":"5"}"#;

#[test]
fn an_object_never_passes_for_a_number() {
    let mut run = with_rule("allow", "5");
    let params = format!(r#"{{"name":"write","arguments":{{"n":{DISGUISED}}}}}"#);
    run.client.send_raw(format!(r#"{{"jsonrpc":"2.0","id":"x","method":"tools/call","params":{params}}}"#));
    assert!(run.client.receive_raw().contains("reserved"));
    let (_, id) = ask(&mut run, json!({ "n": 6 }));
    let edit = format!(r#"{{"n":{DISGUISED}}}"#);
    assert!(complaint(&run.scene, &["approvals", "allow", &id, "--arguments", &edit]).contains("reserved"));
    run.assert_quiet();
}

#[test]
fn an_object_in_an_agents_update_is_shown_as_an_object() {
    let mut run = acp::session(Scene::new(), &["--approvals", "inbox"]);
    let input = json!({ "n": { "$serde_json::private::Number": "5" } });
    let update = json!({ "sessionUpdate": "tool_call", "toolCallId": "t", "name": "pay", "rawInput": input });
    run.far.notify(acp::UPDATE, json!({ "sessionId": "s", "update": update }));
    let request = json!({ "sessionId": "s", "toolCall": { "toolCallId": "t" }, "options": acp::options() });
    run.far.request(acp::PERMISSION, request);
    waiting(&run.scene, 1);
    assert!(run.scene.printed(&["approvals", "list"]).contains(r#"private::Number: "5""#));
}

#[test]
fn a_pin_goes_by_a_numbers_value_and_tells_an_object_from_it() {
    let mut run = headless(Scene::new(), &["--allow", "mcp__srv"]);
    let mut verdicts = Vec::new();
    for most in ["5.0", "0.50e1", DISGUISED] {
        run.client.request("tools/list", json!({}));
        let id = run.far.expect("tools/list")["id"].take();
        let tool = format!(r#"{{"name":"pay","inputSchema":{{"type":"object","maximum":{most}}}}}"#);
        run.far.send_raw(format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{{"tools":[{tool}]}}}}"#));
        run.client.receive_raw();
        mcp::call(&mut run.client, "pay", json!({}));
        let latest = || {
            let decisions =
                run.scene.records().into_iter().filter_map(|record| record.get("decision").cloned());
            decisions.collect::<Vec<_>>().get(verdicts.len()).cloned()
        };
        let verdict = eventually("the decision", latest);
        if verdict == "allow" {
            run.far.expect("tools/call");
        }
        verdicts.push(verdict);
    }
    assert_eq!(verdicts, ["allow", "allow", "ask"]);
}

#[test]
fn a_huge_number_beside_a_command_does_not_make_it_unreadable() {
    let mut run = acp::session(Scene::new(), &["--allow", "Bash(make)"]);
    let params = r#"{"sessionId":"s","command":"make","outputByteLimit":25000000000000000001}"#;
    run.far.request("terminal/create", value(params));
    assert_eq!(run.client.expect("terminal/create")["params"]["command"], "make");
}
