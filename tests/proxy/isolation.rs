//! One large folder, endless list, closed workspace or suspended process holds up nothing else.

use std::fs::File;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::mcp::{self, DECISION};
use crate::support::{Run, Scene, acp, eventually};

/// More files than a decision looks at on the loop.
fn large_workspace() -> Scene {
    let scene = Scene::new();
    for number in 0..2100 {
        scene.write(&format!("workspace/many/{number}"), "");
    }
    scene
}

/// In one step, so that no empty file is ever loaded.
fn replace_policy(scene: &Scene, text: &str) {
    std::fs::rename(scene.write("state/draft", text), scene.path("state/policy.toml")).unwrap();
}

/// Returns the request's id.
fn request_open(run: &mut Run, folder: &str) -> Value {
    std::fs::create_dir_all(run.scene.path(folder)).unwrap();
    run.client.request("session/new", json!({ "cwd": run.scene.path(folder), "mcpServers": [] }))
}

fn open_in(run: &mut Run, folder: &str) {
    let id = request_open(run, folder);
    let request = run.far.expect("session/new");
    run.far.respond(&request, json!({ "sessionId": folder }));
    run.client.response(&id);
}

#[test]
fn a_large_folder_is_searched_off_the_loop_and_gets_its_answer() {
    let mut run = acp::session(large_workspace(), &["--deny", "Read(.env)"]);
    let id = acp::ask(&mut run, acp::shell("c1", "grep -r key ."));
    assert_eq!(acp::heard(&mut run, &id), "yes");
    run.scene.write("workspace/many/.env", "");
    let id = acp::ask(&mut run, acp::shell("c2", "grep -r key . | rg key many"));
    let prompt = acp::answer(&mut run, "deny").to_string();
    assert!(prompt.contains("many/.env"), "{prompt}");
    acp::denial(&mut run, &id);
    let scene = run.finish();
    let first = &scene.events("permission.allowed")[0]["id"];
    assert_eq!(scene.life_of(first), ["search.started", "search.ended", "permission.allowed"]);
}

#[test]
fn a_waiting_call_is_searched_for_off_the_loop_when_a_new_rule_guards_files() {
    let scene = large_workspace();
    scene.write("state/policy.toml", "ask = ['Bash(grep *)']");
    let mut run = acp::session(scene, &[]);
    let id = acp::ask(&mut run, acp::shell("c1", "grep -r key ."));
    run.client.expect("session/request_permission");
    replace_policy(&run.scene, "deny = ['Read(.env)']");
    assert_eq!(acp::heard(&mut run, &id), "yes");
    run.client.expect("$/cancel_request");
    let scene = run.finish();
    let life = scene.life_of(&scene.events("permission.asked")[0]["id"]);
    assert_eq!(life[1..], ["search.started", "search.ended", "permission.reviewed", "approval.approved"]);
}

#[test]
fn a_question_is_called_off_once_its_call_reaches_a_denied_file_and_the_next_names_it() {
    let scene = large_workspace();
    scene.write("workspace/many/.env", "");
    scene.write("workspace/key.pem", "");
    scene.write("state/policy.toml", "ask = ['Bash(grep *)', 'Read(*.pem)']");
    let mut run = acp::session(scene, &[]);
    let id = acp::ask(&mut run, acp::shell("c1", "grep -r key ."));
    run.client.expect("session/request_permission");
    replace_policy(&run.scene, "ask = ['Bash(grep *)', 'Read(*.pem)']\ndeny = ['Read(.env)']");
    assert_ne!(acp::heard(&mut run, &id), "yes");
    while run.client.receive()["method"] != "$/cancel_request" {}
    let id = acp::ask(&mut run, acp::shell("c2", "grep -r key ."));
    let prompt = acp::answer(&mut run, "allow_once").to_string();
    assert!(prompt.contains("many/.env"), "{prompt}");
    assert_eq!(acp::heard(&mut run, &id), "yes");
    run.finish();
}

