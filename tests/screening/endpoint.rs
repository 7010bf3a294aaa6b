//! A mock HTTP server for tests that do not otherwise need a runtime.

use serde_json::Value;
use wiremock::{Mock, MockServer, Request, Respond, matchers};

pub struct Endpoint {
    server: MockServer,
    runtime: tokio::runtime::Runtime,
}

impl Endpoint {
    pub fn new(respond: impl Respond + 'static) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let server = runtime.block_on(MockServer::builder().start());
        runtime.block_on(Mock::given(matchers::method("POST")).respond_with(respond).mount(&server));
        Self { server, runtime }
    }

    pub fn url(&self) -> String {
        self.server.uri()
    }

    pub fn requests(&self) -> Vec<Request> {
        self.runtime.block_on(self.server.received_requests()).unwrap()
    }

    pub fn bodies(&self) -> Vec<Value> {
        self.requests().iter().map(|request| request.body_json().unwrap()).collect()
    }
}
