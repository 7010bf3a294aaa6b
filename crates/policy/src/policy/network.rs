//! The `[network]` table: which hosts and addresses a confined child may reach.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;

use ipnet::{IpNet, Ipv4Net};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Map;

use super::pattern::HostPattern;
use crate::action::{Call, Subject};

/// The name under which a connection is judged, asked about and journalled.
pub const CONNECTION: &str = "Network";
const LOCALHOST: &str = "localhost";

/// The IPv4 ranges that do not lead to the public internet.
const NOT_PUBLIC: [([u8; 4], u8); 14] = [
    ([0, 0, 0, 0], 8),
    ([10, 0, 0, 0], 8),
    ([100, 64, 0, 0], 10),
    ([127, 0, 0, 0], 8),
    ([168, 63, 129, 16], 32), // Azure's host agent
    ([169, 254, 0, 0], 16),
    ([172, 16, 0, 0], 12),
    ([192, 0, 0, 0], 24),
    ([192, 0, 2, 0], 24),
    ([192, 168, 0, 0], 16),
    ([198, 18, 0, 0], 15),
    ([198, 51, 100, 0], 24),
    ([203, 0, 113, 0], 24),
    ([224, 0, 0, 0], 3),
];

/// With this table, the child's only way out is Countersign's HTTP proxy.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Network {
    /// Hosts that pass. A loopback or private address passes only if it, or its range, is listed.
    pub allow: Vec<HostEntry>,
    /// Hosts that are refused, whatever allows them.
    pub deny: Vec<HostEntry>,
    pub unlisted: Unlisted,
    /// The Unix sockets that stay in reach.
    #[serde(deserialize_with = "super::filesystem::paths")]
    pub unix_sockets: Vec<PathBuf>,
}

/// What happens to a host that is on neither list.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Unlisted {
    #[default]
    Ask,
    Deny,
}

/// `example.com`, `*.example.com`, `*` or an address, each perhaps with a port, or a range such as `10.0.0.0/8`.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String")]
pub struct HostEntry {
    text: String,
    hosts: Hosts,
    port: Option<u16>,
}

#[derive(Debug, Clone)]
enum Hosts {
    Named(HostPattern),
    Range(IpNet),
}

#[derive(Debug, thiserror::Error)]
#[error("\"{0}\" is not a host: write it like example.com, *.example.com, localhost:8080 or 10.0.0.0/8")]
pub struct NotAHost(String);

impl TryFrom<String> for HostEntry {
    type Error = NotAHost;

    fn try_from(text: String) -> Result<Self, NotAHost> {
        let read = |text: &str| {
            if let Some(range) = text.parse::<IpNet>().ok().or_else(|| text.parse().ok().map(single)) {
                return Some((Hosts::Range(range), None));
            }
            let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
                Some((host, port)) => (host, Some(port.parse().ok()?)),
                None => (text, None),
            };
            let named = || HostPattern::parse(host).ok().map(Hosts::Named);
            Some((address_in(host).map(|address| Hosts::Range(single(address))).or_else(named)?, port))
        };
        match read(text.trim()) {
            Some((hosts, port)) => Ok(Self { text: text.trim().to_owned(), hosts, port }),
            None => Err(NotAHost(text)),
        }
    }
}

impl From<HostEntry> for String {
    fn from(entry: HostEntry) -> Self {
        entry.text
    }
}

impl PartialEq for HostEntry {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl HostEntry {
    pub fn text(&self) -> &str {
        &self.text
    }

    /// `host` is in its usual form. A port that is not known matches only an entry that has none.
    pub fn allows(&self, host: &str, port: Option<u16>) -> bool {
        self.matches(host, port, false)
    }

    fn matches(&self, host: &str, port: Option<u16>, restricts: bool) -> bool {
        match &self.hosts {
            Hosts::Named(pattern) => self.has_port(port) && pattern.matches(host, restricts),
            Hosts::Range(_) => address_in(host).is_some_and(|address| self.holds(address, port)),
        }
    }

