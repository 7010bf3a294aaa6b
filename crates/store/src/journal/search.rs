//! Selects calls by what they did and who allowed them, whatever the spelling.

use std::path::Path;

use globset::{GlobBuilder, GlobMatcher};
use jiff::Timestamp;

use super::calls::CallRow;
use super::row::Outcome;
use crate::real_disk::RealDisk;
use countersign_policy::action::{Disk, normalize};

#[derive(Debug, Clone)]
pub struct PathPattern {
    /// The path from the current folder, and where that leads.
    whole: [String; 2],
    /// For a relative path, `/` and that path, since the asker need not be in the run's workspace.
    ending: Option<String>,
    glob: Option<GlobMatcher>,
}

impl PathPattern {
    pub fn new(text: &str) -> Result<Self, String> {
        let at_home = Path::new(text)
            .strip_prefix("~")
            .ok()
            .zip(std::env::home_dir())
            .map(|(rest, home)| home.join(rest));
        let given = at_home.unwrap_or_else(|| text.into());
        let absolute = normalize(&std::path::absolute(&given).map_err(|_| "expected a path")?);
        let ending = Some(normalize(&Path::new("/").join(&given)))
            .filter(|ending| given.is_relative() && !text.contains("..") && ending.parent().is_some());
        let ending = ending.map(|path| path.to_string_lossy().into_owned());
        let pattern = ending
            .as_ref()
            .map_or_else(|| absolute.to_string_lossy().into_owned(), |ending| format!("**{ending}"));
        let glob = text
            .contains(['*', '?'])
            .then(|| GlobBuilder::new(&pattern).literal_separator(true).build())
            .transpose();
        let glob = glob.map_err(|error| error.kind().to_string())?.map(|glob| glob.compile_matcher());
        Ok(Self {
            whole: [RealDisk.resolve(&absolute), absolute].map(|path| path.to_string_lossy().into_owned()),
            ending,
            glob,
        })
    }

    /// Whether `touched` is the path or is below it, or is a folder that changed with the path in it.
    pub(super) fn matches(&self, touched: &str) -> bool {
        let is_boundary = |rest: &str| rest.is_empty() || rest.starts_with('/');
        let is_within =
            |whole: &String| touched.strip_prefix(whole.trim_end_matches('/')).is_some_and(is_boundary);
        self.whole
            .iter()
            .any(|whole| is_within(whole) || touched.ends_with('/') && whole.starts_with(touched))
            || self.ending.as_deref().is_some_and(|ending| {
                touched.match_indices(ending).any(|(start, _)| is_boundary(&touched[start + ending.len()..]))
            })
            || self.ending.as_deref().is_some_and(|ending| {
                ending.match_indices('/').skip(1).any(|(end, _)| touched.ends_with(&ending[..=end]))
            })
            || self.glob.as_ref().is_some_and(|glob| glob.is_match(touched.trim_end_matches('/')))
    }
}

/// A host with its subdomains, or after `*.` only those.
#[derive(Debug, Clone)]
pub struct HostPattern {
    host: String,
    is_wildcard: bool,
}

impl HostPattern {
    pub fn new(text: &str) -> Result<Self, String> {
        let rest = text.trim().trim_start_matches("*.");
        let bracketed =
            if rest.parse::<std::net::Ipv6Addr>().is_ok() { format!("[{rest}]") } else { rest.to_owned() };
        let url = url::Url::parse(&format!(
            "http://{}",
            bracketed.split_once("://").map_or(&*bracketed, |(_, rest)| rest)
        ))
        .ok();
        let host = url.as_ref().and_then(url::Url::host_str).ok_or("expected a host, such as example.com")?;
        Ok(Self { host: host.trim_end_matches('.').to_owned(), is_wildcard: text.starts_with("*.") })
    }

    pub(super) fn matches(&self, host: &str) -> bool {
        host.strip_suffix(&self.host)
            .is_some_and(|rest| rest.ends_with('.') || rest.is_empty() && !self.is_wildcard)
    }
}

