//! Reads the files of the five layers, with their imports, and checks each by itself.

use std::path::{Path, PathBuf};

use super::document::{Document, LocatedRule, Span, Text};
use super::trust::{self, Digests};
use super::{ConfigError, FileStamp, Finding, Snapshot, Sources};
use crate::real_disk::RealDisk;
use countersign_policy::action::{Disk, normalize};
use countersign_policy::policy::{
    Breadth, Layer, PROJECT_FOLDER, PatternSpec, RuleSpec, Scope, Source, Verdict, evident_meaning,
};

const MANAGED_FILE: &str = "/etc/countersign/policy.toml";
const PROJECT_FILES: [(Layer, &str); 2] = [(Layer::Local, "local.toml"), (Layer::Project, "policy.toml")];
const MOST_FILES: usize = 256;

/// One file, or the flags, in its layer.
pub(super) struct LayerFile {
    pub(super) layer: Layer,
    pub(super) text: Option<Text>,
    pub(super) document: Document,
    pub(super) anchor: Option<PathBuf>,
    pub(super) is_trusted: bool,
    pub(super) is_remembered: bool,
}

impl LayerFile {
    fn new(layer: Layer, text: Option<Text>, document: Document) -> Self {
        Self { layer, text, document, anchor: None, is_trusted: true, is_remembered: false }
    }

    /// Absent for the flags.
    pub(super) fn path(&self) -> Option<&Path> {
        self.text.as_ref().map(|text| text.path.as_path())
    }

    pub(super) fn is_same_file(&self, other: &Self) -> bool {
        self.layer == other.layer && self.path() == other.path()
    }

    pub(super) fn locate(&self, finding: Finding, span: Span) -> Finding {
        match &self.text {
            Some(text) => text.locate(finding, span),
            None => finding,
        }
    }

    pub(super) fn locate_setting(&self, finding: Finding, key: &str) -> Finding {
        self.locate(finding, self.document.setting_spans.get(key).cloned().unwrap_or_default())
    }
}

/// All that the layers say, strongest first.
pub(super) struct LayerFiles<'a> {
    sources: &'a Sources,
    /// If there is one, policy files are taken from it and not from the disk.
    snapshot: Option<&'a Snapshot>,
    pub(super) workspace: Option<&'a Path>,
    pub(super) project: Option<PathBuf>,
    pub(super) trusted: Digests,
    pub(super) parts: Vec<LayerFile>,
    pub(super) findings: Vec<Finding>,
    /// Every file that was looked for.
    pub(super) watched: Vec<PathBuf>,
    /// Each taken before its file was read, so that no later change is missed.
    pub(super) stamps: Vec<FileStamp>,
    /// The repository's files as they are now.
    pub(super) digests: Digests,
}

fn is_real(path: &Path) -> bool {
    path.exists() && !super::is_placeholder(path)
}

/// The folders that could be the project: from `workspace` up to its repository's root.
fn project_candidates<'a>(workspace: &'a Path, user_home: Option<&Path>) -> Vec<&'a Path> {
    let outwards = || workspace.ancestors().take_while(|folder| Some(*folder) != user_home);
    let levels = outwards().position(|folder| is_real(&folder.join(".git"))).unwrap_or_default();
    outwards().take(levels + 1).collect()
}

