//! The files of clients that do not use the layout of `.mcp.json`, and finding them.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::rig::{entry, initialize, spawn};
use crate::support::{PROGRAM, Scene};

/// Each has a local server `notes` and a remote one `docs`.
const CLIENTS: [(&str, &str, &str); 7] = [
    ("Amp", "amp.json", ".config/amp/settings.json"),
    ("Codex", "codex.toml", ".codex/config.toml"),
    ("Continue", "continue.yaml", ".continue/config.yaml"),
    ("Crush", "crush.json", ".config/crush/crush.json"),
    ("Goose", "goose.yaml", ".config/goose/config.yaml"),
    ("OpenCode", "opencode.jsonc", ".config/opencode/opencode.jsonc"),
    ("Zed", "zed.json", ".config/zed/settings.json"),
];

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap()
}

fn fixture(name: &str) -> String {
    read(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/clients").join(name))
}

#[test]
fn a_wrapped_file_keeps_its_comments_and_undo_gives_the_same_bytes_back() {
    for (_, name, _) in CLIENTS {
        for text in [fixture(name), format!("\u{feff}{}", fixture(name).replace('\n', "\r\n"))] {
            let scene = Scene::new();
            let file = scene.write(name, &text);
            scene.printed(&["wrap", &file]);
            let once = read(&file);
            assert_eq!(once.matches(PROGRAM).count(), 2, "{once}");
            assert_eq!(once.matches("kept").count(), text.matches("kept").count(), "{once}");
            assert!(!text.contains('\r') || once.matches('\r').count() == once.matches('\n').count());
            assert!(scene.printed(&["wrap", &file]).starts_with("Nothing to change"), "{name}");
            scene.printed(&["wrap", "--undo", &file]);
            assert_eq!(read(&file), text);
        }
    }
}

#[test]
fn undo_needs_no_backup_and_leaves_a_file_that_wraps_the_same_way() {
    for (_, name, _) in CLIENTS {
        let scene = Scene::new();
        let file = scene.write(name, &fixture(name));
        let words = || {
            scene.printed(&["wrap", &file]);
            fs::remove_file(format!("{file}.countersign.bak")).unwrap();
            let text = read(&file);
            let mut words: Vec<_> =
                text.split(|own: char| !own.is_alphanumeric()).map(str::to_owned).collect();
            words.retain(|word| !word.is_empty());
            words.sort();
            words
        };
        let first = words();
        scene.printed(&["wrap", "--undo", &file]);
        assert!(!read(&file).contains(PROGRAM), "{}", read(&file));
        assert_eq!(words(), first, "{name}");
    }
}

#[test]
fn a_gateway_starts_the_servers_of_each_layout() {
    type Layout = fn(&str, &str) -> String;
    let layouts: [(&str, Layout); 7] = [
        ("a.toml", |command, args| format!("[mcp_servers.srv]\ncommand = {command}\nargs = {args}\n")),
        ("a.json", |command, args| {
            format!(r#"{{"mcp":{{"srv":{{"type":"local","command":[{command},{}}}}}}}"#, &args[1..])
        }),
        ("a.json", |command, args| format!(r#"{{"mcp":{{"srv":{{"command":{command},"args":{args}}}}}}}"#)),
        ("a.json", |command, args| {
            format!(r#"{{"context_servers":{{"srv":{{"command":{{"path":{command},"args":{args}}}}}}}}}"#)
        }),
        ("a.json", |command, args| {
            format!(r#"{{"amp.mcpServers":{{"srv":{{"command":{command},"args":{args}}}}}}}"#)
        }),
        ("a.yaml", |command, args| {
            format!("extensions:\n  srv:\n    type: stdio\n    cmd: {command}\n    args: {args}\n")
        }),
        ("a.YML", |command, args| {
            format!("mcpServers:\n- name: srv\n  command: {command}\n  args: {args}\n")
        }),
    ];
    for (name, layout) in layouts {
        let scene = Scene::new();
        let socket = scene.puppet();
        let server = entry(&socket);
        let file = scene.write(name, &layout(&server["command"].to_string(), &server["args"].to_string()));
        let (_process, mut client) = spawn(&scene, scene.command(&["mcp", "--servers", &file]));
        initialize(&mut client);
        socket.accept().expect("initialize");
    }
}

#[test]
fn a_broken_file_is_named_in_its_own_format() {
    let scene = Scene::new();
    for (name, text, cause) in [
        ("config.toml", "[mcp_servers.a\n", "not TOML"),
        ("config.yaml", "extensions:\n  a: [\n", "not YAML"),
        ("crushrc", "mcp add a\n", "shell script"),
    ] {
        let output = scene.output(&["wrap", &scene.write(name, text)]);
        assert!(
            !output.status.success() && String::from_utf8_lossy(&output.stderr).contains(cause),
            "{output:?}"
        );
    }
}

#[test]
fn with_no_file_named_the_clients_are_found_and_changed_only_on_a_yes() {
    let scene = Scene::new();
    assert!(scene.printed(&["wrap"]).starts_with("No client here"));
    let files = CLIENTS.map(|(_, name, place)| scene.write(&format!("home/{place}"), &fixture(name)));
    let wrapped = || files.iter().filter(|file| read(file).contains(PROGRAM)).count();
    let doctor = || String::from_utf8(scene.output(&["doctor"]).stdout).unwrap();

    let offer = scene.printed(&["wrap"]);
    assert!(CLIENTS.iter().all(|(client, ..)| offer.contains(&format!("{client}:\n"))), "{offer}");
    assert_eq!(wrapped(), 0);
    assert_eq!(doctor().lines().filter(|line| line.contains("not governed")).count(), 7, "{}", doctor());

    assert!(scene.printed(&["wrap", "--yes"]).contains("Continue and desktop clients do not pass it on"));
    assert_eq!(wrapped(), 7);
    assert!(!doctor().contains("not governed") && doctor().contains("notes"), "{}", doctor());
    scene.printed(&["wrap", "--undo", "--yes"]);
    assert_eq!(files.map(read), CLIENTS.map(|(_, name, _)| fixture(name)));
}

#[test]
fn a_program_in_a_cache_records_a_copy_that_lasts() {
    for cache in ["home/.npm/_npx/5f1/node_modules/a/bin", "home/.cache/uv/archive-v0/x/bin"] {
        let scene = Scene::new();
        let cached = format!("{}/countersign", scene.path(cache));
        fs::create_dir_all(scene.path(cache)).unwrap();
        // A copy that this process had written could still be open in a child of another test.
        assert!(Command::new("cp").args([PROGRAM, &cached]).status().unwrap().success());
        let file = scene.write("amp.json", &fixture("amp.json"));
        for args in [&["wrap", &file][..], &["hooks", "install", "claude", "--yes"]] {
            let usual = scene.command(args);
            let variables = usual.get_envs().filter_map(|(name, value)| Some((name, value?)));
            let output = Command::new(&cached).args(args).env_clear().envs(variables).output().unwrap();
            assert!(output.status.success(), "{output:?}");
        }
        fs::remove_file(&cached).unwrap();
        let lasting = scene.path("home/.local/share/countersign/bin/countersign");
        for text in [read(&file), read(scene.path("home/.claude/settings.json"))] {
            assert!(text.contains(&lasting) && !text.contains(cache), "{text}");
        }
        assert!(Command::new(lasting).arg("--version").output().unwrap().status.success());
    }
}

#[test]
fn the_shown_change_has_no_secret_in_any_layout() {
    let scene = Scene::new();
    let text = "extensions:\n  a:\n    args:\n    - --api-key\n    - hidden4a9f0c2e71d\n    cmd: a\n    envs:\n      DB: hidden-two\n\
        \x20 b:\n    uri: https://b.example\n    headers:\n      X-Key: hidden-three\n";
    let shown = scene.printed(&["wrap", "--dry-run", &scene.write("config.yaml", text)]);
    assert!(shown.contains("X-Key") && !shown.contains("hidden"), "{shown}");
}
