//! What the machine and the store of pinned tools tell each other.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A tool as its server has listed it.
#[derive(Debug, Clone)]
pub struct ListedTool {
    /// The server's name in rules.
    pub server: String,
    pub tool: String,
    /// Its item in the list, as JSON.
    pub definition: Arc<str>,
}

/// A tool whose definition is not one that was pinned or accepted.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ChangedTool {
    pub server: String,
    pub tool: String,
    /// A short digest of the new definition.
    pub fingerprint: String,
    /// What changed, short enough for a prompt.
    pub difference: String,
}