impl<'a> LayerFiles<'a> {
    pub(super) fn new(
        sources: &'a Sources,
        workspace: Option<&'a Path>,
        snapshot: Option<&'a Snapshot>,
    ) -> Self {
        let candidates =
            workspace.map(|folder| project_candidates(folder, sources.user_home())).unwrap_or_default();
        let files_of = |folder: &&Path| PROJECT_FILES.map(|(_, name)| folder.join(PROJECT_FOLDER).join(name));
        let stamps = candidates.iter().flat_map(files_of).map(|file| FileStamp::of(&file)).collect();
        let has_policy =
            |folder: &&Path| folder.join(PROJECT_FOLDER).is_dir() && is_real(&folder.join(PROJECT_FOLDER));
        let project = match snapshot {
            Some(snapshot) => snapshot.project.clone(),
            None => candidates.into_iter().find(has_policy).or(workspace).map(Path::to_owned),
        };
        let mut all = Self {
            sources,
            snapshot,
            workspace,
            project: project.clone(),
            trusted: Digests::new(),
            parts: Vec::new(),
            findings: Vec::new(),
            watched: Vec::new(),
            stamps,
            digests: Digests::new(),
        };
        let home = &sources.home;

        if sources.reads_layers {
            all.file(Layer::Managed, Path::new(MANAGED_FILE), true);
        }
        all.named_files(Layer::Managed, &sources.managed);
        let rules =
            sources.rules.iter().map(|rule| LocatedRule::new(rule.clone(), Span::default())).collect();
        all.add(LayerFile::new(
            Layer::Cli,
            None,
            Document { rules, settings: sources.settings.clone(), ..Document::default() },
        ));
        all.named_files(Layer::Cli, &sources.policies);
        if !sources.reads_layers {
            return all;
        }
        if let Some(project) =
            project.filter(|project| project.join(PROJECT_FOLDER).join("policy.toml") != home.policy_file())
        {
            all.watch(&home.trust_file());
            all.trusted = all.note(trust::trusted_files(home, &project)).unwrap_or_default();
            if let Some(snapshot) = snapshot {
                all.trusted.retain(|name, digest| snapshot.trusted.get(name) == Some(digest));
            }
            for (layer, name) in PROJECT_FILES {
                all.file(layer, &project.join(PROJECT_FOLDER).join(name), true);
            }
        }
        all.file(Layer::User, &home.policy_file(), true);
        all.watch(&home.grants_file());
        if let Some((text, document)) = all.note(sources.grants_in(workspace)).flatten() {
            all.add(LayerFile { is_remembered: true, ..LayerFile::new(Layer::User, Some(text), document) });
        }
        all
    }

    fn watch(&mut self, path: &Path) {
        self.watched.push(path.to_owned());
        if self.stamps.iter().all(|stamp| stamp.path != path) {
            self.stamps.push(FileStamp::of(path));
        }
    }

    /// Turns an error into a finding.
    fn note<T>(&mut self, outcome: Result<T, ConfigError>) -> Option<T> {
        outcome.map_err(|error| self.findings.push(error.into_finding())).ok()
    }

    /// Files from flags, of which the last is the strongest.
    fn named_files(&mut self, layer: Layer, paths: &[PathBuf]) {
        for path in paths.iter().rev() {
            if !self.file(layer, path, true) {
                self.findings.push(
                    Finding::error("file", "there is no such file").help("check the path").in_file(path),
                );
            }
        }
    }

    /// Adds a file and what it imports. False if it does not exist.
    fn file(&mut self, layer: Layer, path: &Path, is_importer_trusted: bool) -> bool {
        let in_repo = layer.source() == Source::Repo;
        let is_earlier = |part: &LayerFile| {
            (part.layer == layer || in_repo && part.is_trusted) && part.path() == Some(path)
        };
        if self.parts.iter().any(is_earlier) {
            return true;
        }
        self.watch(path);
        let read = match self.snapshot {
            Some(snapshot) => Ok(snapshot.files.get(path).cloned()),
            None => Text::read(path),
        };
        let Some(read) = self.note(read) else { return true };
        let Some(text) = read else { return false };
        let Some(mut document) = self.note(Document::parse(&text, self.workspace)) else { return true };
        if text.content.trim().is_empty() {
            self.findings.push(
                Finding::warning("file", "the file is empty")
                    .help("if it had rules, restore it")
                    .in_file(path),
            );
        }
        let imports = std::mem::take(&mut document.imports);
        let is_trusted = (!in_repo || self.is_as_trusted(&text)) && is_importer_trusted;
        let position = self.parts.len();
        self.add(LayerFile {
            anchor: self.anchor(layer, path),
            is_trusted,
            ..LayerFile::new(layer, Some(text), document)
        });
        for (import, span) in imports {
            let target = self.sources.expand(Path::new(&import), path.parent());
            let finding = match target {
                _ if self.parts.len() > MOST_FILES => {
                    Finding::error("file", "the policy imports more than 256 files").help("merge some")
                }
                Some(target) if self.file(layer, &target, is_trusted) => continue,
                Some(target) => Finding::error("file", format!("there is no file {}", target.display()))
                    .help("correct the path, which starts in this file's folder, or remove the import"),
                None => Finding::error("file", "the home directory is not known")
                    .help("set HOME, or write the whole path"),
            };
            self.findings.extend(self.parts.get(position).map(|part| part.locate(finding, span)));
        }
        true
    }

