//! The ports that are opened inside the child's network namespace, and the variables that name them.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener};
use std::process::Command;

use countersign_policy::policy::{Network, address_in};

const PROXY_VARIABLES: [&str; 6] =
    ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "http_proxy", "https_proxy", "all_proxy"];
/// Java reads none of those.
const JAVA_VARIABLES: [&str; 2] = ["MAVEN_OPTS", "GRADLE_OPTS"];
/// The child has no privilege to open a lower one.
const LOWEST_PORT: u16 = 1024;

/// Tells the sandbox's first program which ports to open. Returns those that lead to the machine's own loopback.
pub(in crate::sandbox) fn prepare(network: &Network, command: &mut Command) -> Vec<(String, u16)> {
    let (forwarded, low): (Vec<_>, Vec<_>) =
        network.loopback_ports().partition(|(_, port)| *port >= LOWEST_PORT);
    let direct =
        if network.allows_all_loopback() || !low.is_empty() { "" } else { "localhost,127.0.0.1,::1,0.0.0.0" };
    command.envs([("NO_PROXY", direct), ("no_proxy", direct), ("NODE_USE_ENV_PROXY", "1")]).arg("--egress");
    command.args(forwarded.iter().map(|(host, port)| format!("--forward={host}:{port}")));
    forwarded
}

/// Runs inside the sandbox. Opens the proxy's port, to which it points `child`, and then each `host:port`.
pub(in crate::sandbox) fn open_ports(
    forwarded: &[String],
    child: &mut Command,
) -> io::Result<Vec<TcpListener>> {
    let mut listeners = Vec::new();
    for (host, port) in forwarded.iter().filter_map(|destination| destination.rsplit_once(':')) {
        let both = || vec![IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()];
        let (addresses, port) =
            (address_in(host).map_or_else(both, |own| vec![own]), port.parse().map_err(io::Error::other)?);
        // A port may be listed twice, and a machine may have no IPv6.
        listeners.extend(addresses.into_iter().filter_map(|address| TcpListener::bind((address, port)).ok()));
    }
    let proxy = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let port = proxy.local_addr()?.port();
    child.envs(PROXY_VARIABLES.map(|name| (name, format!("http://127.0.0.1:{port}"))));
    let java = ["http", "https"]
        .map(|scheme| format!("-D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={port}"))
        .join(" ");
    for name in JAVA_VARIABLES {
        let own = std::env::var(name).unwrap_or_default();
        child.env(name, format!("{own} {java} -Daether.connector.http.useSystemProperties=true"));
    }
    listeners.insert(0, proxy);
    Ok(listeners)
}
