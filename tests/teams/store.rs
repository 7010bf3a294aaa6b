//! What a hub's store must do, on either database.

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::hub::{APPROVER, Hub, OTHER_WORKER, WORKER, on_postgres};
use crate::support::{Scene, eventually, mcp};
use crate::{assert_says, complaint};

const KEY: &str = "ed25519:d75a980182b10ab7d54bfed3c964073a0ee172f3daa62325af021a68f707511a";

fn open(hub: &Hub, token: &str, run: &str, link: &str) -> Result<Value, String> {
    hub.post(
        "/worker",
        token,
        "worker.open",
        json!({ "version": 1, "link": { "run": run, "id": link }, "key": KEY }),
    )
}

fn sync(
    hub: &Hub,
    token: &str,
    link: &str,
    changes: Value,
    (start, text): (u32, &str),
) -> Result<Value, String> {
    let journal = json!({ "start": start, "base64": BASE64_STANDARD.encode(text) });
    let update =
        json!({ "link": { "run": "r", "id": link }, "changes": changes, "journal": journal, "replies": [] });
    hub.post("/worker", token, "worker.sync", update)
}

#[test]
fn of_racing_answers_exactly_one_counts() {
    let hub = Hub::start(&[]);
    let mut run = hub.worker(Scene::new(), &[]);
    mcp::call(&mut run.client, "write", json!({}));
    let (entry, hub) = (&hub.entry(), &hub);
    assert_says(&entry["asker"], "ci-1: ");
    let outcomes = std::thread::scope(|scope| {
        let choices = ["allow_once", "deny", "allow_once", "deny"];
        choices
            .map(|choice| scope.spawn(move || hub.answer(APPROVER, entry, choice)))
            .map(|own| own.join().unwrap())
    });
    let late: Vec<_> = outcomes.into_iter().filter_map(Result::err).collect();
    assert_eq!(late.len(), 3);
    late.iter().for_each(|error| assert_says(error, "has already ended"));
    assert_eq!(hub.call("approvals.list", json!({})), json!([]));
    let scene = run.finish();
    assert_eq!(scene.events("approval.approved").len() + scene.events("approval.denied").len(), 1);
}

#[test]
fn a_journal_takes_no_repeat_no_gap_and_no_older_link() {
    let hub = Hub::start(&[]);
    assert_eq!(open(&hub, WORKER, "r", "old"), Ok(json!(0)));
    for (chunk, size) in [((0, "ab"), 2), ((0, "ab"), 2), ((1, "xx"), 2), ((5, "xx"), 2), ((2, "cd"), 4)] {
        assert_eq!(sync(&hub, WORKER, "old", json!([]), chunk), Ok(json!(size)));
    }
    assert_eq!(open(&hub, WORKER, "r", "new"), Ok(json!(4)));
    assert_says(sync(&hub, WORKER, "old", json!([]), (4, "xx")).unwrap_err(), "does not hold the run");
    assert_eq!(sync(&hub, WORKER, "new", json!([]), (4, "e")), Ok(json!(5)));
    let copy = || std::fs::read_to_string(hub.scene.path("state/journal/r.jsonl")).ok();
    eventually("the copy", || copy().filter(|text| text == "abcde"));
}

/// PostgreSQL would not store these values, so this hub always uses SQLite.
#[test]
fn a_column_of_the_wrong_type_is_an_error() {
    let mut hub = Hub::prepare(&[]);
    hub.options.retain(|option| option != "--database" && Some(option) != hub.postgres.as_ref());
    hub.resume();
    open(&hub, WORKER, "r", "a").unwrap();
    let database = rusqlite::Connection::open(hub.scene.path("state/fleet/fleet.sqlite")).unwrap();
    for (size, fault) in [("'many'", "holds text where an integer"), ("x'00'", "a blob"), ("1.5", "Real")] {
        database.execute_batch(&format!("UPDATE runs SET size = {size}")).unwrap();
        assert_says(open(&hub, WORKER, "r", "a").unwrap_err(), fault);
    }
    database.execute_batch("UPDATE runs SET size = 0").unwrap();
    assert_eq!(open(&hub, WORKER, "r", "a"), Ok(json!(0)));
}

#[test]
fn a_workers_token_reaches_only_its_own_runs() {
    let hub = Hub::start(&[]);
    let mut run = hub.worker(Scene::new(), &[]);
    mcp::call(&mut run.client, "write", json!({}));
    let entry = hub.entry();
    assert_says(hub.answer(WORKER, &entry, "allow_once").unwrap_err(), "401");
    assert_says(hub.post("/worker", WORKER, "approvals.list", json!({})).unwrap_err(), "-32601");
    assert_says(open(&hub, APPROVER, "r", "a").unwrap_err(), "401");
    assert_says(open(&hub, WORKER, "../r", "a").unwrap_err(), "letters, digits and dashes");

    open(&hub, OTHER_WORKER, "r", "a").unwrap();
    assert_says(open(&hub, WORKER, "r", "b").unwrap_err(), "another worker");
    assert_says(sync(&hub, WORKER, "a", json!([]), (0, "x")).unwrap_err(), "does not hold the run");
    let changes = json!([
        { "end": { "id": entry["id"], "ending": "approved" } },
        { "post": { "likeness": "", "entry": entry.to_string() } },
        { "post": { "likeness": "", "entry": "[".repeat(100_000) } },
    ]);
    assert_eq!(sync(&hub, OTHER_WORKER, "a", changes, (0, "")), Ok(json!(0)));
    assert_eq!(hub.entry(), entry);
}