    fn holds(&self, address: IpAddr, port: Option<u16>) -> bool {
        let Hosts::Range(range) = &self.hosts else { return false };
        self.has_port(port) && (range.contains(&address) || range.contains(&innermost(address)))
    }

    fn has_port(&self, port: Option<u16>) -> bool {
        self.port.is_none() || self.port == port
    }

    fn loopback_host(&self) -> Option<String> {
        match &self.hosts {
            Hosts::Range(range) if !range.addr().is_loopback() => None,
            Hosts::Range(IpNet::V4(range)) => Some(range.addr().to_string()),
            Hosts::Range(IpNet::V6(range)) => Some(format!("[{}]", range.addr())),
            Hosts::Named(_) => self.is_localhost().then(|| LOCALHOST.to_owned()),
        }
    }

    fn is_localhost(&self) -> bool {
        matches!(&self.hosts, Hosts::Named(pattern) if pattern.name.literal() == Some(LOCALHOST))
    }
}

/// What the table says of a host or an address.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Listing<'a> {
    Denied(&'a HostEntry),
    /// It is not on the public internet, and not listed as an address.
    Private,
    Allowed(&'a HostEntry),
    Unlisted,
}

impl Network {
    /// Judges a host before its name is looked up, since a look-up already carries data out.
    pub(crate) fn listing(&self, host: &str, port: Option<u16>) -> Listing<'_> {
        if let Some(entry) = self.deny.iter().find(|entry| entry.matches(host, port, true)) {
            return Listing::Denied(entry);
        }
        let known = match address_in(host) {
            None if host == LOCALHOST => vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()],
            address => Vec::from_iter(address),
        };
        let objections: Option<Vec<_>> =
            known.iter().map(|address| self.objection(host, port, *address)).collect();
        let allowed = || self.allow.iter().find(|entry| entry.allows(host, port)).map(Listing::Allowed);
        objections.and_then(|all| all.first().copied()).or_else(allowed).unwrap_or(Listing::Unlisted)
    }

    /// What speaks against connecting to `address`, which `host` resolved to.
    pub fn objection(&self, host: &str, port: Option<u16>, address: IpAddr) -> Option<Listing<'_>> {
        if let Some(entry) = self.deny.iter().find(|entry| entry.holds(address, port)) {
            return Some(Listing::Denied(entry));
        }
        let admits = |entry: &HostEntry| {
            entry.holds(address, port)
                || entry.is_localhost() && entry.allows(host, port) && address.is_loopback()
        };
        (!is_public(address) && !self.allow.iter().any(admits)).then_some(Listing::Private)
    }

    /// The loopback ports that `allow` lists one by one, each with the name or address that it gives.
    pub fn loopback_ports(&self) -> impl Iterator<Item = (String, u16)> {
        self.allow.iter().filter_map(|entry| Some((entry.loopback_host()?, entry.port?)))
    }

    /// Whether `allow` lists a loopback address with all its ports, so that the child's `localhost` is this machine's.
    pub fn allows_all_loopback(&self) -> bool {
        self.allow.iter().any(|entry| entry.port.is_none() && entry.loopback_host().is_some())
    }

    /// Whether a connection stays inside the child's own network namespace.
    pub(crate) fn stays_inside(&self, host: &str, port: Option<u16>) -> bool {
        is_loopback(host)
            && !self.allows_all_loopback()
            && self.loopback_ports().all(|(_, own)| Some(own) != port)
    }
}

/// The call that stands for a connection. `destination` is `host:port`.
pub fn connection_call(destination: &str) -> Call {
    let input = Map::from_iter([("destination".to_owned(), destination.into())]);
    Call { subject: Subject::Urls(vec![format!("tcp://{destination}")]), ..Call::new(CONNECTION, input) }
}

pub(super) fn is_connection(call: &Call) -> bool {
    matches!(call.subject, Subject::Urls(_)) && call.tool == CONNECTION
}

