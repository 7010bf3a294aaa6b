//! Runs the built program between two ends that a test plays, in folders of its own.
#![allow(dead_code, reason = "each test program uses its own part of this")]

pub mod acp;
mod end;
pub mod mcp;

use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::time::{Duration, Instant};

pub use end::End;
use rustix::process::{Pid, Signal};
use serde_json::Value;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_countersign");
/// Only a test that is failing waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `probe` gives something.
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// A home, a workspace and a state folder, all empty.
pub struct Scene {
    _folder: tempfile::TempDir,
    root: PathBuf,
}

impl Scene {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        for name in ["home", "workspace"] {
            std::fs::create_dir(root.join(name)).unwrap();
        }
        Self { _folder: folder, root }
    }

    /// `relative` starts with `home`, `workspace` or `state`, or is beside them.
    pub fn path(&self, relative: &str) -> String {
        self.root.join(relative).to_str().unwrap().to_owned()
    }

    /// Returns the file's path.
    pub fn write(&self, relative: &str, text: &str) -> String {
        let path = self.path(relative);
        std::fs::create_dir_all(Path::new(&path).parent().unwrap()).unwrap();
        std::fs::write(&path, text).unwrap();
        path
    }

    /// Writes the user's policy.
    pub fn with_policy(self, text: &str) -> Self {
        self.write("state/policy.toml", &format!("version = 1\n{text}"));
        self
    }

    /// The program, in the workspace, with nothing of the user's environment but `PATH`.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.other_command(PROGRAM);
        command.args(args);
        command
    }

    /// Like [`Self::command`], for another program.
    pub fn other_command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.path("workspace")).env_clear();
        command.env("PATH", std::env::var_os("PATH").unwrap());
        command.env("HOME", self.path("home")).env("COUNTERSIGN_HOME", self.path("state"));
        command
    }

    pub fn output(&self, args: &[&str]) -> Output {
        self.command(args).stdin(Stdio::null()).output().unwrap()
    }

    /// The standard output of a command that must succeed.
    #[track_caller]
    pub fn printed(&self, args: &[&str]) -> String {
        let output = self.output(args);
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// A command whose stdio a test can take over with [`Socket::accept`].
    pub fn puppet(&self) -> Socket {
        let path =
            (0..).map(|number| self.path(&format!("socket{number}"))).find(|path| !Path::new(path).exists());
        let path = path.unwrap();
        let listener = UnixListener::bind(&path).unwrap();
        listener.set_nonblocking(true).unwrap();
        Socket { listener, command: [PROGRAM, "relay", &path, "0"].map(str::to_owned).into() }
    }

    /// Starts `countersign ARGS -- CHILD`, with the test as both the client and the child.
    pub fn proxy(self, args: &[&str]) -> Run {
        let socket = self.puppet();
        let mut command = self.command(args);
        command.arg("--").args(&socket.command);
        self.run(command, &socket)
    }

    /// Starts `command`, which is to start the puppet of `socket`.
    pub fn run(self, mut command: Command, socket: &Socket) -> Run {
        let stderr = std::fs::File::create(self.path("stderr")).unwrap();
        let mut process =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(stderr).spawn().unwrap();
        let client = End::new("the client", process.stdout.take().unwrap(), process.stdin.take().unwrap());
        let far = eventually("the child to start", || {
            let said = || std::fs::read_to_string(self.path("stderr")).unwrap();
            assert!(process.try_wait().unwrap().is_none(), "the proxy did not start: {}", said());
            socket.try_accept()
        });
        Run { process: Process(process), client, far, scene: self }
    }

    /// Every journal, oldest first.
    pub fn journals(&self) -> Vec<PathBuf> {
        let entries = std::fs::read_dir(self.path("state/journal")).into_iter().flatten().flatten();
        let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "jsonl"));
        paths.sort();
        paths
    }

    /// The whole records of every journal.
    pub fn records(&self) -> Vec<Value> {
        let texts = self.journals().into_iter().map(|path| std::fs::read_to_string(path).unwrap());
        texts.flat_map(|text| text.lines().flat_map(serde_json::from_str).collect::<Vec<_>>()).collect()
    }

    pub fn events(&self, name: &str) -> Vec<Value> {
        self.records().into_iter().filter(|record| record["event"] == name).collect()
    }

    /// The events about one call, in order, without its frames.
    pub fn life_of(&self, id: &Value) -> Vec<String> {
        let records = self.records().into_iter().filter(|record| record["id"] == *id);
        let names = records.map(|record| record["event"].as_str().unwrap().to_owned());
        names.filter(|name| name.contains('.') && !name.starts_with("frame")).collect()
    }

    pub fn stderr(&self) -> String {
        std::fs::read_to_string(self.path("stderr")).unwrap()
    }

    /// Requires that every journal is sealed and unchanged, and replays as it was recorded.
    pub fn check_journals(&self) {
        for journal in self.journals() {
            let keeps_messages = !std::fs::read_to_string(&journal).unwrap().contains(r#""level":"digest""#);
            for command in
                [&["audit", "verify"][..], &["replay"]].iter().take(1 + usize::from(keeps_messages))
            {
                let output = self.output(&[command, &[journal.to_str().unwrap()][..]].concat());
                let said = [output.stdout, output.stderr].concat();
                assert!(output.status.success(), "{}", String::from_utf8_lossy(&said));
            }
        }
    }
}

pub struct Socket {
    listener: UnixListener,
    pub command: Vec<String>,
}

impl Socket {
    pub fn accept(&self) -> End {
        eventually("a puppet to start", || self.try_accept())
    }

    fn try_accept(&self) -> Option<End> {
        let (mut stream, _) = self.listener.accept().ok()?;
        stream.set_nonblocking(false).unwrap();
        std::io::Read::read_exact(&mut stream, &mut [0; 4]).unwrap();
        Some(End::on_socket("the far end", stream))
    }
}

/// Killed when dropped, so that a failing test leaves nothing behind.
pub struct Process(pub Child);

impl Process {
    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    pub fn wait(&mut self) -> ExitStatus {
        eventually("the program to exit", || self.0.try_wait().unwrap())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A running proxy. `far` is the server or agent.
pub struct Run {
    pub process: Process,
    pub client: End,
    pub far: End,
    pub scene: Scene,
}

impl Run {
    /// Shows that nothing more has reached either end, by passing a message each way behind whatever did.
    pub fn assert_quiet(&mut self) {
        let marker = serde_json::json!({ "jsonrpc": "2.0", "method": "_test/marker" });
        self.client.send(&marker);
        assert_eq!(self.far.receive(), marker);
        self.far.send(&marker);
        assert_eq!(self.client.receive(), marker);
        self.client.send(&marker);
        assert_eq!(self.far.receive(), marker);
    }

    /// Ends both sides, and checks the journal.
    pub fn finish(mut self) -> Scene {
        self.client.close();
        self.far.close();
        self.process.wait();
        self.scene.check_journals();
        self.scene
    }
}
