//! The rules that answers of "always" have written.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use toml::Spanned;
use toml_edit::{ArrayOfTables, Item, Table, value};

use super::document::{Document, LocatedRule, Text};
use super::worktrees::shared_and_own;
use super::{ConfigError, Home, store};
use countersign_policy::digest::sha256_of_parts;
use countersign_policy::policy::{Proposal, RuleSpec, Verdict};

const HEADING: &str = "# Allow rules from answers of \"always\". See `countersign grants`.";
const KEY: &str = "grant";

#[derive(Default, Deserialize)]
struct GrantFile {
    #[serde(default)]
    grant: Vec<StoredGrant>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredGrant {
    rule: Spanned<String>,
    workspace: Option<PathBuf>,
    user: Option<String>,
    created: Option<String>,
}

/// One remembered rule.
#[derive(Debug, Clone, Serialize, schemars::JsonSchema)]
pub struct Grant {
    pub id: String,
    pub rule: String,
    /// Where it holds. Without one it holds everywhere.
    pub workspace: Option<PathBuf>,
    /// The caller under `--listen` that it holds for. Without one it holds for all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    pub created: Option<String>,
}

fn id_of(rule: &str, workspace: Option<&Path>, user: Option<&str>) -> String {
    let place = workspace.map(|folder| folder.as_os_str().as_encoded_bytes()).unwrap_or_default();
    let user = user.map(|name| format!("\0{name}")).unwrap_or_default();
    let mut id = hex::encode(sha256_of_parts(&[rule.as_bytes(), &[0], place, user.as_bytes()]));
    id.truncate(10);
    id
}

impl StoredGrant {
    fn id(&self) -> String {
        id_of(self.rule.get_ref(), self.workspace.as_deref(), self.user.as_deref())
    }

    fn into_grant(self) -> Grant {
        Grant {
            id: self.id(),
            rule: self.rule.into_inner(),
            workspace: self.workspace,
            user: self.user,
            created: self.created,
        }
    }
}

/// The `[[grant]]` tables. They are created if missing, and converted if the file has them inline.
fn tables(document: &mut toml_edit::DocumentMut) -> Option<&mut ArrayOfTables> {
    let item = document.entry(KEY).or_insert(Item::None);
    *item = Item::ArrayOfTables(std::mem::take(item).into_array_of_tables().unwrap_or_default());
    item.as_array_of_tables_mut()
}

/// Adds the rules of `proposal` to the user's state.
pub fn remember(home: &Home, proposal: &Proposal) -> Result<(), ConfigError> {
    let workspace = proposal.workspace.as_deref().map(shared_and_own).map(|[shared, _]| shared);
    store::edit(&home.grants_file(), HEADING, |document, file: GrantFile| {
        let is_new = |rule: &&String| {
            file.grant
                .iter()
                .all(|entry| entry.id() != id_of(rule, workspace.as_deref(), proposal.user.as_deref()))
        };
        for rule in proposal.rules.iter().filter(is_new) {
            let mut table = Table::new();
            table.insert("rule", value(rule));
            table.extend(
                workspace.iter().map(|folder| ("workspace", value(folder.to_string_lossy().as_ref()))),
            );
            table.extend(proposal.user.iter().map(|name| ("user", value(name))));
            table.insert("created", value(format!("{:.0}", jiff::Timestamp::now())));
            if let Some(tables) = tables(document) {
                tables.push(table);
            }
        }
    })
}

pub fn list_grants(home: &Home) -> Result<Vec<Grant>, ConfigError> {
    let file = store::read::<GrantFile>(&home.grants_file())?;
    Ok(file.into_iter().flat_map(|(_, file)| file.grant).map(StoredGrant::into_grant).collect())
}

/// Removes the grant with this `id`, and returns it if there was one.
pub fn revoke_grant(home: &Home, id: &str) -> Result<Option<Grant>, ConfigError> {
    store::edit(&home.grants_file(), HEADING, |document, file: GrantFile| {
        let mut is_kept = file.grant.iter().map(|entry| entry.id() != id);
        tables(document)?.retain(|_| is_kept.next().unwrap_or(true));
        file.grant.into_iter().find(|entry| entry.id() == id).map(StoredGrant::into_grant)
    })
}

/// The grants that hold in `workspace`, as the rules of a file.
pub(super) fn read(home: &Home, workspace: Option<&Path>) -> Result<Option<(Text, Document)>, ConfigError> {
    let Some((text, file)) = store::read::<GrantFile>(&home.grants_file())? else { return Ok(None) };
    let places = Vec::from_iter(workspace.into_iter().flat_map(shared_and_own));
    let here = file
        .grant
        .into_iter()
        .filter(|entry| entry.workspace.as_ref().is_none_or(|own| places.contains(own)));
    let written = |entry: StoredGrant| {
        let rule = RuleSpec {
            id: Some(format!("grant {}", entry.id())),
            user: entry.user.clone(),
            ..RuleSpec::text(Verdict::Allow, entry.rule.get_ref())
        };
        LocatedRule::new(rule, entry.rule.span())
    };
    Ok(Some((text, Document { rules: here.map(written).collect(), ..Document::default() })))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writers_at_once_lose_no_rule_repeat_none_and_keep_comments() {
        let scratch = tempfile::tempdir().unwrap();
        let home = Home::at(scratch.path());
        std::fs::write(home.grants_file(), "# Mine.\nversion = 1\n").unwrap();
        std::thread::scope(|scope| {
            for number in 0..8 {
                let rules = vec![format!("Bash(tidy 'a\"{number}')"), "Bash(make)".to_owned()];
                let (home, proposal) =
                    (&home, Proposal { rules, workspace: Some("/srv/app".into()), user: None });
                scope.spawn(move || remember(home, &proposal).unwrap());
            }
        });
        let (text, document) = read(&home, Some(Path::new("/srv/app"))).unwrap().unwrap();
        assert_eq!(document.rules.len(), 9);
        assert!(text.content.starts_with("# Mine.\n"));
    }
}
