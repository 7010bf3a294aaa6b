//! Joins the layers' `[filesystem]` and `[network]` tables.
//!
//! Their lists add up, as rules do. But a weaker layer cannot reopen what a stronger one closed, a managed list
//! that opens is the whole list, and an untrusted repository only closes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Map, Value};

use super::gather::LayerFile;
use super::{Finding, Sources, sandbox_places};
use countersign_policy::policy::{
    ApprovalPolicy, FileEntries, Grade, Layer, Network, PolicySpec, SandboxMode, Settings, Unlisted,
    entry_key, file_entry_key,
};

const FILESYSTEM: &str = "filesystem";
const NETWORK: &str = "network";
const SANDBOX_MODE: &str = "sandbox_mode";

/// Whether [`join`], and not the strongest layer, decides this setting.
pub(super) fn is_joined(key: &str) -> bool {
    key == FILESYSTEM || key == NETWORK
}

/// Whether this setting belongs to the sandbox, which is fixed once a child runs.
pub(super) fn shapes_sandbox(key: &str) -> bool {
    is_joined(key) || key == SANDBOX_MODE || key == "sandbox" || key == "approval_policy"
}

/// Drops the sandbox that a Codex file only assumes, if a trusted file or a flag names one. Otherwise says so.
pub(super) fn settle_assumed_modes(parts: &mut [LayerFile], findings: &mut Vec<Finding>) {
    let is_named = parts.iter().any(|part| {
        part.is_trusted
            && !part.document.is_sandbox_mode_assumed
            && part.document.settings.contains_key(SANDBOX_MODE)
    });
    for part in parts.iter_mut().filter(|part| part.document.is_sandbox_mode_assumed) {
        if is_named {
            part.document.settings.remove(SANDBOX_MODE);
            part.document.settings.remove(FILESYSTEM);
        } else if let Some(mode) = part.document.settings.get(SANDBOX_MODE) {
            let finding = Finding::warning(
                "assumed",
                format!("the file has no `sandbox_mode`, so it is {mode}, as in Codex"),
            );
            findings.push(
                part.locate_setting(finding.help("set `sandbox_mode`, or pass --sandbox"), SANDBOX_MODE),
            );
        }
    }
}

/// Whether an untrusted repository's `sandbox_mode` or `approval_policy` is at least as strict as the current one.
pub(super) fn knob_tightens(key: &str, value: &Value, current: &Settings) -> bool {
    if key == SANDBOX_MODE {
        let wanted = SandboxMode::strictness(SandboxMode::deserialize(value).ok());
        // Alone, an `approval_policy` is an error, which a repository must not be able to mend.
        let enables_approval_policy = current.sandbox_mode.is_none() && current.approval_policy.is_some();
        return wanted >= SandboxMode::strictness(current.sandbox_mode).max(1) && !enables_approval_policy;
    }
    // `never` and `granular` deny what `untrusted` would ask about.
    let asks_already =
        matches!(current.approval_policy, None | Some(ApprovalPolicy::Untrusted | ApprovalPolicy::OnRequest));
    value == "untrusted" && asks_already && current.sandbox_mode.is_some()
}

struct SandboxTables<'a> {
    sources: &'a Sources,
    workspace: Option<&'a Path>,
    parts: &'a [LayerFile],
    files: FileEntries,
    network: Option<Network>,
    /// The paths that trusted layers close or make read-only.
    closed: Vec<(Layer, PathBuf, Grade)>,
    layers: &'a mut BTreeMap<String, Layer>,
    findings: &'a mut Vec<Finding>,
}

/// Sets the two tables of `spec`, with every path absolute.
pub(super) fn join(
    sources: &Sources,
    workspace: Option<&Path>,
    parts: &[LayerFile],
    (spec, is_contained): (&mut PolicySpec, bool),
    findings: &mut Vec<Finding>,
) {
    let (files, closed) = Default::default();
    let has_network = is_contained && spec.settings.is_restricted();
    let mut joining = SandboxTables {
        sources,
        workspace,
        parts,
        files,
        network: has_network.then(Network::default),
        closed,
        layers: &mut spec.setting_layers,
        findings,
    };
    for part in parts {
        let table = |key: &str| part.document.settings.get(key);
        if let Some(entries) = table(FILESYSTEM).and_then(|table| FileEntries::deserialize(table).ok()) {
            joining.add_files(part, &entries);
        }
        if let Some(network) = table(NETWORK).and_then(|table| Network::deserialize(table).ok())
            && (spec.settings.is_restricted() || !part.document.network_needs_sandbox)
        {
            joining.add_network(part, network);
        }
    }
    (spec.settings.filesystem, spec.settings.network) = (joining.files, joining.network);
    if spec.settings.sandbox_mode == Some(SandboxMode::WorkspaceWrite) {
        spec.temporary = temporary_folders(sources);
    }
    if spec.settings.confines() {
        let is_managed = |table: &str, list: &str| has_managed_list(parts, table, list);
        spec.sandbox = Some(sandbox_places::find(sources, workspace, &mut spec.settings, &is_managed));
    }
    if spec.settings.approval_policy.is_some() && spec.settings.sandbox_mode.is_none() {
        let finding = Finding::error("value", "`approval_policy` gives no access by itself, so it needs a `sandbox_mode`")
            .help("set `sandbox_mode`, or pass --sandbox: read-only, workspace-write, danger-full-access or external");
        let origin = parts.iter().find(|part| part.document.settings.contains_key("approval_policy"));
        findings.extend(origin.map(|part| part.locate_setting(finding, "approval_policy")));
        // A fallback policy is used despite its errors, and `never` must not let calls pass with no sandbox.
        spec.settings.approval_policy = None;
    }
}

