//! Servers that are slow, refuse to start or crash.

use serde_json::json;

use crate::rig::{
    ALLOW_ALL, Rig, announced_tools, answer, column, entry, greet_with_session, initialize, refuse, spawn,
    stateless, tools,
};
use crate::support::mcp::{call, complete, denial};
use crate::support::{Scene, eventually};

#[test]
fn a_crash_fails_the_open_call_and_the_restarted_server_is_not_sent_it_again() {
    let (mut rig, [mut a, mut b]) = Rig::with_tools(Scene::new(), &ALLOW_ALL, [&["one"], &["two"]]);
    let lost = call(&mut rig.client, "one", json!({ "attempt": 1 }));
    a.expect("tools/call");
    a.request("roots/list", json!({}));
    let ask = rig.client.expect("roots/list");
    drop(a);
    assert_eq!(rig.client.expect("notifications/cancelled")["params"]["requestId"], ask["id"]);
    let error = rig.client.response(&lost)["error"]["message"].to_string();
    assert!(error.contains("`a`") && error.contains("not repeated"), "{error}");
    let id = call(&mut rig.client, "two", json!({}));
    complete(&mut rig.client, &mut b, &id);

    let mut a = rig.sockets[0].accept();
    greet_with_session(&mut a, &announced_tools());
    rig.client.expect("notifications/tools/list_changed");
    let id = call(&mut rig.client, "one", json!({ "attempt": 2 }));
    answer(&mut a, "tools/list", tools(&["one"]));
    assert_eq!(complete(&mut rig.client, &mut a, &id)["params"]["arguments"]["attempt"], 2);
    rig.finish([a, b]);
}

#[test]
fn an_allowed_call_that_waits_for_its_server_is_stopped_by_a_new_deny_rule() {
    let (mut rig, [a]) = Rig::with_tools(Scene::new().with_policy("allow = ['mcp__a']"), &[], [&["one"]]);
    drop(a);
    let mut a = rig.sockets[0].accept();
    let id = call(&mut rig.client, "one", json!({ "table": "users" }));
    eventually("the call to be allowed", || rig.scene.events("permission.allowed").pop());
    rig.scene.write("state/policy.toml", "version = 1\ndeny = ['mcp__a__one(table:users)']");
    assert!(denial(&mut rig.client, &id).to_string().contains("deny rule"));

    greet_with_session(&mut a, &announced_tools());
    rig.client.expect("notifications/tools/list_changed");
    rig.finish([a]);
}

#[test]
fn a_restarted_server_is_told_the_log_level_and_subscriptions_again() {
    let capabilities = json!({ "resources": { "subscribe": true }, "logging": {} });
    let (mut rig, [mut a]) = Rig::session(Scene::new(), &[], capabilities.clone());
    let requests = [
        ("logging/setLevel", json!({ "level": "info" })),
        ("resources/subscribe", json!({ "uri": "x://1" })),
    ];
    for (method, params) in &requests {
        let id = rig.client.request(method, params.clone());
        answer(&mut a, method, json!({}));
        rig.client.response(&id);
    }
    drop(a);
    let mut a = rig.sockets[0].accept();
    greet_with_session(&mut a, &capabilities);
    for (method, params) in requests {
        assert_eq!(answer(&mut a, method, json!({}))["params"], params);
    }
    rig.finish([a]);
}

#[test]
fn a_slow_server_joins_later_and_takes_its_place_in_the_order() {
    let mut rig = Rig::start(Scene::new(), 2, &ALLOW_ALL);
    let id = initialize(&mut rig.client);
    let [mut a, mut b] = rig.servers();
    greet_with_session(&mut b, &announced_tools());
    assert_eq!(rig.confirm(&id)["capabilities"]["prompts"]["listChanged"], true);
    let id = rig.client.request("tools/list", json!({}));
    answer(&mut b, "tools/list", tools(&["same", "two"]));
    assert_eq!(column(&rig.client.response(&id), "tools", "name"), ["same", "two"]);

    greet_with_session(&mut a, &announced_tools());
    rig.client.expect("notifications/tools/list_changed");
    let id = call(&mut rig.client, "same", json!({}));
    answer(&mut a, "tools/list", tools(&["same"]));
    complete(&mut rig.client, &mut a, &id);
    assert!(rig.finish([a, b]).stderr().contains("`a`: it is slow to start"));
}

