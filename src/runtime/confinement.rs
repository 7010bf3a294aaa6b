//! Puts the run's own children in their sandbox, and joins the egress proxy to the machine.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use tokio::sync::oneshot;

use super::policies::Policies;
use super::{Notice, Notices};
use crate::sandbox::{Fit, Report, Sandbox, SandboxError, SandboxSpec, Terminal};
use crate::transport::Stderr;
use countersign_policy::policy::Policy;
use countersign_protocol::proxy::Input;
use countersign_protocol::vocabulary::{Connection, ConnectionVerdict};

/// Without a sandbox, it leaves commands as they are.
#[derive(Clone)]
pub(super) struct Confinement {
    sandbox: Option<Arc<Sandbox>>,
    notices: Notices,
}

impl Confinement {
    pub(super) fn none(notices: Notices) -> Self {
        Self { sandbox: None, notices }
    }

    /// Makes the sandbox that the policy demands, if any, and holds later policies to it.
    pub(super) fn new(
        spec: SandboxSpec,
        policies: &mut Policies,
        notices: Notices,
        stderr: &mut Stderr,
    ) -> Result<Self, SandboxError> {
        let mut sandbox = spec.policy.settings().confines().then(|| Sandbox::new(spec)).transpose()?;
        // Only an agent has a folder to share. A server has no shell in which a model could ask.
        let has_way_out = spec.shared.is_some() && spec.policy.settings().permits_commands_outside();
        if let Some(sandbox) = sandbox.as_mut().filter(|_| has_way_out) {
            sandbox.offer_outside(report_to(notices.clone()))?;
        }
        let sandbox = sandbox.map(Arc::new);
        for warning in sandbox.iter().flat_map(|sandbox| sandbox.warnings()) {
            stderr.notice(&format!("warning: {warning}"));
        }
        let confinement = Self { sandbox, notices };
        policies.hold_to(confinement.clone());
        Ok(confinement)
    }

    pub(super) fn fit(&self, policy: &Policy, workspace: Option<&Path>) -> Fit {
        crate::sandbox::fit(self.sandbox.as_deref(), policy, workspace)
    }

    pub(super) fn is_active(&self) -> bool {
        self.sandbox.is_some()
    }

    pub(super) fn hides(&self, path: &Path) -> bool {
        self.sandbox.as_ref().is_some_and(|sandbox| sandbox.hides(path))
    }

    /// The opposite of [`Self::hides`], for another thread. It does not keep the sandbox from being cleaned up.
    pub(super) fn exposure(&self) -> impl Fn(&Path) -> bool + Send + use<> {
        let sandbox = self.sandbox.as_ref().map(Arc::downgrade).unwrap_or_default();
        move |path| sandbox.upgrade().is_none_or(|sandbox| !sandbox.hides(path))
    }

    pub(super) fn wrap(&self, command: Command) -> Result<Command, SandboxError> {
        self.wrap_with(command, Terminal::Detached)
    }

    /// For an agent that has the user's terminal.
    pub(super) fn wrap_for_foreground(&self, command: Command) -> Result<Command, SandboxError> {
        self.wrap_with(command, Terminal::Shared)
    }

    fn wrap_with(&self, command: Command, terminal: Terminal) -> Result<Command, SandboxError> {
        let Some(sandbox) = &self.sandbox else { return Ok(command) };
        let (wrapped, startup) = sandbox.wrap(&command, terminal)?;
        if let Some(startup) = startup {
            tokio::spawn(startup.serve(report_to(self.notices.clone())));
        }
        Ok(wrapped)
    }
}

fn report_to(notices: Notices) -> impl Report {
    move |news, answer| drop(notices.send(Notice::Connection(news, answer)))
}

/// The connections that wait for the gate.
#[derive(Default)]
pub(super) struct Connections {
    /// Each with its destination, unless it is for a command.
    waiting: BTreeMap<u64, (Option<String>, oneshot::Sender<ConnectionVerdict>)>,
    /// The latest destinations that were refused, until a command ends.
    pub(super) refused: Vec<String>,
}

impl Connections {
    pub(super) fn hear(
        &mut self,
        news: Connection,
        answer: Option<oneshot::Sender<ConnectionVerdict>>,
    ) -> Input {
        match (&news, answer) {
            (Connection::Opened { connection, host, port }, Some(answer)) => {
                self.waiting.insert(*connection, (Some(format!("{host}:{port}")), answer));
            }
            (Connection::Command { connection, .. }, Some(answer)) => {
                drop(self.waiting.insert(*connection, (None, answer)))
            }
            (Connection::Abandoned { connection }, _) => drop(self.waiting.remove(connection)),
            _ => {}
        }
        Input::Connection(news)
    }

    pub(super) fn answer(&mut self, connections: &[u64], verdict: &ConnectionVerdict) {
        const MOST_REFUSED: usize = 16;
        for (destination, answer) in
            connections.iter().filter_map(|connection| self.waiting.remove(connection))
        {
            self.refused.extend(destination.filter(|_| verdict.is_err()));
            let _ = answer.send(verdict.clone());
        }
        self.refused.drain(..self.refused.len().saturating_sub(MOST_REFUSED));
    }
}
