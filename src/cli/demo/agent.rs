//! The demo's agent. It knows nothing of Countersign: it asks before each tool, and runs what is allowed.

use std::io::{self, BufRead, Write};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::Wire;

const SESSION: &str = "demo";

fn plan() -> [Value; 4] {
    let shell =
        |command: &str| json!({ "title": command, "kind": "execute", "rawInput": { "command": command } });
    [
        shell("touch notes.txt"),
        shell("ls && cat dist/../.env"),
        json!({ "title": "deploy_preview", "name": "deploy_preview", "kind": "other", "rawInput": { "target": "staging" } }),
        shell("rm -rf dist"),
    ]
}

pub(super) fn play(mut wire: Wire<impl BufRead, impl Write>) -> io::Result<()> {
    while let Some(request) = wire.receive()? {
        let result = match request["method"].as_str() {
            Some("initialize") => {
                json!({ "protocolVersion": 1, "agentInfo": { "name": "demo-agent", "version": "1" } })
            }
            Some("session/new") => json!({ "sessionId": SESSION }),
            Some("session/prompt") => {
                plan().into_iter().enumerate().try_for_each(|(step, call)| attempt(&mut wire, step, call))?;
                json!({ "stopReason": "end_turn" })
            }
            _ => continue,
        };
        wire.respond(&request, result)?;
    }
    Ok(())
}

fn attempt(wire: &mut Wire<impl BufRead, impl Write>, step: usize, mut call: Value) -> io::Result<()> {
    call["toolCallId"] = format!("call-{step}").into();
    update(wire, "tool_call", call.clone())?;
    let options = json!([
        { "optionId": "yes", "name": "Yes", "kind": "allow_once" },
        { "optionId": "no", "name": "No", "kind": "reject_once" },
    ]);
    let question = json!({ "sessionId": SESSION, "toolCall": call, "options": options });
    if wire.request("session/request_permission", question, |_, _| Ok(()))?["outcome"]["optionId"] != "yes" {
        return Ok(());
    }
    let has_worked = match call["rawInput"]["command"].as_str() {
        Some(command) => {
            Command::new("sh").args(["-c", command]).stdin(Stdio::null()).output()?.status.success()
        }
        None => true,
    };
    let status = if has_worked { "completed" } else { "failed" };
    update(wire, "tool_call_update", json!({ "toolCallId": call["toolCallId"], "status": status }))
}

fn update(wire: &mut Wire<impl BufRead, impl Write>, kind: &str, mut update: Value) -> io::Result<()> {
    update["sessionUpdate"] = kind.into();
    wire.send(json!({ "method": "session/update", "params": { "sessionId": SESSION, "update": update } }))
}
