//! `countersign wrap`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::{Value, json};

use crate::rig::entry;
use crate::support::{PROGRAM, Scene, mcp};

const FILE: &str = r#"{
  // Team servers.
  "mcpServers": {
    "files": {
      "command": "npx", // pinned below
      "args": [
        "-y",
        "server-files@1" /* keep */,
      ],
      "env": { "TOKEN": "ghp_0123456789abcdefghijklmnopqrstuvwxyzAB" }
    },
    "bare": { "command": "${HOME}/bin/bare" },
    "line": { "command": "uvx time --utc", "args": [] },
    "remote": {
      "type": "streamable-http",
      "url": "https://mcp.example/mcp",
      "headers": { "X-Api-Key": "${KEY}" }
    }
  },
  "theme": "dark"
}
"#;

fn wrap(scene: &Scene, args: &[&str]) -> String {
    let output = scene.output(&[&["wrap"], args].concat());
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn read(path: &str) -> String {
    fs::read_to_string(path).unwrap()
}

fn servers(path: &str) -> Value {
    let mut file: Value = jsonc_parser::parse_to_serde_value(&read(path), &Default::default()).unwrap();
    file["mcpServers"].take()
}

#[test]
fn each_entry_runs_through_the_proxy_and_all_else_stays() {
    let scene = Scene::new();
    let file = scene.write("mcp.json", FILE);
    let said = wrap(&scene, &[&file]);
    let wrapped = servers(&file);
    assert_eq!(
        wrapped["files"]["args"],
        json!(["mcp", "--name", "files", "--", "npx", "-y", "server-files@1"])
    );
    assert_eq!(
        wrapped["bare"],
        json!({ "command": PROGRAM, "args": ["mcp", "--name", "bare", "--", "${HOME}/bin/bare"] })
    );
    assert_eq!(wrapped["line"]["args"], json!(["mcp", "--name", "line", "--", "uvx", "time", "--utc"]));
    let args =
        json!(["mcp", "--name", "remote", "--url", "https://mcp.example/mcp", "--env-header", "X-Api-Key"]);
    assert_eq!(
        wrapped["remote"],
        json!({ "type": "stdio", "command": PROGRAM, "args": args, "env": { "X-Api-Key": "${KEY}" } })
    );
    assert!(
        ["// Team servers.", "// pinned below", "/* keep */", "\"theme\""]
            .iter()
            .all(|kept| read(&file).contains(kept))
    );
    assert_eq!(read(&format!("{file}.countersign.bak")), FILE);
    assert!(
        said.contains("-      \"command\": \"npx\"") && said.contains("countersign approvals watch"),
        "{said}"
    );
    assert!(!said.contains("ghp_0123"), "{said}");
}

#[test]
fn repeating_changes_nothing_and_undo_gives_the_same_bytes_back() {
    for text in [FILE.to_owned(), format!("\u{feff}{}", FILE.replace('\n', "\r\n"))] {
        let scene = Scene::new();
        let (target, file) = (scene.write("dotfiles/mcp.json", &text), scene.path("mcp.json"));
        fs::set_permissions(&target, PermissionsExt::from_mode(0o640)).unwrap();
        std::os::unix::fs::symlink(&target, &file).unwrap();
        wrap(&scene, &[&file]);
        let once = read(&target);
        assert_eq!(
            once.matches('\r').count(),
            if text.contains('\r') { once.matches('\n').count() } else { 0 }
        );
        assert!(wrap(&scene, &[&file]).starts_with("Nothing to change"));
        assert_eq!(read(&target), once);
        wrap(&scene, &["--undo", &file]);
        assert_eq!(read(&target), text);
        assert_eq!(fs::metadata(&target).unwrap().permissions().mode() & 0o777, 0o640);
        assert!(Path::new(&file).is_symlink() && !Path::new(&format!("{file}.countersign.bak")).exists());
    }
}

#[test]
fn undo_keeps_later_edits_and_needs_no_backup() {
    let scene = Scene::new();
    let file = scene.write("mcp.json", FILE);
    wrap(&scene, &[&file]);
    fs::remove_file(format!("{file}.countersign.bak")).unwrap();
    let edited = read(&file)
        .replace("files@1", "files@2")
        .replace(r#""files", "--""#, r#""files", "--mode", "plan", "--""#);
    scene.write("mcp.json", &edited);
    wrap(&scene, &["--undo", &file]);
    let unwrapped = servers(&file);
    assert_eq!(
        (&unwrapped["files"]["command"], &unwrapped["files"]["args"]),
        (&json!("npx"), &json!(["-y", "server-files@2"]))
    );
    assert_eq!(unwrapped["bare"], json!({ "command": "${HOME}/bin/bare", "args": [] }));
    assert_eq!(
        unwrapped["remote"],
        json!({ "type": "http", "url": "https://mcp.example/mcp", "headers": { "X-Api-Key": "${KEY}" } })
    );
}

#[test]
fn a_dry_run_writes_nothing_and_the_starter_policy_takes_a_yes() {
    let scene = Scene::new();
    let (file, policy) = (scene.write("mcp.json", FILE), scene.path("state/policy.toml"));
    assert!(wrap(&scene, &["--dry-run", &file]).contains("mcp__files__read_*"));
    assert_eq!(read(&file), FILE);
    wrap(&scene, &[&file]);
    assert!(!Path::new(&policy).exists());

    let scene = scene.with_policy(
        "# mine\nallow = [\"mcp__line__now\"]\n[[rule]]\ndecision = \"deny\"\npattern = \"mcp__x\"\n",
    );
    wrap(&scene, &["--yes", &file]);
    let written = read(&policy);
    assert!(
        written.contains("# mine")
            && written.contains("mcp__bare__get_*")
            && !written.contains("mcp__line__get_*")
    );
    wrap(&scene, &["--yes", &file]);
    assert_eq!(read(&policy), written);
    assert!(scene.output(&["lint"]).status.success());
}

#[test]
fn an_entry_that_cannot_be_wrapped_is_named_and_the_others_are() {
    let scene = Scene::new();
    let entries = json!({ "odd": { "url": "https://mcp.example", "headersHelper": "get-token" }, "good": { "command": "x" } });
    let file = scene.write("mcp.json", &json!({ "mcpServers": entries }).to_string());
    let output = scene.output(&["wrap", &file]);
    assert_eq!(output.status.code(), Some(1));
    assert!(
        String::from_utf8_lossy(&output.stderr).contains("`odd` is NOT wrapped: its `headersHelper`"),
        "{output:?}"
    );
    assert_eq!(
        (&servers(&file)["odd"], &servers(&file)["good"]["command"]),
        (&entries["odd"], &json!(PROGRAM))
    );
}

#[test]
fn a_wrapped_server_reads_at_once_under_the_starter_policy_and_refuses_the_rest() {
    let scene = Scene::new();
    let socket = scene.puppet();
    let file = scene.write("mcp.json", &json!({ "mcpServers": { "my notes": entry(&socket) } }).to_string());
    wrap(&scene, &["--yes", &file]);
    let args: Vec<String> = serde_json::from_value(servers(&file)["my notes"]["args"].take()).unwrap();
    let command = scene.command(&args.iter().map(String::as_str).collect::<Vec<_>>());
    let mut run = scene.run(command, &socket);
    mcp::initialize(&mut run.client, &mut run.far, json!({}));
    let hinted = json!({ "name": "peek", "annotations": { "readOnlyHint": true } });
    mcp::list(
        &mut run.client,
        &mut run.far,
        json!({ "tools": [mcp::tool("read_note"), hinted, mcp::tool("erase")] }),
    );
    for tool in ["read_note", "peek"] {
        let id = mcp::call(&mut run.client, tool, json!({}));
        mcp::complete(&mut run.client, &mut run.far, &id);
    }
    for (tool, arguments) in [("erase", json!({})), ("read_note", json!({ "path": ".env" }))] {
        let id = mcp::call(&mut run.client, tool, arguments);
        mcp::denial(&mut run.client, &id);
    }
}

#[test]
fn an_entry_whose_variables_would_hide_the_policy_is_not_wrapped() {
    let scene = Scene::new();
    let text = r#"{ "mcpServers": { "a": { "command": "a", "env": { "XDG_CONFIG_HOME": "/other" } } } }"#;
    let file = scene.write("mcp.json", text);
    let output = scene.output(&["wrap", "--yes", &file]);
    assert_eq!((output.status.code(), read(&file).as_str()), (Some(1), text));
    assert!(String::from_utf8_lossy(&output.stderr).contains("sets XDG_CONFIG_HOME"), "{output:?}");
}

#[test]
fn undo_gives_a_remote_entry_its_own_keys_back_after_reformatting() {
    let scene = Scene::new();
    let original =
        json!({ "a": { "type": "sse", "serverUrl": "https://a.example/events", "headers": { "X": "y" } } });
    let file = scene.write("mcp.json", &json!({ "mcpServers": original }).to_string());
    wrap(&scene, &[&file]);
    let mut reformatted = json!({ "mcpServers": servers(&file) });
    reformatted.sort_all_objects();
    fs::write(&file, format!("{reformatted:#}")).unwrap();
    wrap(&scene, &["--undo", &file]);
    assert_eq!(servers(&file), original);
}

#[test]
fn the_servers_of_each_project_are_wrapped_too() {
    let scene = Scene::new();
    let project = |command: &str| json!({ "mcpServers": { "own": { "command": command } } });
    let text = json!({ "projects": { "/a": project("a"), "/b": project("b") } }).to_string();
    let file = scene.write("claude.json", &text);
    wrap(&scene, &[&file]);
    assert_eq!(read(&file).matches(PROGRAM).count(), 2);
    wrap(&scene, &["--undo", &file]);
    assert_eq!(read(&file), text);
}

#[test]
fn moved_folders_get_a_warning_until_the_usual_ones_lead_to_them() {
    let scene = Scene::new();
    let wrap_anew =
        || wrap(&scene, &[&scene.write("mcp.json", r#"{ "mcpServers": { "a": { "command": "a" } } }"#)]);
    assert!(wrap_anew().contains("a variable puts your policy"));
    for usual in ["home/.config", "home/.local/state"].map(|folder| scene.path(folder)) {
        fs::create_dir_all(&usual).unwrap();
        std::os::unix::fs::symlink(scene.path("state"), format!("{usual}/countersign")).unwrap();
    }
    assert!(!wrap_anew().contains("a variable puts your policy"));
}

#[test]
fn wrapping_again_follows_a_program_that_has_moved() {
    let scene = Scene::new();
    let args = json!(["mcp", "--name", "a", "--", "server"]);
    let entry = json!({ "command": scene.path("gone/countersign"), "args": args });
    let file = scene.write("mcp.json", &json!({ "mcpServers": { "a": entry } }).to_string());
    wrap(&scene, &[&file]);
    assert_eq!(servers(&file)["a"], json!({ "command": PROGRAM, "args": args }));
}
