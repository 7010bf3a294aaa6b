//! All runs together: nothing goes missing unseen.

use std::fs;
use std::path::PathBuf;

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Scene, mcp};
use crate::{mcp_run, say};

pub fn runs(scene: Scene, count: usize) -> Scene {
    (0..count).for_each(|_| drop(scene.output(&["mcp", "--", "true"])));
    scene
}

pub fn name(journal: &std::path::Path) -> &str {
    journal.file_stem().unwrap().to_str().unwrap()
}

fn ledger(scene: &Scene) -> PathBuf {
    let mut files = fs::read_dir(scene.path("state/journal")).unwrap().map(|entry| entry.unwrap().path());
    files.find(|path| path.extension().unwrap() == "ledger").unwrap()
}

#[test]
fn a_deleted_journal_is_named_wherever_it_stood() {
    let scene = runs(Scene::new(), 3);
    for journal in scene.journals() {
        say(&scene, &["audit", "verify", "all"]).ends(0).says("No run of the ledger is missing");
        let text = fs::read(&journal).unwrap();
        fs::remove_file(&journal).unwrap();
        let last = say(&scene, &["audit", "verify", "all", "--json"]).ends(1).json_lines().pop().unwrap();
        assert_eq!(json!([last["run"], last["status"]]), json!([name(&journal), "missing"]));
        say(&scene, &["audit", "verify", name(&journal)]).ends(1).says("missing");
        fs::write(&journal, text).unwrap();
    }
}

#[test]
fn concurrent_and_crashed_runs_are_linked_too() {
    let run = mcp::session(Scene::new(), &[]);
    std::thread::scope(|scope| {
        (0..8).for_each(|_| drop(scope.spawn(|| run.scene.output(&["mcp", "--", "true"]))))
    });
    run.process.signal(Signal::KILL);
    let journals = run.scene.journals();
    fs::remove_file(&journals[0]).unwrap();
    let said = say(&run.scene, &["audit", "verify", "all"])
        .ends(1)
        .says(&format!("{}: missing", name(&journals[0])));
    assert_eq!((said.out.matches(": verified").count(), said.out.lines().count()), (8, 9));
    say(&run.scene, &["audit", "prune", name(&journals[0])]).ends(0);
    say(&run.scene, &["audit", "verify", "all"]).ends(0).says("missing already");
}

#[test]
fn the_ledger_cannot_be_edited_cut_or_removed_to_hide_a_run() {
    let scene = runs(Scene::new(), 3);
    let (path, gone) = (ledger(&scene), scene.journals()[1].clone());
    let text = fs::read_to_string(&path).unwrap();
    fs::remove_file(&gone).unwrap();
    let lines: Vec<_> = text.split_inclusive('\n').collect();
    for forged in [
        [&lines[..2], &lines[4..]].concat().concat(),
        lines[..2].concat(),
        text.replace("runs.closed", "runs.pruned"),
        String::new(),
    ] {
        fs::write(&path, forged).unwrap();
        say(&scene, &["audit", "anchor"]).ends(2).says("broken");
        say(&scene, &["audit", "verify", "all"])
            .ends(1)
            .says("ledger: broken")
            .says(&format!("{}: missing", name(&gone)));
    }
    let scene = runs(scene, 1);
    say(&scene, &["audit", "verify", "all"]).ends(1).says(&format!("{}: missing", name(&gone)));
}

#[test]
fn only_an_anchor_shows_that_the_end_was_cut_off() {
    let scene = runs(Scene::new(), 2);
    let (earlier, text) = (say(&scene, &["audit", "anchor"]).out, fs::read(ledger(&scene)).unwrap());
    let scene = runs(scene, 1);
    let later = say(&scene, &["audit", "anchor"]).out;
    say(&scene, &["audit", "verify", "all", "--anchor", &earlier])
        .ends(0)
        .says(&later)
        .says(&format!("leads to the anchor {earlier}"));
    fs::remove_file(&scene.journals()[2]).unwrap();
    fs::write(ledger(&scene), text).unwrap();
    let scene = runs(scene, 2);
    say(&scene, &["audit", "verify", "all"]).ends(0);
    say(&scene, &["audit", "verify", "all", "--anchor", &later]).ends(1).says("does not lead to the anchor");
}

