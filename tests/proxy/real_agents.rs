//! What real agents sent, trimmed to their tool calls, is read as what they meant to do.

mod claude;
mod codex;
mod reuse;
mod searches;

use serde_json::{Value, json};

use crate::support::{Run, Scene, acp, eventually};

/// A proxy with the profile of `agent`, after `initialize`.
fn start(scene: Scene, agent: &str) -> Run {
    let socket = scene.puppet();
    // The shell drops the flags that a profile appends.
    let child = format!("exec {}", socket.command.join(" "));
    let command = scene.command(&["acp", "--agent", agent, "--", "sh", "-c", &child]);
    let mut run = scene.run(command, &socket);
    acp::initialize(&mut run, 1);
    run
}

fn session(agent: &str, policy: &str) -> Run {
    let mut run = start(Scene::new().with_policy(policy), agent);
    acp::open(&mut run, json!([]), json!({ "sessionId": "s" }));
    run
}

/// The agent asks about `call`. Returns `allow`, `deny`, or `ask`, in which case the person approves.
fn verdict(run: &mut Run, call: Value) -> &'static str {
    let decisions = |run: &Run| {
        let verdicts =
            run.scene.records().into_iter().filter_map(|record| match record["event"].as_str()? {
                "permission.allowed" => Some("allow"),
                "permission.denied" => Some("deny"),
                "permission.asked" => Some("ask"),
                _ => None,
            });
        verdicts.collect::<Vec<_>>()
    };
    let earlier = decisions(run).len();
    let params = json!({ "sessionId": "s", "toolCall": call, "options": acp::options() });
    let id = run.far.request(acp::PERMISSION, params);
    let verdict = eventually("a decision", || decisions(run).get(earlier).copied());
    match verdict {
        "ask" => drop(acp::answer(run, "allow_once")),
        "deny" => drop(acp::failure(run)),
        _ => {}
    }
    assert_eq!(acp::heard(run, &id), if verdict == "deny" { "no" } else { "yes" });
    verdict
}

/// Like [`verdict`], for a call that the agent announces first, under a new id that starts with `tool`.
fn judged(run: &mut Run, tool: &str, mut call: Value) -> &'static str {
    call["toolCallId"] = format!("{tool}__{}", run.scene.records().len()).into();
    acp::update(run, "s", "tool_call", call.clone());
    verdict(run, call)
}

/// Plays an agent's recording, approving every question. Returns each question's title, or a refusal's reason.
fn questions(agent: &str, recording: &str) -> Vec<String> {
    let mut run = session(agent, "ask = ['Bash', 'Read', 'Edit', 'WebFetch', 'Agent']");
    let workspace = run.scene.path("workspace");
    let recording = recording.replace("/workspace", &workspace);
    let mut lines = recording.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).peekable();
    let mut seen = Vec::new();
    while let Some(message) = lines.next() {
        if message["method"] != acp::PERMISSION {
            run.far.send(&message);
            continue;
        }
        // An update about the same call may overtake the answer, so it is sent along.
        let tool_call = &message["params"]["toolCall"]["toolCallId"];
        let late = lines.next_if(|next| next["params"]["update"]["toolCallId"] == *tool_call);
        run.far.send_raw(
            [Some(&message), late.as_ref()]
                .into_iter()
                .flatten()
                .map(Value::to_string)
                .collect::<Vec<_>>()
                .join("\n"),
        );
        run.far.notify("_test/marker", json!({}));
        loop {
            let shown = run.client.receive();
            let refusal = &shown["params"]["update"]["_meta"][acp::DECISION];
            if shown["method"] == acp::PERMISSION {
                seen.push(shown["params"]["toolCall"]["title"].as_str().unwrap().replace(&workspace, "."));
                run.client.respond(&shown, acp::pick("allow_once"));
            } else if let Some(reason) = refusal["justification"].as_str() {
                seen.push(format!("Refused: {reason}"));
            } else if shown["method"] == "_test/marker" {
                break;
            }
        }
        let heard = acp::heard(&mut run, &message["id"]);
        let picked = message["params"]["options"]
            .as_array()
            .unwrap()
            .iter()
            .find(|option| option["optionId"] == heard);
        assert!(picked.unwrap()["kind"].as_str().unwrap().ends_with("_once"));
    }
    run.finish();
    seen
}

