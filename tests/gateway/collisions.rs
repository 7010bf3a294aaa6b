//! Names that more than one server wants.

use serde_json::json;

use crate::rig::{ALLOW_ALL, Rig, answer, column, tools};
use crate::support::Scene;
use crate::support::mcp::{call, choose, complete};

fn prefixing() -> Scene {
    Scene::new().with_policy("collisions = \"prefix\"")
}

#[test]
fn the_first_server_in_the_file_keeps_a_name_and_the_other_is_reported() {
    let (mut rig, [mut a, b]) =
        Rig::with_tools(Scene::new(), &ALLOW_ALL, [&["same"], &["same", "Bash", "own"]]);
    assert_eq!(rig.tool_names(), ["same", "own"]);
    let id = call(&mut rig.client, "same", json!({}));
    complete(&mut rig.client, &mut a, &id);
    let id = call(&mut rig.client, "Bash", json!({}));
    assert_eq!(rig.client.response(&id)["error"]["data"]["refusal"], "NameCollision");
    let scene = rig.finish([a, b]);
    let collided: Vec<_> =
        scene.events("name.collided").iter().map(|event| json!([event["server"], event["name"]])).collect();
    assert_eq!(collided, [json!(["b", "Bash"]), json!(["b", "same"])]);
    assert!(scene.stderr().contains("`same` is taken, so the tool of `b` is left out"), "{}", scene.stderr());
}

#[test]
fn a_prefixed_tool_is_judged_and_called_by_its_own_name() {
    let long = "x.".repeat(40);
    let (mut rig, [a, mut b]) =
        Rig::with_tools(prefixing(), &["--allow", "mcp__b__*"], [&["same", &long], &["same", &long]]);
    let names = rig.tool_names();
    assert_eq!((&*names[2], names[3].len(), names[3].contains('.')), ("b__same", 64, false));
    for (shown, own) in [(&names[2], "same"), (&names[3], &long)] {
        let id = call(&mut rig.client, shown, json!({}));
        assert_eq!(complete(&mut rig.client, &mut b, &id)["params"]["name"], own);
    }
    assert_eq!(rig.finish([a, b]).events("permission.allowed")[0]["tool"], "mcp__b__same");
}

#[test]
fn a_later_server_cannot_take_a_name_by_changing_its_list() {
    let (mut rig, [mut a, mut b]) = Rig::with_tools(Scene::new(), &ALLOW_ALL, [&["one"], &["two"]]);
    b.notify("notifications/tools/list_changed", json!({}));
    rig.client.expect("notifications/tools/list_changed");
    let id = call(&mut rig.client, "one", json!({}));
    answer(&mut b, "tools/list", tools(&["one", "two"]));
    complete(&mut rig.client, &mut a, &id);
    assert_eq!(rig.finish([a, b]).events("name.collided")[0]["server"], "b");
}

#[test]
fn an_approved_call_goes_to_the_server_that_was_asked_about_though_the_name_has_moved() {
    let (mut rig, [mut a, mut b]) = Rig::with_tools(Scene::new(), &[], [&["one"], &["two"]]);
    let id = call(&mut rig.client, "two", json!({}));
    let form = rig.client.expect("elicitation/create");
    a.notify("notifications/tools/list_changed", json!({}));
    rig.client.expect("notifications/tools/list_changed");
    let list = rig.client.request("tools/list", json!({}));
    answer(&mut a, "tools/list", tools(&["two"]));
    assert_eq!(column(&rig.client.response(&list), "tools", "name"), ["two"]);
    rig.client.respond(&form, choose("allow_once"));
    complete(&mut rig.client, &mut b, &id);
    rig.finish([a, b]);
}

#[test]
fn prompts_collide_as_tools_do() {
    for (scene, shown) in [(Scene::new(), &["same"][..]), (prefixing(), &["same", "b__same"])] {
        let (mut rig, mut servers) =
            Rig::session::<2>(scene, &[], json!({ "prompts": { "listChanged": true } }));
        let id = rig.client.request("prompts/list", json!({}));
        for server in servers.iter_mut().rev() {
            answer(server, "prompts/list", json!({ "prompts": [{ "name": "same" }] }));
        }
        assert_eq!(column(&rig.client.response(&id), "prompts", "name"), shown);
        for (name, server) in shown.iter().zip(&mut servers) {
            let id = rig.client.request("prompts/get", json!({ "name": name }));
            assert_eq!(answer(server, "prompts/get", json!({}))["params"]["name"], "same");
            rig.client.response(&id);
            let id = rig
                .client
                .request("completion/complete", json!({ "ref": { "type": "ref/prompt", "name": name } }));
            assert_eq!(answer(server, "completion/complete", json!({}))["params"]["ref"]["name"], "same");
            rig.client.response(&id);
        }
        assert!(rig.finish(servers).stderr().contains("the prompt of `b`"));
    }
}
