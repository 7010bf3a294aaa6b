//! Clients and servers of different eras.

use serde_json::{Value, json};

use crate::rig::{
    ALLOW_ALL, Rig, announced_tools, answer, column, greet_stateless, greet_with_session, initialize, refuse,
    stateless, tools,
};
use crate::support::mcp::{call, choose};
use crate::support::{End, Scene};

const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";

/// A stateless client that has listed the tool `old` of session server `a` and `new` of stateless server `b`.
fn stateless_client(options: &[&str]) -> (Rig, [End; 2]) {
    let mut rig = Rig::start(Scene::new(), 2, options);
    let id = rig.client.request("tools/list", stateless(json!({})));
    let [mut a, mut b] = rig.servers();
    greet_with_session(
        &mut a,
        &json!({ "tools": { "listChanged": true }, "resources": { "subscribe": true } }),
    );
    greet_stateless(&mut b, &json!({ "tools": {} }));
    assert_eq!(answer(&mut a, "tools/list", tools(&["old"]))["params"], json!({}));
    assert_eq!(answer(&mut b, "tools/list", tools(&["new"]))["params"]["_meta"][VERSION], "2026-07-28");
    let response = rig.client.response(&id);
    assert_eq!(column(&response, "tools", "name"), ["old", "new"]);
    assert_eq!(
        (&response["result"]["resultType"], &response["result"]["ttlMs"]),
        (&json!("complete"), &json!(0))
    );
    (rig, [a, b])
}

/// A session client that has listed the tool `new` of a stateless server. Also returns the gateway's subscription.
fn session_client() -> (Rig, End, Value) {
    let mut rig = Rig::start(Scene::new(), 1, &ALLOW_ALL);
    let id = initialize(&mut rig.client);
    let [mut a] = rig.servers();
    greet_stateless(&mut a, &json!({ "tools": { "listChanged": true }, "resources": { "subscribe": true } }));
    let listen = a.expect("subscriptions/listen");
    rig.confirm(&id);
    let id = rig.client.request("tools/list", json!({}));
    answer(
        &mut a,
        "tools/list",
        json!({ "tools": [{ "name": "new", "outputSchema": { "type": "array" } }] }),
    );
    assert_eq!(rig.client.response(&id)["result"], json!({ "tools": [{ "name": "new" }] }));
    (rig, a, listen)
}

/// The call of `old` again, with an answer to the one question of `round`.
fn retry(round: &Value, response: Value) -> Value {
    let key = round["inputRequests"].as_object().unwrap().keys().next().unwrap();
    let meta = json!({ "progressToken": "second" });
    stateless(
        json!({ "name": "old", "requestState": round["requestState"], "inputResponses": { key: response }, "_meta": meta }),
    )
}

#[test]
fn a_session_servers_question_becomes_a_round_inside_one_approval() {
    let (mut rig, [mut a, b]) = stateless_client(&[]);
    let id = rig.client.request("tools/call", stateless(json!({ "name": "old" })));
    let approval = rig.client.response(&id)["result"].take();
    let id = rig.client.request("tools/call", retry(&approval, choose("allow_once")));
    let forwarded = a.expect("tools/call");
    assert_eq!(forwarded["params"]["_meta"].get(VERSION), None);

    let question = a.request("elicitation/create", json!({ "message": "Which?" }));
    let round = rig.client.response(&id)["result"].take();
    assert_eq!(
        round["inputRequests"]["1"],
        json!({ "method": "elicitation/create", "params": { "message": "Which?" } })
    );
    let id = rig.client.request("tools/call", retry(&round, json!({ "action": "decline" })));
    assert_eq!(a.response(&question)["result"], json!({ "action": "decline" }));
    a.notify(
        "notifications/progress",
        json!({ "progressToken": forwarded["params"]["_meta"]["progressToken"], "progress": 1 }),
    );
    assert_eq!(rig.client.expect("notifications/progress")["params"]["progressToken"], "second");
    a.respond(&forwarded, json!({ "content": [] }));
    assert_eq!(rig.client.response(&id)["result"], json!({ "content": [], "resultType": "complete" }));
    assert_eq!(rig.finish([a, b]).events("permission.asked").len(), 1);
}

