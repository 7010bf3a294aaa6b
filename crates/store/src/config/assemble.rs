//! Makes one policy of the layers.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::gather::{LayerFile, LayerFiles};
use super::merge::{fill, tightening};
use super::{Finding, Sources, allowlists, confinement};
use crate::real_disk::RealDisk;
use countersign_policy::action::Disk;
use countersign_policy::policy::{
    CompileError, Layer, Mode, Policy, PolicySpec, RuleSet, Settings, Source, Verdict,
};

const DIRECTORIES: &str = "additional_directories";

/// Settings as they are merged, each with the part that it came from.
#[derive(Default)]
struct MergedSettings<'a> {
    values: Map<String, Value>,
    origins: BTreeMap<String, &'a LayerFile>,
}

impl MergedSettings<'_> {
    fn settings(&self) -> Result<Settings, serde_json::Error> {
        Settings::deserialize(&self.values)
    }
}

/// The policy that `gathered` adds up to. What is wrong with it joins the findings.
pub(super) fn assemble(sources: &Sources, gathered: &mut LayerFiles) -> Option<Policy> {
    let LayerFiles { parts, findings, .. } = gathered;
    keep_managed_only(parts, findings);
    let untrusted = parts.iter_mut().filter_map(|part| withhold(part, findings)).collect();
    confinement::settle_assumed_modes(parts, findings);
    let boundaries = allowlists::join(sources, parts);
    let outcome = merge(parts, findings).map_err(|error| error.to_string()).and_then(
        |(settings, setting_layers, is_contained)| {
            let mut spec =
                PolicySpec { settings, setting_layers, boundaries, untrusted, ..PolicySpec::default() };
            confinement::join(
                sources,
                gathered.workspace,
                &gathered.parts,
                (&mut spec, is_contained),
                &mut gathered.findings,
            );
            settle_mode(&mut spec.settings, &gathered.parts, &mut gathered.findings);
            compile(sources, gathered, spec).map_err(|error| error.to_string())
        },
    );
    let policy = outcome.map_err(|cause| gathered.findings.push(Finding::error("value", cause))).ok()?;

    let LayerFiles { parts, findings, workspace, .. } = gathered;
    let with_rules: Vec<&LayerFile> = parts.iter().filter(|part| has_rule_set(part)).collect();
    for flaw in policy.lint(*workspace) {
        let Some(part) = with_rules.get(flaw.place.set) else { continue };
        let written = part.document.rules.get(flaw.place.position);
        // Nobody can mend a built-in rule, and one that is idle does no harm.
        if written.is_some_and(|written| written.rule.set.is_some()) {
            continue;
        }
        let span = written.map(|written| written.span.clone());
        findings.push(part.locate(
            Finding::new(flaw.severity, flaw.code, flaw.message).help(flaw.help),
            span.unwrap_or_default(),
        ));
    }
    if let Some(message) = policy.idle_rules() {
        let finding =
            Finding::warning("idle", message).help("choose another mode if the rules are meant to decide");
        let sets_mode = |part: &&LayerFile| part.document.settings.contains_key("mode");
        findings.extend(parts.iter().find(sets_mode).map(|part| part.locate_setting(finding, "mode")));
    }
    Some(policy)
}

/// Under `managed_only`, removes all that lets a call pass and does not come from the managed layer.
fn keep_managed_only(parts: &mut [LayerFile], findings: &mut Vec<Finding>) {
    const KEY: &str = "managed_only";
    let says =
        |part: &LayerFile| part.document.settings.get(KEY).filter(|_| part.layer == Layer::Managed).cloned();
    let is_set = parts.iter().find_map(says) == Some(true.into());
    for part in parts.iter_mut().filter(|part| part.layer != Layer::Managed) {
        if part.document.settings.remove(KEY).is_some() {
            let finding = Finding::warning(
                "overridden",
                "only the managed layer can set `managed_only`; it is ignored",
            );
            findings.push(part.locate_setting(finding, KEY));
        }
        let allows: Vec<_> =
            part.document.rules.extract_if(.., |own| is_set && !own.rule.restricts()).collect();
        if let Some(first) = allows.first() {
            let message = format!(
                "the managed policy sets `managed_only`, so these allow rules ({}) are ignored",
                allows.len()
            );
            findings.push(part.locate(Finding::warning("overridden", message), first.span.clone()));
        }
        for key in ["trust_hints", "classifier", "programs", DIRECTORIES].into_iter().filter(|_| is_set) {
            if part.document.settings.remove(key).is_some() {
                let message = format!("the managed policy sets `managed_only`, so `{key}` is ignored");
                findings.push(part.locate_setting(Finding::warning("overridden", message), key));
            }
        }
        let hooks = part.document.settings.get_mut("hooks").and_then(Value::as_object_mut).filter(|_| is_set);
        for hook in hooks.into_iter().flat_map(Map::values_mut).filter_map(Value::as_object_mut) {
            hook.insert("may_allow".to_owned(), false.into());
        }
    }
}

