//! The child, its output, and how a run ends.

use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::json;

use crate::support::{End, Process, Run, Scene, mcp};

const NOTE: &str = r#"{"jsonrpc":"2.0","method":"note"}"#;

/// The child is `script`, which runs the puppet as `"$@"`.
fn through_shell(script: &str) -> Run {
    let scene = Scene::new();
    let socket = scene.puppet();
    let mut command =
        scene.command(&["mcp", "--name", "srv", "--allow", "mcp__srv", "--", "sh", "-c", script, "sh"]);
    command.args(&socket.command);
    scene.run(command, &socket)
}

#[test]
fn a_missing_program_gives_one_line_and_no_journal() {
    let scene = Scene::new();
    let output = scene.output(&["mcp", "--", "no-such-server"]);
    let said = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), said.trim().lines().count()), (Some(2), 1), "{said}");
    assert!(said.contains("no-such-server") && output.stdout.is_empty() && scene.journals().is_empty());
}

#[test]
fn the_childs_exit_status_is_ours() {
    for (script, status) in [("exit 7", 7), ("kill -KILL $$", 137)] {
        assert_eq!(Scene::new().output(&["acp", "--", "sh", "-c", script]).status.code(), Some(status));
    }
}

#[test]
fn the_childs_stderr_and_stray_lines_go_to_our_stderr() {
    let script = format!("echo complaint >&2; printf 'Server \\033[2Jready\\n42\\n'; echo '{NOTE}'");
    let output = Scene::new().output(&["mcp", "--", "sh", "-c", &script]);
    assert_eq!(String::from_utf8(output.stdout).unwrap(), format!("{NOTE}\n"));
    assert_eq!(String::from_utf8(output.stderr).unwrap(), "complaint\nServer \\u{1b}[2Jready\n42\n");
}

#[test]
fn when_the_server_dies_every_open_request_gets_an_error() {
    let mut run = through_shell(r#""$@"; exit 3"#);
    mcp::initialize(&mut run.client, &mut run.far, json!({}));
    let ids = [run.client.request("ping", json!({})), mcp::call(&mut run.client, "read", json!({}))];
    run.far.expect("ping");
    run.far.expect("tools/list");
    run.far.close();
    for id in ids {
        assert_eq!(run.client.response(&id)["error"]["message"], "the server exited with status 3");
    }
    assert_eq!(run.process.wait().code(), Some(3));
    run.finish();
}

#[test]
fn at_the_end_of_input_a_call_in_flight_still_finishes() {
    let mut run = mcp::start(Scene::new(), &["--allow", "mcp__srv"]);
    let handshake = run.client.request("initialize", json!({ "capabilities": {} }));
    let id = mcp::call(&mut run.client, "read", json!({}));
    run.client.close();
    let request = run.far.expect("initialize");
    run.far.respond(&request, json!({}));
    let listing = run.far.expect("tools/list");
    run.far.respond(&listing, mcp::tools());
    run.client.response(&handshake);
    mcp::complete(&mut run.client, &mut run.far, &id);
    assert_eq!(run.far.next_line(), None);
    run.finish();
}

#[test]
fn the_childs_whole_group_ends_however_the_proxy_does() {
    for signal in [None, Some(Signal::TERM), Some(Signal::KILL)] {
        // The straggler ignores SIGTERM, and keeps its socket open for as long as it lives.
        let scene = Scene::new();
        let (puppet, straggler) = (scene.puppet(), scene.puppet());
        let script = format!("trap '' TERM; sleep 600 | {} & exec \"$@\"", straggler.command.join(" "));
        let mut command = scene.command(&["mcp", "--", "sh", "-c", &script, "sh"]);
        command.args(&puppet.command);
        let mut run = scene.run(command, &puppet);
        let mut straggler = straggler.accept();
        run.assert_quiet();
        match signal {
            Some(signal) => run.process.signal(signal),
            None => run.far.close(),
        }
        assert_eq!(straggler.next_line(), None);
    }
}

#[test]
fn stdio_may_be_files() {
    let scene = Scene::new();
    let input = File::open(scene.write("input", &format!("{NOTE}\r\n\n{NOTE}"))).unwrap();
    let output = File::create(scene.path("output")).unwrap();
    assert!(scene.command(&["mcp", "--", "cat"]).stdin(input).stdout(output).status().unwrap().success());
    assert_eq!(std::fs::read_to_string(scene.path("output")).unwrap(), format!("{NOTE}\r\n{NOTE}\n"));
}

#[test]
fn stdio_may_be_one_socket_which_is_left_blocking() {
    let scene = Scene::new();
    let (ours, theirs) = UnixStream::pair().unwrap();
    let copy = || OwnedFd::from(theirs.try_clone().unwrap());
    let mut process =
        Process(scene.command(&["acp", "--", "cat"]).stdin(copy()).stdout(copy()).spawn().unwrap());
    let mut client = End::on_socket("the client", ours);
    client.send_raw(NOTE);
    assert_eq!(client.receive_raw(), NOTE);
    client.close();
    assert!(process.wait().success());
    assert!(!rustix::fs::fcntl_getfl(&theirs).unwrap().contains(rustix::fs::OFlags::NONBLOCK));
}

#[test]
fn a_reader_that_stalls_slows_its_writer_and_loses_nothing() {
    const LINES: usize = 4000;
    let scene = Scene::new();
    let mut process = Process(
        scene.command(&["mcp", "--", "cat"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap(),
    );
    let line = format!("{}\n", json!({ "method": "note", "params": "x".repeat(2000) }));
    let mut input = process.0.stdin.take().unwrap();
    rustix::io::ioctl_fionbio(&input, true).unwrap();
    // A line is smaller than what a pipe takes at once, so each is written whole or not at all.
    let mut fill =
        |from: usize| (from..LINES).find(|_| input.write(line.as_bytes()).is_err()).unwrap_or(LINES);
    let mut written = 0;
    for _ in 0..100 {
        written = fill(written);
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    assert!(written < LINES, "the proxy took all {LINES} lines with nobody reading");
    drop(input);
    let mut client = End::new("the client", process.0.stdout.take().unwrap(), std::io::sink());
    assert_eq!(client.rest().len(), written);
}
