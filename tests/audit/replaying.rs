//! `replay`: as recorded, under another policy, and for suggestions.

use serde_json::{Value, json};

use crate::support::{Scene, acp};
use crate::{acp_run, journal_text, mcp_run, say};

const ONCE: Option<&str> = Some("allow_once");

fn changes(scene: &Scene, options: &[&str]) -> Vec<String> {
    let said = say(scene, &[&["replay", "last", "--json"], options].concat());
    let result = said.json();
    assert_eq!((&result["status"], said.status), (&json!("identical"), i32::from(result["changed"] != 0)));
    let word = |value: &Value| value.as_str().unwrap().to_owned();
    let line = |change: &Value| {
        [&change["subject"], &change["before"]["decision"], &change["after"]["decision"]].map(word).join(": ")
    };
    result["changes"].as_array().unwrap().iter().map(line).collect()
}

#[test]
fn a_run_replays_elsewhere_without_its_workspace() {
    let scene = Scene::new();
    std::os::unix::fs::symlink(scene.write("workspace/.env", "A=1"), scene.path("workspace/innocent"))
        .unwrap();
    let mut run = acp::session(scene, &["--deny", "Read(.env)"]);
    let id = acp::ask(&mut run, acp::shell("a", "cat innocent"));
    acp::denial(&mut run, &id);
    let auditor = Scene::new().with_policy("allow = ['Bash']");
    let journal = auditor.write("run.jsonl", &journal_text(&run.finish()));
    let result = say(&auditor, &["replay", &journal, "--json"]).ends(0).json();
    assert_eq!((&result["status"], &result["decisions"]), (&json!("identical"), &json!(1)));
}

#[test]
fn a_forwarded_call_that_differs_from_the_request_is_found() {
    let scene = mcp_run(Scene::new());
    let forwarded =
        scene.events("frame").into_iter().rfind(|frame| frame.to_string().contains("notes.txt")).unwrap();
    let text = journal_text(&scene);
    let (before, after) = text.rsplit_once("notes.txt").unwrap();
    let journal = scene.write("changed.jsonl", &format!("{before}other.txt{after}"));
    let result = say(&scene, &["replay", &journal, "--json"]).ends(1).json();
    assert_eq!((&result["status"], &result["difference"]["record"]), (&json!("differs"), &forwarded["seq"]));
    say(&scene, &["replay", &journal]).says("other.txt").says("notes.txt");
}

#[test]
fn flags_add_to_the_recorded_policy_and_a_file_replaces_it() {
    let commands =
        [("make test", None), ("git push", Some("allow_session")), ("git push", None), ("make clean", None)];
    let scene = acp_run(Scene::new(), &["--allow", "Bash(make *)"], &commands);
    let scene = scene.with_policy("deny = ['Bash']");
    assert_eq!(changes(&scene, &["--deny", "Bash(rm *)"]), [""; 0]);
    assert_eq!(changes(&scene, &["--deny", "Bash(make clean)"]), ["make clean: allow: deny"]);
    assert_eq!(changes(&scene, &["--mode", "dontAsk"]), ["git push: ask: deny", "git push: allow: deny"]);
    let other = scene.write("other.toml", "version = 1\nallow = ['Bash(git push)', 'Bash(make test)']");
    assert_eq!(changes(&scene, &["--policy", &other]), ["git push: ask: allow", "make clean: allow: ask"]);
    say(&scene, &["replay", "last", "--policy", &other])
        .ends(1)
        .says("ask → allow Bash git push")
        .says("2 of 4 decisions");
}

#[test]
fn a_question_that_the_run_never_put_to_the_disk_is_uncertain() {
    let scene = Scene::new();
    scene.write("workspace/src/.env", "A=1");
    let scene = acp_run(scene, &[], &[("grep -r A src", None)]);
    say(&scene, &["replay", "last", "--deny", "Read(.env)"]).says("Uncertain").says("look at the disk");
}

#[test]
fn suggested_rules_cover_habits_over_all_runs_but_nothing_that_was_denied() {
    let first = [
        ("cargo test --lib", ONCE),
        ("make docs", ONCE),
        ("git push origin a", ONCE),
        ("git push origin a", ONCE),
    ];
    let second =
        [("cargo test --lib", ONCE), ("cargo test --lib", ONCE), ("git push origin a", Some("deny"))];
    let scene = acp_run(acp_run(Scene::new(), &[], &first), &[], &second);
    let result = say(&scene, &["replay", "all", "--suggest", "--json"]).ends(0).json();
    assert_eq!((&result["prompts"], &result["prompts_saved"]), (&json!(7), &json!(3)), "{result}");
    let printed = say(&scene, &["replay", "all", "--suggest"]).says("saved 3 of 7 prompts").out;
    let policy = scene.write("suggested.toml", &format!("version = 1\n{printed}"));
    assert_eq!(changes(&scene, &["--policy", &policy]), ["cargo test --lib: ask: allow"; 2]);
}
