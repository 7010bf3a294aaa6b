//! Two Countersigns in front of one server ask once, under one id.

use serde_json::json;

use crate::support::mcp::{self, ID};
use crate::support::{PROGRAM, Run, Scene};

fn chain(outer: &[&str]) -> Run {
    Scene::new().proxy(&[&["mcp", "--name", "srv"], outer, &["--", PROGRAM, "mcp", "--name", "srv"]].concat())
}

#[test]
fn one_form_serves_both_and_an_allow_rule_above_does_not_answer_it() {
    for outer in [&[][..], &["--allow", "mcp__srv"]] {
        let mut run = chain(outer);
        mcp::initialize(&mut run.client, &mut run.far, json!({ "elicitation": {} }));
        mcp::list(&mut run.client, &mut run.far, mcp::tools());
        let id = mcp::call(&mut run.client, "write", json!({}));
        let form = run.client.expect("elicitation/create");
        run.client.respond(&form, mcp::choose("allow_once"));
        assert_eq!(
            mcp::complete(&mut run.client, &mut run.far, &id)["params"]["_meta"][ID],
            form["params"]["_meta"][ID]
        );
        run.finish();
    }
}

#[test]
fn one_round_serves_both() {
    let mut run = chain(&[]);
    let mut params = json!({ "name": "write", "_meta": mcp::stateless_meta() });
    let id = run.client.request("tools/call", params.clone());
    let listing = run.far.expect("tools/list");
    run.far.respond(&listing, mcp::tools());
    let round = run.client.response(&id)["result"].take();
    params["requestState"] = round["requestState"].clone();
    params["inputResponses"] = json!({ "countersign": mcp::choose("allow_once") });
    let id = run.client.request("tools/call", params);
    assert_eq!(mcp::complete(&mut run.client, &mut run.far, &id)["params"]["_meta"][ID], round["_meta"][ID]);
    run.finish();
}
