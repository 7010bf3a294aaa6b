//! Servers files as clients and people write them.

use serde_json::{Value, json};

use crate::rig::{Rig, entry, greet_with_session, initialize, spawn};
use crate::support::{PROGRAM, Scene, eventually};

/// Writes its folder, arguments and some variables to the file `$OUT`, then waits.
const REPORTER: &str =
    r#"printf '%s\n' "$PWD" "$@" "$A" "$B" "$C" >"$OUT.new"; mv "$OUT.new" "$OUT"; exec cat >/dev/null"#;

/// What the server of the file at `path` was started with. `SCRIPT` in `text` stands for the reporter.
fn started_with(scene: &Scene, path: &str, text: &str) -> Vec<String> {
    let file = scene.write(path, &text.replace("SCRIPT", &scene.write("reporter.sh", REPORTER)));
    let mut command = scene.command(&["mcp", "--servers", &file]);
    command.envs([
        ("OUT", &*scene.path("out")),
        ("SET", "set"),
        ("EMPTY", ""),
        ("COUNTERSIGN_INPUT_API_KEY", "typed"),
    ]);
    let (_process, mut client) = spawn(scene, command);
    initialize(&mut client);
    let report = eventually("the server to start", || std::fs::read_to_string(scene.path("out")).ok());
    report.replace(&scene.path(""), "/").lines().map(str::to_owned).collect()
}

#[test]
fn an_editors_file_is_read_with_its_comments_variables_folder_and_env_file() {
    let scene = Scene::new();
    scene.write(
        "project/sub/.env",
        "# comment\r\nexport A = \"two\\nlines\" # note\r\nB=plain # note\r\nC='lost'\r\n",
    );
    let text = "\u{feff}{\r\n // a comment\r\n \"inputs\": [{\"id\": \"port\", \"default\": 80}],\r\n \"servers\": {\"one\": {
        \"type\": \"stdio\", \"Command\": \"sh\", \"cwd\": \"sub\", \"envFile\": \"${workspaceFolder}/sub/.env\",
        \"args\": [\"SCRIPT\", \"${env:SET}-${SET}\", \"${EMPTY:-${UNSET:-deep}}\", \"${userHome}${/}${workspaceFolderBasename}\",
                   \"${input:api-key}:${input:port}\", \"${1} $SET ${\", 7, /* the last */],
        \"env\": {\"C\": true, \"D\": null},
    },},}";
    let expected = [
        "/project/sub",
        "set-set",
        "deep",
        "/home/project",
        "typed:80",
        "${1} $SET ${",
        "7",
        "two",
        "lines",
        "plain",
        "true",
    ];
    assert_eq!(started_with(&scene, "project/.vscode/mcp.json", text), expected);
}

#[test]
fn other_layouts_give_the_same_server() {
    let wrapped =
        json!({ "command": PROGRAM, "args": ["mcp", "--name", "one", "--", "sh", "SCRIPT", "a b"] });
    let line = json!({ "command": "sh SCRIPT 'a b'" });
    for file in [
        json!({ "mcp": { "servers": { "one": line } } }),
        json!({ "one": line }),
        json!({ "mcpServers": { "one": wrapped } }),
    ] {
        let scene = Scene::new();
        assert_eq!(started_with(&scene, "file.json", &file.to_string())[..2], ["/workspace", "a b"]);
        assert_eq!(scene.journals().len(), 1);
    }
}

#[test]
fn each_bad_entry_is_reported_by_name_and_the_good_one_runs() {
    let scene = Scene::new();
    let socket = scene.puppet();
    let bad = [
        (
            "unset",
            json!({ "command": "sh", "env": { "KEY": "${MISSING}" } }),
            "the variable `MISSING` is not set",
        ),
        ("input", json!({ "url": "http://127.0.0.1/${input:the-key}" }), "COUNTERSIGN_INPUT_THE_KEY"),
        ("empty", json!({}), "needs a `command` or a `url`"),
        ("text", json!("sh"), "must be an object"),
        ("args", json!({ "command": "sh", "args": "-c true" }), "`args` must be a list"),
        ("quoted", json!({ "command": "sh", "disabled": "true" }), "`disabled` must be true or false"),
        ("socket", json!({ "type": "ws", "url": "ws://127.0.0.1" }), "its `type` is `ws`"),
        ("scheme", json!({ "url": "127.0.0.1/mcp?key=hunter2" }), "must start with https://"),
        ("folder", json!({ "command": "sh", "cwd": "nowhere" }), "is not a folder"),
        ("dotenv", json!({ "command": "sh", "envFile": "none.env" }), "none.env does not exist"),
        (
            "itself",
            json!({ "command": PROGRAM, "args": ["mcp", "--servers", "../servers.json"] }),
            "this same file",
        ),
        ("good.one", entry(&socket), "rename one"),
    ];
    let mut servers =
        json!({ "good_one": entry(&socket), "off": { "command": "${MISSING}", "disabled": true } });
    for (name, entry, _) in &bad {
        servers[name] = entry.clone();
    }
    let file = scene.write("servers.json", &format!("{:#}", json!({ "mcpServers": servers })));
    let (process, client) = spawn(&scene, scene.command(&["mcp", "--servers", &file]));
    let mut rig = Rig { process, client, sockets: vec![socket], scene };
    let id = initialize(&mut rig.client);
    let [mut good] = rig.servers();
    greet_with_session(&mut good, &json!({}));
    rig.confirm(&id);
    let stderr = rig.finish([good]).stderr();
    assert_eq!(stderr.lines().count(), bad.len(), "{stderr}");
    for ((name, _, cause), line) in bad.iter().zip(stderr.lines()) {
        assert!(line.contains(&format!("server `{name}` is left out")) && line.contains(cause), "{line}");
    }
    assert!(!stderr.contains("hunter2"));
}

#[test]
fn a_file_with_nothing_to_run_is_a_configuration_error() {
    let scene = Scene::new();
    for (text, cause) in [
        (r#"{"mcpServers": {"a": {"command": "x" "args": []}}}"#, "not JSON"),
        (r#"{"servers": {}}"#, "names no MCP server"),
        ("[]", "names no MCP server"),
        (r#"{"servers": {"a": {"command": "x", "enabled": false}}}"#, "can be started"),
    ] {
        let output = scene.output(&["mcp", "--servers", &scene.write("f.json", text)]);
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8_lossy(&output.stderr).contains(cause), "{output:?}");
    }
}

#[test]
fn what_a_server_is_started_with_stays_out_of_the_journal() {
    let scene = Scene::new();
    let text = r#"{"servers": {"one": {"command": "sh", "args": ["SCRIPT", "plain-argument"], "env": {"A": "plain-value"}}}}"#;
    started_with(&scene, "f.json", text);
    let journal = Value::from(eventually("the journal", || {
        Some(scene.records()).filter(|records| !records.is_empty())
    }));
    assert!(!journal.to_string().contains("plain-"));
}
