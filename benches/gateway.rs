//! How long a gateway takes to list 2,000 tools of 20 servers, beside asking each server directly.
//!
//! This program plays the servers too. Times are wall-clock, from the request to the last byte of the answer.

use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Map, Value, json};

const SERVERS: usize = 20;
const TOOLS_EACH: usize = 100;
const PAGE: usize = 50;
const RUNS: usize = 15;

/// About 600 bytes, as real tools have.
fn tool(server: &str, number: usize) -> Value {
    let field = |name: &str| {
        (name.to_owned(), json!({ "type": "string", "description": format!("The {name} of the record") }))
    };
    let properties: Map<_, _> =
        ["owner", "project", "title", "body", "label"].into_iter().map(field).collect();
    json!({
        "name": format!("{server}_tool_{number}"),
        "description": "Finds the records that match every given field, and returns them with the newest first. ".repeat(2),
        "inputSchema": { "type": "object", "properties": properties, "required": ["owner"] },
    })
}

fn serve(name: &str) -> io::Result<()> {
    let page = |first: usize| {
        let mut page =
            json!({ "tools": (first..first + PAGE).map(|number| tool(name, number)).collect::<Vec<_>>() });
        if first + PAGE < TOOLS_EACH {
            page["nextCursor"] = (first / PAGE + 1).to_string().into();
        }
        page.to_string()
    };
    let pages: Vec<_> = (0..TOOLS_EACH).step_by(PAGE).map(page).collect();
    for line in io::stdin().lines() {
        let request: Value = serde_json::from_str(&line?)?;
        let cursor = request["params"]["cursor"].as_str().and_then(|cursor| cursor.parse().ok());
        let result = match request["method"].as_str() {
            // It announces no changes, so the gateway has to ask it each time.
            Some("initialize") => r#"{"protocolVersion":"2025-11-25","capabilities":{"tools":{}}}"#,
            Some("tools/list") => &pages[cursor.unwrap_or(0)],
            _ => continue,
        };
        io::stdout().write_all(
            format!("{{\"jsonrpc\":\"2.0\",\"id\":{},\"result\":{result}}}\n", request["id"]).as_bytes(),
        )?;
    }
    Ok(())
}

struct Peer {
    process: Child,
    output: BufReader<ChildStdout>,
}

impl Peer {
    fn start(command: &mut Command) -> io::Result<Self> {
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let output =
            BufReader::with_capacity(1 << 16, process.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?);
        let mut peer = Self { process, output };
        peer.ask("initialize", &json!({ "protocolVersion": "2025-11-25", "capabilities": {} }))?;
        Ok(peer)
    }

    fn ask(&mut self, method: &str, params: &Value) -> io::Result<(Value, Duration)> {
        let request =
            format!("{}\n", json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }));
        let (mut line, start) = (String::new(), Instant::now());
        self.process.stdin.as_mut().ok_or(io::ErrorKind::BrokenPipe)?.write_all(request.as_bytes())?;
        self.output.read_line(&mut line)?;
        let time = start.elapsed();
        Ok((serde_json::from_str::<Value>(&line)?["result"].take(), time))
    }

    /// The time for all pages, which must hold `expected` tools.
    fn list(&mut self, expected: usize) -> io::Result<Duration> {
        let (mut params, mut count, mut total) = (json!({}), 0, Duration::ZERO);
        loop {
            let (page, time) = self.ask("tools/list", &params)?;
            count += page["tools"].as_array().map_or(0, Vec::len);
            total += time;
            match page.get("nextCursor") {
                Some(cursor) => params["cursor"] = cursor.clone(),
                None if count == expected => return Ok(total),
                None => return Err(io::Error::other(format!("{count} tools were listed, not {expected}"))),
            }
        }
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.process.stdin = None;
        let _ = self.process.wait();
    }
}

fn start_gateway(file: &Path, state: &Path) -> io::Result<Peer> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_countersign"));
    Peer::start(command.args(["mcp", "--servers"]).arg(file).env("COUNTERSIGN_HOME", state))
}

fn main() -> io::Result<()> {
    if let [_, flag, name] = std::env::args().collect::<Vec<_>>().as_slice()
        && flag == "--serve"
    {
        return serve(name);
    }
    let (own, folder) = (std::env::current_exe()?, tempfile::tempdir()?);
    let names: Vec<_> = (0..SERVERS).map(|number| format!("server{number}")).collect();
    let servers: Map<_, _> = names
        .iter()
        .map(|name| (name.clone(), json!({ "command": own, "args": ["--serve", name] })))
        .collect();
    let file = folder.path().join("servers.json");
    std::fs::write(&file, json!({ "mcpServers": servers }).to_string())?;
    let start_directly = |name: &String| Peer::start(Command::new(&own).args(["--serve", name]));
    let mut direct = names.iter().map(start_directly).collect::<io::Result<Vec<_>>>()?;

    let labels = [
        "each server directly, in turn",
        "first list ever (pins are written)",
        "first list of a run",
        "a later list",
    ];
    let mut times = labels.map(|_| Vec::new());
    for run in 0..RUNS {
        let state = folder.path().join(run.to_string());
        times[0].push(direct.iter_mut().map(|server| server.list(TOOLS_EACH)).sum::<io::Result<Duration>>()?);
        times[1].push(start_gateway(&file, &state)?.list(SERVERS * TOOLS_EACH)?);
        let mut gateway = start_gateway(&file, &state)?;
        times[2].push(gateway.list(SERVERS * TOOLS_EACH)?);
        times[3].push(gateway.list(SERVERS * TOOLS_EACH)?);
    }
    times.iter_mut().for_each(|times| times.sort());
    let mut out = io::stdout().lock();
    writeln!(out, "{SERVERS} servers, {} tools, {RUNS} runs", SERVERS * TOOLS_EACH)?;
    for (label, own) in labels.iter().zip(&times) {
        let (least, median) = (own[0], own[RUNS / 2]);
        let ratio = median.div_duration_f64(times[0][RUNS / 2]);
        writeln!(out, "{label:36} median {median:>9.1?}  least {least:>9.1?}  {ratio:>5.1} x direct")?;
    }
    Ok(())
}
