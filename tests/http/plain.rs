//! HTTP written out by hand, so that a test decides when each byte is sent and when a connection closes.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::Value;

use crate::support::{PATIENCE, eventually};

/// One connection. A request that was received, or the response to one that was sent.
pub struct Exchange {
    stream: BufReader<TcpStream>,
    head: Vec<String>,
}

impl Exchange {
    fn new(stream: TcpStream) -> Self {
        stream.set_nonblocking(false).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self { stream: BufReader::new(stream), head: Vec::new() }
    }

    /// In HTTP/1.0 a response is never chunked. Of two headers with one name, the later is sent.
    pub fn request(address: &str, line: &str, headers: &[(&str, &str)], body: &str) -> Self {
        let size = body.len().to_string();
        let usual = [("Host", address), ("Content-Type", "application/json"), ("Content-Length", &size)];
        let headers: std::collections::BTreeMap<_, _> = usual.iter().chain(headers).copied().collect();
        let headers: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let mut exchange = Self::new(TcpStream::connect(address).unwrap());
        exchange.write(&format!("{line} HTTP/1.0\r\n{headers}\r\n{body}"));
        exchange
    }

    pub fn accept(listener: &TcpListener) -> Self {
        listener.set_nonblocking(true).unwrap();
        Self::new(eventually("a request", || listener.accept().ok()).0)
    }

    pub fn write(&mut self, text: &str) {
        self.stream.get_mut().write_all(text.as_bytes()).unwrap();
    }

    /// Starts a response, which lasts until this is dropped.
    pub fn respond(&mut self, status: u16, headers: &str) {
        self.write(&format!("HTTP/1.1 {status} X\r\nConnection: close\r\n{headers}\r\n"));
    }

    pub fn send_event(&mut self, message: &Value) {
        self.write(&format!("data: {message}\n\n"));
    }

    fn lines(&mut self) -> impl Iterator<Item = String> {
        self.stream.by_ref().lines().map(Result::unwrap)
    }

    pub fn first_line(&mut self) -> &str {
        if self.head.is_empty() {
            self.head = self.lines().take_while(|line| !line.is_empty()).collect();
        }
        &self.head[0]
    }

    pub fn status(&mut self) -> u16 {
        self.first_line().split(' ').nth(1).unwrap().parse().unwrap()
    }

    pub fn header(&mut self, wanted: &str) -> Option<String> {
        self.first_line();
        let mut headers = self.head.iter().filter_map(|line| line.split_once(": "));
        headers.find(|(name, _)| name.eq_ignore_ascii_case(wanted)).map(|(_, value)| value.to_owned())
    }

    /// The body, or the next event of a stream. `None` at the stream's end.
    pub fn next_text(&mut self) -> Option<String> {
        let is_stream = self.header("Content-Type").is_some_and(|kind| kind == "text/event-stream");
        let Some(size) = self.header("Content-Length").filter(|_| !is_stream) else {
            return self.lines().find_map(|line| line.strip_prefix("data: ").map(str::to_owned));
        };
        let mut body = vec![0; size.parse().unwrap()];
        self.stream.read_exact(&mut body).unwrap();
        Some(String::from_utf8(body).unwrap())
    }

    #[track_caller]
    pub fn message(&mut self) -> Value {
        serde_json::from_str(&self.next_text().expect("a message")).unwrap()
    }

    /// Returns once the other side has closed the connection.
    pub fn await_close(&mut self) {
        self.stream.read_to_end(&mut Vec::new()).unwrap();
    }
}
