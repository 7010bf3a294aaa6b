//! Where an MCP server is. These hold secrets, so they never enter the journal.

use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;

use http::{HeaderMap, HeaderName, HeaderValue};
use url::Url;

use countersign_policy::policy::{ServerAddress, Settings};
use countersign_policy::text::{printable, shortened};

#[derive(Debug, Clone, PartialEq)]
pub struct ServerSpec {
    pub name: String,
    pub reach: Reach,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Reach {
    /// A program and its arguments, spoken to over stdio.
    Command {
        command: Vec<OsString>,
        env: Vec<(String, String)>,
        cwd: Option<PathBuf>,
    },
    Http(Remote),
}

/// An `http` or `https` URL, and the headers to send it.
#[derive(Clone, PartialEq)]
pub struct Remote {
    url: Url,
    headers: HeaderMap,
}

/// None of these repeats the URL or a header's value.
#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum BadRemote {
    #[error("the server's URL must start with https:// or http://")]
    Scheme,
    #[error("the server's URL is not valid: {0}")]
    Url(url::ParseError),
    #[error("a header's name may hold only letters, digits and `-`")]
    HeaderName,
    #[error("the value of the header `{0}` has a line break or a control character")]
    HeaderValue(String),
}

impl Reach {
    /// The entries of `[servers]` that describe the server.
    pub fn bound_in(&self, settings: &Settings) -> Vec<String> {
        match self {
            Self::Command { command, .. } => {
                settings.servers_at(ServerAddress::Command(&command.join(" ".as_ref()).to_string_lossy()))
            }
            Self::Http(remote) => settings.servers_at(ServerAddress::Url(&remote.url)),
        }
    }
}

impl ServerSpec {
    /// The command line or the origin, for the journal.
    pub fn shown(&self) -> Vec<OsString> {
        match &self.reach {
            Reach::Command { command, .. } => command.clone(),
            Reach::Http(remote) => vec![remote.origin().into()],
        }
    }
}

impl Remote {
    pub fn new(url: &str, headers: impl IntoIterator<Item = (String, String)>) -> Result<Self, BadRemote> {
        let url = match Url::parse(url) {
            Ok(url) if matches!(url.scheme(), "http" | "https") => url,
            Ok(_) | Err(url::ParseError::RelativeUrlWithoutBase) => return Err(BadRemote::Scheme),
            Err(cause) => return Err(BadRemote::Url(cause)),
        };
        let mut map = HeaderMap::new();
        for (name, value) in headers {
            let name = HeaderName::try_from(name.trim()).map_err(|_| BadRemote::HeaderName)?;
            let mut value = HeaderValue::try_from(value.trim()).map_err(|_| {
                BadRemote::HeaderValue(printable(&shortened(name.as_str(), 100)).into_owned())
            })?;
            value.set_sensitive(true);
            map.try_append(name, value).map_err(|_| BadRemote::HeaderName)?;
        }
        Ok(Self { url, headers: map })
    }

    pub fn url(&self) -> &Url {
        &self.url
    }

    pub fn headers(&self) -> &HeaderMap {
        &self.headers
    }

    /// The scheme, host and port. Some services keep a key in the rest.
    fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }
}

impl fmt::Debug for Remote {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.origin())
    }
}
