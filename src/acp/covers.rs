//! One action, one question: an allowed prompt covers the requests that carry it out.

use std::path::{Path, PathBuf};

use crate::action::{Access, Call, Facts, Places, Subject, analyse, normalize};
use crate::gate::CallId;

/// More than any one call has need of, and a bound on what an agent can leave unused.
const MOST_COVERS: usize = 4096;

/// One thing that a request does.
#[derive(Debug, PartialEq)]
pub(super) enum Deed {
    Read(PathBuf),
    Write(PathBuf),
    Run { command: String, variables: Vec<(String, String)>, folder: PathBuf },
    Tool(String, serde_json::Map<String, serde_json::Value>),
}

impl Deed {
    /// All that an agent may ask the orchestrator to do in carrying out `call`.
    pub(super) fn all_of(call: &Call, workspace: &Path) -> Vec<Self> {
        let folder = normalize(&workspace.join(call.cwd.as_deref().unwrap_or(Path::new(""))));
        match &call.subject {
            Subject::Command(command) => {
                let normalized = analyse(call, &Places::default(), &Facts::default()).normalized;
                let command = normalized.unwrap_or_else(|| command.clone());
                vec![Self::Run { command, variables: call.env.clone(), folder }]
            }
            Subject::Files(files) => {
                let deeds = files.iter().flat_map(|(access, path)| {
                    let path = normalize(&folder.join(path));
                    // An edit reads the file first.
                    let write = (*access == Access::Write).then(|| Self::Write(path.clone()));
                    write.into_iter().chain([Self::Read(path)])
                });
                deeds.collect()
            }
            Subject::Opaque => vec![Self::Tool(call.tool.clone(), call.input.clone())],
            Subject::Urls(_) | Subject::Subagent(_) => Vec::new(),
        }
    }

    /// What a request that the orchestrator or a server would carry out does.
    pub(super) fn of(call: &Call, workspace: &Path) -> Option<Self> {
        Self::all_of(call, workspace).into_iter().next()
    }
}

#[derive(Debug)]
pub(super) struct Cover {
    pub(super) id: CallId,
    pub(super) tool_call: String,
    deed: Deed,
}

#[derive(Debug, Default)]
pub(super) struct Covers(Vec<Cover>);

impl Covers {
    pub(super) fn add(&mut self, id: CallId, tool_call: &str, deeds: Vec<Deed>) {
        self.0.extend(deeds.into_iter().map(|deed| Cover { id, tool_call: tool_call.to_owned(), deed }));
        self.0.drain(..self.0.len().saturating_sub(MOST_COVERS));
    }

    /// The cover for `deed`, which serves once.
    pub(super) fn take(&mut self, deed: &Deed) -> Option<Cover> {
        self.0.iter().position(|cover| cover.deed == *deed).map(|index| self.0.remove(index))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn end(&mut self, tool_call: &str) {
        self.0.retain(|cover| cover.tool_call != tool_call);
    }

    pub(super) fn clear(&mut self) {
        self.0.clear();
    }
}
