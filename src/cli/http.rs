//! The options of `countersign mcp` that concern HTTP.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use miette::{bail, miette};

use crate::transport::Listen;
use countersign_hub::net::{Guard, ListenAddress, Tokens};
use countersign_protocol::vocabulary::Remote;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Remote servers")]
pub(super) struct RemoteOptions {
    /// Reach the server over HTTP. ${VAR} is replaced from the environment
    #[arg(long, group = "upstream")]
    url: Option<String>,
    /// Send this header (repeatable). Write a secret as '${VAR}', which keeps it out of `ps`
    #[arg(long, value_name = "NAME: VALUE", requires = "url", conflicts_with = "command")]
    header: Vec<String>,
    /// Send the environment variable NAME as the header NAME (repeatable)
    #[arg(long, value_name = "NAME", requires = "url", conflicts_with = "command")]
    env_header: Vec<String>,
    /// How long a remote server may be silent on a request [default: 10m]
    #[arg(long, value_name = "TIME", value_parser = some_time)]
    pub(super) upstream_timeout: Option<Duration>,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Serving over HTTP")]
pub(super) struct ListenOptions {
    /// Serve /mcp instead of stdio: on PORT of loopback, or on IP:PORT
    #[arg(long, value_name = "ADDR")]
    listen: Option<ListenAddress>,
    /// The bearer tokens that clients must send: a line of TOKEN, or of NAME TOKEN, for each
    #[arg(long, value_name = "FILE", requires = "listen")]
    pub(super) token_file: Option<PathBuf>,
    /// Admit every program on this machine
    #[arg(long, requires = "listen", conflicts_with = "token_file")]
    no_auth: bool,
    /// A DNS name by which clients reach the proxy (repeatable)
    #[arg(long, value_name = "NAME", requires = "listen", value_parser = host_name)]
    allow_host: Vec<String>,
    /// End a session that has had no open request or stream for this long
    #[arg(long, value_name = "TIME", requires = "listen", default_value = "30m", value_parser = some_time)]
    idle_timeout: Duration,
    /// Refuse sessions past this many
    #[arg(long, value_name = "N", requires = "listen", default_value = "1024")]
    max_sessions: NonZeroUsize,
}

impl RemoteOptions {
    pub(super) fn remote(&self) -> miette::Result<Option<Remote>> {
        let Some(url) = &self.url else { return Ok(None) };
        let header = |text: &String| {
            let (name, value) =
                text.split_once(':').ok_or_else(|| miette!("write --header as 'NAME: VALUE'"))?;
            Ok((name.to_owned(), expand(value)?))
        };
        let from_env = self.env_header.iter().map(|name| Ok((name.clone(), variable(name)?)));
        let headers = self.header.iter().map(header).chain(from_env).collect::<miette::Result<Vec<_>>>()?;
        Ok(Some(Remote::new(&expand(url)?, headers)?))
    }
}

impl ListenOptions {
    pub(super) fn is_given(&self) -> bool {
        self.listen.is_some()
    }

    pub(super) fn listen(self) -> miette::Result<Option<Listen>> {
        let Some(address) = self.listen else { return Ok(None) };
        let tokens = match (self.token_file, self.no_auth) {
            (Some(file), _) => Some(Tokens::read(&file)?),
            (None, true) if address.is_loopback() => None,
            (None, true) => {
                bail!(help = "pass --token-file", "--no-auth is for loopback only, and {address} is not")
            }
            (None, false) => bail!(
                help = "`openssl rand -hex 32 > FILE` makes one. On loopback, --no-auth does without",
                "--listen needs the bearer token of --token-file FILE"
            ),
        };
        let (guard, max_sessions) = (Guard::new(self.allow_host), self.max_sessions.get());
        Ok(Some(Listen { address, tokens, guard, idle_timeout: self.idle_timeout, max_sessions }))
    }
}

/// The name in rules of a server at `mcp.linear.app` is `linear`.
pub(super) fn server_name(remote: &Remote) -> String {
    let labels = remote.url().domain().and_then(|domain| domain.rsplit_once('.')).unwrap_or_default().0;
    labels.split('.').find(|label| !["", "api", "mcp", "www"].contains(label)).unwrap_or("server").to_owned()
}

fn some_time(text: &str) -> Result<Duration, &'static str> {
    humantime::parse_duration(text)
        .ok()
        .filter(|time| !time.is_zero())
        .ok_or("give a time such as 90s or 10m")
}

pub(super) fn host_name(text: &str) -> Result<String, &'static str> {
    url::Host::parse(text)
        .map(|host| host.to_string())
        .map_err(|_| "give the name alone, without scheme or port")
}

fn variable(name: &str) -> miette::Result<String> {
    std::env::var(name).map_err(|_| miette!("the environment variable {name:?} is not set"))
}

fn expand(text: &str) -> miette::Result<String> {
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, (name, after))) =
        rest.split_once("${").and_then(|(before, after)| Some((before, after.split_once('}')?)))
    {
        let value = variable(name)?;
        expanded.extend([before, &value]);
        rest = after;
    }
    Ok(expanded + rest)
}
