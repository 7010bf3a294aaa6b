//! The journal, as its writer and its auditor meet it.

mod durability;
mod format;
mod history;
mod masking;
mod reading;
mod replaying;
mod searching;
mod serving;
#[path = "../support/mod.rs"]
mod support;
mod upkeep;
mod versions;

use serde_json::{Value, json};
use support::{Run, Scene, acp, mcp};

/// What a command printed, and its exit status.
struct Said {
    status: i32,
    out: String,
    err: String,
}

impl Said {
    fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|_| panic!("{}{}", self.out, self.err))
    }

    fn json_lines(&self) -> Vec<Value> {
        self.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    fn ends(self, status: i32) -> Self {
        assert_eq!(self.status, status, "{}{}", self.out, self.err);
        self
    }

    /// Errors are wrapped to the terminal's width, so white space and margins are not compared.
    #[track_caller]
    fn says(self, text: &str) -> Self {
        let bare = |text: &str| text.replace(|c: char| c.is_whitespace() || c == '│' || c == '|', "");
        let all = format!("{}{}", self.out, self.err);
        assert!(bare(&all).contains(&bare(text)), "`{text}` is not in:\n{all}");
        self
    }
}

fn say(scene: &Scene, args: &[&str]) -> Said {
    let output = scene.output(args);
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Said { status: output.status.code().unwrap(), out, err }
}

fn journal_text(scene: &Scene) -> String {
    std::fs::read_to_string(scene.journals().last().unwrap()).unwrap()
}

fn allowed_call(run: &mut Run, tool: &str, arguments: Value) -> Value {
    let id = mcp::call(&mut run.client, tool, arguments);
    mcp::complete(&mut run.client, &mut run.far, &id)
}

/// An allowed read, an approved write and a denied fetch.
fn mcp_run(scene: Scene) -> Scene {
    let mut run = mcp::session(scene, &["--allow", "mcp__srv__read", "--deny", "mcp__srv__fetch(host:evil)"]);
    allowed_call(&mut run, "read", json!({ "path": "notes.txt" }));
    let id = mcp::call(&mut run.client, "write", json!({ "text": "hello" }));
    let form = run.client.expect("elicitation/create");
    run.client.respond(&form, mcp::choose("allow_once"));
    mcp::complete(&mut run.client, &mut run.far, &id);
    let id = mcp::call(&mut run.client, "fetch", json!({ "host": "evil" }));
    mcp::denial(&mut run.client, &id);
    run.finish()
}

/// An agent's shell commands, each with the orchestrator's answer, or none if the policy allows it.
fn acp_run(scene: Scene, options: &[&str], commands: &[(&str, Option<&str>)]) -> Scene {
    let mut run = acp::session(scene, options);
    for (number, (command, answer)) in commands.iter().enumerate() {
        let id = acp::ask(&mut run, acp::shell(&format!("call{number}"), command));
        answer.map(|option| acp::answer(&mut run, option));
        assert_eq!(acp::heard(&mut run, &id), if *answer == Some("deny") { "no" } else { "yes" });
    }
    run.finish()
}
