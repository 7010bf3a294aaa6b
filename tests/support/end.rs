//! One end of a JSON-RPC stream, played by a test.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};

use serde_json::{Value, json};

use super::PATIENCE;

pub struct End {
    name: &'static str,
    lines: Receiver<Vec<u8>>,
    writer: Option<Box<dyn Write + Send>>,
    socket: Option<UnixStream>,
    next_id: u64,
}

impl End {
    pub fn new(
        name: &'static str,
        reader: impl Read + Send + 'static,
        writer: impl Write + Send + 'static,
    ) -> Self {
        let (sender, lines) = channel();
        std::thread::spawn(move || {
            BufReader::new(reader).split(b'\n').map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        Self { name, lines, writer: Some(Box::new(writer)), socket: None, next_id: 1000 }
    }

    pub fn on_socket(name: &'static str, socket: UnixStream) -> Self {
        let mut end = Self::new(name, socket.try_clone().unwrap(), socket.try_clone().unwrap());
        end.socket = Some(socket);
        end
    }

    /// Writes `line` and a line feed in one piece.
    pub fn send_raw(&mut self, line: impl AsRef<[u8]>) {
        self.writer.as_mut().unwrap().write_all(&[line.as_ref(), b"\n"].concat()).unwrap();
    }

    pub fn send(&mut self, message: &Value) {
        self.send_raw(message.to_string());
    }

    /// Returns the request's id.
    pub fn request(&mut self, method: &str, params: Value) -> Value {
        self.next_id += 1;
        let id = json!(self.next_id);
        self.send(&json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params }));
        id
    }

    pub fn notify(&mut self, method: &str, params: Value) {
        self.send(&json!({ "jsonrpc": "2.0", "method": method, "params": params }));
    }

    pub fn respond(&mut self, request: &Value, result: Value) {
        self.send(&json!({ "jsonrpc": "2.0", "id": request["id"], "result": result }));
    }

    /// The next line, or `None` at the end of the stream.
    #[track_caller]
    pub fn next_line(&mut self) -> Option<Vec<u8>> {
        match self.lines.recv_timeout(PATIENCE) {
            Err(RecvTimeoutError::Timeout) => panic!("{} got nothing", self.name),
            received => received.ok(),
        }
    }

    #[track_caller]
    pub fn receive_raw(&mut self) -> String {
        let Some(line) = self.next_line() else { panic!("the stream of {} ended", self.name) };
        String::from_utf8(line).unwrap()
    }

    #[track_caller]
    pub fn receive(&mut self) -> Value {
        serde_json::from_str(&self.receive_raw()).unwrap()
    }

    /// The next message, which must have this method.
    #[track_caller]
    pub fn expect(&mut self, method: &str) -> Value {
        let message = self.receive();
        assert_eq!(message["method"], method, "{} got {message}", self.name);
        message
    }

    /// The next message, which must be the response to `id`.
    #[track_caller]
    pub fn response(&mut self, id: &Value) -> Value {
        let message = self.receive();
        assert!(message["id"] == *id && message.get("method").is_none(), "{} got {message}", self.name);
        message
    }

    /// Everything up to the end of the stream.
    pub fn rest(&mut self) -> Vec<Value> {
        std::iter::from_fn(|| self.next_line()).map(|line| serde_json::from_slice(&line).unwrap()).collect()
    }

    /// Ends this side's output. A puppet exits.
    pub fn close(&mut self) {
        self.writer = None;
        if let Some(socket) = self.socket.take() {
            let _ = socket.shutdown(Shutdown::Write);
        }
    }
}

impl Drop for End {
    fn drop(&mut self) {
        self.close();
    }
}