#[test]
fn a_retry_gets_the_result_that_came_meanwhile_and_a_second_one_runs_nothing() {
    let (mut rig, [mut a, b]) = stateless_client(&ALLOW_ALL);
    let id = rig.client.request("tools/call", stateless(json!({ "name": "old" })));
    let forwarded = a.expect("tools/call");
    let question = a.request("roots/list", json!({}));
    let round = rig.client.response(&id)["result"].take();
    a.notify("notifications/cancelled", json!({ "requestId": question }));
    a.respond(&forwarded, json!({ "content": [] }));
    let unsupported = a.request("sampling/createMessage", json!({}));
    assert_eq!(a.response(&unsupported)["error"]["code"], -32601);

    let id = rig.client.request("tools/call", retry(&round, json!({ "roots": [] })));
    assert_eq!(rig.client.response(&id)["result"]["resultType"], "complete");
    let id = rig.client.request("tools/call", retry(&round, json!({ "roots": [] })));
    assert_eq!(rig.client.response(&id)["error"]["code"], -32602);
    rig.finish([a, b]);
}

#[test]
fn roots_that_a_server_asked_for_at_its_start_reach_it_before_the_first_call() {
    let (mut rig, [mut a, b]) = stateless_client(&ALLOW_ALL);
    let question = a.request("roots/list", json!({}));
    let ping = a.request("ping", json!({}));
    a.response(&ping);
    let id = rig.client.request("tools/call", stateless(json!({ "name": "old" })));
    let round = rig.client.response(&id)["result"].take();
    let id = rig.client.request("tools/call", retry(&round, json!({ "roots": [] })));
    assert_eq!(a.response(&question)["result"], json!({ "roots": [] }));
    assert_eq!(answer(&mut a, "tools/call", json!({}))["params"].get("requestState"), None);
    rig.client.response(&id);
    rig.finish([a, b]);
}

#[test]
fn a_server_is_released_when_the_client_does_not_come_back() {
    let (mut rig, [mut a, b]) = stateless_client(&["--allow", "mcp__a", "--approval-timeout", "50ms"]);
    let id = rig.client.request("tools/call", stateless(json!({ "name": "old" })));
    let forwarded = a.expect("tools/call");
    let question = a.request("roots/list", json!({}));
    rig.client.response(&id);
    assert_eq!(a.response(&question)["error"]["code"], -32603);
    assert_eq!(a.expect("notifications/cancelled")["params"]["requestId"], forwarded["id"]);
    rig.finish([a, b]);
}

#[test]
fn a_stateless_client_hears_only_what_it_listens_for() {
    let (mut rig, [mut a, b]) = stateless_client(&ALLOW_ALL);
    let filter = json!({ "toolsListChanged": true, "resourceSubscriptions": ["x://1"] });
    let stream = rig.client.request("subscriptions/listen", stateless(json!({ "notifications": filter })));
    assert_eq!(
        rig.client.expect("notifications/subscriptions/acknowledged")["params"]["notifications"],
        filter
    );
    answer(&mut a, "resources/subscribe", json!({}));
    a.notify("notifications/message", json!({ "level": "error", "data": "nobody asked" }));
    a.notify("notifications/resources/list_changed", json!({}));
    a.notify("notifications/resources/updated", json!({ "uri": "x://2" }));
    for method in ["notifications/resources/updated", "notifications/tools/list_changed"] {
        a.notify(method, json!({ "uri": "x://1" }));
        assert_eq!(rig.client.expect(method)["params"]["_meta"][SUBSCRIPTION], stream);
    }
    rig.client.notify("notifications/cancelled", json!({ "requestId": stream }));
    assert_eq!(a.expect("resources/unsubscribe")["params"]["uri"], "x://1");
    rig.finish([a, b]);
}