pub(super) fn is_loopback(host: &str) -> bool {
    host == LOCALHOST
        || address_in(host).is_some_and(|address| address.is_loopback() || address.is_unspecified())
}

/// The address that `host` spells, in any of the ways that URLs allow.
pub fn address_in(host: &str) -> Option<IpAddr> {
    match url::Host::parse(host).ok()? {
        url::Host::Domain(_) => None,
        url::Host::Ipv4(address) => Some(address.into()),
        url::Host::Ipv6(address) => Some(address.into()),
    }
}

fn single(address: IpAddr) -> IpNet {
    address.to_canonical().into()
}

/// The IPv4 address that a mapped, NAT64 or 6to4 address leads to, or else the address itself.
fn innermost(address: IpAddr) -> IpAddr {
    let IpAddr::V6(long) = address else { return address };
    match long.segments() {
        [0, 0, 0, 0, 0, 0xffff, high, low]
        | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
        | [0x2002, high, low, ..] => Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into(),
        _ => address,
    }
}

fn is_public(address: IpAddr) -> bool {
    match innermost(address) {
        IpAddr::V4(address) => !NOT_PUBLIC.iter().any(|(start, bits)| {
            Ipv4Net::new((*start).into(), *bits).is_ok_and(|range| range.contains(&address))
        }),
        IpAddr::V6(address) => match address.segments() {
            // Tunnels, other protocol assignments, and documentation.
            [0x2001, ..0x200 | 0xdb8, ..] | [0x3fff, ..0x1000, ..] => false,
            [first, ..] => (0x2000..0x4000).contains(&first),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(text: &str) -> Network {
        toml::from_str(text).unwrap()
    }

    fn objects(network: &Network, host: &str, address: &str) -> bool {
        network.objection(host, Some(443), address.parse().unwrap()).is_some()
    }

    #[test]
    fn an_allowed_name_that_resolves_to_a_private_address_is_refused() {
        let network = table("allow = ['*', 'example.com']");
        let private = "0.0.0.0 10.1.2.3 100.100.100.200 127.0.0.2 169.254.169.254 172.31.0.1 192.168.1.1 \
            255.255.255.255 :: ::1 ::10.0.0.1 ::ffff:127.0.0.1 64:ff9b::a00:1 2002:c0a8:101:: 2001::1 fd00:ec2::254 fe80::1 ff02::1";
        for address in private.split(' ') {
            assert!(objects(&network, "example.com", address), "{address}");
        }
        for address in ["93.184.215.14", "172.32.0.1", "2606:2800::1", "64:ff9b::5db8:d70e"] {
            assert!(!objects(&network, "example.com", address), "{address}");
        }
    }

    #[test]
    fn a_listed_range_admits_its_addresses_unless_one_is_denied() {
        let network =
            table("allow = ['10.0.0.0/8', '192.168.0.1:80']\ndeny = ['10.9.0.0/16', '93.184.215.14']");
        assert!(!objects(&network, "wiki.example", "10.1.2.3"));
        for address in ["10.9.0.1", "::ffff:10.9.0.1", "192.168.0.1", "93.184.215.14"] {
            assert!(objects(&network, "wiki.example", address), "{address}");
        }
    }

    #[test]
    fn allowing_localhost_opens_loopback_to_that_name_alone() {
        let network = table("allow = ['localhost', 'example.com']");
        assert!(!objects(&network, "localhost", "127.0.0.1"));
        assert!(objects(&network, "example.com", "127.0.0.1"));
        assert!(objects(&network, "localhost", "10.0.0.1"));
    }

    #[test]
    fn what_is_no_host_does_not_load() {
        for text in [
            "",
            "https://example.com",
            "example.com/path",
            "example.com:http",
            "a b",
            "10.0.0.0/33",
            ".example.com",
        ] {
            assert!(HostEntry::try_from(text.to_owned()).is_err(), "{text}");
        }
    }
}
