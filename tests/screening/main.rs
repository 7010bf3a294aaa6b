//! Hooks, notifications and the classifier, through the built program.

#[path = "../support/mod.rs"]
mod support;

mod classifier;
mod endpoint;
mod hooks;
mod notifications;
mod races;
mod settings;

use serde_json::{Value, json};
use support::{Run, Scene, acp, mcp};

const ELICIT: &str = "elicitation/create";
/// In the variable `SECRET` of every proxy that [`start`] starts. It looks like no known kind of key.
const SECRET: &str = "plum-walnut";

/// A `[hooks.NAME]` table for a command.
fn hook(name: &str, command: &str) -> String {
    format!("[hooks.{name}]\ntimeout = '1m'\ncommand = '''{command} '''\n")
}

/// A proxy whose child leaves its environment in the file `environment`.
fn start(scene: Scene, args: &[&str], variables: &[(&str, &str)]) -> Run {
    let socket = scene.puppet();
    let mut command = scene.command(args);
    command.env("SECRET", SECRET).envs(variables.iter().copied());
    command
        .args(["--", "sh", "-c", r#"env > "$0"; exec "$@""#, &scene.path("environment")])
        .args(&socket.command);
    scene.run(command, &socket)
}

/// An ACP session under the user's `policy`.
fn session(policy: &str) -> Run {
    let mut run = start(Scene::new().with_policy(policy), &["acp", "--agent", "generic"], &[]);
    acp::initialize(&mut run, 1);
    acp::open(&mut run, json!([]), json!({ "sessionId": "s" }));
    run
}

/// The agent asks to run `command`. Returns the request's id.
#[track_caller]
fn wants(run: &mut Run, command: &str) -> Value {
    static CALLS: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);
    let id = CALLS.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
    acp::ask(run, acp::shell(&format!("call{id}"), command))
}

#[track_caller]
fn passes_unasked(run: &mut Run, command: &str) {
    let id = wants(run, command);
    assert_eq!(acp::heard(run, &id), "yes", "{command}");
}

/// Returns the justification.
#[track_caller]
fn is_denied_unasked(run: &mut Run, command: &str) -> String {
    let id = wants(run, command);
    acp::denial(run, &id)["justification"].as_str().unwrap().to_owned()
}

/// The person is asked, and allows the call. Returns the prompt's text.
#[track_caller]
fn reaches_the_person(run: &mut Run, command: &str) -> String {
    let id = wants(run, command);
    let prompt = acp::answer(run, "allow_once");
    assert_eq!(acp::heard(run, &id), "yes");
    prompt.to_string()
}

/// An MCP session whose client can show forms.
fn mcp_session(policy: &str) -> Run {
    mcp::session(Scene::new().with_policy(policy), &[])
}

/// Ends the run, and requires that a replay confirms all of it.
#[track_caller]
fn replayed(run: Run) -> Scene {
    let scene = run.finish();
    let output = scene.output(&["replay", "last", "--json"]);
    assert!(
        output.status.success() && String::from_utf8_lossy(&output.stdout).contains("identical"),
        "{output:?}"
    );
    scene
}

/// A file in the home folder, once it ends in a line feed.
fn written(scene: &Scene, name: &str) -> String {
    let path = scene.path(&format!("home/{name}"));
    support::eventually(name, || std::fs::read_to_string(&path).ok().filter(|text| text.ends_with('\n')))
}