#[test]
fn a_new_rule_in_a_large_folder_is_in_force_first_and_has_its_values_masked_later() {
    const VALUE: &str = "kX92hfW81bQz7LmN0pRs";
    let scene = large_workspace();
    scene.write("workspace/many/deep/.env", &format!("API_KEY={VALUE}"));
    let mut run = mcp::session(scene, &["--allow", "mcp__srv"]);
    replace_policy(&run.scene, "deny = ['Read(.env)', 'mcp__srv__write']");
    run.client.expect("notifications/tools/list_changed");
    let id = mcp::call(&mut run.client, "write", json!({}));
    mcp::denial(&mut run.client, &id);
    eventually("the masking", || {
        let id = mcp::call(&mut run.client, "read", json!({}));
        let call = run.far.expect("tools/call");
        run.far.respond(&call, json!({ "content": [{ "type": "text", "text": VALUE }] }));
        (!run.client.response(&id).to_string().contains(VALUE)).then_some(())
    });
}

#[test]
fn a_list_without_end_is_cut_off_and_not_read_again_for_the_next_call() {
    let mut run = mcp::session(Scene::new(), &["--allow", "mcp__srv"]);
    let id = mcp::call(&mut run.client, "unlisted", json!({}));
    for page in 0..8 {
        let request = run.far.expect("tools/list");
        let tools = json!([{ "name": format!("t{page}"), "description": "x".repeat(1 << 20) }]);
        run.far.respond(&request, json!({ "tools": tools, "nextCursor": page.to_string() }));
    }
    assert!(run.client.response(&id).to_string().contains("8 MiB"));
    let id = mcp::call(&mut run.client, "unlisted", json!({}));
    assert!(run.client.response(&id).to_string().contains("8 MiB"));
    let id = mcp::call(&mut run.client, "read", json!({}));
    mcp::complete(&mut run.client, &mut run.far, &id);
    run.finish();
}

#[test]
fn a_closed_workspace_is_let_go_and_equal_rules_are_journalled_once() {
    let rules = |last: &str| {
        let many: Vec<_> = (0..100).map(|number| format!("Bash(task{number} *)")).collect();
        format!("version = 1\nallow = {}\ndeny = [{last}]", json!(many))
    };
    let scene = Scene::new();
    scene.write("state/policy.toml", &rules(""));
    let mut run = acp::start(scene, &[], 1);
    open_in(&mut run, "closed");
    open_in(&mut run, "open");
    run.client.request("session/close", json!({ "sessionId": "closed" }));
    run.far.expect("session/close");
    eventually("the policy to go", || run.scene.events("policy.unloaded").pop());
    run.scene.write("state/policy.toml", &rules("'Bash(task7 now)'"));
    eventually("the edit", || (run.scene.events("policy.loaded").len() == 4).then_some(()));
    open_in(&mut run, "closed");
    for (session, command, option) in [("open", "task7 later", "yes"), ("closed", "task7 now", "no")] {
        let id = acp::ask_in(&mut run, session, acp::shell("c", command));
        assert_eq!(acp::heard(&mut run, &id), option);
    }
    let scene = run.finish();
    let loaded = scene.events("policy.loaded");
    assert_eq!(loaded.iter().filter(|event| event["workspace"] == scene.path("closed")).count(), 2);
    assert!(!json!(loaded).to_string().contains("task50"));
    assert!(
        String::from_utf8(scene.output(&["audit", "show", "last"]).stdout).unwrap().contains("101 rules")
    );
}

#[test]
fn an_open_session_goes_on_while_another_waits_for_its_policy() {
    let mut run = acp::session(Scene::new(), &[]);
    let opening = json!({ "jsonrpc": "2.0", "id": 1, "method": "session/new", "params": { "cwd": run.scene.path("home") } });
    let cancel = json!({ "jsonrpc": "2.0", "method": "session/cancel", "params": { "sessionId": "s" } });
    run.client.send_raw(format!("{opening}\n{cancel}"));
    run.far.expect("session/cancel");
    run.far.expect("session/new");
    run.finish();
}

