use super::*;

const HOOK: &str = r#"[hooks.limits]
on = "every"
timeout = "1m"
command = """line=$(cat); echo "$line" >> ~/seen; case $line in *refuse*) echo deny;; *crash*) exit 1;; *doubt*) echo ask;; esac"""
"#;

#[test]
fn a_hook_on_every_call_sees_allowed_ones_and_fails_closed() {
    let scene = Scene::new();
    let managed = scene.write("managed.toml", &format!("version = 1\n{HOOK}"));
    let mut run = mcp::session(
        scene,
        &["--managed", &managed, "--allow", "mcp__srv__write", "--deny", "mcp__srv__wipe"],
    );
    passes(&mut run, "write", json!({ "text": "fine" }));
    is_denied(&mut run, "write", json!({ "text": "refuse" }));
    assert_says(&is_denied(&mut run, "write", json!({ "text": "crash" })), &["limits"]);
    is_denied(&mut run, "read", json!({ "text": "crash" }));
    is_asked(&mut run, "write", json!({ "text": "doubt" }));
    is_asked(&mut run, "read", json!({}));
    is_denied(&mut run, "wipe", json!({}));
    let scene = run.finish();
    assert_eq!(std::fs::read_to_string(scene.path("home/seen")).unwrap().lines().count(), 6);
}

#[test]
fn it_holds_in_every_mode_and_for_an_agent() {
    for mode in ["bypassPermissions", "dontAsk"] {
        let mut run = acp::session(Scene::new().with_policy(HOOK), &["--mode", mode]);
        let id = acp::ask(&mut run, acp::shell("1", "echo refuse"));
        acp::denial(&mut run, &id);
        let id = acp::ask(&mut run, acp::shell("2", "echo fine"));
        assert_eq!(acp::heard(&mut run, &id), "yes");
        run.finish();
    }
}

#[test]
fn under_managed_only_no_other_layer_allows() {
    let scene = Scene::new().with_policy("allow = ['mcp__srv__write']\nhooks.own.command = 'echo allow'");
    let managed = scene.write("managed.toml", "version = 1\nmanaged_only = true\nallow = ['mcp__srv__read']");
    let mut run = mcp::session(scene, &["--managed", &managed, "--allow", "mcp__srv"]);
    passes(&mut run, "read", json!({}));
    let form = is_asked(&mut run, "write", json!({}));
    assert!(!form.contains("allow_always"), "{form}");
    run.finish();
}

#[test]
fn a_setting_puts_the_id_on_a_successful_result() {
    let mut run = mcp::session(Scene::new().with_policy("result_ids = true\nallow = ['mcp__srv']"), &[]);
    let id = mcp::call(&mut run.client, "read", json!({}));
    let forwarded = run.far.expect("tools/call");
    run.far.respond(&forwarded, json!({ "content": [], "_meta": { "own": 1 } }));
    assert_eq!(
        run.client.response(&id)["result"]["_meta"],
        json!({ "own": 1, mcp::ID: forwarded["params"]["_meta"][mcp::ID] })
    );
    run.finish();
}
