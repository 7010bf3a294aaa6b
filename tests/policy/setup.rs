//! A workspace, a home directory and a state folder for one test.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

pub struct Place {
    _scratch: TempDir,
    pub root: PathBuf,
}

pub struct Outcome {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

impl Place {
    pub fn new() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        for folder in ["workspace", "home"] {
            fs::create_dir(root.join(folder)).unwrap();
        }
        Self { _scratch: scratch, root }
    }

    /// `text` with `{root}` filled in.
    pub fn fill(&self, text: &str) -> String {
        text.replace("{root}", self.root.to_str().unwrap())
    }

    /// The path of `name`, which starts in the workspace. Its folder is created.
    pub fn path(&self, name: &str) -> PathBuf {
        let path = match name.strip_prefix("../") {
            Some(outside) => self.root.join(outside),
            None => self.root.join("workspace").join(name),
        };
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub fn write(&self, name: &str, content: &str) -> &Self {
        fs::write(self.path(name), self.fill(content)).unwrap();
        self
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_countersign"));
        command
            .args(arguments.iter().map(|argument| self.fill(argument)))
            .current_dir(self.root.join("workspace"))
            .env_clear()
            .env("HOME", self.root.join("home"))
            .env("COUNTERSIGN_HOME", self.root.join("state"));
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Outcome {
        self.feed(arguments, b"")
    }

    pub fn feed(&self, arguments: &[&str], input: &[u8]) -> Outcome {
        fs::write(self.root.join("stdin"), input).unwrap();
        let output =
            self.command(arguments).stdin(fs::File::open(self.root.join("stdin")).unwrap()).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Outcome {
            status: output.status.code().unwrap(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    /// The decision for each call. A call is a shell command, or `@Tool` and then a path, a URL or JSON.
    pub fn decide(&self, options: &[&str], calls: &[&str]) -> Vec<Value> {
        let input: String = calls.iter().map(|call| format!("{}\n", request(&self.fill(call)))).collect();
        let outcome = self.feed(&[&["check", "--batch"], options].concat(), input.as_bytes());
        assert_eq!(outcome.status, 0, "{}", outcome.stderr);
        let decisions = outcome.lines();
        assert_eq!(decisions.len(), calls.len());
        decisions
    }

    /// The verdicts, with a space between them.
    pub fn verdicts(&self, options: &[&str], calls: &[&str]) -> String {
        let decisions = self.decide(options, calls);
        decisions.iter().map(|decision| decision["decision"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
    }

    pub fn findings(&self, options: &[&str]) -> Vec<Value> {
        self.run(&[&["lint", "--json"], options].concat()).lines()
    }
}

fn request(call: &str) -> Value {
    let Some(call) = call.strip_prefix('@') else {
        return json!({"tool": "Bash", "input": {"command": call}});
    };
    let (tool, argument) = call.split_once(' ').unwrap_or((call, "{}"));
    let key = match tool {
        "WebFetch" => "url",
        "Agent" | "Task" => "subagent_type",
        "Grep" => "path",
        _ => "file_path",
    };
    json!({"tool": tool, "input": serde_json::from_str(argument).unwrap_or_else(|_| json!({key: argument}))})
}

#[track_caller]
pub fn assert_holds(text: &str, part: &str) {
    assert!(text.contains(part), "`{part}` is not in:\n{text}");
}
