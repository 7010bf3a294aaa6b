//! `countersign demo`: the real proxy between a scripted orchestrator and a scripted agent.

mod agent;
mod orchestrator;

use std::io::{self, BufRead, Write};
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};

use serde_json::{Value, json};

use super::output::finish;
use countersign_store::config::Home;
use countersign_store::files;
use countersign_store::journal::{store, write_timeline};

const POLICY: &str = r#"version = 1
allow = ["Bash(touch *)"]

[[rule]]
decision = "deny"
pattern = "Read(.env)"
justification = "It holds secrets."
"#;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Be the scripted ACP agent. If allowed to, it runs `touch notes.txt` and `rm -rf dist` in the current folder
    #[arg(long)]
    play_agent: bool,
}

pub(super) fn run(args: Args) -> miette::Result<ExitCode> {
    let played = match args.play_agent {
        true => agent::play(Wire { input: io::stdin().lock(), output: io::stdout() }),
        false => tempfile::tempdir().and_then(|folder| show(folder.path(), &mut io::stdout())),
    };
    finish(played, ExitCode::SUCCESS)
}

fn show(folder: &Path, out: &mut impl Write) -> io::Result<()> {
    let (workspace, state) = (folder.join("project"), folder.join("state"));
    std::fs::create_dir_all(workspace.join("dist"))?;
    std::fs::write(workspace.join(".env"), "PASSWORD=never-shown\n")?;
    files::create_private_folder(&state)?;
    std::fs::write(state.join("policy.toml"), POLICY)?;
    writeln!(
        out,
        "A scripted agent works in a temporary folder, behind `countersign acp` and this policy:\n"
    )?;
    POLICY.lines().try_for_each(|line| writeln!(out, "    {line}"))?;

    let program = std::env::current_exe()?;
    let mut proxy = Command::new(&program)
        .args(["acp".as_ref(), "--".as_ref(), program.as_os_str(), "demo".as_ref(), "--play-agent".as_ref()])
        .current_dir(&workspace)
        .env("COUNTERSIGN_HOME", &state)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let (input, output) = proxy.stdout.take().zip(proxy.stdin.take()).ok_or(io::ErrorKind::NotConnected)?;
    let played = orchestrator::play(Wire { input: io::BufReader::new(input), output }, &workspace, out);
    proxy.wait()?;
    played?;

    writeln!(out, "\nThe journal holds every message and decision. This is `countersign audit show`:\n")?;
    store::all(&Home::at(state))
        .map_err(io::Error::other)?
        .iter()
        .try_for_each(|journal| write_timeline(journal, out))
}

/// Just enough JSON-RPC for two scripts.
struct Wire<I, O> {
    input: I,
    output: O,
}

impl<I: BufRead, O: Write> Wire<I, O> {
    fn send(&mut self, mut message: Value) -> io::Result<()> {
        message["jsonrpc"] = "2.0".into();
        self.output.write_all(format!("{message}\n").as_bytes())
    }

    fn respond(&mut self, request: &Value, result: Value) -> io::Result<()> {
        self.send(json!({ "id": request["id"], "result": result }))
    }

    /// `None` at the end of the stream.
    fn receive(&mut self) -> io::Result<Option<Value>> {
        let line = self.input.by_ref().lines().next().transpose()?;
        Ok(line.map(|line| serde_json::from_str(&line)).transpose()?)
    }

    /// Sends a request, lets `meanwhile` handle what comes before its response, and returns the result.
    fn request(
        &mut self,
        method: &str,
        params: Value,
        mut meanwhile: impl FnMut(&mut Self, Value) -> io::Result<()>,
    ) -> io::Result<Value> {
        self.send(json!({ "id": 1, "method": method, "params": params }))?;
        loop {
            let mut message = self.receive()?.ok_or(io::ErrorKind::UnexpectedEof)?;
            match (message.get("method"), message.get("error")) {
                (Some(_), _) => meanwhile(self, message)?,
                (None, Some(error)) => return Err(io::Error::other(error.to_string())),
                (None, None) => return Ok(message["result"].take()),
            }
        }
    }
}
