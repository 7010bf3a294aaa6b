//! A running `countersign serve`, and its clients.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Stdio;

use jsonrpsee::core::client::{Subscription, SubscriptionClientT};
use jsonrpsee::rpc_params;
use jsonrpsee::ws_client::{HeaderMap, WsClient, WsClientBuilder};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::support::{PATIENCE, Process, Scene, eventually};

pub struct Hub {
    pub process: Process,
    pub address: String,
    pub token: String,
    /// All that it printed at its start.
    pub banner: String,
}

impl Hub {
    pub fn start(scene: &Scene, options: &[&str]) -> Self {
        let mut command = scene.command(&[&["serve", "--listen", "0"], options].concat());
        let mut process = Process(command.stdout(Stdio::piped()).spawn().unwrap());
        let lines: Vec<_> =
            BufReader::new(process.0.stdout.take().unwrap()).lines().take(3).map(Result::unwrap).collect();
        let address = lines[0].split('/').nth(2).unwrap().to_owned();
        let tokens = std::fs::read_to_string(lines[2].strip_prefix("Token: ").unwrap()).unwrap();
        let token = tokens.split_whitespace().last().unwrap().to_owned();
        Self { process, address, token, banner: lines.join("\n") }
    }

    /// The status and the whole response. `headers` follow the `Host`, unless they start with their own.
    pub fn http(&self, start: &str, headers: &str, body: &str) -> (u16, String) {
        let host =
            if headers.starts_with("Host") { String::new() } else { format!("Host: {}\r\n", self.address) };
        let fixed =
            format!("Content-Type: application/json\r\nContent-Length: {}\r\nConnection: close", body.len());
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream
            .write_all(format!("{start} HTTP/1.0\r\n{host}{headers}{fixed}\r\n\r\n{body}").as_bytes())
            .unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        (response[9..12].parse().unwrap(), response)
    }

    pub fn bearer(&self) -> String {
        format!("Authorization: Bearer {}\r\n", self.token)
    }

    /// The result, or the error.
    pub fn try_call(&self, method: &str, params: Value) -> Result<Value, Value> {
        let (status, response) = self.http("POST /rpc", &self.bearer(), &request(method, params));
        assert_eq!(status, 200, "{response}");
        let response: Value = serde_json::from_str(response.split_once("\r\n\r\n").unwrap().1).unwrap();
        response.get("result").cloned().ok_or(response["error"].clone())
    }

    #[track_caller]
    pub fn call(&self, method: &str, params: Value) -> Value {
        self.try_call(method, params).unwrap()
    }

    /// The one question that waits, once it does.
    pub fn entry(&self) -> Value {
        eventually("a question", || self.call("approvals.list", json!({})).get(0).cloned())
    }

    pub fn subscribe(&self) -> Subscriber {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let mut headers = HeaderMap::new();
        headers.insert("authorization", format!("Bearer {}", self.token).parse().unwrap());
        let connecting =
            WsClientBuilder::new().set_headers(headers).build(format!("ws://{}/rpc", self.address));
        let client = runtime.block_on(connecting).unwrap();
        let subscribing = client.subscribe("approvals.subscribe", rpc_params![], "approvals.unsubscribe");
        Subscriber { changes: runtime.block_on(subscribing).unwrap(), _client: client, runtime }
    }
}

pub fn request(method: &str, params: Value) -> String {
    json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }).to_string()
}

/// The parameters that answer `entry`.
pub fn answer(entry: &Value, choice: &str) -> Value {
    json!({ "id": entry["id"], "digest": entry["digest"], "choice": choice })
}

pub struct Subscriber {
    changes: Subscription<Value>,
    _client: WsClient,
    runtime: Runtime,
}

impl Subscriber {
    /// The updates of the next notification.
    pub fn next(&mut self) -> Value {
        let next = async { tokio::time::timeout(PATIENCE, self.changes.next()).await };
        self.runtime.block_on(next).unwrap().unwrap().unwrap()["updates"].take()
    }
}
