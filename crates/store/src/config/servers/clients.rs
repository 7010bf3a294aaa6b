//! Where clients keep the files that list their servers.

use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;

/// What a path in [`PLACES`] counts from.
#[derive(Clone, Copy, PartialEq)]
enum Base {
    Home,
    /// `~/.config`, on macOS too.
    Config,
    /// Where desktop programs keep their settings.
    Desktop,
    /// A variable of the client's, or else this folder at home.
    Variable(&'static str, &'static str),
    Project,
}

/// A path that ends in a slash stands for the files in that folder.
const PLACES: [(&str, Base, &str); 32] = [
    ("Amp", Base::Config, "amp/settings.json"),
    ("Amp", Base::Project, ".amp/settings.json"),
    ("Claude Code", Base::Variable("CLAUDE_CONFIG_DIR", ""), ".claude.json"),
    ("Claude Code", Base::Project, ".mcp.json"),
    ("Claude Desktop", Base::Desktop, "Claude/claude_desktop_config.json"),
    ("Codex", Base::Variable("CODEX_HOME", ".codex"), "config.toml"),
    ("Codex", Base::Project, ".codex/config.toml"),
    ("Continue", Base::Home, ".continue/config.yaml"),
    ("Continue", Base::Home, ".continue/mcpServers/"),
    ("Continue", Base::Project, ".continue/mcpServers/"),
    ("Crush", Base::Config, "crush/crush.json"),
    ("Crush", Base::Config, "crush/crushrc"),
    ("Crush", Base::Project, ".crush.json"),
    ("Crush", Base::Project, "crush.json"),
    ("Cursor", Base::Home, ".cursor/mcp.json"),
    ("Cursor", Base::Project, ".cursor/mcp.json"),
    ("Gemini CLI", Base::Home, ".gemini/settings.json"),
    ("Gemini CLI", Base::Project, ".gemini/settings.json"),
    ("Goose", Base::Config, "goose/config.yaml"),
    ("OpenCode", Base::Config, "opencode/opencode.json"),
    ("OpenCode", Base::Config, "opencode/opencode.jsonc"),
    ("OpenCode", Base::Project, ".opencode/opencode.json"),
    ("OpenCode", Base::Project, ".opencode/opencode.jsonc"),
    ("OpenCode", Base::Project, "opencode.json"),
    ("OpenCode", Base::Project, "opencode.jsonc"),
    ("Qwen Code", Base::Home, ".qwen/settings.json"),
    ("Qwen Code", Base::Project, ".qwen/settings.json"),
    ("VS Code", Base::Desktop, "Code/User/mcp.json"),
    ("VS Code", Base::Project, ".vscode/mcp.json"),
    ("Windsurf", Base::Home, ".codeium/windsurf/mcp_config.json"),
    ("Zed", Base::Config, "zed/settings.json"),
    ("Zed", Base::Project, ".zed/settings.json"),
];

#[derive(Debug)]
pub struct ClientFile {
    pub client: &'static str,
    pub path: PathBuf,
}

impl Base {
    fn folder(self, project: Option<&Path>) -> Option<PathBuf> {
        let folders = etcetera::base_strategy::Xdg::new().ok()?;
        Some(match self {
            Self::Home => folders.home_dir().to_owned(),
            Self::Desktop if cfg!(target_os = "macos") => {
                folders.home_dir().join("Library/Application Support")
            }
            Self::Config | Self::Desktop => folders.config_dir(),
            Self::Variable(name, usual) => {
                let named = std::env::var_os(name).filter(|folder| !folder.is_empty());
                named.map_or_else(|| folders.home_dir().join(usual), PathBuf::from)
            }
            Self::Project => project?.to_owned(),
        })
    }
}

/// The files of this user's clients that exist, with those of `project`.
pub fn client_files(project: Option<&Path>) -> Vec<ClientFile> {
    let is_list = |path: &PathBuf| {
        path.extension().is_some_and(|ending| ["json", "yaml", "yml"].iter().any(|own| ending == *own))
    };
    let files_at = |(client, base, name): (&'static str, Base, &str)| {
        let path = base.folder(project)?.join(name);
        let mut paths = match name.ends_with('/') {
            true => path.read_dir().ok()?.flatten().map(|entry| entry.path()).filter(is_list).collect(),
            false => vec![path],
        };
        paths.sort();
        Some(paths.into_iter().filter(|path| path.is_file()).map(move |path| ClientFile { client, path }))
    };
    let may_list_servers = |file: &ClientFile| {
        !is_script(&file.path)
            || std::fs::read_to_string(&file.path).is_ok_and(|script| script.contains("mcp add"))
    };
    PLACES.into_iter().filter_map(files_at).flatten().filter(may_list_servers).collect()
}

pub(super) fn is_users_own(file: &Path) -> bool {
    PLACES
        .into_iter()
        .any(|(_, base, name)| base.folder(None).is_some_and(|folder| folder.join(name) == file))
}

/// Crush's newer configuration is a script.
pub(super) fn is_script(file: &Path) -> bool {
    file.ends_with("crushrc") || file.ends_with(".crushrc")
}
