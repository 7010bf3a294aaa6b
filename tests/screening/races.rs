//! What happens while a hook is still at work.

use super::*;

/// Allows once the file `go` exists.
const SLOW: &str = "echo > ~/started; until [ -e ~/go ]; do sleep 0.05; done; echo allow";
/// Never answers. It and the process that it starts hold a named pipe open.
const STUCK: &str = "cat > /dev/null; mkfifo ~/alive; echo > ~/started; exec 3> ~/alive; sleep 600 & wait";

/// Does `what` while [`STUCK`] runs, and requires that it then ends with all that it started.
fn stops_the_hook(run: &mut Run, what: impl FnOnce(&mut Run)) {
    written(&run.scene, "started");
    let pipe = std::fs::File::open(run.scene.path("home/alive")).unwrap();
    let mut alive = support::End::new("the hook's pipe", pipe, std::io::sink());
    what(run);
    assert_eq!(alive.next_line(), None);
}

fn endings(scene: &Scene) -> Vec<String> {
    let mut life = scene.life_of(&scene.events("permission.asked")[0]["id"]);
    life.retain(|event| event.starts_with("approval."));
    life
}

#[test]
fn other_calls_pass_meanwhile() {
    let mut run = mcp_session(&format!("allow = ['mcp__srv__read']\n{}", hook("slow", SLOW)));
    let screened = mcp::call(&mut run.client, "write", json!({}));
    written(&run.scene, "started");
    let allowed = mcp::call(&mut run.client, "read", json!({}));
    assert_eq!(mcp::complete(&mut run.client, &mut run.far, &allowed)["params"]["name"], "read");
    run.scene.write("home/go", "");
    mcp::complete(&mut run.client, &mut run.far, &screened);
    replayed(run);
}

#[test]
fn a_cancellation_stops_the_hook_and_is_the_only_ending() {
    let mut run = mcp_session(&hook("stuck", STUCK));
    let id = mcp::call(&mut run.client, "write", json!({}));
    stops_the_hook(&mut run, |run| run.client.notify("notifications/cancelled", json!({ "requestId": id })));
    run.assert_quiet();
    assert_eq!(endings(&replayed(run)), ["approval.cancelled"]);
}

#[test]
fn the_deadline_holds_during_screening() {
    let mut run = mcp_session(&format!("approval_timeout = '200ms'\n{}", hook("slow", SLOW)));
    let id = mcp::call(&mut run.client, "write", json!({}));
    assert!(mcp::denial(&mut run.client, &id).to_string().contains("approval_timeout"));
    run.scene.write("home/go", "");
    run.assert_quiet();
    assert_eq!(endings(&replayed(run)), ["approval.expired"]);
}

#[test]
fn a_hook_ends_with_a_proxy_that_is_killed() {
    let mut run = mcp_session(&hook("stuck", STUCK));
    mcp::call(&mut run.client, "write", json!({}));
    stops_the_hook(&mut run, |run| run.process.signal(rustix::process::Signal::KILL));
}

#[test]
fn an_allow_does_not_count_after_a_new_ask_rule_or_the_hooks_removal() {
    for edited in [format!("ask = ['mcp__srv__write']\n{}", hook("slow", SLOW)), String::new()] {
        let mut run = mcp_session(&hook("slow", SLOW));
        mcp::call(&mut run.client, "write", json!({}));
        written(&run.scene, "started");
        run.scene.write("state/policy.toml", &edited);
        support::eventually("the review", || run.scene.events("permission.reviewed").pop());
        run.scene.write("home/go", "");
        run.client.expect(ELICIT);
        assert_eq!(endings(&replayed(run)), ["approval.cancelled"]);
    }
}

#[test]
fn a_call_from_a_pipe_is_still_screened_after_the_input_has_ended() {
    let mut run = mcp_session(&hook("slow", SLOW));
    let id = mcp::call(&mut run.client, "write", json!({}));
    written(&run.scene, "started");
    run.client.close();
    support::eventually("the end of input", || run.scene.events("peer.closed").pop());
    run.scene.write("home/go", "");
    mcp::complete(&mut run.client, &mut run.far, &id);
    replayed(run);
}
