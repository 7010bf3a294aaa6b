//! A proxy that listens, with the test as its clients and as the server of each session.

use std::process::Stdio;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::plain::Exchange;
use crate::support::{End, Process, Scene, Socket, eventually, mcp};

const TOKENS: &str = "everyones-token\nann anns-token\nbob bobs-token\n";
pub const SHARED: &str = "Bearer everyones-token";
pub const ANN: &str = "Bearer anns-token";
pub const BOB: &str = "Bearer bobs-token";

pub struct Listening {
    process: Process,
    pub address: String,
    pub servers: Socket,
    pub scene: Scene,
}

impl Listening {
    pub fn start(scene: Scene, options: &[&str]) -> Self {
        let tokens = scene.write("tokens", TOKENS);
        Self::admitting(scene, &[&["--token-file", &tokens], options].concat())
    }

    pub fn admitting(scene: Scene, options: &[&str]) -> Self {
        let servers = scene.puppet();
        let mut command = scene.command(&["mcp", "--listen", "0"]);
        command.args(options).stdin(Stdio::null());
        if !options.contains(&"--servers") {
            command.args(["--name", "srv", "--"]).args(&servers.command);
        }
        let process =
            Process(command.stderr(std::fs::File::create(scene.path("stderr")).unwrap()).spawn().unwrap());
        let address = eventually("the proxy to listen", || {
            Some(scene.stderr().split_once("listening on http://")?.1.split_once("/mcp\n")?.0.to_owned())
        });
        Self { process, address, servers, scene }
    }

    pub fn post(&self, headers: &[(&str, &str)], body: &str) -> Exchange {
        Exchange::request(&self.address, "POST /mcp", headers, body)
    }

    pub fn initialize(&self, authorization: &str) -> Exchange {
        let params = json!({ "protocolVersion": "2025-11-25", "capabilities": { "elicitation": {} } });
        self.post(&[("Authorization", authorization)], &request(0, "initialize", params).to_string())
    }

    /// A session after its handshake and a listing, and its server.
    pub fn session(&self, authorization: &'static str) -> (Session, End) {
        let (session, server, listed) = self.session_with_listing(authorization);
        assert_eq!(listed, mcp::tools());
        (session, server)
    }

    pub fn session_with_listing(&self, authorization: &'static str) -> (Session, End, Value) {
        let mut reply = self.initialize(authorization);
        let mut server = self.servers.accept();
        let handshake = server.expect("initialize");
        let capabilities = json!({ "tools": { "listChanged": true } });
        server.respond(&handshake, json!({ "protocolVersion": "2025-11-25", "capabilities": capabilities }));
        let id = reply.header("Mcp-Session-Id").unwrap();
        let session = Session { address: self.address.clone(), authorization, id };
        let mut reply = session.post(&request(0, "tools/list", json!({})));
        let listing = server.expect("tools/list");
        server.respond(&listing, mcp::tools());
        (session, server, reply.message()["result"].take())
    }

    pub fn finish(mut self) -> Scene {
        self.process.signal(Signal::TERM);
        assert_eq!(self.process.wait().code(), Some(0));
        self.scene.check_journals();
        assert!(!json!(self.scene.records()).to_string().contains("s-token"));
        self.scene
    }
}

pub struct Session {
    pub address: String,
    pub authorization: &'static str,
    pub id: String,
}

impl Session {
    pub fn send(&self, method: &str, headers: &[(&str, &str)], body: &str) -> Exchange {
        let own = [("Authorization", self.authorization), ("Mcp-Session-Id", &self.id)];
        Exchange::request(&self.address, &format!("{method} /mcp"), &[&own, headers].concat(), body)
    }

    pub fn post(&self, message: &Value) -> Exchange {
        self.send("POST", &[], &message.to_string())
    }

    pub fn call(&self, id: u32, tool: &str) -> Exchange {
        self.post(&request(id, "tools/call", json!({ "name": tool })))
    }

    /// Answers the form that comes next on `reply`.
    pub fn choose(&self, reply: &mut Exchange, decision: &str) {
        let answer =
            json!({ "jsonrpc": "2.0", "id": reply.message()["id"], "result": mcp::choose(decision) });
        assert_eq!(self.post(&answer).status(), 202);
    }
}

pub fn request(id: u32, method: &str, params: Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params })
}

/// The server gets a call and answers it, and that is the next message of `reply`. Returns its id there.
#[track_caller]
pub fn complete(server: &mut End, reply: &mut Exchange) -> Value {
    let call = server.expect("tools/call");
    server.respond(&call, json!({ "content": [] }));
    let mut response = reply.message();
    assert_eq!(response["result"], json!({ "content": [] }));
    response["id"].take()
}
