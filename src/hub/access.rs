//! Who may use the API, and under which name the journal knows them.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, SEC_WEBSOCKET_PROTOCOL, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use crate::config::Home;
use crate::net::{Holder, Token, Tokens};

/// A browser cannot give a WebSocket a header. It offers this protocol, and a second one that ends in the token.
const PROTOCOL: &str = "countersign";
const TOKEN_PROTOCOL: &str = "countersign.token.";

/// Whoever sent a request that was admitted. It is among the request's extensions.
#[derive(Debug, Clone)]
pub(super) struct Caller {
    pub(super) name: String,
}

/// The file with the token that is used when none is given. It is made once, so that a page stays signed in.
pub(crate) fn own_token_file(home: &Home) -> io::Result<PathBuf> {
    let path = home.state_dir().join("serve-token");
    if !path.exists() {
        Home::create_private(home.state_dir())?;
        let mut file = tempfile::NamedTempFile::new_in(home.state_dir())?;
        writeln!(file, "{}", Token::generate()?.expose())?;
        match file.persist_noclobber(&path) {
            Err(failed) if failed.error.kind() != io::ErrorKind::AlreadyExists => return Err(failed.error),
            _ => {}
        }
    }
    Ok(path)
}

pub(super) async fn admit(State(tokens): State<Arc<Tokens>>, mut request: Request, next: Next) -> Response {
    let from_browser = browser_credential(request.headers());
    let route = if from_browser.is_some() { "web" } else { "api" };
    let name = match tokens.holder(from_browser.as_ref().unwrap_or(request.headers())) {
        Some(Holder::Named(name)) => format!("{route}:{name}"),
        Some(Holder::Shared { .. }) => route.to_owned(),
        None => {
            let why = "the token is missing or wrong: send `Authorization: Bearer TOKEN`\n";
            return (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Bearer")], why).into_response();
        }
    };
    request.extensions_mut().insert(Caller { name });
    let mut response = next.run(request).await;
    if from_browser.is_some() {
        response.headers_mut().insert(SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(PROTOCOL));
    }
    response
}

/// The header that a browser would have sent. The token is in hexadecimal, as a protocol's name allows few signs.
fn browser_credential(headers: &HeaderMap) -> Option<HeaderMap> {
    let mut offered = headers.get(SEC_WEBSOCKET_PROTOCOL)?.to_str().ok()?.split(',');
    let token =
        hex::decode(offered.find_map(|protocol| protocol.trim().strip_prefix(TOKEN_PROTOCOL))?).ok()?;
    let credential = HeaderValue::from_bytes(&[b"Bearer ", token.as_slice()].concat()).ok()?;
    Some(HeaderMap::from_iter([(AUTHORIZATION, credential)]))
}