/// A call is selected if it passes every test that is set.
#[derive(Debug, Clone, Default)]
pub struct Search {
    /// Any part of a call's id.
    pub id: Option<String>,
    pub session: Option<String>,
    pub tool: Option<GlobMatcher>,
    pub outcomes: Vec<Outcome>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub path: Option<PathPattern>,
    pub host: Option<HostPattern>,
    /// An approver's name, or what the journal has as `by`.
    pub by: Option<String>,
    /// Each must be somewhere in the call, in any letter case.
    pub words: Vec<String>,
}

impl Search {
    /// Whether it tests something that no single record tells.
    pub fn needs_whole_calls(&self) -> bool {
        self.path.is_some() || self.host.is_some() || self.by.is_some()
    }

    /// Whether it tests anything but time.
    pub fn is_narrow(&self) -> bool {
        self.needs_whole_calls()
            || self.id.is_some()
            || self.session.is_some()
            || self.tool.is_some()
            || !self.outcomes.is_empty()
            || !self.words.is_empty()
    }

    /// Equal for searches that differ only in their times, which may be relative to now.
    pub fn fingerprint(&self) -> String {
        let (path, host) = (
            self.path.as_ref().map(|own| &own.whole),
            self.host.as_ref().map(|own| (&own.host, own.is_wildcard)),
        );
        let tool = self.tool.as_ref().map(|own| own.glob().glob());
        serde_json::json!([
            self.id,
            self.session,
            tool,
            self.outcomes,
            path,
            host,
            self.by,
            self.since.is_some(),
            self.until.is_some()
        ])
        .to_string()
    }

    pub fn selects(&self, call: &CallRow) -> bool {
        let has_outcome =
            |outcome: &Outcome| *outcome == call.outcome || *outcome == Outcome::Asked && call.asked;
        self.selects_by_deeds(call)
            && self.id.as_ref().is_none_or(|part| call.id.contains(part))
            && self
                .session
                .as_ref()
                .is_none_or(|name| call.session.as_ref().is_some_and(|label| is_session(name, label)))
            && self.tool.as_ref().is_none_or(|glob| glob.is_match(&call.tool))
            && (self.outcomes.is_empty() || self.outcomes.iter().any(has_outcome))
            && self.since.is_none_or(|since| call.time >= since)
            && self.until.is_none_or(|until| call.time <= until)
            && (self.words.is_empty() || {
                let text = searchable(call);
                self.words.iter().all(|word| text.contains(&word.to_lowercase()))
            })
    }

    /// Only the tests of [`Self::needs_whole_calls`].
    pub fn selects_by_deeds(&self, call: &CallRow) -> bool {
        self.path.as_ref().is_none_or(|pattern| call.paths().any(|path| pattern.matches(path)))
            && self.host.as_ref().is_none_or(|pattern| call.named_hosts().any(|host| pattern.matches(host)))
            && self
                .by
                .as_ref()
                .is_none_or(|wanted| names_of(call).any(|name| name.eq_ignore_ascii_case(wanted)))
    }
}

/// Whether `name` is the session's label, or its name alone.
pub(super) fn is_session(name: &str, label: &str) -> bool {
    label == name || label.rsplit_once('@').is_some_and(|(own, _)| own == name)
}

/// What `--by` can name: `web:ann`, `web` and `ann`.
pub(super) fn names_of(call: &CallRow) -> impl Iterator<Item = &str> {
    let route = call.by.as_deref().and_then(|by| by.split_once(':')).map(|(route, _)| route);
    [call.by.as_deref(), route, call.approver.as_deref()].into_iter().flatten()
}

pub(super) fn searchable(call: &CallRow) -> String {
    let named = [&call.subject, &call.session, &call.rule, &call.by, &call.approver].into_iter().flatten();
    let texts = [&call.id, &call.tool].into_iter().chain(named).chain(call.paths()).chain(call.named_hosts());
    texts.map(String::as_str).chain([call.outcome.name()]).collect::<Vec<_>>().join("\n").to_lowercase()
}
