//! Finds the path, URL and command arguments of MCP tools and stubs, by their names and their looks.

use std::path::Path;

use serde_json::Value;

use super::files::Usage;
use super::{Analysis, Origin};

impl Analysis<'_> {
    pub(super) fn arguments(&mut self) {
        let call = self.call;
        if matches!(call.tool.as_str(), "Bash" | "Read" | "Edit" | "WebFetch") {
            self.unreadable(&call.tool, "the call lacks its command, path or URL");
        }
        for (key, value) in &call.input {
            match (key.as_str(), value) {
                ("path" | "file_path", Value::String(path)) => {
                    self.named_file(Path::new(path), Usage::READ, Origin::Argument);
                }
                ("url" | "uri", Value::String(url)) => self.tool_url(url, Origin::Argument),
                _ => {}
            }
        }
    }
}
