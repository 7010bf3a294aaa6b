//! Questions across runs.

use serde_json::{Value, json};

use crate::support::{Scene, acp, mcp};
use crate::{acp_run, mcp_run, say};

fn calls(scene: &Scene, options: &[&str]) -> Vec<Value> {
    say(scene, &[&["audit", "export", "--format", "calls"], options].concat()).ends(0).json_lines()
}

fn subjects(scene: &Scene, options: &[&str]) -> Vec<String> {
    calls(scene, options).iter().map(|call| call["subject"].as_str().unwrap().to_owned()).collect()
}

fn days() -> Scene {
    let scene = Scene::new();
    scene.write("workspace/src/a.rs", "");
    std::os::unix::fs::symlink("src/a.rs", scene.path("workspace/link")).unwrap();
    let yes = Some("allow_once");
    let scene = acp_run(
        scene,
        &[],
        &[("cd src && cat ./a.rs", None), ("echo a.rs", None), ("echo x > link", yes), ("make test", yes)],
    );
    acp_run(
        scene,
        &[],
        &[("curl HTTPS://API.Example.test./x", yes), ("make test", yes), ("rm -r src", Some("deny"))],
    )
}

#[test]
fn calls_are_found_by_what_they_did_whatever_the_spelling() {
    let scene = days();
    for path in ["src/a.rs", "./src/../src/a.rs", &scene.path("workspace/src/a.rs"), "src/", "link"] {
        assert_eq!(
            subjects(&scene, &["--path", path]),
            ["cd src && cat ./a.rs", "echo x > link", "rm -r src"],
            "{path}"
        );
    }
    assert_eq!(subjects(&scene, &["--path", "*.rs"]), ["cd src && cat ./a.rs", "echo x > link"]);
    for host in ["api.example.test", "EXAMPLE.test", "*.example.test", "https://api.example.test:8443/y"] {
        assert_eq!(subjects(&scene, &["--host", host]), ["curl HTTPS://API.Example.test./x"], "{host}");
    }
    assert!(calls(&scene, &["--host", "ample.test"]).is_empty());
    let user = calls(&scene, &[])[0]["user"].as_str().unwrap().to_owned();
    assert_eq!([&user, "client", "nobody"].map(|name| calls(&scene, &["--by", name]).len()), [5, 5, 0]);
    let shown = say(&scene, &["audit", "show", "--host", "example.test", "--by", &user])
        .ends(0)
        .says("No rule covers")
        .says(&format!("[{user}, claimed]"));
    assert!(!shown.out.contains("make test"));
}

#[test]
fn a_row_tells_a_calls_whole_life_and_its_session_apart() {
    let scene = mcp_run(mcp_run(Scene::new()));
    let rows = calls(&scene, &["all"]);
    let brief = |row: &Value| {
        json!([
            row["tool"],
            row["decision"],
            row["outcome"],
            row["by"],
            row["approver_trust"],
            row["failed"],
            row["client"]
        ])
    };
    let expected = [
        json!(["mcp__srv__read", "allow", "allowed", null, null, false, "test"]),
        json!(["mcp__srv__write", "ask", "approved", "client", "claimed", false, "test"]),
        json!(["mcp__srv__fetch", "deny", "denied", null, null, null, "test"]),
    ];
    assert_eq!(rows.iter().map(brief).collect::<Vec<_>>(), [expected.clone(), expected].concat());
    assert!(rows.iter().all(|row| row["method"] == "tools/call"));
    assert!(rows[0]["machine"].is_string() && rows[0]["session"] != rows[3]["session"]);
    assert_eq!(calls(&scene, &["all", "--session", rows[0]["session"].as_str().unwrap()]), rows[..3]);
    assert_eq!(calls(&scene, &["all", "--session", "srv-1"]), rows);
}

#[test]
fn journals_of_the_first_release_are_searched_too() {
    let journal = format!("{}/tests/audit/fixtures/0.1.0-acp.jsonl", env!("CARGO_MANIFEST_DIR"));
    assert!(!calls(&Scene::new(), &[&journal, "--path", "/"]).is_empty());
}

#[test]
fn a_summary_adds_up_all_runs() {
    let scene = days();
    let totals = say(&scene, &["audit", "summary", "--json"]).ends(0).json();
    assert_eq!(
        json!([totals["runs"], totals["calls"], totals["questions"], totals["denials"]]),
        json!([2, 7, 5, 1])
    );
    assert_eq!(totals["hosts_reached"]["top"], json!([["api.example.test", 1]]));
    say(&scene, &["audit", "summary"])
        .says("src/a.rs (1 call)")
        .says("(claimed) (4 calls)")
        .says("2 questions with Bash(make test");
    assert_eq!(say(&scene, &["audit", "summary", "last", "--json"]).json()["calls"], 3);
    assert_eq!(say(&scene, &["audit", "summary", "--until", "1d", "--json"]).json()["calls"], 0);
    say(&scene, &["replay", "all"]).ends(0).says("Total: 2 runs (2 identical), with 7 decisions.");
    say(&scene, &["audit", "report", "all"])
        .ends(0)
        .says("2 of 2 runs")
        .says("<b>7</b>calls")
        .says("rm -r src");
}

#[test]
fn the_index_follows_the_journals_and_is_made_again_when_damaged() {
    let scene = days();
    let found = || calls(&scene, &["--by", "client"]).len();
    assert_eq!(found(), 5);
    std::fs::write(scene.path("state/journal-index-1.sqlite"), "x".repeat(9000)).unwrap();
    assert_eq!(found(), 5);
    say(&scene, &["audit", "prune", "last"]).ends(0);
    assert_eq!(found(), 2);
    assert_eq!(calls(&mcp_run(scene), &["--by", "client"]).len(), 3);
}

#[test]
fn following_all_waits_for_new_runs() {
    let scene = Scene::new();
    let mut command = scene.command(&["audit", "export", "all", "--follow", "--format", "calls"]);
    let mut child =
        command.stdin(std::process::Stdio::piped()).stdout(std::process::Stdio::piped()).spawn().unwrap();
    let mut rows =
        crate::support::End::new("the export", child.stdout.take().unwrap(), child.stdin.take().unwrap());
    let (_export, mut scene) = (crate::support::Process(child), scene);
    for tool in ["read", "write"] {
        let mut run = mcp::session(scene, &["--allow", "mcp__srv"]);
        crate::allowed_call(&mut run, tool, json!({}));
        assert_eq!(rows.receive()["tool"], format!("mcp__srv__{tool}"));
        scene = run.finish();
    }
}

#[test]
fn a_secret_does_not_reach_the_journal_as_a_path() {
    let mut run = acp::session(Scene::new(), &["--allow", "Bash(cp *)"]);
    let id = acp::ask(&mut run, acp::shell("1", "cp --password plumwalnut9 a b"));
    assert_eq!(acp::heard(&mut run, &id), "yes");
    assert!(!json!(run.scene.records()).to_string().contains("plumwalnut9"));
}
