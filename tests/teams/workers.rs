//! A proxy with `--hub`, while its hub comes and goes.

use serde_json::json;

use crate::hub::{APPROVER, Hub, WORKER};
use crate::support::{Scene, eventually, mcp};
use crate::{assert_says, complaint};

#[test]
fn questions_resume_under_their_ids_after_the_hub_was_killed() {
    let mut hub = Hub::start(&[]);
    let mut run = hub.worker(Scene::new(), &["--allow", "mcp__srv__read"]);
    let [kept, cancelled] = [1, 2].map(|n| mcp::call(&mut run.client, "write", json!({ "n": n })));
    let entry = hub.waiting(2).remove(0);
    hub.kill();

    run.client.notify("notifications/cancelled", json!({ "requestId": cancelled }));
    let allowed = mcp::call(&mut run.client, "read", json!({}));
    mcp::complete(&mut run.client, &mut run.far, &allowed);
    mcp::call(&mut run.client, "write", json!({ "n": 3 }));
    hub.resume();
    let is_new = |entry: &serde_json::Value| entry["context"]["tool"]["arguments"]["n"] == 3;
    assert_eq!(
        eventually("the new question", || Some(hub.waiting(2)).filter(|both| is_new(&both[1])))[0],
        entry
    );
    hub.answer(APPROVER, &entry, "allow_once").unwrap();
    mcp::complete(&mut run.client, &mut run.far, &kept);
    hub.await_journals(&run.finish());
    hub.waiting(0);
}

#[test]
fn without_its_hub_a_question_expires_and_the_next_run_ships_the_journal() {
    let mut hub = Hub::start(&[]);
    hub.kill();
    let mut run = hub.worker(Scene::new(), &["--approval-timeout", "200ms"]);
    let request = mcp::call(&mut run.client, "write", json!({}));
    assert_says(mcp::denial(&mut run.client, &request), "nobody answered in time");
    let scene = run.finish();
    assert_says(scene.stderr(), "cannot be reached");
    assert_says(scene.stderr(), "does not have all of this run's journal");
    let note = std::fs::read_dir(scene.path("state/unshipped")).unwrap().next().unwrap().unwrap().path();
    assert_eq!(std::fs::read_to_string(note).unwrap(), format!("countersign-unshipped-1 {}/", hub.url()));

    hub.resume();
    let scene = hub.worker(scene, &[]).finish();
    hub.await_journals(&scene);
    assert_eq!(std::fs::read_dir(scene.path("state/unshipped")).unwrap().count(), 0);
}

#[test]
fn a_worker_offers_nothing_to_the_user_of_its_own_machine() {
    let hub = Hub::start(&[]);
    let mut run = hub.worker(Scene::new(), &[]);
    mcp::call(&mut run.client, "write", json!({}));
    let entry = hub.entry();
    assert_says(complaint(&run.scene, &["approvals", "allow", entry["id"].as_str().unwrap()]), "no question");
    assert_eq!(run.scene.printed(&["approvals", "list", "--json"]), "");
}

#[test]
fn a_question_too_large_for_a_hub_is_denied_at_once() {
    let hub = Hub::start(&[]);
    let mut run = hub.worker(Scene::new(), &[]);
    let request = mcp::call(&mut run.client, "write", json!({ "text": "a ".repeat(4 << 20) }));
    assert_says(mcp::denial(&mut run.client, &request), "at most 8 MiB");
}

#[test]
fn a_wrong_token_is_named_and_not_shown() {
    let (hub, scene) = (Hub::start(&[]), Scene::new());
    let file = scene.write("token", "\u{feff}not-a-known-token\r\n");
    let run = hub.worker(scene, &["--hub-token-file", &file]);
    let said = eventually("a warning", || Some(run.scene.stderr()).filter(|said| said.ends_with('\n')));
    assert_says(&said, "does not accept the token");
    assert!(!said.contains("not-a-known-token"));
}

#[test]
fn settings_that_would_let_others_approve_are_refused() {
    let scene = Scene::new();
    assert_says(complaint(&scene, &["mcp", "--hub", "http://hub.test", "--", "true"]), "needs https://");
    let (named, bare) = (scene.write("named", "ci secret"), scene.write("bare", "secret"));
    let serve = |options: &[&str]| complaint(&scene, &[&["serve", "--listen", "0"], options].concat());
    assert_says(serve(&["--worker-token-file", &bare]), "has no name");
    assert_says(serve(&["--worker-token-file", &named, "--token-file", &bare]), "also an approver's");
    assert_says(serve(&["--oidc-issuer=https://id.test", "--oidc-client-id=a"]), "--approver");
    assert_says(
        serve(&["--oidc-issuer=http://id.test", "--oidc-client-id=a", "--approver=anyone"]),
        "https://",
    );
    assert!(!serve(&["--database", "mysql://user:hunter2@host"]).contains("hunter2"));
}

#[test]
fn a_run_that_ends_while_its_hub_restarts_still_ships_its_journal() {
    let mut hub = Hub::start(&[]);
    let mut run = hub.worker(Scene::new(), &[]);
    hub.kill();
    run.client.close();
    run.far.close();
    eventually("the final seal", || {
        run.scene.events("journal.sealed").pop().filter(|seal| seal["final"] == true)
    });
    hub.resume();
    hub.await_journals(&run.finish());
}

#[test]
fn no_call_may_touch_the_workers_token() {
    let hub = Hub::start(&[]);
    let scene = Scene::new();
    let file = scene.write("workspace/worker.txt", WORKER);
    let mut run = hub.worker(scene, &["--allow", "mcp__srv", "--hub-token-file", &file]);
    let request = mcp::call(&mut run.client, "read", json!({ "path": file }));
    mcp::denial(&mut run.client, &request);
    run.finish();
}

#[test]
fn numbers_keep_their_digits_to_the_hub_and_back() {
    let numbers = "[25000000000000000001,10.0,0.10000000000000000001]";
    let arguments =
        |to: &str| format!(r#"{{"to":"{to}","n":{numbers}}}"#).parse::<serde_json::Value>().unwrap();
    let hub = Hub::start(&[]);
    let mut run = hub.worker(Scene::new(), &[]);
    mcp::call(&mut run.client, "write", arguments("alice"));
    let entry = hub.entry();
    assert_says(entry["context"]["tool"].to_string(), numbers);
    let (id, digest) = (&entry["id"], &entry["digest"]);
    let edit = json!({ "id": id, "digest": digest, "choice": "allow_once", "arguments": arguments("bob") });
    hub.call("approvals.answer", edit);
    assert_says(run.far.receive_raw(), &format!(r#"{{"to":"bob","n":{numbers}}}"#));
}
