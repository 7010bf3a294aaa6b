//! Starts an MCP server, whether it is a command or a URL.

use std::process::Command;
use std::sync::Arc;

use super::confinement::Confinement;
use super::peers::Peers;
use crate::gate::{Peer, Reach, ServerSpec};
use crate::transport::{NoClient, Remotes, StartError};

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
            Reach::Command { command: words, env, cwd } => {
                let mut command = Command::new(words.first().cloned().unwrap_or_default());
                command.args(words.iter().skip(1)).envs(env.iter().cloned());
                if let Some(folder) = cwd {
                    command.current_dir(folder);
                }
                peers.start(peer, self.confinement.wrap(command)?)?;
            }
        }
        Ok(())
    }
}
