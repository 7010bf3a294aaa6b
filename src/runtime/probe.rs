//! Starts an MCP server only to read its tools. Nothing is called, pinned or journalled.

use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::sync::oneshot;

use super::servers::{ServerError, command_of};
use crate::sandbox::{Sandbox, SandboxSpec, Terminal};
use crate::transport::{Child, Pipes, Remotes, SILENCE_TIME, describe_exit};
use countersign_policy::policy::{Context, Needs, Policy, Verdict, connection_call};
use countersign_protocol::vocabulary::{Connection, ConnectionVerdict, Reach};
use countersign_store::config::Sources;
use countersign_store::real_disk::RealDisk;

/// Enough for a runner such as `npx` to fetch the server first.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// No journal names the connections of a probe.
const NO_CALL: &str = "perm_00000000-0000-7000-8000-000000000000";
const MOST_BYTES: u64 = 32 << 20;

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub(crate) enum ProbeError {
    #[error(transparent)]
    #[diagnostic(transparent)]
    Start(#[from] ServerError),
    #[error("it {how} before it listed its tools{said}")]
    #[diagnostic(help("run its command in a terminal, and check its arguments and variables"))]
    Ended { how: String, said: String },
    #[error("it answered `{0}` with an error: {1}")]
    Refused(&'static str, String),
    #[error("it listed no tools within {} seconds and {} MiB", LONGEST_WAIT.as_secs(), MOST_BYTES >> 20)]
    #[diagnostic(help("check that it is an MCP server which speaks on stdin and stdout, or at that URL"))]
    Silent,
}

/// The definitions of the server's tools.
pub(crate) async fn list_tools(
    name: &str,
    reach: &Reach,
    sources: &Sources,
    policy: &Arc<Policy>,
) -> Result<Vec<Value>, ProbeError> {
    let listing = async {
        match reach {
            Reach::Http(remote) => {
                let mut remotes =
                    Remotes::new(sources.home().clone(), policy.settings().limits.message_size, SILENCE_TIME);
                Conversation::new(remotes.connect(name, remote).map_err(ServerError::from)?).tools().await
            }
            Reach::Command { command, env, cwd } => {
                of_command(command_of(command, env, cwd.as_deref()), sources, policy).await
            }
        }
    };
    tokio::time::timeout(LONGEST_WAIT, listing).await.unwrap_or(Err(ProbeError::Silent))
}

async fn of_command(
    command: Command,
    sources: &Sources,
    policy: &Arc<Policy>,
) -> Result<Vec<Value>, ProbeError> {
    let (_sandbox, mut command) = confined(command, sources, policy).map_err(ServerError::from)?;
    let log = tempfile::NamedTempFile::new().ok();
    command.stderr(log.as_ref().and_then(|log| log.reopen().ok()).map_or_else(Stdio::null, Stdio::from));
    let (child, pipes, ending) = Child::start(command).map_err(ServerError::from)?;
    let ending = tokio::spawn(ending);
    let tools = Conversation::new(pipes).tools().await;
    child.stop(rustix::process::Signal::TERM, Duration::from_millis(500));
    match (tools, ending.await) {
        (Err(ProbeError::Silent), Ok(Ok(status))) if status.code().is_some() => {
            let said = log.and_then(|log| std::fs::read_to_string(log).ok()).unwrap_or_default();
            let last = said.lines().rfind(|line| !line.trim().is_empty());
            let said = last
                .map(|line| format!(", saying: {}", countersign_policy::text::shortened(line.trim(), 300)));
            Err(ProbeError::Ended { how: describe_exit(status), said: said.unwrap_or_default() })
        }
        (tools, _) => tools,
    }
}

/// `command` in the sandbox that the policy demands, where it reaches the hosts that need no question.
fn confined(
    command: Command,
    sources: &Sources,
    policy: &Arc<Policy>,
) -> Result<(Option<Sandbox>, Command), crate::sandbox::SandboxError> {
    if !policy.settings().confines() {
        return Ok((None, command));
    }
    let own = std::env::current_exe().ok();
    let sandbox = Sandbox::new(SandboxSpec {
        policy,
        workspace: sources.workspace(),
        home: sources.home(),
        needs: &Needs::default(),
        shared: None,
        countersign: own.as_deref(),
        program: None,
    })?;
    let (wrapped, startup) = sandbox.wrap(&command, Terminal::Detached)?;
    let policy = policy.clone();
    let judge = move |news, answer: Option<oneshot::Sender<ConnectionVerdict>>| {
        if let (Connection::Opened { host, port, .. }, Some(answer), Ok(id)) = (news, answer, NO_CALL.parse())
        {
            let context = Context { mode: policy.settings().mode, ..Context::default() };
            if policy
                .decide(&connection_call(&format!("{host}:{port}")), &context, &RealDisk)
                .decision
                .verdict
                == Verdict::Allow
            {
                let _ = answer.send(Ok((id, policy.clone())));
            }
        }
    };
    startup.map(|startup| tokio::spawn(startup.serve(judge)));
    Ok((Some(sandbox), wrapped))
}

struct Conversation {
    reader: BufReader<tokio::io::Take<Box<dyn tokio::io::AsyncRead + Send + Unpin>>>,
    writer: Box<dyn tokio::io::AsyncWrite + Send + Unpin>,
    requests: u64,
}

impl Conversation {
    fn new(pipes: Pipes) -> Self {
        Self { reader: BufReader::new(pipes.reader.take(MOST_BYTES)), writer: pipes.writer, requests: 0 }
    }

    async fn tools(mut self) -> Result<Vec<Value>, ProbeError> {
        let client = json!({ "name": "countersign", "version": env!("CARGO_PKG_VERSION") });
        let hello = json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client });
        let mut params = json!({});
        match self.request("initialize", hello).await {
            Ok(greeting) if greeting["capabilities"].get("tools").is_none() => return Ok(Vec::new()),
            Ok(_) => self.send(json!({ "jsonrpc": "2.0", "method": "notifications/initialized" })).await?,
            // From 2026-07-28 on there is no handshake.
            Err(ProbeError::Refused(..)) => {
                params["_meta"] = json!({
                    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
                    "io.modelcontextprotocol/clientCapabilities": {},
                    "io.modelcontextprotocol/clientInfo": client,
                });
            }
            Err(other) => return Err(other),
        }
        let mut tools = Vec::new();
        loop {
            let page = self.request("tools/list", params.clone()).await?;
            tools.extend(page["tools"].as_array().into_iter().flatten().cloned());
            match page["nextCursor"].as_str().filter(|cursor| !cursor.is_empty()) {
                Some(cursor) => params["cursor"] = cursor.into(),
                None => return Ok(tools),
            }
        }
    }

    async fn send(&mut self, message: Value) -> Result<(), ProbeError> {
        self.writer.write_all(format!("{message}\n").as_bytes()).await.or(Err(ProbeError::Silent))
    }

    async fn request(&mut self, method: &'static str, params: Value) -> Result<Value, ProbeError> {
        self.requests += 1;
        self.send(json!({ "jsonrpc": "2.0", "id": self.requests, "method": method, "params": params }))
            .await?;
        let mut line = Vec::new();
        while self.reader.read_until(b'\n', &mut line).await.is_ok_and(|read| read > 0) {
            let mut message: Value =
                serde_json::from_str(&String::from_utf8_lossy(&line)).unwrap_or_default();
            line.clear();
            if message["id"] == self.requests && message.get("method").is_none() {
                return match message.get("error") {
                    Some(error) => Err(ProbeError::Refused(
                        method,
                        error["message"].as_str().unwrap_or_default().to_owned(),
                    )),
                    None => Ok(message["result"].take()),
                };
            }
        }
        Err(ProbeError::Silent)
    }
}