#[test]
fn an_unknown_version_is_refused_with_the_known_ones_and_initialize_may_follow_a_probe() {
    let mut rig = Rig::start(Scene::new(), 1, &[]);
    let mut params = stateless(json!({}));
    params["_meta"][VERSION] = json!("2099-01-01");
    let id = rig.client.request("server/discover", params);
    let error = rig.client.response(&id)["error"].take();
    assert_eq!((&error["code"], &error["data"]["supported"][0]), (&json!(-32022), &json!("2026-07-28")));

    let id = rig.client.request("server/discover", stateless(json!({})));
    let [mut a] = rig.servers();
    greet_with_session(&mut a, &announced_tools());
    rig.client.response(&id);
    let id = initialize(&mut rig.client);
    assert_eq!(rig.confirm(&id)["capabilities"], announced_tools());
    a.request("roots/list", json!({}));
    let ask = rig.client.expect("roots/list");
    rig.client.respond(&ask, json!({ "roots": [] }));
    assert_eq!(a.receive()["result"], json!({ "roots": [] }));
    rig.finish([a]);
}

#[test]
fn a_stateless_servers_round_becomes_requests_to_a_session_client() {
    let (mut rig, mut a, _) = session_client();
    let id = call(&mut rig.client, "new", json!({ "n": 1 }));
    let requests = json!({ "who": { "method": "elicitation/create", "params": {} }, "where": { "method": "roots/list" } });
    let round = json!({ "resultType": "input_required", "inputRequests": requests, "requestState": "s" });
    let first = answer(&mut a, "tools/call", round.clone());
    assert_eq!(first["params"]["_meta"][VERSION], "2026-07-28");
    answer(&mut rig.client, "elicitation/create", json!({ "action": "cancel" }));
    answer(&mut rig.client, "roots/list", json!({ "roots": [] }));
    let second = answer(
        &mut a,
        "tools/call",
        json!({ "resultType": "complete", "content": [], "structuredContent": [1] }),
    );
    assert_ne!(first["id"], second["id"]);
    assert_eq!(
        second["params"]["inputResponses"],
        json!({ "who": { "action": "cancel" }, "where": { "roots": [] } })
    );
    assert_eq!(
        (&second["params"]["requestState"], &second["params"]["arguments"]),
        (&json!("s"), &json!({ "n": 1 }))
    );
    assert_eq!(rig.client.response(&id)["result"], json!({ "content": [] }));

    let id = call(&mut rig.client, "new", json!({}));
    answer(&mut a, "tools/call", round);
    let (form, _) = (rig.client.expect("elicitation/create"), rig.client.expect("roots/list"));
    refuse(&mut rig.client, &form, -32601);
    rig.client.expect("notifications/cancelled");
    assert_eq!(rig.client.response(&id)["error"]["code"], -32603);
    rig.finish([a]);
}

#[test]
fn a_session_client_subscribes_and_cancels_at_a_stateless_server() {
    let (mut rig, mut a, first) = session_client();
    let id = rig.client.request("resources/subscribe", json!({ "uri": "x://1" }));
    rig.client.response(&id);
    let second = a.expect("subscriptions/listen");
    assert_eq!(
        second["params"]["notifications"],
        json!({ "toolsListChanged": true, "resourceSubscriptions": ["x://1"] })
    );
    assert_eq!(a.expect("notifications/cancelled")["params"]["requestId"], first["id"]);
    a.notify(
        "notifications/resources/updated",
        json!({ "uri": "x://1", "_meta": { SUBSCRIPTION: second["id"] } }),
    );
    assert_eq!(
        rig.client.expect("notifications/resources/updated")["params"],
        json!({ "uri": "x://1", "_meta": {} })
    );

    let id = call(&mut rig.client, "new", json!({}));
    let forwarded = a.expect("tools/call");
    rig.client.notify("notifications/cancelled", json!({ "requestId": id }));
    assert_eq!(a.expect("notifications/cancelled")["params"]["requestId"], forwarded["id"]);
    rig.finish([a]);
}

#[test]
fn a_stream_that_the_server_ends_is_opened_again() {
    let (rig, mut a, first) = session_client();
    a.respond(&first, json!({ "resultType": "complete" }));
    assert_eq!(a.expect("subscriptions/listen")["params"], first["params"]);
    rig.finish([a]);
}
