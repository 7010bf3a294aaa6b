//! The grants as a running proxy follows them. The file mostly grows at its end, so only the new part is parsed.

use std::io::ErrorKind;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde::Deserialize;
use toml_edit::{DocumentMut, Table, value};

use super::{GrantFile, HEADING, StoredGrant, id_of, tables};
use crate::config::document::{Document, LocatedRule, Text};
use crate::config::worktrees::shared_and_own;
use crate::config::{ConfigError, FileStamp, Sources, assemble, store};
use countersign_policy::policy::{Layer, Policy, Proposal, RuleSet, RuleSpec, Verdict};

const TABLE_START: &str = "\n[[grant]]";

/// The file as it was last read. Clones share it.
#[derive(Debug, Clone, Default)]
pub(in crate::config) struct GrantCache(Arc<Mutex<Parsed>>);

#[derive(Debug, Default)]
struct Parsed {
    text: Option<Text>,
    grants: Vec<ParsedGrant>,
}

#[derive(Debug)]
struct ParsedGrant {
    stored: StoredGrant,
    /// As decisions name its rule.
    name: String,
    /// Where the text starts that the span of its rule counts from.
    offset: usize,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Appended {
    grant: Vec<StoredGrant>,
}

/// How the grants differ from those in a policy.
pub enum GrantChange {
    None,
    Added(Box<Policy>),
    /// The policy must be loaded again.
    Other,
}

fn name_of(id: &str) -> String {
    format!("grant {id}")
}

impl ParsedGrant {
    fn located(&self) -> LocatedRule {
        let (StoredGrant { rule, user, .. }, span) = (&self.stored, self.stored.rule.span());
        let rule = RuleSpec {
            id: Some(self.name.clone()),
            user: user.clone(),
            ..RuleSpec::text(Verdict::Allow, rule.get_ref())
        };
        LocatedRule::new(rule, self.offset + span.start..self.offset + span.end)
    }
}

impl Parsed {
    fn reread(&mut self, path: &Path) -> Result<(), ConfigError> {
        let Some(text) = Text::read(path)? else {
            *self = Self::default();
            return Ok(());
        };
        let rest = self.text.as_ref().and_then(|old| text.content.strip_prefix(&old.content));
        if rest == Some("") {
            return Ok(());
        }
        let rest = rest.filter(|rest| rest.starts_with(TABLE_START) && self.takes_tables());
        let (offset, grants) = match rest.and_then(|rest| Some((rest, toml::from_str(rest).ok()?))) {
            Some((rest, Appended { grant })) => (text.content.len() - rest.len(), grant),
            None => {
                let GrantFile { grant } = store::parse(&text)?;
                self.grants.clear();
                (0, grant)
            }
        };
        let parsed = |stored: StoredGrant| ParsedGrant { name: name_of(&stored.id()), stored, offset };
        self.grants.extend(grants.into_iter().map(parsed));
        self.text = Some(text);
        Ok(())
    }

    /// Whether a `[[grant]]` table may follow the text. It may not where the list is written inline.
    fn takes_tables(&self) -> bool {
        self.text.as_ref().is_some_and(|text| text.content.contains(TABLE_START))
    }

    fn holding_in(&self, workspace: Option<&Path>) -> impl Iterator<Item = &ParsedGrant> + use<'_> {
        let places = Vec::from_iter(workspace.into_iter().flat_map(shared_and_own));
        self.grants
            .iter()
            .filter(move |own| own.stored.workspace.as_ref().is_none_or(|own| places.contains(own)))
    }
}

impl Sources {
    fn parsed_grants(&self) -> MutexGuard<'_, Parsed> {
        self.grants.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The grants that hold in `workspace`, as the rules of a file.
    pub(in crate::config) fn grants_in(
        &self,
        workspace: Option<&Path>,
    ) -> Result<Option<(Text, Document)>, ConfigError> {
        let mut parsed = self.parsed_grants();
        parsed.reread(&self.home.grants_file())?;
        let rules = parsed.holding_in(workspace).map(ParsedGrant::located).collect();
        Ok(parsed.text.clone().map(|text| (text, Document { rules, ..Document::default() })))
    }