#[test]
fn a_list_that_fails_or_never_comes_leaves_the_others() {
    let (mut rig, [mut a, mut b, mut c]) = Rig::session(Scene::new(), &[], announced_tools());
    let id = rig.client.request("tools/list", json!({}));
    let (failing, late) = (a.expect("tools/list"), b.expect("tools/list"));
    refuse(&mut a, &failing, -32603);
    answer(&mut c, "tools/list", tools(&["three"]));
    assert_eq!(column(&rig.client.response(&id), "tools", "name"), ["three"]);
    b.respond(&late, tools(&["two"]));
    rig.client.expect("notifications/tools/list_changed");
    answer(&mut a, "tools/list", tools(&[]));
    assert!(rig.finish([a, b, c]).stderr().contains("`a`: `tools/list` failed: no"));
}

#[test]
fn a_server_that_keeps_failing_is_tried_at_growing_intervals_and_reported_once() {
    let scene = Scene::new();
    let file = scene.write("servers.json", r#"{"mcpServers": {"gone": {"command": "no-such-program"}}}"#);
    let (process, mut client) = crate::rig::spawn(&scene, scene.command(&["mcp", "--servers", &file]));
    let id = initialize(&mut client);
    client.response(&id);
    let failures =
        eventually("four starts", || Some(scene.events("peer.closed")).filter(|events| events.len() >= 4));
    let times: Vec<jiff::Timestamp> =
        failures.iter().map(|event| event["time"].as_str().unwrap().parse().unwrap()).collect();
    for (pair, least) in times.windows(2).zip([250, 500, 1000]) {
        assert!(pair[1].duration_since(pair[0]).as_millis() >= least, "{times:?}");
    }
    let scene = Rig { process, client, sockets: Vec::new(), scene }.finish([]);
    assert_eq!(
        scene.stderr().matches("`gone`: cannot start `no-such-program`").count(),
        1,
        "{}",
        scene.stderr()
    );
}

#[test]
fn a_server_that_dies_of_the_probe_is_started_again_with_initialize() {
    let mut rig = Rig::start(Scene::new(), 1, &[]);
    let id = rig.client.request("server/discover", stateless(json!({})));
    rig.sockets[0].accept().expect("server/discover");
    let mut a = rig.sockets[0].accept();
    answer(&mut a, "initialize", json!({ "capabilities": { "prompts": {} } }));
    a.expect("notifications/initialized");
    assert_eq!(
        rig.client.response(&id)["result"]["capabilities"],
        json!({ "prompts": { "listChanged": true } })
    );
    assert_eq!(rig.finish([a]).stderr(), "");
}

#[test]
fn a_list_that_fails_is_asked_for_again_and_announced() {
    let (mut rig, [mut a]) = Rig::session(Scene::new(), &ALLOW_ALL, announced_tools());
    let id = rig.client.request("tools/list", json!({}));
    let request = a.expect("tools/list");
    refuse(&mut a, &request, -32603);
    assert_eq!(rig.client.response(&id)["result"]["tools"], json!([]));
    answer(&mut a, "tools/list", tools(&["one"]));
    rig.client.expect("notifications/tools/list_changed");
    assert_eq!(rig.tool_names(), ["one"]);
    rig.finish([a]);
}

#[test]
fn a_server_that_stops_reading_holds_up_no_other_and_is_ended_once_too_much_waits() {
    // It answers the greeting and the listing, whose ids it finds by their place, and then reads no more.
    let script = r#"answer() { read -r line; id=${line#*'"id":'}; echo "{\"jsonrpc\":\"2.0\",\"id\":${id%%,*},\"result\":$1}"; }
        answer '{"protocolVersion":"2025-06-18","capabilities":{"tools":{"listChanged":true}}}'; read -r line
        answer '{"tools":[{"name":"stuck"}]}'; exec sleep 600"#;
    let scene = Scene::new().with_policy("limits.message_size = '4MiB'");
    let socket = scene.puppet();
    let servers =
        json!({ "mcpServers": { "a": { "command": "sh", "args": ["-c", script] }, "b": entry(&socket) } });
    let file = scene.write("servers.json", &servers.to_string());
    let (_process, mut client) =
        spawn(&scene, scene.command(&[&["mcp", "--servers", &file], &ALLOW_ALL[..]].concat()));
    let id = initialize(&mut client);
    let mut b = socket.accept();
    greet_with_session(&mut b, &announced_tools());
    client.response(&id);
    let id = client.request("tools/list", json!({}));
    answer(&mut b, "tools/list", tools(&["two"]));
    assert_eq!(column(&client.response(&id), "tools", "name"), ["stuck", "two"]);

    let large = json!({ "text": "x ".repeat(1_200_000) });
    let first = call(&mut client, "stuck", large.clone());
    let id = call(&mut client, "two", json!({}));
    complete(&mut client, &mut b, &id);
    call(&mut client, "stuck", large);
    let error = client.response(&first)["error"]["message"].to_string();
    assert!(error.contains("`a`") && error.contains("stopped reading"), "{error}");
}
