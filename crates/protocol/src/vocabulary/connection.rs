//! What the egress proxy tells the gate about a confined child's connections, and what it is told.

use std::path::PathBuf;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CallId, Refusal};
use countersign_policy::policy::Policy;

/// News of a confined child's connection. Connections are numbered over the run.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum Connection {
    /// It waits for a decision.
    Opened { connection: u64, host: String, port: u16 },
    /// It asks for `command` to be run outside the sandbox, and waits for a decision.
    Command { connection: u64, command: String, folder: PathBuf },
    /// That command has ended.
    Exited { id: CallId, status: u8 },
    /// The child hung up while it waited.
    Abandoned { connection: u64 },
    /// Its host was allowed, and resolved to an address that is not.
    Blocked { id: CallId, host: String, port: u16, reason: String },
}

/// An allowed connection's call, with the policy that must still judge its address. Or why it is refused.
pub type ConnectionVerdict = Result<(CallId, Arc<Policy>), Refusal>;
