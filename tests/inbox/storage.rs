//! The database and the sockets: what they hold, and what becomes of them.

use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;

use rusqlite::Connection;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Scene, eventually, mcp};
use crate::{ask, beside, complaint, headless, listed, waiting};

const DATABASE: &str = "state/inbox/inbox.sqlite";

fn database(scene: &Scene) -> Connection {
    std::fs::create_dir_all(scene.path("state/inbox")).unwrap();
    Connection::open(scene.path(DATABASE)).unwrap()
}

pub fn rows(scene: &Scene, condition: &str) -> i64 {
    let query = format!("SELECT count(*) FROM questions WHERE {condition}");
    database(scene).query_row(&query, [], |row| row.get(0)).unwrap_or_default()
}

fn holds(scene: &Scene, text: &str) -> bool {
    let files =
        std::fs::read_dir(scene.path("state/inbox")).unwrap().flat_map(|file| std::fs::read(file?.path()));
    files.into_iter().any(|bytes| memchr::memmem::find(&bytes, text.as_bytes()).is_some())
}

#[test]
fn a_proxy_that_never_asks_makes_no_database_and_leaves_no_socket() {
    let mut run = headless(Scene::new(), &["--allow", "mcp__srv"]);
    let request = mcp::call(&mut run.client, "write", json!({}));
    mcp::complete(&mut run.client, &mut run.far, &request);
    let scene = run.finish();
    assert!(!Path::new(&scene.path(DATABASE)).exists());
    assert_eq!(std::fs::read_dir(scene.path("state/inbox/proxies")).unwrap().count(), 0);
    assert_eq!(std::fs::metadata(scene.path("state/inbox")).unwrap().permissions().mode() & 0o777, 0o700);
}

#[test]
fn nothing_of_a_call_stays_in_the_files_however_it_ends() {
    for (ending, size) in [("deny", 1), ("deny", 20_000), ("exit", 1), ("kill", 20_000)] {
        let mut run = headless(Scene::new(), &[]);
        let (_, id) = ask(&mut run, json!({ "text": "open-sesame ".repeat(size) }));
        assert!(holds(&run.scene, "open-sesame"));
        match ending {
            "deny" => drop(run.scene.printed(&["approvals", "deny", &id])),
            "exit" => {
                run.client.close();
                run.far.close();
                run.process.wait();
            }
            _ => {
                run.process.signal(Signal::KILL);
                run.process.wait();
                listed(&run.scene);
            }
        }
        assert!(!holds(&run.scene, "sesame"), "{ending} {size}");
    }
}

#[test]
fn only_a_killed_proxys_questions_end_as_cancelled() {
    let mut killed = headless(Scene::new(), &[]);
    let (_, id) = ask(&mut killed, json!({}));
    let mut living = beside(&killed.scene, &[]);
    let request = mcp::call(&mut living.client, "write", json!({}));
    waiting(&killed.scene, 2);
    killed.process.signal(Signal::KILL);
    killed.process.wait();
    assert!(complaint(&killed.scene, &["approvals", "allow", &id]).contains("already ended as cancelled"));
    killed.scene.printed(&["approvals", "allow", &waiting(&killed.scene, 1)[0]]);
    mcp::complete(&mut living.client, &mut living.far, &request);
}

#[test]
fn an_entry_that_is_not_what_the_proxy_wrote_cannot_be_answered() {
    let mut run = headless(Scene::new(), &[]);
    let (_, id) = ask(&mut run, json!({ "text": "real" }));
    database(&run.scene).execute("UPDATE questions SET entry = replace(entry, 'real', 'fake')", []).unwrap();
    assert!(complaint(&run.scene, &["approvals", "allow", &id]).contains("not the one with that digest"));
    run.assert_quiet();
}

