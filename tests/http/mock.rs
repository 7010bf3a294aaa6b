//! A remote server played by wiremock, and a proxy in front of it.

use std::process::{Command, Stdio};
use std::sync::LazyLock;

use serde_json::{Value, json};
use tokio::runtime::Runtime;
use wiremock::matchers::{body_partial_json, method};
use wiremock::{Mock, MockBuilder, MockServer, Request, ResponseTemplate};

use crate::support::{End, Process, Scene, mcp};

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

pub struct Server(MockServer);

impl Server {
    /// Answers handshakes, listings and calls. What a test adds comes first.
    pub fn start() -> Self {
        let server = Self(RUNTIME.block_on(MockServer::builder().start()));
        let usual = |request: &Request| {
            let message: Value = request.body_json().unwrap_or_default();
            let capabilities = json!({ "tools": { "listChanged": true } });
            match message["method"].as_str().filter(|_| message.get("id").is_some()) {
                Some("initialize") => {
                    result(request, json!({ "protocolVersion": "2025-06-18", "capabilities": capabilities }))
                        .insert_header("Mcp-Session-Id", "one")
                }
                Some("tools/list") => result(request, mcp::tools()),
                Some(_) => result(request, json!({ "content": [] })),
                None => ResponseTemplate::new(202),
            }
        };
        server.add(Mock::given(method("POST")).respond_with(usual).with_priority(u8::MAX));
        server
    }

    pub fn add(&self, mock: Mock) {
        RUNTIME.block_on(mock.mount(&self.0));
    }

    pub fn origin(&self) -> String {
        self.0.uri()
    }

    pub fn url(&self) -> String {
        format!("{}/mcp", self.origin())
    }

    pub fn requests(&self) -> Vec<Request> {
        RUNTIME.block_on(self.0.received_requests()).unwrap()
    }

    /// The requests that carried a message with this method.
    pub fn received(&self, name: &str) -> Vec<Request> {
        let carries =
            |request: &Request| request.body_json::<Value>().is_ok_and(|message| message["method"] == name);
        self.requests().into_iter().filter(carries).collect()
    }
}

pub fn on(name: &str) -> MockBuilder {
    Mock::given(body_partial_json(json!({ "method": name })))
}

pub fn result(request: &Request, result: Value) -> ResponseTemplate {
    let id = request.body_json::<Value>().unwrap()["id"].take();
    ResponseTemplate::new(200).set_body_json(json!({ "jsonrpc": "2.0", "id": id, "result": result }))
}

pub fn events(text: &str) -> ResponseTemplate {
    ResponseTemplate::new(200).set_body_raw(text, "text/event-stream")
}

pub fn header<'a>(request: &'a Request, name: &str) -> Option<&'a str> {
    request.headers.get(name).map(|value| value.to_str().unwrap())
}

/// A program that the test speaks MCP to over stdio.
pub struct Client {
    process: Process,
    pub end: End,
}

impl Client {
    pub fn of(scene: &Scene, url: &str, options: &[&str]) -> Self {
        Self::run(
            scene.command(&["mcp", "--name", "srv", "--allow", "mcp__srv__read", "--url", url]).args(options),
        )
    }

    pub fn run(command: &mut Command) -> Self {
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let end = End::new("the client", process.stdout.take().unwrap(), process.stdin.take().unwrap());
        Self { process: Process(process), end }
    }

    #[track_caller]
    pub fn ask(&mut self, method: &str, params: Value) -> Value {
        let id = self.end.request(method, params);
        self.end.response(&id)
    }

    #[track_caller]
    pub fn initialized(mut self) -> Self {
        let response = self.ask("initialize", json!({ "protocolVersion": "2025-11-25", "capabilities": {} }));
        assert!(response["result"].is_object(), "{response}");
        self.end.notify("notifications/initialized", json!({}));
        self
    }

    #[track_caller]
    pub fn call(&mut self, tool: &str) -> Value {
        self.ask("tools/call", json!({ "name": tool }))
    }

    /// Returns the text of the journals.
    pub fn finish(mut self, scene: &Scene) -> String {
        self.end.close();
        assert_eq!(self.process.wait().code(), Some(0));
        scene.check_journals();
        json!(scene.records()).to_string()
    }
}