#[test]
fn a_journal_cannot_stand_in_for_another_or_lose_its_end() {
    let scene = runs(Scene::new(), 3);
    let journals = scene.journals();
    fs::copy(&journals[0], &journals[1]).unwrap();
    say(&scene, &["audit", "verify", name(&journals[1])])
        .ends(1)
        .says("broken: record 1 opens the journal of another run");
    for command in
        [&["replay", "all"][..], &["audit", "export", "all"], &["audit", "show", "--host", "a.test"]]
    {
        say(&scene, command).ends(1).says("another run");
    }
    let text = fs::read_to_string(&journals[2]).unwrap();
    fs::write(&journals[2], text.split_inclusive('\n').take(2).collect::<String>()).unwrap();
    say(&scene, &["audit", "verify", "all"])
        .ends(1)
        .says(&format!("{}: broken: it does not end with the seal", name(&journals[2])));
}

#[test]
fn an_auditor_verifies_a_copied_folder_or_several_files() {
    let (owner, auditor) = (runs(Scene::new(), 4), Scene::new());
    say(&owner, &["audit", "prune", "--keep", "3"]).ends(0);
    let (key, folder) = (say(&owner, &["audit", "key"]).out, owner.path("state/journal"));
    say(&auditor, &["audit", "verify", &folder, "--key", &key])
        .ends(0)
        .says("Pruned, with a signed record: 1 run");
    let files: Vec<_> = owner.journals().iter().map(|path| path.to_str().unwrap().to_owned()).collect();
    assert_eq!(
        say(&auditor, &["audit", "verify", &files[0], &files[2], "--key", &key, "--json"])
            .ends(0)
            .json_lines()
            .len(),
        2
    );
    fs::remove_file(&files[1]).unwrap();
    say(&auditor, &["audit", "verify", &folder, "--key", &key]).ends(1).says("missing");
}

#[test]
fn journals_from_before_the_ledger_are_adopted() {
    let scene = Scene::new();
    let old = scene.write("state/journal/old.jsonl", include_str!("fixtures/0.1.0-mcp.jsonl"));
    let scene = runs(scene, 1);
    fs::remove_file(old).unwrap();
    say(&scene, &["audit", "verify", "all"]).ends(1).says("old: missing");
}

#[test]
fn a_ledger_of_version_1_verifies() {
    let folder = format!("{}/tests/audit/fixtures/ledger-1", env!("CARGO_MANIFEST_DIR"));
    let anchor = include_str!("fixtures/ledger-1/anchor");
    say(
        &Scene::new(),
        &["audit", "verify", &folder, "--key", &format!("{folder}/owner.pub"), "--anchor", anchor],
    )
    .ends(0)
    .says("Pruned");
}

#[test]
fn the_list_says_broken_and_keeps_forged_counts_out() {
    let scene = mcp_run(mcp_run(Scene::new()));
    let forged =
        fs::read_to_string(&scene.journals()[0]).unwrap().replace("permission.denied", "permission.allowed");
    fs::write(&scene.journals()[0], forged).unwrap();
    let listed = say(&scene, &["audit", "list", "--json"]).json_lines();
    let states: Vec<_> =
        listed.iter().map(|run| json!([run["state"], run["verification"], run["partial"]])).collect();
    assert_eq!(states, [json!(["sealed", "broken", true]), json!(["sealed", "verified", false])]);
    assert_ne!(listed[0]["outcomes"]["allowed"], 2);
    say(&scene, &["audit", "list"]).says("broken").says("verified").says("A count with +");
    say(&scene, &["audit", "summary"]).ends(1).says("Counted only in part: 1 journal");
}