/// Removes from a repository's file the settings that it may never have, and its allow rules until it is trusted.
/// Returns those rules.
fn withhold(part: &mut LayerFile, findings: &mut Vec<Finding>) -> Option<RuleSet> {
    if part.layer.source() != Source::Repo {
        return None;
    }
    for (key, value) in [
        ("mode", "auto"),
        ("mode", "bypassPermissions"),
        ("bypass_mode", "allowed"),
        ("auto_mode", "allowed"),
        ("contained_mode", "allowed"),
    ] {
        if part.document.settings.get(key).is_some_and(|own| own == value) {
            part.document.settings.remove(key);
            let finding = Finding::warning(
                "repository",
                format!("a repository may not set `{key}` to `{value}`; it is ignored"),
            );
            findings
                .push(part.locate_setting(finding.help("choose it with a flag, or in your own policy"), key));
        }
    }
    for key in ["keep_for", "keep_size"] {
        if part
            .document
            .settings
            .get_mut("journal")
            .and_then(|table| table.as_object_mut()?.remove(key))
            .is_some()
        {
            let message =
                format!("a repository may not delete your journals with `journal.{key}`; it is ignored");
            findings.push(part.locate_setting(
                Finding::warning("repository", message).help("set it in your own policy"),
                "journal",
            ));
        }
    }
    if part.is_trusted {
        return None;
    }
    let is_allow = |written: &mut super::document::LocatedRule| {
        written.rule.decision == Verdict::Allow && !written.rule.is_demanding()
    };
    let allows: Vec<_> = part.document.rules.extract_if(.., is_allow).collect();
    part.document.executables.clear();
    let message =
        format!("the file is not trusted as it stands, so its allow rules ({}) are ignored", allows.len());
    findings.push(part.locate(untrusted(message), allows.first()?.span.clone()));
    let rules = allows.into_iter().map(|written| written.rule).collect();
    Some(RuleSet { anchor: part.anchor.clone(), ..RuleSet::new(part.layer, rules) })
}

fn untrusted(message: String) -> Finding {
    Finding::warning("untrusted", message).help("read the file, then run `countersign trust`")
}

/// Also tells whether the trusted layers choose `contained` mode, whose sandbox no repository can take away.
fn merge(
    parts: &[LayerFile],
    findings: &mut Vec<Finding>,
) -> Result<(Settings, BTreeMap<String, Layer>, bool), serde_json::Error> {
    let mut merged = MergedSettings::default();
    for part in parts.iter().filter(|part| part.is_trusted) {
        for (key, value) in &part.document.settings {
            let origin = *merged.origins.entry(key.clone()).or_insert(part);
            match (merged.values.get_mut(key), value) {
                // One layer's files add their directories together, as Claude Code's do.
                (Some(Value::Array(own)), Value::Array(more))
                    if key == DIRECTORIES && origin.layer == part.layer =>
                {
                    own.extend(more.iter().cloned());
                }
                (Some(own), _) if part.text.is_none() && own != value => {
                    let message = format!("the managed policy sets `{key}`, so the flag has no effect");
                    findings.push(origin.locate_setting(Finding::warning("overridden", message), key));
                }
                _ => {}
            }
        }
        fill(&mut merged.values, &part.document.settings);
    }
    let trusted = merged.settings()?;
    let is_contained = trusted.mode == Mode::Contained && trusted.contained_mode.is_allowed();
    if is_contained {
        let layer_of = |key| merged.origins.get(key).map(|part| part.layer);
        if !trusted.is_restricted() && layer_of("sandbox_mode") > layer_of("mode") {
            merged.values.remove("sandbox_mode");
        }
        fill(&mut merged.values, &confinement::contained_defaults(parts));
    }
    for part in parts.iter().rev().filter(|part| !part.is_trusted) {
        let current = merged.settings()?;
        for (key, value) in part.document.settings.iter().filter(|(key, _)| !confinement::is_joined(key)) {
            let Some(value) = tightening(key, value, &current) else {
                let message = format!("the file is not trusted as it stands, so its `{key}` is ignored");
                findings.push(part.locate_setting(untrusted(message), key));
                continue;
            };
            if value.is_object() || merged.origins.get(key).is_none_or(|origin| origin.layer >= part.layer) {
                let mut tighter = Map::from_iter([(key.clone(), value)]);
                fill(&mut tighter, &merged.values);
                merged.values = tighter;
                merged.origins.insert(key.clone(), part);
            }
        }
    }
    let settings = merged.settings()?;
    Ok((settings, merged.origins.into_iter().map(|(key, part)| (key, part.layer)).collect(), is_contained))
}