#[test]
fn the_question_of_a_killed_worker_takes_no_answer_and_expires() {
    let hub = Hub::start(&[]);
    let mut run = hub.worker(Scene::new(), &["--approval-timeout", "8s"]);
    mcp::call(&mut run.client, "write", json!({}));
    let entry = hub.entry();
    run.process.signal(Signal::KILL);
    run.process.wait();
    hub.answer(APPROVER, &entry, "allow_once").unwrap_err();
    hub.waiting(0);
    assert_says(hub.answer(APPROVER, &entry, "allow_once").unwrap_err(), "already ended as expired");
}

#[test]
fn the_proxies_beside_a_hub_are_served_with_its_workers() {
    let (hub, beside) = (Hub::start(&[]), Scene::new());
    std::os::unix::fs::symlink(hub.scene.path("state"), beside.path("state")).unwrap();
    let mut runs = [mcp::session_with(beside, &[], json!({})), hub.worker(Scene::new(), &[])];
    let requests = runs.each_mut().map(|run| mcp::call(&mut run.client, "write", json!({})));
    let entries = hub.waiting(2);
    assert_eq!(hub.call("sessions.list", json!({})).as_array().unwrap().len(), 2);
    entries.iter().for_each(|entry| drop(hub.answer(APPROVER, entry, "allow_once").unwrap()));
    for (run, request) in runs.iter_mut().zip(&requests) {
        mcp::complete(&mut run.client, &mut run.far, request);
    }
}

#[test]
fn a_hub_restores_journals_from_its_database_for_as_long_as_it_keeps_them() {
    let mut hub = Hub::start(&[]);
    let worker = hub.worker(Scene::new(), &[]).finish();
    hub.await_journals(&worker);
    hub.kill();
    std::fs::remove_dir_all(hub.scene.path("state/journal")).unwrap();
    hub.resume();
    hub.await_journals(&worker);

    open(&hub, OTHER_WORKER, "r", "a").unwrap();
    hub.kill();
    execute(&hub, "UPDATE runs SET seen = 0, revision = 1 WHERE run = 'r'");
    hub.options.push("--keep-journals=30d".to_owned());
    hub.resume();
    eventually("the old run to go", || open(&hub, WORKER, "r", "a").ok());
    let run = worker.journals()[0].file_stem().unwrap().to_str().unwrap().to_owned();
    assert_says(open(&hub, OTHER_WORKER, &run, "a").unwrap_err(), "another worker");
}

fn execute(hub: &Hub, statements: &str) {
    match &hub.postgres {
        Some(url) => on_postgres(url, &statements.replace("X'", r"'\x")),
        None => {
            std::fs::create_dir_all(hub.scene.path("state/fleet")).unwrap();
            let file = rusqlite::Connection::open(hub.scene.path("state/fleet/fleet.sqlite")).unwrap();
            file.execute_batch(statements).unwrap();
        }
    }
}

fn set_version(hub: &Hub, version: u32) {
    match hub.postgres {
        Some(_) => {
            let create = "CREATE TABLE IF NOT EXISTS migrations (version BIGINT PRIMARY KEY)";
            execute(hub, &format!("{create}; INSERT INTO migrations VALUES ({version})"));
        }
        None => execute(hub, &format!("PRAGMA user_version = {version}")),
    }
}

#[test]
fn a_database_of_the_first_format_is_read_and_a_newer_one_is_refused() {
    let mut hub = Hub::prepare(&[]);
    execute(&hub, include_str!("ledger-1.sql"));
    set_version(&hub, 1);
    hub.resume();
    let copy = || std::fs::read_to_string(hub.scene.path("state/journal/r.jsonl")).ok();
    eventually("the copy", || copy().filter(|text| text == "kept"));
    let origin = std::fs::read_to_string(hub.scene.path("state/origins/r.json")).unwrap();
    assert_eq!(origin, format!(r#"{{"version":1,"worker":"ci-1","key":"{KEY}"}}"#));
    hub.kill();
    set_version(&hub, 99);
    assert_says(complaint(&hub.scene, &hub.arguments()), "format 99, from a newer Countersign");
}

#[test]
fn audit_and_the_page_work_on_a_shipped_journal() {
    let hub = Hub::start(&[]);
    let mut run = hub.worker(Scene::new(), &["--allow", "mcp__srv__write"]);
    let request = mcp::call(&mut run.client, "write", json!({ "text": "several chunks ".repeat(100_000) }));
    mcp::complete(&mut run.client, &mut run.far, &request);
    hub.await_journals(&run.finish());
    hub.scene.check_journals();
    assert_says(hub.scene.printed(&["audit", "verify"]), "The worker ci-1 shipped it");
    let listed = hub.call("runs.list", json!({}))["runs"][0].take();
    assert_eq!(listed["state"], "sealed");
    assert_says(hub.call("runs.report", json!({ "run": listed["run"] })), "intact and sealed");
}
