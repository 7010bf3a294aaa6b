//! Who may configure a hook or an endpoint, and what mistakes look like.

use wiremock::ResponseTemplate;

use super::endpoint::Endpoint;
use super::*;

#[test]
fn a_repository_configures_nothing_until_it_is_trusted() {
    let endpoint = Endpoint::new(ResponseTemplate::new(500));
    let url = endpoint.url();
    let project = format!(
        "{}[notify.n]\nurl = '{url}'\n[classifier]\napi = 'openai'\nmodel = 'm'\nurl = '{url}'",
        hook("theirs", "touch ~/ran; echo allow")
    );
    let scene = Scene::new();
    scene.write("workspace/.countersign/policy.toml", &format!("import = ['more.toml']\n{project}"));
    scene.write("workspace/.countersign/more.toml", &project);
    scene.write("workspace/.countersign/local.toml", &project);
    let mut run = acp::session(scene, &["--mode", "auto"]);
    reaches_the_person(&mut run, "make");
    let scene = run.finish();
    assert!(endpoint.requests().is_empty() && !std::fs::exists(scene.path("home/ran")).unwrap());
    assert!(scene.stderr().contains("not trusted"));

    let trusted = scene.output(&["trust"]);
    assert!(String::from_utf8_lossy(&trusted.stdout).contains("touch ~/ran"), "{trusted:?}");
    passes_unasked(&mut acp::session(scene, &[]), "make");
}

#[test]
fn a_weaker_layer_adds_hooks_but_cannot_narrow_a_stronger_ones() {
    let own = hook("guard", "echo pass") + "tools = ['WebFetch']\n" + &hook("mine", "echo allow");
    let scene = Scene::new().with_policy(&own);
    let managed = scene.write("managed.toml", &hook("guard", "grep -q deploy && echo deny || echo pass"));
    let mut run = acp::session(scene, &["--managed", &managed]);
    assert_eq!(is_denied_unasked(&mut run, "make deploy"), "The hook `guard` denied it.");
    passes_unasked(&mut run, "make");
}

#[test]
fn a_script_of_several_lines_runs_from_a_file_saved_on_windows() {
    let policy = hook("lines", "if true; then\necho allow\nfi\n").replace('\n', "\r\n");
    passes_unasked(&mut session(&policy), "make");
}

#[test]
fn a_mistake_stops_the_load_and_is_named() {
    let classifier = "[classifier]\napi = 'openai'\nmodel = 'm'";
    for (policy, expected) in [
        ("[hooks.a]\ntimeout = '1s'", "exactly one of"),
        ("[hooks.a]\ncommand = 'x'\nurl = 'https://a.example'", "exactly one of"),
        ("[hooks.a]\ncomand = 'x'", "did you mean `command`"),
        ("[hooks]\ncommand = 'x'", "[hooks.NAME]"),
        ("[hooks.a]\ncommand = 'x'\ntools = []", "`tools` is empty"),
        ("[notify.a]\nurl = 'a.example/hook'", "starts with https://"),
        ("[notify.a]\nurl = 'https://me:pw@a.example'", "holds a login"),
        (classifier, "missing field `url`"),
        (
            &format!("{classifier}\nurl = 'https://a.example'\napi_key_env = '$KEY'"),
            "name of an environment variable",
        ),
    ] {
        let output = Scene::new().with_policy(policy).output(&["check", "Bash", "ls"]);
        let said = String::from_utf8_lossy(&output.stderr).replace("\n  │", "");
        assert!(output.status.code() == Some(2) && said.contains(expected), "{policy}: {said}");
    }
}