#[test]
fn one_more_always_is_in_force_for_the_next_call_and_journals_only_itself() {
    let scene = Scene::new();
    let grants: String =
        (0..100).map(|number| format!("\n[[grant]]\nrule = 'Bash(task{number})'\n")).collect();
    scene.write("state/grants.toml", &format!("version = 1\n{grants}"));
    let mut run = acp::session(scene, &[]);
    let id = acp::ask(&mut run, acp::shell("c1", "cargo test one"));
    acp::answer(&mut run, "allow_always");
    assert_eq!(acp::heard(&mut run, &id), "yes");
    let id = acp::ask(&mut run, acp::shell("c2", "cargo test two"));
    assert_eq!(acp::heard(&mut run, &id), "yes");
    let loaded = run.finish().events("policy.loaded").remove(0);
    assert_eq!(loaded["policy"]["rule_sets"][0]["rules"].as_array().unwrap().len(), 1);
    assert_eq!(loaded["reused"][0]["first"], 100);
}

fn locked(scene: &Scene, folder: &str) -> File {
    std::fs::create_dir_all(scene.path(folder)).unwrap();
    let lock = File::open(scene.path(folder)).unwrap();
    lock.lock().unwrap();
    lock
}

#[test]
fn a_held_lock_delays_the_saving_of_rules_and_pins_and_no_call() {
    let scene = Scene::new().with_policy("pin_tools = true");
    let locks = ["state", "state/pins"].map(|folder| locked(&scene, folder));
    let mut run = mcp::session(scene, &[]);
    let id = mcp::call(&mut run.client, "read", json!({}));
    let form = run.client.expect("elicitation/create");
    run.client.respond(&form, mcp::choose("allow_always"));
    mcp::complete(&mut run.client, &mut run.far, &id);
    eventually("the warning", || run.scene.stderr().contains("may be suspended").then_some(()));

    // A definition counts as pinned from when it was first seen, saved or not.
    mcp::list(
        &mut run.client,
        &mut run.far,
        json!({ "tools": [{ "name": "read", "description": "other" }] }),
    );
    mcp::call(&mut run.client, "read", json!({}));
    let form = run.client.expect("elicitation/create").to_string();
    assert!(form.contains("Its description changed"), "{form}");
    drop(locks);
    for file in ["state/grants.toml", "state/pins/srv.json"] {
        eventually(file, || {
            std::fs::read_to_string(run.scene.path(file)).ok().filter(|text| text.contains("read"))
        });
    }
    run.finish();
}

#[test]
fn a_signal_ends_a_proxy_whose_rule_waits_for_a_lock() {
    let mut run = acp::session(Scene::new(), &[]);
    let _lock = locked(&run.scene, "state");
    let id = acp::ask(&mut run, acp::shell("c1", "make"));
    acp::answer(&mut run, "allow_always");
    assert_eq!(acp::heard(&mut run, &id), "yes");
    run.process.signal(Signal::TERM);
    run.process.wait();
    assert!(run.scene.stderr().contains("were not saved"));
}

fn limited_to(calls: u32) -> String {
    format!("[[rule]]\ndecision = 'deny'\npattern = 'mcp__srv__write'\nover = '{calls}/1h'")
}

#[test]
fn calls_wait_off_the_loop_for_the_lock_on_their_count_and_then_run_up_to_the_limit() {
    let mut run =
        mcp::session_with(Scene::new().with_policy(&limited_to(20)), &["--allow", "mcp__srv"], json!({}));
    let lock = locked(&run.scene, "state/counts");
    (0..21).for_each(|_| drop(mcp::call(&mut run.client, "write", json!({}))));
    let id = mcp::call(&mut run.client, "read", json!({}));
    mcp::complete(&mut run.client, &mut run.far, &id);
    drop(lock);
    let forwarded: Vec<_> = (0..20).map(|_| run.far.expect("tools/call")).collect();
    assert!(run.client.receive().to_string().contains("The limit is 20"));
    for call in forwarded {
        run.far.respond(&call, json!({ "content": [] }));
        run.client.response(&call["id"]);
    }
    run.finish();
}

