//! `countersign mcp`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use super::http::{self, ListenOptions, RemoteOptions};
use super::options::PolicyOptions;
use crate::runtime::{self, Plan, Protocol};
use countersign_protocol::vocabulary::{Reach, ServerSpec};
use countersign_store::config::{ServersFile, Sources};

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("upstream").required(true))]
pub(super) struct Args {
    #[command(flatten)]
    policy: PolicyOptions,
    /// The server's name in rules, as in mcp__NAME__tool [default: from the command or URL]
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    name: Option<String>,
    /// Stand in front of all servers of a client's file, such as .mcp.json
    #[arg(long, value_name = "FILE", group = "upstream", conflicts_with_all = ["name", "header", "env_header"])]
    servers: Option<PathBuf>,
    /// The server's command
    #[arg(last = true, group = "upstream", value_name = "SERVER")]
    command: Vec<OsString>,
    #[command(flatten)]
    remote: RemoteOptions,
    #[command(flatten)]
    listen: ListenOptions,
    #[command(flatten)]
    worker: super::hub::WorkerOptions,
}

impl Args {
    pub(super) fn serves_stdio(&self) -> bool {
        !self.listen.is_given()
    }
}

pub(super) fn run(args: Args) -> miette::Result<ExitCode> {
    let mut sources = args.policy.sources()?;
    let file = args.servers.as_deref().map(|file| {
        sources.expand(file, std::env::current_dir().ok().as_deref()).unwrap_or_else(|| file.to_owned())
    });
    let file = file.map(|path| ServersFile::read(&path).map(|file| (path, file))).transpose()?;
    // Started in `/` or the home folder, a gateway still has the rules of its file's project.
    if sources.workspace().is_none()
        && let Some(project) = file.as_ref().and_then(|(_, file)| file.project())
    {
        sources = args.policy.with_workspace(project).sources()?;
    }
    sources.keep_secret(args.worker.token_file());
    sources.keep_secret(args.listen.token_file.as_deref());
    let (remote, listen) = (args.remote.remote()?, args.listen.listen()?);
    let plan = match &file {
        Some((path, file)) => gateway(path, file, sources)?,
        None => {
            let name = args.name.unwrap_or_else(|| {
                remote.as_ref().map_or_else(|| runtime::server_name(&args.command), http::server_name)
            });
            let command = Reach::Command { command: args.command, env: Vec::new(), cwd: None };
            let is_child = remote.is_none() && listen.is_none();
            let server = ServerSpec { name: name.clone(), reach: remote.map_or(command, Reach::Http) };
            let plan = Plan::new(Protocol::Mcp { name }, server.shown(), sources);
            Plan { servers: if is_child { Vec::new() } else { vec![server] }, ..plan }
        }
    };
    let (hub, upstream_timeout) = (args.worker.hub()?, args.remote.upstream_timeout);
    Ok(runtime::run(Plan { hub, listen, upstream_timeout, ..plan })?.into())
}

fn gateway(path: &Path, file: &ServersFile, sources: Sources) -> miette::Result<Plan> {
    let servers = file.servers(&sources)?;
    super::output::warn(&servers.faults);
    if servers.usable.is_empty() {
        let file = path.to_string_lossy();
        miette::bail!(
            help = "enable or repair one",
            "no server of {} can be started",
            countersign_policy::text::printable(&file)
        );
    }
    let (servers, filters) = servers.usable.into_iter().unzip();
    Ok(Plan { servers, ..Plan::new(Protocol::Gateway(filters), vec![path.into()], sources) })
}