fn has_managed_list(parts: &[LayerFile], table: &str, list: &str) -> bool {
    let mut managed = parts.iter().filter(|part| part.layer == Layer::Managed);
    managed.any(|part| part.document.settings.get(table).is_some_and(|table| table.get(list).is_some()))
}

/// What `contained` mode brings with it, where no layer says otherwise.
pub(super) fn contained_defaults(parts: &[LayerFile]) -> Map<String, Value> {
    // An administrator who has shaped the sandbox has not agreed to ways out of it.
    let mut managed = parts.iter().filter(|part| part.layer == Layer::Managed);
    let is_managed =
        managed.any(|part| part.document.settings.keys().any(|key| is_joined(key) || key == SANDBOX_MODE));
    let outside = if is_managed { "prohibited" } else { "allowed" };
    Map::from_iter([
        (SANDBOX_MODE.to_owned(), "workspace-write".into()),
        ("sandbox".to_owned(), serde_json::json!({ "git": true, "outside": outside })),
        ("model_note".to_owned(), true.into()),
    ])
}

fn temporary_folders(sources: &Sources) -> Vec<PathBuf> {
    let mut folders = vec![PathBuf::from("/tmp")];
    let named = std::env::temp_dir();
    let holds_home = sources.user_home().is_some_and(|home| home.starts_with(&named));
    if named.is_absolute() && named.parent().is_some() && !holds_home && !folders.contains(&named) {
        folders.push(countersign_policy::action::normalize(&named));
    }
    folders
}

impl SandboxTables<'_> {
    fn add_files(&mut self, part: &LayerFile, entries: &FileEntries) {
        for (written, grade) in entries.iter() {
            let Some(path) = self.expand(part, FILESYSTEM, written) else { continue };
            let reopens = |(layer, closed, most): &(Layer, PathBuf, Grade)| {
                *layer < part.layer && path.starts_with(closed) && grade > *most
            };
            if self.closed.iter().any(reopens) {
                let message = format!("a stronger layer closes {}, so this entry is ignored", path.display());
                self.findings.push(part.locate_setting(Finding::warning("overridden", message), FILESYSTEM));
            } else if grade == Grade::Deny
                || self.may_open(part, FILESYSTEM, if grade == Grade::Write { "write" } else { "read" })
            {
                self.closed.extend(
                    (part.is_trusted && grade < Grade::Write).then(|| (part.layer, path.clone(), grade)),
                );
                self.layers.entry(file_entry_key(grade, &path)).or_insert(part.layer);
                self.files.list(grade).push(path);
            }
        }
    }

    fn add_network(&mut self, part: &LayerFile, mut table: Network) {
        if !table.allow.is_empty() && !self.may_open(part, NETWORK, "allow") {
            table.allow.clear();
        }
        if !table.unix_sockets.is_empty() && !self.may_open(part, NETWORK, "unix_sockets") {
            table.unix_sockets.clear();
        }
        let sockets: Vec<_> =
            table.unix_sockets.iter().filter_map(|path| self.expand(part, NETWORK, path)).collect();
        for (list, entries) in [("allow", &table.allow), ("deny", &table.deny)] {
            for entry in entries {
                self.layers.entry(entry_key(NETWORK, list, entry.text())).or_insert(part.layer);
            }
        }
        self.layers.entry(NETWORK.to_owned()).or_insert(part.layer);
        let network = self.network.get_or_insert_default();
        network.allow.extend(table.allow);
        network.deny.extend(table.deny);
        network.unix_sockets.extend(sockets);
        if table.unlisted == Unlisted::Deny {
            network.unlisted = Unlisted::Deny;
        }
    }

    /// Whether `part` may add to a list that grants access. If it may not, a warning says why.
    fn may_open(&mut self, part: &LayerFile, table: &str, list: &str) -> bool {
        let finding = if !part.is_trusted {
            Finding::warning(
                "untrusted",
                format!("the file is not trusted as it stands, so its `{table}.{list}` is ignored"),
            )
            .help("read the file, then run `countersign trust`")
        } else if part.layer != Layer::Managed && list != "read" && has_managed_list(self.parts, table, list)
        {
            Finding::warning(
                "overridden",
                format!("the managed policy sets `{table}.{list}`, so this list is ignored"),
            )
        } else {
            return true;
        };
        let finding = part.locate_setting(finding, table);
        if self.findings.last().is_none_or(|last| last.to_string() != finding.to_string()) {
            self.findings.push(finding);
        }
        false
    }

    /// With no workspace, a relative path names nothing.
    fn expand(&mut self, part: &LayerFile, table: &str, path: &Path) -> Option<PathBuf> {
        let expanded = self.sources.expand(path, self.workspace);
        if expanded.is_none() && path.starts_with("~") {
            let finding = Finding::error("value", "the home directory is not known")
                .help("set HOME, or write the whole path");
            self.findings.push(part.locate_setting(finding, table));
        }
        expanded
    }
}
