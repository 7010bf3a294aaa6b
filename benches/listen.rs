//! The memory and time that `--listen` needs for many clients at once. Linux only.
//!
//! `cargo bench --bench listen [-- CLIENTS [CALLS]]`. Each client has its own connections and session, keeps the standing
//! stream open, lists the tools and makes its calls. This program is the server too, over HTTP and over stdio.

use std::error::Error;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::{Json, Router, routing};
use futures::future::try_join_all;
use rustix::process::{Pid, Resource, Rlimit, Signal};
use serde_json::{Value, json};

type Outcome<T> = Result<T, Box<dyn Error>>;

const PROGRAM: &str = env!("CARGO_BIN_EXE_countersign");
const TOKEN: &str = "for-the-benchmark";
const TOOLS: usize = 50;
const ARGUMENT_SIZE: usize = 1024;
const MOST_MIB: f64 = 100.0;
const TICKS_PER_SECOND: f64 = 100.0;

fn main() -> Outcome<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    if arguments.first().is_some_and(|first| first == "server") {
        return serve_stdio();
    }
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    rustix::process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    #[expect(deprecated, reason = "no TLS is spoken here")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let mut numbers = arguments.iter().filter_map(|argument| argument.parse().ok());
    let (clients, each) = (numbers.next().unwrap_or(200), numbers.next().unwrap_or(100));
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(compare(clients, each))
}

async fn compare(clients: usize, each: usize) -> Outcome<()> {
    let (direct, own) = (serve_http().await?, std::env::current_exe()?.display().to_string());
    let calls = (clients * each) as f64;
    let mut out = io::stdout();
    writeln!(out, "{clients} clients, {TOOLS} tools, {each} calls each of {ARGUMENT_SIZE} bytes")?;
    let floor = drive(&direct, clients, each).await?;
    writeln!(out, "no proxy        {:6.0} calls/s", calls / floor)?;
    let mut highest = 0_f64;
    for (name, upstream) in
        [("HTTP upstream ", &["--url", &direct][..]), ("stdio upstream", &["--", &own, "server"])]
    {
        let home = tempfile::tempdir()?;
        let (proxy, url) = Proxy::start(home.path(), upstream)?;
        let seconds = drive(&url, clients, each).await?;
        let (peak, mapped, cpu) = proxy.cost()?;
        let (rate, micros) = (calls / seconds, cpu / calls * 1e6);
        let ratio = floor / seconds;
        writeln!(
            out,
            "{name}  {rate:6.0} calls/s ({ratio:.2}x)  {micros:4.0} µs of CPU a call  peak {peak:.1} MiB, \
             {mapped:.1} of them code"
        )?;
        highest = highest.max(peak);
    }
    if clients <= 200 && highest >= MOST_MIB {
        return Err(format!("the proxy took more than {MOST_MIB} MiB").into());
    }
    Ok(())
}

struct Proxy(Child);

impl Proxy {
    fn start(home: &Path, upstream: &[&str]) -> Outcome<(Self, String)> {
        std::fs::write(home.join("token"), TOKEN)?;
        let mut command = Command::new(PROGRAM);
        command.args(["mcp", "--name", "s", "--allow", "mcp__s", "--listen", "0", "--token-file", "token"]);
        command.args(upstream).current_dir(home).env("COUNTERSIGN_HOME", home.join("state"));
        let mut proxy = Self(command.stderr(Stdio::piped()).spawn()?);
        let mut said = String::new();
        BufReader::new(proxy.0.stderr.take().ok_or("no stderr")?).read_line(&mut said)?;
        let url = said.trim().split_once("listening on ").ok_or_else(|| said.clone())?.1;
        Ok((proxy, url.to_owned()))
    }

    /// Its peak resident MiB, those mapped from files, and its CPU seconds. Its servers do not count.
    fn cost(&self) -> Outcome<(f64, f64, f64)> {
        let read = |name| std::fs::read_to_string(format!("/proc/{}/{name}", self.0.id()));
        let (status, stat) = (read("status")?, read("stat")?);
        let mib = |key| -> Outcome<f64> {
            let kib = status.split_once(key).and_then(|(_, rest)| rest.split_whitespace().next());
            Ok(kib.ok_or(key)?.parse::<f64>()? / 1024.0)
        };
        let times = stat.rsplit_once(')').ok_or("no times")?.1.split_whitespace().skip(11).take(2);
        let ticks = times.map(str::parse::<f64>).sum::<Result<f64, _>>()?;
        Ok((mib("VmHWM:")?, mib("RssFile:")?, ticks / TICKS_PER_SECOND))
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        let _ = rustix::process::kill_process(Pid::from_child(&self.0), Signal::TERM);
        let _ = self.0.wait();
    }
}

