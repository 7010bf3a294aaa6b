//! The project that a client's file belongs to.

use std::path::{Path, PathBuf};

use countersign_policy::action::normalize;
use countersign_policy::policy::PROJECT_FOLDER;

/// Where clients keep a project's own settings. In the home folder, these hold the user's.
const SETTINGS_FOLDERS: [&str; 14] = [
    ".amazonq",
    ".amp",
    ".claude",
    ".codex",
    ".continue",
    ".continue/mcpServers",
    ".cursor",
    ".gemini",
    ".kiro/settings",
    ".opencode",
    ".qwen",
    ".roo",
    ".vscode",
    ".zed",
];
/// These stand at a project's top, unless they are in their client's own folder.
const PROJECT_FILES: [&str; 5] =
    [".crush.json", ".mcp.json", "crush.json", "opencode.json", "opencode.jsonc"];

/// `None` for a file of the user's, which serves every project.
pub(super) fn project_around(file: &Path) -> Option<PathBuf> {
    let file = normalize(&std::path::absolute(file).ok()?);
    let (folder, home) = (file.parent()?, std::env::home_dir().and_then(|home| home.canonicalize().ok()));
    let may_be_project = |folder: &&Path| folder.parent().is_some() && folder.canonicalize().ok() != home;
    let settings = SETTINGS_FOLDERS.into_iter().find(|name| folder.ends_with(name));
    let project = match settings {
        Some(name) => folder.ancestors().nth(Path::new(name).iter().count()),
        None if PROJECT_FILES.iter().any(|name| file.ends_with(name))
            && !super::clients::is_users_own(&file) =>
        {
            Some(folder)
        }
        None => {
            folder.ancestors().take_while(may_be_project).find(|folder| folder.join(PROJECT_FOLDER).is_dir())
        }
    };
    project.filter(may_be_project).map(Path::to_owned)
}
