//! A hub with its own state folder and database, and its clients.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Stdio;
use std::sync::LazyLock;

use jsonrpsee::core::client::ClientT;
use jsonrpsee::core::params::ObjectParams;
use jsonrpsee::ws_client::{HeaderMap, WsClient, WsClientBuilder};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::support::{PATIENCE, Process, Run, Scene, eventually, mcp};

pub const APPROVER: &str = "approver-secret";
pub const WORKER: &str = "first-worker-secret";
pub const OTHER_WORKER: &str = "second-worker-secret";

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

pub struct Hub {
    process: Option<Process>,
    pub scene: Scene,
    pub address: String,
    pub options: Vec<String>,
    /// The address of its database, if that is on PostgreSQL.
    pub postgres: Option<String>,
}

pub fn on_postgres(url: &str, statements: &str) {
    RUNTIME.block_on(async {
        let (client, connection) = tokio_postgres::connect(url, tokio_postgres::NoTls).await.unwrap();
        tokio::spawn(connection);
        client.batch_execute(statements).await.unwrap();
    });
}

impl Hub {
    /// One that has not started.
    pub fn prepare(options: &[&str]) -> Self {
        let scene = Scene::new();
        let approvers = scene.write("approvers", &format!("desk {APPROVER}"));
        let workers = scene.write("workers", &format!("ci-1 {WORKER}\nci-2 {OTHER_WORKER}\n"));
        let postgres = std::env::var("COUNTERSIGN_TEST_POSTGRES").ok().map(|server| {
            let name = format!("test_{}", uuid::Uuid::new_v4().simple());
            on_postgres(&format!("{server}/postgres"), &format!("CREATE DATABASE {name}"));
            format!("{server}/{name}")
        });
        let mut all =
            vec!["serve", "--log", "info", "--token-file", &approvers, "--worker-token-file", &workers];
        all.extend(postgres.iter().flat_map(|url| ["--database", url]).chain(options.iter().copied()));
        let options = all.into_iter().map(str::to_owned).collect();
        Self { process: None, scene, address: "127.0.0.1:0".to_owned(), options, postgres }
    }

    pub fn start(options: &[&str]) -> Self {
        let mut hub = Self::prepare(options);
        hub.resume();
        hub
    }

    pub fn arguments(&self) -> Vec<&str> {
        self.options.iter().map(String::as_str).chain(["--listen", &self.address]).collect()
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Starts it at the address that it had.
    pub fn resume(&mut self) {
        let log = std::fs::File::create(self.scene.path("stderr")).unwrap();
        let mut command = self.scene.command(&self.arguments());
        let process =
            self.process.insert(Process(command.stdout(Stdio::piped()).stderr(log).spawn().unwrap()));
        let line = BufReader::new(process.0.stdout.take().unwrap()).lines().next();
        let line = line.unwrap_or_else(|| panic!("{}", self.scene.stderr())).unwrap();
        self.address = line.split('/').nth(2).unwrap().to_owned();
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// An MCP proxy that reports to this hub. Its client cannot show questions.
    pub fn worker(&self, scene: Scene, options: &[&str]) -> Run {
        scene.write("state/hub-token", WORKER);
        mcp::session_with(scene, &[&["--hub", &self.url()], options].concat(), json!({}))
    }

    /// The status and the whole response.
    pub fn http(&self, start: &str, header: &str, body: &str) -> (u16, String) {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let fixed = format!(
            "Host: {}\r\nContent-Type: application/json\r\nContent-Length: {}",
            self.address,
            body.len()
        );
        stream
            .write_all(format!("{start} HTTP/1.0\r\n{fixed}\r\n{header}\r\n\r\n{body}").as_bytes())
            .unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        (response[9..12].parse().unwrap(), response)
    }

    pub fn get(&self, path: &str) -> (u16, String) {
        self.http(&format!("GET {path}"), "Accept: */*", "")
    }

    /// The result, or else the error or the refusal as text.
    pub fn post(&self, path: &str, token: &str, method: &str, params: Value) -> Result<Value, String> {
        let request = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }).to_string();
        match self.http(&format!("POST {path}"), &format!("Authorization: Bearer {token}"), &request) {
            (200, response) => {
                let response: Value =
                    serde_json::from_str(response.split_once("\r\n\r\n").unwrap().1).unwrap();
                response.get("result").cloned().ok_or(response["error"].to_string())
            }
            (_, refusal) => Err(refusal),
        }
    }

    #[track_caller]
    pub fn call(&self, method: &str, params: Value) -> Value {
        self.post("/rpc", APPROVER, method, params).unwrap()
    }

    /// The questions, once there are `count`.
    pub fn waiting(&self, count: usize) -> Vec<Value> {
        let listed = || self.call("approvals.list", json!({})).as_array().cloned();
        eventually("the questions", || listed().filter(|entries| entries.len() == count))
    }

    pub fn entry(&self) -> Value {
        self.waiting(1).remove(0)
    }

    pub fn answer(&self, token: &str, entry: &Value, choice: &str) -> Result<Value, String> {
        self.post(
            "/rpc",
            token,
            "approvals.answer",
            json!({ "id": entry["id"], "digest": entry["digest"], "choice": choice }),
        )
    }

    /// Waits until it has the very bytes of all the journals of `worker`.
    pub fn await_journals(&self, worker: &Scene) {
        for path in worker.journals() {
            let copy = self.scene.path(&format!("state/journal/{}", path.file_name().unwrap().display()));
            eventually("a shipped journal", || {
                (std::fs::read(&copy).ok()? == std::fs::read(&path).unwrap()).then_some(())
            });
        }
    }

    pub fn socket(&self, token: &str) -> Socket {
        let mut headers = HeaderMap::new();
        headers.insert("authorization", format!("Bearer {token}").parse().unwrap());
        let connecting =
            WsClientBuilder::new().set_headers(headers).build(format!("ws://{}/rpc", self.address));
        Socket(RUNTIME.block_on(connecting).unwrap())
    }
}

pub struct Socket(WsClient);

impl Socket {
    pub fn list(&self) -> Result<Value, String> {
        RUNTIME
            .block_on(self.0.request("approvals.list", ObjectParams::new()))
            .map_err(|error| error.to_string())
    }
}