#[test]
fn arguments_nested_to_the_limit_are_listed() {
    let mut run = headless(Scene::new(), &[]);
    let nested = format!("{}1{}", "[".repeat(125), "]".repeat(125));
    let params = format!(r#"{{"name":"write","arguments":{{"deep":{nested}}}}}"#);
    run.client.send_raw(format!(r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}"#));
    crate::support::eventually("the question", || {
        run.scene.printed(&["approvals", "list"]).contains(&nested).then_some(())
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_state_folder_too_deep_for_a_socket_address_or_for_sqlite_works() {
    for depth in [40, 110] {
        ask_and_allow_at(depth);
    }
}

fn ask_and_allow_at(depth: usize) {
    let scene = Scene::new();
    let state = scene.path(&"deep/".repeat(depth));
    let socket = scene.puppet();
    let mut command = scene.command(&["mcp", "--name", "srv", "--approvals", "inbox", "--"]);
    command.args(&socket.command).env("COUNTERSIGN_HOME", &state);
    std::fs::create_dir_all(&state).unwrap();
    let mut run = scene.run(command, &socket);
    mcp::initialize(&mut run.client, &mut run.far, json!({}));
    mcp::list(&mut run.client, &mut run.far, mcp::tools());
    let request = mcp::call(&mut run.client, "write", json!({}));
    let approver = |args: &[&str]| run.scene.command(args).env("COUNTERSIGN_HOME", &state).output().unwrap();
    let context: Value = eventually("the question", || {
        serde_json::from_slice(&approver(&["approvals", "list", "--json"]).stdout).ok()
    });
    assert!(approver(&["approvals", "allow", context["request_id"].as_str().unwrap()]).status.success());
    mcp::complete(&mut run.client, &mut run.far, &request);
}

#[test]
fn rubbish_left_by_a_power_cut_is_replaced() {
    let scene = Scene::new();
    scene.write(DATABASE, &"rubbish ".repeat(1000));
    let mut run = headless(scene, &[]);
    let (request, id) = ask(&mut run, json!({}));
    run.scene.printed(&["approvals", "allow", &id]);
    mcp::complete(&mut run.client, &mut run.far, &request);
}

#[test]
fn a_file_with_a_zeroed_page_is_set_aside_and_its_questions_are_posted_again() {
    for page in [1, 2] {
        let mut run = headless(Scene::new(), &[]);
        let (request, id) = ask(&mut run, json!({}));
        let file = std::fs::File::options().write(true).open(run.scene.path(DATABASE)).unwrap();
        file.write_all_at(&[0; 4096], page * 4096).unwrap();
        mcp::call(&mut run.client, "read", json!({}));
        assert!(waiting(&run.scene, 2).contains(&id));
        run.scene.printed(&["approvals", "allow", &id]);
        mcp::complete(&mut run.client, &mut run.far, &request);
        assert!(Path::new(&run.scene.path(&format!("{DATABASE}.damaged"))).exists());
    }
}

#[test]
fn a_newer_format_is_left_alone_and_named() {
    let scene = Scene::new();
    database(&scene).pragma_update(None, "user_version", 99).unwrap();
    assert!(complaint(&scene, &["approvals", "list"]).contains("has format 99, from a newer Countersign"));
}

#[test]
fn a_database_in_format_1_is_read() {
    let run = headless(Scene::new(), &[]);
    let journal = run.scene.journals().remove(0);
    let database = database(&run.scene);
    database.execute_batch(include_str!("inbox-1.sql")).unwrap();
    // It belongs to a proxy that is running, or it would be cancelled.
    let owner = journal.file_stem().unwrap().to_str().unwrap();
    database
        .execute(
            "UPDATE questions SET run = ?, entry = ? WHERE ending IS NULL",
            [owner, include_str!("entry-1.json")],
        )
        .unwrap();
    assert!(run.scene.printed(&["approvals", "list"]).contains("  > make deploy\n"));
    let late = complaint(&run.scene, &["approvals", "deny", "perm_019b0000-0000-7000-8000-000000000002"]);
    assert!(late.contains("already ended as expired"), "{late}");
}
