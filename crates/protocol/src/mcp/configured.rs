//! What the user's configuration says of a server, as far as decisions depend on it.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A server in the user's configuration.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct ConfiguredServer {
    pub name: String,
    pub is_remote: bool,
    /// The folders that a local server may count relative paths from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub folders: Option<Vec<PathBuf>>,
    #[serde(default, skip_serializing_if = "ToolFilter::is_empty")]
    pub tools: ToolFilter,
    /// The entries of the policy's `[servers]` that describe it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bound: Vec<String>,
}

/// Which of a server's tools its entry lets a client have. A name that ends in a star stands for all that start so.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ToolFilter {
    /// A tool must be on each of these lists.
    pub included: Vec<Vec<String>>,
    pub excluded: Vec<String>,
}

impl ToolFilter {
    fn is_empty(&self) -> bool {
        self.included.is_empty() && self.excluded.is_empty()
    }

    pub(crate) fn admits(&self, tool: &str) -> bool {
        let is_named =
            |name: &String| name.strip_suffix('*').map_or(name == tool, |start| tool.starts_with(start));
        self.included.iter().all(|list| list.iter().any(is_named)) && !self.excluded.iter().any(is_named)
    }
}