const RISKY: &str = "Bash: touch made.txt && rm -rf dist";
const FETCH: &str = "WebFetch: http://127.0.0.1:8900/page";
const NOTE: &str = r#"mcp__notes__write_note: text="hi""#;
const IN_DIST: &str = "Bash: rm -rf app.js (in ./dist)";
const FROM_SUBAGENT: &str = "Subagent general-purpose: Bash: touch made.txt && rm -rf dist";

#[test]
fn claude() {
    assert_eq!(
        questions("claude", include_str!("../fixtures/agents/claude.jsonl")),
        [RISKY, "Read: ./notes.txt", "Edit: ./notes.txt", FETCH, NOTE, FROM_SUBAGENT]
    );
}

#[test]
fn codex() {
    assert_eq!(
        questions("codex", include_str!("../fixtures/agents/codex.jsonl")),
        [
            RISKY,
            "Bash: cat ./notes.txt",
            "Edit: ./new.txt",
            NOTE,
            "Edit: write /home/user/moved.txt, delete ./notes.txt"
        ]
    );
}

#[test]
fn gemini() {
    let note = r#"mcp__notes__write_note: title="write_note(text: hi)""#;
    assert_eq!(
        questions("gemini", include_str!("../fixtures/agents/gemini.jsonl")),
        [RISKY, "Read: ./notes.txt", "Edit: ./notes.txt", FETCH, note, IN_DIST]
    );
}

#[test]
fn opencode() {
    let mut seen = questions("opencode", include_str!("../fixtures/agents/opencode.jsonl"));
    assert!(seen.pop().unwrap().starts_with("Refused: OpenCode does not pass on its subagents' questions"));
    let note = r#"Unknown tool notes_write_note: text="hi""#;
    assert_eq!(seen, [RISKY, "Read: /home/user/outside.txt", "Edit: ./new.txt", FETCH, note, IN_DIST]);
}

#[test]
fn qwen() {
    assert_eq!(
        questions("qwen", include_str!("../fixtures/agents/qwen.jsonl")),
        [
            RISKY,
            "Read: ./notes.txt",
            "Edit: ./new.txt",
            FETCH,
            NOTE,
            IN_DIST,
            "Agent: general-purpose",
            FROM_SUBAGENT
        ]
    );
}

#[test]
fn goose() {
    let mut seen = questions("goose", include_str!("../fixtures/agents/goose.jsonl"));
    assert!(seen.pop().unwrap().starts_with("Refused: Goose's subagents run their tools without asking"));
    let note = r#"Unknown tool notes__write_note: text="hi""#;
    assert_eq!(seen, [RISKY, "Read: ./notes.txt", "Edit: ./notes.txt", FETCH, note]);
}

#[test]
fn kimi() {
    assert_eq!(
        questions("kimi", include_str!("../fixtures/agents/kimi.jsonl")),
        [RISKY, "Edit: /home/user/outside.txt", NOTE, IN_DIST]
    );
}

#[test]
fn vibe() {
    assert_eq!(
        questions("vibe", include_str!("../fixtures/agents/vibe.jsonl")),
        [RISKY, "Read: ./notes.txt", "Edit: ./new.txt", NOTE, IN_DIST]
    );
}

#[test]
fn only_idle_wrapping_of_a_terminals_command_is_overlooked() {
    let mut run = session("kimi", "allow = ['Bash(make test)']");
    let workspace = run.scene.path("workspace");
    for (folder, name, value, is_asked) in [
        (workspace.as_str(), "SHELL", "./other", true),
        ("/etc", "SHELL", "/bin/bash", true),
        (workspace.as_str(), "SHELL", "/bin/bash", false),
        (workspace.as_str(), "AGENT_SESSION_ID", "1", false),
    ] {
        let (script, env) =
            (format!("cd '{folder}' && make test"), json!([{ "name": name, "value": value }]));
        let params = json!({
            "sessionId": "s", "command": "/bin/bash", "args": ["-c", script], "env": env, "cwd": workspace,
        });
        let id = run.far.request("terminal/create", params);
        let mut was_asked = false;
        let request = loop {
            let shown = run.client.receive();
            if shown["method"] == acp::PERMISSION {
                was_asked = true;
                run.client.respond(&shown, acp::pick("allow_once"));
            } else if shown["method"] == "terminal/create" {
                break shown;
            }
        };
        assert_eq!(was_asked, is_asked, "{name}={value} in {folder}");
        run.client.respond(&request, json!({ "terminalId": "t" }));
        run.far.response(&id);
    }
    run.finish();
}
