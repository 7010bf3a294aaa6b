//! The files and hosts of a call, as an auditor asks for them.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use countersign_policy::action::{Action, TargetOrigin};

/// Paths are absolute, and a link stands beside its target. A folder that changes with all below it ends in `/`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Touched {
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub reads: BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub changes: BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub hosts: BTreeSet<String>,
}

impl Touched {
    pub fn of(action: &Action) -> Self {
        let mut touched = Self::default();
        for file in action.files.iter().filter(|file| !matches!(file.origin, TargetOrigin::Mention(_))) {
            let is_whole = file.access.is_edit() && file.walk.as_ref().is_some_and(|walk| walk.git.is_none());
            let paths = [&file.path, &file.resolved].into_iter().filter_map(|path| path.to_str());
            let list = if file.access.is_edit() { &mut touched.changes } else { &mut touched.reads };
            list.extend(paths.map(|path| {
                if is_whole { format!("{}/", path.trim_end_matches('/')) } else { path.to_owned() }
            }));
        }
        touched.hosts.extend(action.hosts.iter().map(|own| own.host.clone()));
        touched
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}