struct Client<'a> {
    http: reqwest::Client,
    url: &'a str,
    session: Option<String>,
}

impl<'a> Client<'a> {
    /// Also returns the standing stream.
    async fn connect(url: &'a str) -> Outcome<(Self, reqwest::Response)> {
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
        let mut client = Self { http, url, session: None };
        let params = json!({ "protocolVersion": "2025-11-25", "capabilities": {} });
        let handshake = client.post(json!({ "id": "i", "method": "initialize", "params": params })).await?;
        client.session =
            Some(handshake.headers().get("mcp-session-id").ok_or("no session")?.to_str()?.to_owned());
        client.post(json!({ "method": "notifications/initialized" })).await?;
        let standing = client.send(client.http.get(url)).await?;
        client.post(json!({ "id": "l", "method": "tools/list" })).await?.bytes().await?;
        Ok((client, standing))
    }

    async fn send(&self, request: reqwest::RequestBuilder) -> Outcome<reqwest::Response> {
        let request = self.session.iter().fold(request, |request, id| request.header("mcp-session-id", id));
        Ok(request.bearer_auth(TOKEN).send().await?.error_for_status()?)
    }

    async fn post(&self, mut message: Value) -> Outcome<reqwest::Response> {
        message["jsonrpc"] = "2.0".into();
        self.send(self.http.post(self.url).json(&message)).await
    }

    async fn call_all(&self, number: usize, calls: usize) -> Outcome<()> {
        for id in 0..calls {
            let text = format!("{:ARGUMENT_SIZE$}", format!("call {id} of client {number}"));
            let params = json!({ "name": "tool-0", "arguments": { "text": text } });
            let response = self.post(json!({ "id": id, "method": "tools/call", "params": params })).await?;
            let body = response.text().await?;
            if !body.contains(&text) {
                return Err(format!("a call was not echoed: {body}").into());
            }
        }
        Ok(())
    }
}

/// Connects all the clients, and returns the seconds that their calls take.
async fn drive(url: &str, clients: usize, each: usize) -> Outcome<f64> {
    let clients = try_join_all((0..clients).map(|_| Client::connect(url))).await?;
    let start = Instant::now();
    try_join_all(clients.iter().enumerate().map(|(number, (client, _))| client.call_all(number, each)))
        .await?;
    Ok(start.elapsed().as_secs_f64())
}

fn answer(message: &Value) -> Option<Value> {
    let tool = |number| {
        let schema = json!({ "type": "object", "properties": { "text": { "type": "string" } } });
        json!({ "name": format!("tool-{number}"), "description": "Echoes. ".repeat(25), "inputSchema": schema })
    };
    let result = match message["method"].as_str()? {
        "initialize" => json!({ "protocolVersion": "2025-11-25", "capabilities": { "tools": {} } }),
        "tools/list" => json!({ "tools": (0..TOOLS).map(tool).collect::<Vec<_>>() }),
        _ => json!({ "content": [{ "type": "text", "text": message["params"]["arguments"]["text"] }] }),
    };
    Some(json!({ "jsonrpc": "2.0", "id": message.get("id")?, "result": result }))
}

fn serve_stdio() -> Outcome<()> {
    for line in io::stdin().lines() {
        if let Some(response) = answer(&serde_json::from_str(&line?)?) {
            io::stdout().write_all(format!("{response}\n").as_bytes())?;
        }
    }
    Ok(())
}

async fn serve_http() -> Outcome<String> {
    let post = async |Json(message): Json<Value>| match answer(&message) {
        Some(response) => ([("mcp-session-id", "any")], Json(response)).into_response(),
        None => StatusCode::ACCEPTED.into_response(),
    };
    let get = async || axum::response::Sse::new(futures::stream::pending::<io::Result<_>>());
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/mcp", listener.local_addr()?);
    tokio::spawn(
        axum::serve(listener, Router::new().route("/mcp", routing::post(post).get(get))).into_future(),
    );
    Ok(url)
}
