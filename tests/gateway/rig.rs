//! A gateway whose client and servers a test plays. The servers are named `a`, `b` and so on.

use std::process::{Command, Stdio};

use serde_json::{Map, Value, json};

use crate::support::mcp::{stateless_meta, tool};
use crate::support::{End, Process, Scene, Socket};

pub const ALLOW_ALL: [&str; 2] = ["--mode", "bypassPermissions"];

pub struct Rig {
    pub process: Process,
    pub client: End,
    pub sockets: Vec<Socket>,
    pub scene: Scene,
}

pub fn entry(socket: &Socket) -> Value {
    json!({ "command": socket.command[0], "args": socket.command[1..] })
}

pub fn spawn(scene: &Scene, mut command: Command) -> (Process, End) {
    let stderr = std::fs::File::create(scene.path("stderr")).unwrap();
    let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(stderr).spawn().unwrap();
    let client = End::new("the client", process.stdout.take().unwrap(), process.stdin.take().unwrap());
    (Process(process), client)
}

pub fn initialize(client: &mut End) -> Value {
    let capabilities = json!({ "elicitation": {}, "roots": {}, "sampling": {} });
    let info = json!({ "name": "test", "version": "1" });
    client.request(
        "initialize",
        json!({ "protocolVersion": "2025-06-18", "capabilities": capabilities, "clientInfo": info }),
    )
}

/// Plays a server up to 2025-11-25 through its start, whatever it is asked first.
pub fn greet_with_session(server: &mut End, capabilities: &Value) -> Value {
    let mut request = server.receive();
    if request["method"] == "server/discover" {
        refuse(server, &request, -32601);
        request = server.expect("initialize");
    }
    let version = &request["params"]["protocolVersion"];
    server.respond(
        &request,
        json!({ "protocolVersion": version, "capabilities": capabilities, "instructions": "Be kind." }),
    );
    server.expect("notifications/initialized");
    request
}

/// Plays a server of 2026-07-28 through its start.
pub fn greet_stateless(server: &mut End, capabilities: &Value) {
    let mut request = server.receive();
    while request["method"] == "initialize" {
        refuse(server, &request, -32601);
        request = server.expect("server/discover");
    }
    server.respond(&request, json!({ "supportedVersions": ["2026-07-28"], "capabilities": capabilities }));
}

pub fn refuse(end: &mut End, request: &Value, code: i64) {
    end.send(&json!({ "jsonrpc": "2.0", "id": request["id"], "error": { "code": code, "message": "no" } }));
}

/// Answers the next request, which must have this method. Returns it.
#[track_caller]
pub fn answer(server: &mut End, method: &str, result: Value) -> Value {
    let request = server.expect(method);
    server.respond(&request, result);
    request
}

pub fn tools(names: &[&str]) -> Value {
    json!({ "tools": names.iter().map(|name| tool(name)).collect::<Vec<_>>() })
}

pub fn announced_tools() -> Value {
    json!({ "tools": { "listChanged": true } })
}

/// One member of each item in a list's response.
pub fn column(response: &Value, list: &str, key: &str) -> Vec<String> {
    let items = response["result"][list].as_array().unwrap_or_else(|| panic!("no list in {response}"));
    items.iter().map(|item| item[key].as_str().unwrap().to_owned()).collect()
}

pub fn stateless(mut params: Value) -> Value {
    let mut meta = stateless_meta();
    meta["io.modelcontextprotocol/clientCapabilities"]["roots"] = json!({});
    for (key, value) in meta.as_object().unwrap() {
        params["_meta"][key] = value.clone();
    }
    params
}

impl Rig {
    pub fn start(scene: Scene, count: usize, options: &[&str]) -> Self {
        let sockets: Vec<_> = (0..count).map(|_| scene.puppet()).collect();
        let servers: Map<_, _> = ('a'..).map(String::from).zip(sockets.iter().map(entry)).collect();
        let file = scene.write("servers.json", &json!({ "mcpServers": servers }).to_string());
        let (process, client) =
            spawn(&scene, scene.command(&[&["mcp", "--servers", &file], options].concat()));
        Self { process, client, sockets, scene }
    }

    pub fn servers<const N: usize>(&self) -> [End; N] {
        std::array::from_fn(|index| self.sockets[index].accept())
    }

    /// A client and servers that all use sessions, after the handshake.
    pub fn session<const N: usize>(scene: Scene, options: &[&str], capabilities: Value) -> (Self, [End; N]) {
        let mut rig = Self::start(scene, N, options);
        let id = initialize(&mut rig.client);
        let mut servers = rig.servers();
        for server in &mut servers {
            greet_with_session(server, &capabilities);
        }
        rig.confirm(&id);
        (rig, servers)
    }

    /// The same, after the client has listed these tools.
    pub fn with_tools<const N: usize>(
        scene: Scene,
        options: &[&str],
        lists: [&[&str]; N],
    ) -> (Self, [End; N]) {
        let (mut rig, mut servers) = Self::session(scene, options, announced_tools());
        let id = rig.client.request("tools/list", json!({}));
        // The last answers first, which must not matter.
        for (server, names) in servers.iter_mut().zip(lists).rev() {
            answer(server, "tools/list", tools(names));
        }
        rig.client.response(&id);
        (rig, servers)
    }

    /// Ends the client's handshake. Returns what it was told.
    pub fn confirm(&mut self, id: &Value) -> Value {
        let result = self.client.response(id)["result"].take();
        self.client.notify("notifications/initialized", json!({}));
        result
    }

    pub fn tool_names(&mut self) -> Vec<String> {
        let id = self.client.request("tools/list", json!({}));
        column(&self.client.response(&id), "tools", "name")
    }

    /// Ends the run. Each server must have been sent nothing more, and the journal must verify and replay.
    pub fn finish(mut self, servers: impl IntoIterator<Item = End>) -> Scene {
        self.client.close();
        for mut server in servers {
            assert_eq!(server.rest(), Vec::<Value>::new());
        }
        assert_eq!(self.client.rest(), Vec::<Value>::new());
        assert!(self.process.wait().success(), "{}", self.scene.stderr());
        self.scene.check_journals();
        let replay = self.scene.output(&["replay", "last"]);
        assert!(replay.status.success(), "{replay:?}");
        self.scene
    }
}