    /// Whether a file of a repository's layer is as it was when trusted. The user's own files need no record.
    fn is_as_trusted(&mut self, text: &Text) -> bool {
        let Some(project) = &self.project else { return false };
        let real = RealDisk.resolve(&text.path);
        let Ok(name) =
            text.path.strip_prefix(project).or_else(|_| real.strip_prefix(RealDisk.resolve(project)))
        else {
            return true;
        };
        let (name, digest) = (name.to_string_lossy().into_owned(), trust::digest(&text.content));
        let is_same = self.trusted.get(&name) == Some(&digest);
        self.digests.insert(name, digest);
        is_same
    }

    /// The folder that `/x` starts in: the project for a project's file, and the file's own otherwise.
    fn anchor(&self, layer: Layer, path: &Path) -> Option<PathBuf> {
        let folder = path.parent()?;
        let is_projects = |project: &&PathBuf| {
            let is_settings = [PROJECT_FOLDER, ".claude"].iter().any(|name| folder == project.join(name));
            Some(*project) != self.sources.user_home.as_ref()
                && (is_settings || layer.source() == Source::Repo && path.starts_with(project))
        };
        Some(self.project.as_ref().filter(is_projects).map_or_else(|| normalize(folder), PathBuf::clone))
    }

    fn add(&mut self, mut part: LayerFile) {
        self.findings.append(&mut part.document.findings);
        let mut rules = std::mem::take(&mut part.document.rules);
        rules.retain_mut(|written| self.check(&part, written));
        part.document.rules = rules;
        self.parts.push(part);
    }

    /// Reports what is wrong with a rule, and tells whether it stays.
    fn check(&mut self, part: &LayerFile, written: &mut LocatedRule) -> bool {
        let scope = Scope { home: self.sources.user_home.as_deref(), anchor: part.anchor.as_deref() };
        let mut report = |finding, span: &Span| self.findings.push(part.locate(finding, span.clone()));
        let LocatedRule { rule, span, examples } = written;
        rule.line = part.text.as_ref().map(|text| text.line_of(span.start));
        let text = if let PatternSpec::Text(text) = &rule.pattern { text.as_str() } else { "" };
        // Claude Code has no tool whose name starts in lower case, so there `sudo` is meant as a command.
        let is_command =
            part.document.is_lenient && text.starts_with(char::is_lowercase) && !text.starts_with("mcp__");
        let malformed = rule.validate(&scope).err().map(|malformed| (malformed.message, malformed.help));
        if let Some((cause, help)) =
            malformed.or_else(|| is_command.then(|| (format!("there is no tool `{text}`"), None)))
        {
            let cause = format!("the {} rule `{}` is malformed: {cause}", rule.decision, rule.pattern);
            if !part.document.is_lenient {
                report(Finding::error("malformed", cause).maybe_help(help), span);
                return false;
            }
            let meant = evident_meaning(text)
                .map(|meant| RuleSpec { pattern: PatternSpec::Text(meant), ..rule.clone() });
            let meant = meant.filter(|meant| meant.validate(&scope).is_ok());
            let help = meant.as_ref().map(|meant| format!("write `{}`", meant.pattern)).or(help);
            let kept = meant.filter(|_| rule.decision != Verdict::Allow);
            let outcome = kept
                .as_ref()
                .map_or("it is skipped".to_owned(), |kept| format!("it is kept as `{}`", kept.pattern));
            report(Finding::warning("malformed", format!("{cause}; {outcome}")).maybe_help(help), span);
            return kept.map(|kept| *rule = kept).is_some();
        }
        for example in examples.drain(..) {
            if rule.matches_example(&example.call, &scope, self.workspace) != example.should_match {
                let outcome = if example.should_match {
                    "does not match this example"
                } else {
                    "matches this not_match example"
                };
                let finding = Finding::error("example", format!("`{}` {outcome}", rule.pattern));
                report(
                    finding.help(
                        "correct the pattern or the example; `countersign check` shows how a call is read",
                    ),
                    &example.span,
                );
            }
        }
        if part.layer.source() == Source::Repo && rule.breadth() == Breadth::Shell {
            let message = format!(
                "`{}` allows every shell command, which a repository may not do; it is dropped",
                rule.pattern
            );
            report(
                Finding::warning("over-broad", message)
                    .help("name the commands, or put the rule in your own policy"),
                span,
            );
            return false;
        }
        true
    }
}
