//! Reads the files of the five layers, with their imports, and checks each by itself.

use std::path::{Path, PathBuf};

use super::document::{Document, Span, Text, Written};
use super::trust::{self, Digests};
use super::{ConfigError, Finding, Sources, grants};
use crate::action::{Disk, RealDisk, normalize};
use crate::policy::{
    Breadth, Layer, PROJECT_FOLDER, PatternSpec, RuleSpec, Scope, Source, Verdict, evident_meaning,
};

const MANAGED_FILE: &str = "/etc/countersign/policy.toml";
const MOST_FILES: usize = 256;

/// One file, or the flags, in its layer.
pub(super) struct Part {
    pub(super) layer: Layer,
    pub(super) text: Option<Text>,
    pub(super) document: Document,
    pub(super) anchor: Option<PathBuf>,
    pub(super) is_trusted: bool,
    pub(super) is_remembered: bool,
}

impl Part {
    fn new(layer: Layer, text: Option<Text>, document: Document) -> Self {
        Self { layer, text, document, anchor: None, is_trusted: true, is_remembered: false }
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
pub(super) struct Gathered<'a> {
    sources: &'a Sources,
    pub(super) workspace: Option<&'a Path>,
    pub(super) project: Option<PathBuf>,
    trusted: Digests,
    pub(super) parts: Vec<Part>,
    pub(super) findings: Vec<Finding>,
    /// Every file that was looked for.
    pub(super) watched: Vec<PathBuf>,
    /// The repository's files as they are now.
    pub(super) digests: Digests,
}

/// The nearest folder with a `.countersign`, from `workspace` up to its repository's root.
fn project_of(workspace: &Path, user_home: Option<&Path>) -> PathBuf {
    let is_real = |path: &Path| path.exists() && !super::is_placeholder(path);
    let outwards = || workspace.ancestors().take_while(|folder| Some(*folder) != user_home);
    let levels = outwards().position(|folder| is_real(&folder.join(".git"))).unwrap_or_default();
    outwards()
        .take(levels + 1)
        .find(|folder| folder.join(PROJECT_FOLDER).is_dir() && is_real(&folder.join(PROJECT_FOLDER)))
        .unwrap_or(workspace)
        .to_owned()
}

impl<'a> Gathered<'a> {
    pub(super) fn new(sources: &'a Sources, workspace: Option<&'a Path>) -> Self {
        let project = workspace.map(|workspace| project_of(workspace, sources.user_home.as_deref()));
        let (parts, findings, watched) = (Vec::new(), Vec::new(), Vec::new());
        let (trusted, digests) = (Digests::new(), Digests::new());
        let mut all =
            Self { sources, workspace, project: project.clone(), trusted, parts, findings, watched, digests };
        let home = &sources.home;

        if sources.reads_layers {
            all.file(Layer::Managed, Path::new(MANAGED_FILE), true);
        }
        all.named_files(Layer::Managed, &sources.managed);
        let rules = sources.rules.iter().map(|rule| Written::new(rule.clone(), Span::default())).collect();
        all.add(Part::new(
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
            all.trusted = all.note(trust::trusted_files(home, &project)).unwrap_or_default();
            all.watched.push(home.trust_file());
            all.file(Layer::Local, &project.join(PROJECT_FOLDER).join("local.toml"), true);
            all.file(Layer::Project, &project.join(PROJECT_FOLDER).join("policy.toml"), true);
        }
        all.file(Layer::User, &home.policy_file(), true);
        all.watched.push(home.grants_file());
        if let Some((text, document)) = all.note(grants::read(home, workspace)).flatten() {
            all.add(Part { is_remembered: true, ..Part::new(Layer::User, Some(text), document) });
        }
        all
    }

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
    fn file(&mut self, layer: Layer, path: &Path, is_vouched: bool) -> bool {
        let in_repo = layer.source() == Source::Repo;
        let is_earlier = |part: &Part| {
            (part.layer == layer || in_repo && part.is_trusted)
                && part.text.as_ref().is_some_and(|text| text.path == path)
        };
        if self.parts.iter().any(is_earlier) {
            return true;
        }
        self.watched.push(path.to_owned());
        let Some(read) = self.note(Text::read(path)) else { return true };
        let Some(text) = read else { return false };
        let Some(mut document) = self.note(Document::parse(&text)) else { return true };
        if text.content.trim().is_empty() {
            self.findings.push(
                Finding::warning("file", "the file is empty")
                    .help("if it had rules, restore it")
                    .in_file(path),
            );
        }
        let imports = std::mem::take(&mut document.imports);
        let is_trusted = (!in_repo || self.is_as_trusted(&text)) && is_vouched;
        let position = self.parts.len();
        self.add(Part {
            anchor: self.anchor(layer, path),
            is_trusted,
            ..Part::new(layer, Some(text), document)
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

    fn add(&mut self, mut part: Part) {
        self.findings.append(&mut part.document.findings);
        let mut rules = std::mem::take(&mut part.document.rules);
        rules.retain_mut(|written| self.check(&part, written));
        part.document.rules = rules;
        self.parts.push(part);
    }

    /// Reports what is wrong with a rule, and tells whether it stays.
    fn check(&mut self, part: &Part, written: &mut Written) -> bool {
        let scope = Scope { home: self.sources.user_home.as_deref(), anchor: part.anchor.as_deref() };
        let mut report = |finding, span: &Span| self.findings.push(part.locate(finding, span.clone()));
        let Written { rule, span, examples } = written;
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
