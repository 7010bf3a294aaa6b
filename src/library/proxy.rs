//! Running the proxy inside another program.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use super::{Error, Options};
use crate::runtime::{self, Approver, Plan, Protocol};

#[derive(Debug)]
enum Child {
    Server { name: String },
    Agent { countersign: PathBuf },
}

/// A proxy between this process's standard input and output and a child.
#[must_use]
pub struct Proxy {
    child: Child,
    command: Vec<OsString>,
    options: Options,
    approver: Option<Box<dyn Approver>>,
}

impl Proxy {
    /// In front of the MCP server that `command` starts. Rules call its tools `mcp__NAME__tool`.
    pub fn mcp(name: &str, command: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self::new(Child::Server { name: name.to_owned() }, command)
    }

    /// In front of the ACP agent that `command` starts.
    ///
    /// `countersign` is the path of the `countersign` program, which the agent runs in place of each MCP server.
    pub fn acp(
        countersign: impl Into<PathBuf>,
        command: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Self {
        Self::new(Child::Agent { countersign: countersign.into() }, command)
    }

    fn new(child: Child, command: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self {
            child,
            command: command.into_iter().map(Into::into).collect(),
            options: Options::default(),
            approver: None,
        }
    }

    /// Adds to the policy.
    pub fn options(self, options: Options) -> Self {
        Self { options, ..self }
    }

    /// Puts every question to `approver` too.
    pub fn approver(self, approver: impl Approver + 'static) -> Self {
        Self { approver: Some(Box::new(approver)), ..self }
    }

    /// Blocks until the child has ended, and returns its exit status.
    ///
    /// It takes over standard input and output and the signals that end a process, and runs an event loop of its
    /// own, so it must not be called from an async task.
    pub fn run(self) -> Result<ExitCode, Error> {
        let Self { child, command, options, approver } = self;
        let sources = options.sources()?;
        let (protocol, program) = match child {
            Child::Server { name } => (Protocol::Mcp { name }, None),
            Child::Agent { countersign } => {
                let profile =
                    runtime::choose_profile(None, &command, |profile| &profile.programs, sources.home())
                        .map_err(Error::new)?;
                (Protocol::Acp(Box::new(profile)), Some(countersign))
            }
        };
        runtime::run(Plan { approver, program, is_embedded: true, ..Plan::new(protocol, command, sources) })
            .map(ExitCode::from)
            .map_err(Error::new)
    }
}

impl std::fmt::Debug for Proxy {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Proxy").field("child", &self.child).finish_non_exhaustive()
    }
}
