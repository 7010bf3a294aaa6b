//! Starts an MCP server, whether it is a command or a URL.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use super::confinement::Confinement;
use super::peers::Peers;
use crate::transport::{NoClient, Remotes, StartError};
use countersign_policy::action::normalize;
use countersign_policy::policy::Policy;
use countersign_protocol::mcp::{ConfiguredServer, ToolFilter};
use countersign_protocol::vocabulary::{Peer, Reach, ServerSpec};

/// The servers that the user listed, and what the remote ones among any servers share.
pub(super) struct Servers {
    listed: Vec<Arc<ServerSpec>>,
    remotes: Remotes,
    confinement: Confinement,
}

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub(crate) enum ServerError {
    #[error(transparent)]
    Command(#[from] StartError),
    #[error(transparent)]
    Http(#[from] NoClient),
    #[error(transparent)]
    Sandbox(#[from] crate::sandbox::SandboxError),
}

impl Servers {
    pub(super) fn new(listed: Vec<ServerSpec>, remotes: Remotes, confinement: Confinement) -> Self {
        Self { listed: listed.into_iter().map(Arc::new).collect(), remotes, confinement }
    }

    pub(super) fn listed(&self, index: usize) -> Option<Arc<ServerSpec>> {
        self.listed.get(index).cloned()
    }

    pub(super) fn start(
        &mut self,
        peers: &mut Peers,
        peer: Peer,
        server: &ServerSpec,
    ) -> Result<(), ServerError> {
        match &server.reach {
            Reach::Http(remote) => peers.connect_remote(peer, self.remotes.connect(&server.name, remote)?),
            Reach::Command { command, env, cwd } => {
                peers.start(peer, self.confinement.wrap(command_of(command, env, cwd.as_deref()))?)?
            }
        }
        Ok(())
    }
}

pub(super) fn command_of(words: &[OsString], env: &[(String, String)], folder: Option<&Path>) -> Command {
    let mut command = Command::new(words.first().cloned().unwrap_or_default());
    command.args(words.iter().skip(1)).envs(env.iter().cloned());
    if let Some(folder) = folder {
        command.current_dir(folder);
    }
    command
}

/// What the machine needs to know of `server`.
pub(super) fn describe(
    server: &ServerSpec,
    tools: ToolFilter,
    workspace: Option<&Path>,
    policy: &Policy,
) -> ConfiguredServer {
    let (folders, bound) = (folders_of(&server.reach, workspace), server.reach.bound_in(policy.settings()));
    ConfiguredServer { name: server.name.clone(), is_remote: folders.is_none(), folders, tools, bound }
}

/// The folder that a local server starts in, and those that its arguments or its entry's variables name.
fn folders_of(reach: &Reach, workspace: Option<&Path>) -> Option<Vec<PathBuf>> {
    let Reach::Command { command, env, cwd } = reach else { return None };
    let home = std::env::home_dir();
    let start = cwd.clone().or_else(|| std::env::current_dir().ok()).unwrap_or_else(|| "/".into());
    // Desktop clients start there for want of a better place, and with no workspace a path is read from there anyway.
    let is_home = home.as_ref().and_then(|home| home.canonicalize().ok()).is_some_and(|home| home == start);
    let mut folders = Vec::from_iter((!is_home || workspace.is_some()).then(|| start.clone()));
    let arguments = command.iter().skip(1).map(|word| word.to_string_lossy().into_owned());
    for word in arguments.chain(env.iter().map(|(_, value)| value.clone())) {
        // As in `--root=/a` and `/a,/b`.
        for part in
            std::iter::once(word.as_str()).chain(word.split(['=', ','])).filter(|part| !part.is_empty())
        {
            let at_home = Path::new(part).strip_prefix("~").ok().zip(home.as_ref());
            let folder = normalize(&at_home.map_or_else(|| start.join(part), |(rest, home)| home.join(rest)));
            if !folders.contains(&folder) && folder.is_dir() {
                folders.push(folder);
            }
        }
    }
    // The journal holds only text.
    folders.retain(|folder| folder.to_str().is_some());
    Some(folders)
}
