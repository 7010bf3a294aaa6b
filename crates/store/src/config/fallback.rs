//! The policy that stays in force while a newer one does not load.
//!
//! It is the last good one, less whatever access has been taken away since.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::document::{Document, Text};
use super::gather::{LayerFile, LayerFiles};
use super::{Digests, Sources, assemble, confinement};
use countersign_policy::policy::{Policy, RuleSpec, Severity};

/// The files that a policy was made from, as they were then.
#[derive(Debug, Default)]
pub struct Snapshot {
    pub(super) project: Option<PathBuf>,
    pub(super) trusted: Digests,
    pub(super) files: BTreeMap<PathBuf, Text>,
}

impl Sources {
    /// Remembered answers and withdrawn trust count as they are now. Of edits to policy files, only what tightens does.
    pub fn fallback(&self, workspace: Option<&Path>, last_good: &Snapshot) -> Option<Policy> {
        let kept = LayerFiles::new(self, workspace, Some(last_good));
        self.restricted(kept, LayerFiles::new(self, workspace, None), true)
    }

    /// The same, while a newer policy is on its way. An allow rule stays if a new one may be taking its place.
    pub fn interim(&self, workspace: Option<&Path>, last_good: &Snapshot) -> Option<Policy> {
        let (kept, current) =
            (LayerFiles::new(self, workspace, Some(last_good)), LayerFiles::new(self, workspace, None));
        let has_new_allow = !allow_keys(&current).is_subset(&allow_keys(&kept));
        self.restricted(kept, current, !has_new_allow)
    }

    fn restricted(&self, mut kept: LayerFiles, current: LayerFiles, drops_allows: bool) -> Option<Policy> {
        for part in kept.parts.iter_mut().filter(|part| drops_allows && !part.is_remembered) {
            drop_removed_allows(part, &current);
        }
        for part in current.parts.into_iter().filter(|part| !part.is_remembered) {
            let before = kept.parts.iter().find(|other| other.is_same_file(&part));
            let added = added_restrictions(part, before.map(|before| &before.document));
            kept.parts.push(added);
        }
        kept.parts.sort_by_key(|part| part.layer);
        assemble::assemble(self, &mut kept)
    }
}

/// A file with an error keeps its rules, since a slip in one of them is no removal.
fn drop_removed_allows(part: &mut LayerFile, current: &LayerFiles) {
    let Some(path) = part.path() else { return };
    let mut errors = current.findings.iter().filter(|finding| finding.severity == Severity::Error);
    if errors.any(|error| error.file.as_deref() == Some(path)) {
        return;
    }
    let now = current.parts.iter().find(|other| other.is_same_file(part)).map(|now| &now.document);
    // A file that exists and was not read is imported by a broken one.
    if now.is_some() || !path.exists() {
        let remaining = rule_keys(now);
        part.document.rules.retain(|own| own.rule.restricts() || remaining.contains(&rule_key(&own.rule)));
    }
}

/// What is new in `part`, marked as untrusted so that only settings which tighten apply.
fn added_restrictions(mut part: LayerFile, before: Option<&Document>) -> LayerFile {
    let (known, document) = (rule_keys(before), &mut part.document);
    document.rules.retain(|own| own.rule.restricts() && !known.contains(&rule_key(&own.rule)));
    document.boundaries.retain(|own| before.is_none_or(|before| !before.boundaries.contains(own)));
    // A running child's sandbox cannot change.
    document.settings.retain(|key, value| {
        !confinement::shapes_sandbox(key)
            && before.is_none_or(|before| before.settings.get(key) != Some(value))
    });
    document.executables.clear();
    LayerFile { is_trusted: false, ..part }
}

fn allow_keys(files: &LayerFiles) -> rustc_hash::FxHashSet<String> {
    let rules = files.parts.iter().filter(|part| !part.is_remembered).flat_map(|part| &part.document.rules);
    rules.filter(|own| !own.rule.restricts()).map(|own| rule_key(&own.rule)).collect()
}

fn rule_keys(document: Option<&Document>) -> rustc_hash::FxHashSet<String> {
    document.iter().flat_map(|document| &document.rules).map(|own| rule_key(&own.rule)).collect()
}

/// The same for a rule that has only moved within its file.
fn rule_key(rule: &RuleSpec) -> String {
    format!("{:?}", RuleSpec { line: None, justification: None, ..rule.clone() })
}
