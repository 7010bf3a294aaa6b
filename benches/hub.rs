//! Approvals a second through one hub, and its memory, while 10,000 questions wait.
//!
//! Real workers stand between this program, as the client, and a copy of it, as the server. An approver follows
//! the hub over a WebSocket and allows the oldest calls, and each call that completes is replaced by a new one.
//! Memory and processor time come from `/proc`, so this needs Linux. `COUNTERSIGN_DATABASE` names an empty
//! PostgreSQL database to use in place of SQLite, and `COUNTERSIGN` another binary to measure.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdin, ChildStdout, Command, ExitCode, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use jsonrpsee::core::client::{ClientT, SubscriptionClientT};
use jsonrpsee::core::params::ObjectParams;
use jsonrpsee::ws_client::{HeaderMap, WsClientBuilder};
use serde::Deserialize;
use serde_json::{Value, json};

type Outcome<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

const WORKERS: usize = 50;
const PENDING: usize = 10_000;
const ANSWERS_AT_ONCE: usize = 128;
/// Calls on their way back and questions on their way in do not count as pending.
const SPARE: usize = 500;
const MEASURED_TIME: Duration = Duration::from_secs(20);
const TARGET_RATE: f64 = 500.0;
const TARGET_MIB: f64 = 256.0;

static COMPLETED: AtomicUsize = AtomicUsize::new(0);

#[derive(Deserialize)]
struct Changes {
    updates: Vec<Update>,
}

#[derive(Deserialize)]
struct Update {
    entry: Option<Entry>,
}

#[derive(Deserialize)]
struct Entry {
    id: String,
    digest: String,
}

struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn start(folder: &Path, home: &str, args: &[&str]) -> Outcome<(Process, ChildStdin, BufReader<ChildStdout>)> {
    let program = std::env::var_os("COUNTERSIGN").unwrap_or_else(|| env!("CARGO_BIN_EXE_countersign").into());
    let mut command = Command::new(program);
    command.args(args).current_dir(folder).env("COUNTERSIGN_HOME", folder.join(home));
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let (input, output) = child.stdin.take().zip(child.stdout.take()).ok_or("no pipes")?;
    Ok((Process(child), input, BufReader::new(output)))
}

fn serve_one_tool() -> Outcome<()> {
    for line in io::stdin().lines() {
        let request: Value = serde_json::from_str(&line?)?;
        let result = match request["method"].as_str() {
            Some("tools/list") => {
                json!({ "tools": [{ "name": "step", "inputSchema": { "type": "object" } }] })
            }
            _ => json!({ "content": [] }),
        };
        writeln!(io::stdout(), "{}", json!({ "jsonrpc": "2.0", "id": request["id"], "result": result }))?;
    }
    Ok(())
}

/// Keeps a worker's share of the calls waiting, and counts those that ran.
fn keep_calling(mut input: ChildStdin, output: BufReader<ChildStdout>) -> Outcome<()> {
    let mut send = |id: usize, method: &str, params: Value| {
        let request = json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params });
        input.write_all(format!("{request}\n").as_bytes())
    };
    let (mut lines, share) = (output.lines(), (PENDING + SPARE) / WORKERS);
    send(0, "initialize", json!({ "protocolVersion": "2025-11-25", "capabilities": {} }))?;
    lines.next();
    for id in 1.. {
        if id > share {
            let response: Value = serde_json::from_str(&lines.next().ok_or("the worker has gone")??)?;
            COMPLETED
                .fetch_add(usize::from(response["result"] == json!({ "content": [] })), Ordering::Relaxed);
        }
        let arguments = json!({ "service": "billing", "build": id, "note": "roll out the next build" });
        send(id, "tools/call", json!({ "name": "step", "arguments": arguments }))?;
    }
    Ok(())
}

fn processor_seconds(process: &Process) -> Outcome<f64> {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", process.0.id()))?;
    let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
    Ok(fields.skip(11).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()? / 100.0)
}

