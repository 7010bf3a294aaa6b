//! The rules that answers of "always" have written.

mod follow;

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use toml::Spanned;
use toml_edit::{ArrayOfTables, Item};

pub(super) use self::follow::GrantCache;
pub use self::follow::GrantChange;
use super::{ConfigError, Home, store};
use countersign_policy::digest::sha256_of_parts;

const HEADING: &str = "# Allow rules from answers of \"always\". See `countersign grants`.";
const KEY: &str = "grant";

#[derive(Default, Deserialize)]
struct GrantFile {
    #[serde(default)]
    grant: Vec<StoredGrant>,
}

#[derive(Debug, Deserialize)]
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
