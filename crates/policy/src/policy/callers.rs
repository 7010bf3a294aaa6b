//! The settings that tell callers and servers apart, and a rule's `over`.

use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use super::pattern::Wildcard;
use super::{Settings, parse_duration};
use crate::action::Call;

const MOST_CALLS: usize = 10_000;

/// So many calls in so much time, written like `20/1h`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String")]
pub struct Rate {
    pub calls: usize,
    pub window: Duration,
}

impl TryFrom<String> for Rate {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let read = |(calls, time): (&str, &str)| {
            let window =
                parse_duration(time.trim()).or_else(|_| parse_duration(&format!("1{}", time.trim())));
            Some(Self {
                calls: calls.trim().parse().ok().filter(|calls| *calls <= MOST_CALLS)?,
                window: window.ok()?,
            })
        };
        text.split_once('/').and_then(read).ok_or("expected up to 10000 calls and a time, such as \"20/1h\"")
    }
}

impl From<Rate> for String {
    fn from(rate: Rate) -> Self {
        rate.to_string()
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.calls, humantime::format_duration(self.window))
    }
}

/// Tells a server by how it is reached, whatever a client's file calls it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ServerBinding {
    /// Its command lines, with a space between words. `*` is a wildcard.
    #[serde(deserialize_with = "one_or_more")]
    #[schemars(with = "OneOrMore")]
    pub command: Vec<String>,
    /// Its addresses. One that is below any of them counts too.
    #[serde(deserialize_with = "addresses")]
    #[schemars(with = "OneOrMore")]
    pub url: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a text, or a list of texts")]
enum OneOrMore {
    One(String),
    More(Vec<String>),
}

fn one_or_more<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    Ok(match OneOrMore::deserialize(input)? {
        OneOrMore::One(text) => vec![text],
        OneOrMore::More(texts) => texts,
    })
}

fn addresses<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    let all = one_or_more(input)?;
    match all.iter().all(|text| !text.contains('*') && Url::parse(text).is_ok_and(|url| url.has_host())) {
        true => Ok(all),
        false => Err(serde::de::Error::custom(
            "expected an address with no wildcard, such as \"https://mcp.example.com\"",
        )),
    }
}

/// How the proxy reaches a server.
#[derive(Debug, Clone, Copy)]
pub enum ServerAddress<'a> {
    Command(&'a str),
    Url(&'a Url),
}

impl ServerBinding {
    fn describes(&self, address: ServerAddress) -> bool {
        match address {
            ServerAddress::Command(line) => {
                self.command.iter().any(|pattern| Wildcard::new(pattern).matches(line))
            }
            ServerAddress::Url(url) => self.url.iter().filter_map(|text| Url::parse(text).ok()).any(|own| {
                let place = |url: &Url| {
                    (
                        url.host_str().map(|host| host.trim_end_matches('.').to_owned()),
                        url.port_or_known_default(),
                    )
                };
                let below = url.path().strip_prefix(own.path().trim_end_matches('/'));
                place(&own) == place(url)
                    && below.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
            }),
        }
    }
}

impl Settings {
    /// The entries of `[servers]` that describe the server at `address`.
    pub fn servers_at(&self, address: ServerAddress) -> Vec<String> {
        self.servers.iter().filter(|(_, own)| own.describes(address)).map(|(name, _)| name.clone()).collect()
    }

    /// Whether the call's server has the name of an entry of `[servers]` that does not describe it.
    pub fn is_misnamed(&self, call: &Call) -> bool {
        let Some((bound, (own, _))) =
            call.bound_servers.as_ref().filter(|_| !self.servers.is_empty()).zip(call.server_and_tool())
        else {
            return false;
        };
        self.servers.keys().any(|name| Call::server_name_in_rules(name) == own && !bound.contains(name))
    }

    pub(super) fn groups_of<'a>(&'a self, user: &'a str) -> impl Iterator<Item = &'a str> {
        let groups =
            self.groups.iter().filter(move |(_, members)| members.iter().any(|member| member == user));
        groups.map(|(name, _)| name.as_str())
    }
}