fn peak_mib(process: &Process) -> Outcome<f64> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.0.id()))?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).ok_or("no VmHWM")?;
    Ok(peak.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
}

async fn approve(address: &str, hub: &Process) -> Outcome<bool> {
    let mut headers = HeaderMap::new();
    headers.insert("authorization", "Bearer approver".parse()?);
    let builder = WsClientBuilder::new().set_headers(headers).max_response_size(u32::MAX);
    let client = builder.build(format!("ws://{address}/rpc")).await?;
    let mut changes = client
        .subscribe::<Changes, _>("approvals.subscribe", ObjectParams::new(), "approvals.unsubscribe")
        .await?;
    let answer = async |Entry { id, digest }| -> Outcome<serde_json::Value> {
        let mut params = ObjectParams::new();
        for (name, value) in [("id", id.as_str()), ("digest", &digest), ("choice", "allow_once")] {
            params.insert(name, value)?;
        }
        Ok(client.request("approvals.answer", params).await?)
    };
    let (mut waiting, mut answers, mut begun) = (VecDeque::new(), FuturesUnordered::new(), None);
    let (started, used) = loop {
        match begun {
            None if waiting.len() == PENDING + SPARE => {
                begun = Some((Instant::now(), processor_seconds(hub)?))
            }
            Some((started, used)) if Instant::elapsed(&started) > MEASURED_TIME => break (started, used),
            _ => {}
        }
        while begun.is_some() && answers.len() < ANSWERS_AT_ONCE && waiting.len() > PENDING {
            answers.extend(waiting.pop_front().map(&answer));
        }
        tokio::select! {
            next = changes.next() => {
                waiting.extend(next.ok_or("the hub has gone")??.updates.into_iter().filter_map(|update| update.entry));
            }
            Some(answered) = answers.next() => drop(answered?),
        }
    };
    let completed = COMPLETED.load(Ordering::Relaxed) as f64;
    let (rate, mib) = (completed / started.elapsed().as_secs_f64(), peak_mib(hub)?);
    let cost = (processor_seconds(hub)? - used) * 1000.0 / completed;
    let mut out = io::stdout();
    writeln!(out, "{WORKERS} workers, never fewer than {PENDING} questions pending")?;
    writeln!(out, "approvals a second: {rate:.0} (target {TARGET_RATE})")?;
    writeln!(out, "the hub's peak memory: {mib:.0} MiB (target {TARGET_MIB})")?;
    writeln!(out, "the hub's processor time for each: {cost:.2} ms")?;
    Ok(rate >= TARGET_RATE && mib < TARGET_MIB)
}

fn main() -> Outcome<ExitCode> {
    if std::env::args().any(|argument| argument == "--server") {
        return serve_one_tool().map(|()| ExitCode::SUCCESS);
    }
    let folder = tempfile::tempdir()?;
    let folder = folder.path();
    std::fs::write(folder.join("approvers"), "approver")?;
    std::fs::write(folder.join("workers"), "bench worker")?;
    let (hub, _, mut banner) = start(
        folder,
        "hub",
        &["serve", "--listen=0", "--token-file=approvers", "--worker-token-file=workers"],
    )?;
    let mut line = String::new();
    banner.read_line(&mut line)?;
    let address = line.split('/').nth(2).ok_or("the hub did not start")?;
    let (url, server, mut workers) =
        (format!("--hub=http://{address}"), std::env::current_exe()?, Vec::new());
    for _ in 0..WORKERS {
        let args = [
            "mcp",
            "--name=bench",
            &url,
            "--hub-token-file=workers",
            "--",
            &server.to_string_lossy(),
            "--server",
        ];
        let (worker, input, output) = start(folder, "workers-home", &args)?;
        workers.push(worker);
        std::thread::spawn(move || keep_calling(input, output));
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    Ok(ExitCode::from(u8::from(!runtime.block_on(approve(address, &hub))?)))
}