    /// Adds the rules of `proposal` to the user's state. Returns false, at once, if another process is changing that.
    pub fn remember(&self, proposal: &Proposal) -> Result<bool, ConfigError> {
        let path = self.home.grants_file();
        let _lock = match store::lock(&path, Duration::ZERO) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
            lock => lock.map_err(|error| store::unwritable(&path, &error))?,
        };
        let mut parsed = self.parsed_grants();
        parsed.reread(&path)?;
        let workspace = proposal.workspace.as_deref().map(shared_and_own).map(|[shared, _]| shared);
        let is_new = |rule: &&String| {
            let name = name_of(&id_of(rule, workspace.as_deref(), proposal.user.as_deref()));
            parsed.grants.iter().all(|known| known.name != name)
        };
        let (kept, mut document) = match &parsed.text {
            Some(text) if parsed.takes_tables() => (format!("{}\n", text.content), DocumentMut::new()),
            Some(text) => (String::new(), store::document(&path, &text.content)?),
            None => (String::new(), store::document(&path, &store::blank(HEADING))?),
        };
        let new: Vec<_> = proposal.rules.iter().filter(is_new).collect();
        for rule in &new {
            let mut table = Table::new();
            table.insert("rule", value(*rule));
            table.extend(
                workspace.iter().map(|folder| ("workspace", value(folder.to_string_lossy().as_ref()))),
            );
            table.extend(proposal.user.iter().map(|name| ("user", value(name))));
            table.insert("created", value(format!("{:.0}", jiff::Timestamp::now())));
            if let Some(tables) = tables(&mut document) {
                tables.push(table);
            }
        }
        if !new.is_empty() {
            store::write(&path, &(kept + &document.to_string()))?;
        }
        Ok(true)
    }

    /// Reads the grants for [`Self::follow_grants`]. Returns the file's stamp, and whether it could be read.
    pub fn reread_grants(&self) -> (FileStamp, bool) {
        let path = self.home.grants_file();
        (FileStamp::of(&path), self.parsed_grants().reread(&path).is_ok())
    }

    /// Compares the policy of `workspace` with the grants as they were last read.
    pub fn follow_grants(&self, workspace: Option<&Path>, policy: &Policy) -> GrantChange {
        if policy.settings().managed_only {
            return GrantChange::None;
        }
        let parsed = self.parsed_grants();
        let mut current = parsed.holding_in(workspace);
        let mut known =
            policy.spec().rule_sets.iter().filter(|set| set.remembered).flat_map(|set| set.rules.iter());
        if !known.all(|rule| current.next().is_some_and(|grant| rule.id.as_ref() == Some(&grant.name))) {
            return GrantChange::Other;
        }
        let with_line = |LocatedRule { rule, span, .. }| RuleSpec {
            line: parsed.text.as_ref().map(|text| text.line_of(span.start)),
            ..rule
        };
        let added: Vec<_> = current.map(ParsedGrant::located).map(with_line).collect();
        if added.is_empty() {
            return GrantChange::None;
        }
        let file = Some(self.home.grants_file());
        let set = RuleSet { file, remembered: true, ..RuleSet::new(Layer::User, added) };
        policy.with_more_remembered(set).map_or(GrantChange::Other, |extended| {
            GrantChange::Added(Box::new(assemble::with_links(extended, Some(policy))))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{Home, list_grants};

    fn sources(folder: &Path) -> Sources {
        Sources { home: Home::at(folder), ..Sources::new(Some(folder)).unwrap() }
    }

    fn proposal(rules: &[&str], workspace: &Path) -> Proposal {
        Proposal {
            rules: rules.iter().map(|&rule| rule.into()).collect(),
            workspace: Some(workspace.into()),
            user: None,
        }
    }

    #[test]
    fn writers_at_once_lose_no_rule_repeat_none_and_keep_comments() {
        let scratch = tempfile::tempdir().unwrap();
        let home = Home::at(scratch.path());
        std::fs::write(home.grants_file(), "# Mine.\nversion = 1\n").unwrap();
        std::thread::scope(|scope| {
            for number in 0..8 {
                let proposal =
                    proposal(&[&format!("Bash(tidy 'a\"{number}')"), "Bash(make)"], "/srv/app".as_ref());
                let sources = sources(scratch.path());
                scope.spawn(move || while !sources.remember(&proposal).unwrap() {});
            }
        });
        assert_eq!(list_grants(&home).unwrap().len(), 9);
        assert!(std::fs::read_to_string(home.grants_file()).unwrap().starts_with("# Mine.\n"));
    }

    #[test]
    fn a_policy_that_follows_the_grants_equals_one_that_is_loaded_anew() {
        for start in
            ["", "grant = [{ rule = 'Bash(a)' }]", "version = 1\r\n\r\n[[grant]]\r\nrule = 'Bash(a)' # mine"]
        {
            let scratch = tempfile::tempdir().unwrap();
            let (following, here) = (sources(scratch.path()), Some(scratch.path()));
            std::fs::write(following.home.grants_file(), start).unwrap();
            let load = |sources: &Sources| sources.load(here).unwrap().policy;
            let mut policy = load(&following);
            for (rule, is_here) in [("Bash(b)", true), ("Bash(c)", false), ("Edit(//srv/app/**)", true)] {
                let workspace = if is_here { scratch.path() } else { "/elsewhere".as_ref() };
                assert!(
                    following.remember(&proposal(&[rule], workspace)).unwrap() && following.reread_grants().1
                );
                match following.follow_grants(here, &policy) {
                    GrantChange::Added(extended) if is_here => policy = *extended,
                    GrantChange::None if !is_here => {}
                    _ => panic!("{rule} after {start:?}"),
                }
            }
            let names = |policy: &Policy| -> Vec<_> {
                let rules = policy.spec().rule_sets.iter().flat_map(|set| set.rules.iter());
                rules.map(|rule| (rule.id.clone(), rule.pattern.clone())).collect()
            };
            let fresh = load(&sources(scratch.path()));
            assert_eq!(names(&policy), names(&fresh));
            assert_eq!(load(&following).spec(), fresh.spec());
        }
    }
}