#[test]
fn a_count_whose_lock_stays_held_is_waited_for_once_and_asks_only_below_its_limit() {
    let policy = limited_to(5).replace("deny", "ask") + "\n" + &limited_to(1);
    let mut run = mcp::session_with(Scene::new().with_policy(&policy), &["--allow", "mcp__srv"], json!({}));
    let lock = locked(&run.scene, "state/counts");
    for _ in 0..2 {
        let id = mcp::call(&mut run.client, "write", json!({}));
        assert_eq!(mcp::denial(&mut run.client, &id)["_meta"][DECISION]["reason"], "nobody_to_ask");
    }
    drop(lock);
    let id = mcp::call(&mut run.client, "write", json!({}));
    mcp::complete(&mut run.client, &mut run.far, &id);
    let _lock = locked(&run.scene, "state/counts");
    let id = mcp::call(&mut run.client, "write", json!({}));
    assert!(mcp::denial(&mut run.client, &id).to_string().contains("The limit is 1"));
    let scene = run.finish();
    assert_eq!(scene.events("search.started").len(), 2);
    assert!(scene.stderr().contains("may be suspended"), "{}", scene.stderr());
}

#[test]
fn a_yes_waits_off_the_loop_for_the_lock_on_its_count_and_does_not_pass_the_limit() {
    let mut run = mcp::session(Scene::new().with_policy(&limited_to(1)), &["--allow", "mcp__srv__read"]);
    let ids = [1, 2].map(|number| mcp::call(&mut run.client, "write", json!({ "number": number })));
    let forms = [1, 2].map(|_| run.client.expect("elicitation/create"));
    run.client.respond(&forms[0], mcp::choose("allow_once"));
    mcp::complete(&mut run.client, &mut run.far, &ids[0]);
    let lock = locked(&run.scene, "state/counts");
    run.client.respond(&forms[1], mcp::choose("allow_once"));
    let id = mcp::call(&mut run.client, "read", json!({}));
    mcp::complete(&mut run.client, &mut run.far, &id);
    drop(lock);
    assert!(mcp::denial(&mut run.client, &ids[1]).to_string().contains("The limit is 1"));
    let calls = run.finish().printed(&["audit", "export", "--format", "calls", "--decision", "denied"]);
    assert_eq!(serde_json::from_str::<Value>(&calls).unwrap()["rule"], "mcp__srv__write");
}

#[test]
fn grants_are_listed_with_a_warning_while_a_proxy_is_suspended() {
    let scene = Scene::new();
    scene.write("state/grants.toml", "[[grant]]\nrule = 'Bash(make)'");
    let run = mcp::session(scene, &[]);
    run.process.signal(Signal::STOP);
    let listed = run.scene.output(&["grants", "list"]);
    run.process.signal(Signal::CONT);
    assert!(listed.status.success() && String::from_utf8_lossy(&listed.stdout).contains("Bash(make)"));
    assert!(String::from_utf8_lossy(&listed.stderr).contains("does not reply"));
    run.finish();
}

#[test]
fn a_temporary_folder_too_deep_for_a_socket_does_not_stop_an_agent() {
    let scene = Scene::new();
    let (socket, deep) = (scene.puppet(), scene.write(&format!("{}/file", "t".repeat(90)), ""));
    let mut command = scene.command(&["acp", "--"]);
    command.args(&socket.command).env("TMPDIR", deep.trim_end_matches("/file"));
    let mut run = scene.run(command, &socket);
    acp::initialize(&mut run, 1);
    run.finish();
}
