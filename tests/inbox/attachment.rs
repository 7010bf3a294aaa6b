//! Under `--approvals auto`, a question waits in the inbox only if an approver is there to see it.

use std::process::Stdio;

use rustix::process::Signal;
use serde_json::json;

use crate::ask;
use crate::served::{Hub, answer};
use crate::support::{End, Process, Run, Scene, eventually, mcp};

fn proxy(scene: Scene) -> Run {
    mcp::session_with(scene, &[], json!({}))
}

fn await_approver(scene: &Scene, attached: bool) {
    let last = || scene.events("approver.changed").pop().filter(|event| event["attached"] == attached);
    eventually("the proxy to notice", last);
}

#[track_caller]
fn assert_nobody_to_ask(run: &mut Run) {
    let request = mcp::call(&mut run.client, "write", json!({}));
    assert!(mcp::denial(&mut run.client, &request).to_string().contains("countersign approvals watch"));
}

#[test]
fn calls_wait_while_an_approver_is_attached_and_outlast_its_restart() {
    let mut run = proxy(Scene::new());
    assert_nobody_to_ask(&mut run);
    let hub = Hub::start(&run.scene, &[]);
    let (request, _) = ask(&mut run, json!({}));
    hub.process.signal(Signal::KILL);
    await_approver(&run.scene, false);
    assert_nobody_to_ask(&mut run);

    let hub = Hub::start(&run.scene, &[]);
    hub.call("approvals.answer", answer(&hub.entry(), "allow_once"));
    mcp::complete(&mut run.client, &mut run.far, &request);
    run.finish();
}

#[test]
fn a_proxy_finds_the_approver_that_was_there_first_but_not_a_dead_one() {
    let scene = Scene::new();
    let mut hub = Hub::start(&scene, &[]);
    let mut run = proxy(scene);
    ask(&mut run, json!({}));
    let scene = run.finish();
    hub.process.signal(Signal::KILL);
    hub.process.wait();
    assert_nobody_to_ask(&mut proxy(scene));
}

#[test]
fn watch_without_a_terminal_prints_questions_and_tidies_up() {
    let mut run = proxy(Scene::new());
    let mut command = run.scene.command(&["approvals", "watch", "--json"]);
    let mut watch = Process(command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn().unwrap());
    let mut lines = End::new("the watcher", watch.0.stdout.take().unwrap(), std::io::sink());
    await_approver(&run.scene, true);
    let request = mcp::call(&mut run.client, "write", json!({}));
    run.scene.printed(&["approvals", "allow", lines.receive()["request_id"].as_str().unwrap()]);
    mcp::complete(&mut run.client, &mut run.far, &request);
    watch.signal(Signal::TERM);
    assert!(watch.wait().success());
    assert_eq!(std::fs::read_dir(run.scene.path("state/inbox/approvers")).unwrap().count(), 0);
}
