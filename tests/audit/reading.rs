//! `audit list`, `show`, `export`, `report` and `prune`.

use std::process::Stdio;
use std::time::{Duration, SystemTime};

use serde_json::json;

use crate::support::{End, Process, Scene, acp, mcp};
use crate::{acp_run, allowed_call, journal_text, mcp_run, say};

#[test]
fn the_timeline_tells_what_ran_and_who_allowed_it() {
    let shown = say(&mcp_run(Scene::new()), &["audit", "show"]).ends(0);
    assert!(!shown.out.contains("jsonrpc") && !shown.out.contains('\u{1b}'), "{}", shown.out);
    shown
        .says(r#"allowed mcp__srv__read {"path":"notes.txt"}"#)
        .says("allow rule mcp__srv__read")
        .says("approved once, by client after")
        .says("finished after")
        .says(r#"denied mcp__srv__fetch {"host":"evil"}"#);
}

#[test]
fn calls_that_waited_for_a_listing_are_shown_with_their_arguments() {
    let mut run = mcp::start(Scene::new(), &["--allow", "mcp__srv__read"]);
    mcp::initialize(&mut run.client, &mut run.far, json!({}));
    let ids = ["a.txt", "b.txt"].map(|path| mcp::call(&mut run.client, "read", json!({ "path": path })));
    let listing = run.far.expect("tools/list");
    run.far.respond(&listing, mcp::tools());
    ids.iter().for_each(|id| drop(mcp::complete(&mut run.client, &mut run.far, id)));
    let shown = say(&run.finish(), &["audit", "show"]);
    assert!(!shown.out.contains("pins.checked"), "{}", shown.out);
    shown
        .says(r#"allowed mcp__srv__read {"path":"a.txt"}"#)
        .says(r#"allowed mcp__srv__read {"path":"b.txt"}"#);
}

#[test]
fn an_agents_report_on_a_call_is_its_result() {
    let mut run = acp::session(Scene::new(), &["--allow", "Bash(make *)"]);
    for (call, status) in [("a", "completed"), ("b", "failed")] {
        let id = acp::ask(&mut run, acp::shell(call, &format!("make {call}")));
        acp::heard(&mut run, &id);
        acp::update(&mut run, "s", "tool_call_update", json!({ "toolCallId": call, "status": status }));
    }
    let table = say(&run.finish(), &["audit", "show", "--tool", "Bash"]).out;
    let labels: Vec<_> = table.lines().skip(1).filter_map(|line| line.get(14..23)).map(str::trim).collect();
    assert_eq!(
        labels.join(" ").split_whitespace().collect::<Vec<_>>(),
        ["allowed", "finished", "allowed", "failed"]
    );
}

#[test]
fn one_id_shows_a_calls_whole_life_in_whichever_run() {
    let scene = mcp_run(mcp_run(Scene::new()));
    let id = scene.events("permission.asked")[0]["id"].as_str().unwrap().to_owned();
    let shown = say(&scene, &["audit", "show", "--id", &id]).ends(0);
    let mut rest = shown.out.as_str();
    for step in [
        "client → proxy",
        "asked",
        "elicitation/create",
        "allow_once",
        "approved",
        "proxy → server",
        "finished",
    ] {
        rest = rest.split_once(step).unwrap_or_else(|| panic!("no {step} in its place:\n{}", shown.out)).1;
    }
    assert!(!shown.out.contains("notes.txt"));
    assert_eq!(say(&scene, &["audit", "show", &id]).out, shown.out);
}

#[test]
fn filters_select_whole_calls() {
    let scene = mcp_run(Scene::new());
    let events = |filter: &[&str]| -> Vec<String> {
        let records = say(&scene, &[&["audit", "export"], filter].concat()).ends(0).json_lines();
        let names = records.iter().map(|record| record["event"].as_str().unwrap().to_owned());
        names.filter(|name| name.starts_with("permission") || name.starts_with("approval")).collect()
    };
    assert_eq!(events(&["--decision", "deny"]), ["permission.denied"]);
    assert_eq!(events(&["--decision", "ask"]), ["permission.asked", "approval.approved"]);
    assert_eq!(events(&["--tool", "*__read"]), ["permission.allowed"]);
    assert_eq!(events(&["--tool", "*__read", "--decision", "deny"]), [""; 0]);
    let session = scene.events("session.started")[0]["session"].as_str().unwrap().to_owned();
    assert_eq!(events(&["--session", &session, "--since", "1h", "--until", "2999-01-01"]).len(), 4);
    assert_eq!(events(&["--session", "another"]), [""; 0]);
    assert_eq!(events(&["--until", "1h"]), [""; 0]);
    say(&scene, &["audit", "show", "--since", "2999-01-01T00:00:00Z"]).ends(0).says("No records match");
    say(&scene, &["audit", "show", "--since", "soon"]).ends(2).says("write a time like");
    assert_eq!(say(&scene, &["audit", "export"]).out, journal_text(&scene));
}

#[test]
fn escapes_markup_and_formulas_stay_text() {
    let hostile = "=cmd|' /C calc'!A0 \u{1b}]0;x\u{7}\u{9b}2J\u{202e} <script>alert(1)</script>\"";
    let scene = acp_run(Scene::new(), &[], &[(hostile, Some("deny"))]);
    let outputs = [&["show", "--frames"][..], &["export", "--format", "csv", "--frames"], &["report"]]
        .map(|command| say(&scene, &[&["audit"], command].concat()).ends(0).out);
    for output in &outputs {
        assert!(
            output.contains("\\u{1b}]0;x") && !output.contains(['\u{1b}', '\u{7}', '\u{9b}', '\u{202e}'])
        );
    }
    let [_, table, page] = outputs;
    let rows: Vec<_> =
        csv::Reader::from_reader(table.as_bytes()).into_records().map(Result::unwrap).collect();
    assert!(
        rows.iter().any(|row| row[7].starts_with("'=cmd") && &row[8] == "denied" && &row[11] == "client")
    );
    assert!(rows.iter().flatten().all(|cell| !cell.starts_with(['=', '+', '-', '@'])));
    assert!(rows.iter().all(|row| row[2].len() == "2026-01-01T00:00:00.000Z".len()));
    assert!(page.contains("&#60;script&#62;") && !page.contains("<script"));
}

#[test]
fn the_report_counts_and_stands_alone() {
    let scene = mcp_run(Scene::new());
    say(&scene, &["audit", "report", "-o", &scene.path("report.html")]).ends(0);
    let page = std::fs::read_to_string(scene.path("report.html")).unwrap();
    for part in [
        "<b>verified</b>",
        "<b>1</b>allowed",
        "<b>1</b>approved",
        "<b>1</b>denied",
        "<b>0</b>expired",
        "median",
    ] {
        assert!(page.contains(part), "{part}");
    }
    assert!(!page.contains("src=") && !page.contains("href=") && !page.contains("url("));
    say(&scene, &["audit", "report", "-o", scene.journals()[0].to_str().unwrap()])
        .ends(2)
        .says("journal itself");
}

#[test]
fn follow_prints_calls_as_they_come_and_ends_with_the_run() {
    let mut run = mcp::session(Scene::new(), &["--allow", "mcp__srv"]);
    let mut command = run.scene.command(&["audit", "export", "--follow", "--decision", "allow"]);
    let mut follower = Process(command.stdout(Stdio::piped()).spawn().unwrap());
    let mut printed = End::new("the follower", follower.0.stdout.take().unwrap(), std::io::sink());
    for _ in 0..2 {
        let id = allowed_call(&mut run, "read", json!({}))["params"]["_meta"][mcp::ID].take();
        while printed.receive()["id"] != id {}
    }
    run.finish();
    assert!(follower.wait().success());
}

#[test]
fn a_reader_that_leaves_early_is_no_error() {
    let scene = mcp_run(Scene::new());
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = scene.command(&["audit", "export"]).stdout(writer).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn list_and_prune_tell_a_live_run_from_finished_ones() {
    let mut run = mcp::session(mcp_run(mcp_run(mcp_run(Scene::new()))), &[]);
    let (scene, journals) = (&run.scene, run.scene.journals());
    let listed = say(scene, &["audit", "list", "--json"]).ends(0).json_lines();
    assert_eq!(
        listed.iter().map(|run| &run["state"]).collect::<Vec<_>>(),
        ["sealed", "sealed", "sealed", "running"]
    );
    assert_eq!(listed[0]["outcomes"], json!({ "allowed": 1, "asked": 1, "approved": 1, "denied": 1 }));
    say(scene, &["audit", "list"]).ends(0).says(listed[0]["run"].as_str().unwrap());

    say(scene, &["audit", "prune"]).ends(2);
    say(scene, &["audit", "prune", "last"]).ends(2).says("still going");
    say(scene, &["audit", "prune", &scene.write("notes.jsonl", "{}\n")]).ends(2);
    say(scene, &["audit", "prune", "--keep", "1", "--dry-run"]).ends(0).says("Would delete 3 journals");
    let file = std::fs::File::options().write(true).open(&journals[1]).unwrap();
    file.set_modified(SystemTime::now() - Duration::from_secs(3 * 86_400)).unwrap();
    say(scene, &["audit", "prune", "--older-than", "2d"]).ends(0);
    assert_eq!(scene.journals(), [0, 2, 3].map(|index| journals[index].clone()));
    say(scene, &["audit", "prune", "--keep", "2"]).ends(0);
    assert_eq!(scene.journals(), journals[2..]);
    say(scene, &["audit", "prune", "--max-size", "1B"]).ends(0);
    assert_eq!(scene.journals(), journals[3..]);
    run.assert_quiet();
}