/// A mode that may not be used becomes `default`.
fn settle_mode(settings: &mut Settings, parts: &[LayerFile], findings: &mut Vec<Finding>) {
    let mode = settings.mode;
    let prohibited =
        || Finding::warning("prohibited", format!("{mode} mode is prohibited, so the mode is `default`"));
    let (key, finding) = match mode {
        _ if settings.permits_mode(mode) => return,
        Mode::Contained if settings.contained_mode.is_allowed() => (
            "sandbox_mode",
            Finding::error(
                "value",
                "contained mode needs Countersign's own sandbox, and `sandbox_mode` turns that off",
            )
            .help("remove `sandbox_mode`, or choose another mode"),
        ),
        Mode::Contained => ("contained_mode", prohibited()),
        Mode::Auto => ("auto_mode", prohibited()),
        _ => ("bypass_mode", prohibited()),
    };
    let origin = parts.iter().find(|part| part.document.settings.contains_key(key));
    findings.extend(origin.map(|part| part.locate_setting(finding, key)));
    settings.mode = Mode::Default;
}

fn has_rule_set(part: &LayerFile) -> bool {
    !part.document.rules.is_empty() || !part.document.executables.is_empty()
}

fn compile(sources: &Sources, gathered: &LayerFiles, mut spec: PolicySpec) -> Result<Policy, CompileError> {
    let rule_set = |part: &LayerFile| RuleSet {
        layer: part.layer,
        file: part.text.as_ref().map(|text| text.path.clone()),
        anchor: part.anchor.clone(),
        remembered: part.is_remembered,
        rules: Arc::new(part.document.rules.iter().map(|written| written.rule.clone()).collect()),
        executables: part.document.executables.clone(),
    };
    spec.rule_sets = gathered.parts.iter().filter(|part| has_rule_set(part)).map(rule_set).collect();
    let folders = std::mem::take(&mut spec.settings.additional_directories);
    spec.settings.additional_directories =
        folders.iter().filter_map(|folder| sources.expand(folder, gathered.workspace)).collect();
    spec.home.clone_from(&sources.user_home);
    spec.state = vec![sources.home.state_dir().to_owned()];
    spec.state
        .extend(Some(sources.home.inbox_dir()).filter(|inbox| !inbox.starts_with(sources.home.state_dir())));
    spec.state.extend_from_slice(&sources.secrets);
    spec.files =
        gathered.watched.iter().filter(|file| !file.starts_with(sources.home.state_dir())).cloned().collect();
    Ok(with_links(Policy::compile(spec)?, None))
}

/// Records where each linked place of `policy` really is, but for those that it has from an `earlier` one.
pub(super) fn with_links(policy: Policy, earlier: Option<&Policy>) -> Policy {
    let known = earlier.map(places_of).unwrap_or_default();
    let mut links: Vec<(PathBuf, PathBuf)> = Vec::new();
    for place in places_of(&policy).difference(&known).copied() {
        let real = RealDisk.resolve(place);
        let follows = |(link, target): &(PathBuf, PathBuf)| {
            place.strip_prefix(link).is_ok_and(|rest| target.join(rest) == real)
        };
        if real != place && !links.iter().any(follows) {
            links.push((place.to_owned(), real));
        }
    }
    policy.with_links(links)
}

fn places_of(policy: &Policy) -> BTreeSet<&Path> {
    let spec = policy.spec();
    let anchors = spec.rule_sets.iter().filter_map(|set| set.anchor.as_ref());
    let named = spec.home.iter().chain(&spec.state).chain(&spec.files);
    let places = named.chain(&spec.settings.additional_directories).chain(anchors);
    places.map(PathBuf::as_path).chain(policy.fixed_folders()).collect()
}
