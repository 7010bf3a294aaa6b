//! What the sandbox's policy decides, and how the proxy behaves around a confined child.
//!
//! These need no bubblewrap: a stand-in starts the child unconfined. What the kernel enforces is tested in
//! `tests/interop/sandbox`.

mod agent;
mod contained;
mod egress;
mod entries;
mod knobs;
mod layers;
mod requests;
mod starting;
#[path = "../support/mod.rs"]
mod support;

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use support::{Run, Scene};

/// The scene lies in the temporary folder, which must not make all of it writable.
const WORKSPACE_WRITE: &str = "sandbox_mode = 'workspace-write'\nfilesystem.read = ['/tmp', '~/..']\n";

/// The decision for a call, as `check` gives it.
#[track_caller]
fn decide(scene: &Scene, options: &[&str], tool: &str, input: Value) -> Value {
    let mut command = scene.command(&[&["check", "--batch"], options].concat());
    let mut process =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let _ = writeln!(process.stdin.take().unwrap(), "{}", json!({ "tool": tool, "input": input }));
    let output = process.wait_with_output().unwrap();
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
}

/// The verdict for a built-in tool with this argument.
#[track_caller]
fn verdict(scene: &Scene, options: &[&str], tool: &str, argument: &str) -> String {
    let key = match tool {
        "Bash" => "command",
        "WebFetch" => "url",
        "Network" => "destination",
        "Skill" => "skill",
        _ => "file_path",
    };
    decide(scene, options, tool, json!({ key: argument }))["decision"].as_str().unwrap().to_owned()
}

/// The program, with `script` as the only `bwrap` that it can find.
fn with_bubblewrap(scene: &Scene, script: &str, args: &[&str]) -> Command {
    // Written by another process, since a file that a thread has open for writing cannot be run.
    let (draft, path) =
        (scene.write("bin/draft", &format!("#!/bin/sh\n{script}\n")), scene.path("bin/bwrap"));
    assert!(Command::new("cp").args([&draft, &path]).status().unwrap().success());
    std::fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
    let mut command = scene.command(args);
    command.env("PATH", scene.path("bin"));
    command
}

/// A proxy whose child believes itself confined, and writes its proxy's address to the file `proxy`.
fn confined(scene: Scene, args: &[&str]) -> Run {
    let socket = scene.puppet();
    let mut command =
        with_bubblewrap(&scene, r#"until [ "$1" = -- ]; do shift; done; shift; exec "$@""#, args);
    command.args([
        "--",
        "/bin/sh",
        "-c",
        r#"printf %s "$HTTPS_PROXY" > "$0" && exec "$@""#,
        &scene.path("proxy"),
    ]);
    command.args(&socket.command);
    scene.run(command, &socket)
}

/// The same, in front of an agent with the session `s` open. Also returns the servers that the agent is given.
fn confined_agent(scene: Scene, options: &[&str]) -> (Run, Value) {
    let mut run = confined(scene, &[&["acp"], options].concat());
    support::acp::initialize(&mut run, 1);
    let (mut request, _) = support::acp::open(&mut run, json!([]), json!({ "sessionId": "s" }));
    (run, request["params"]["mcpServers"].take())
}
