//! Paths whose content decides what agents, git, shells and package managers run later.

use std::path::Path;

use super::BaseFolders;

/// Folders that are protected with all that they hold.
const FOLDERS: &str = ".git .agents .codex .claude .gemini .cursor .windsurf .continue .opencode .qwen .kiro .roo \
    .goose .kimi-code .vibe .amp .copilot .zed .vscode .idea .husky .cargo .devcontainer .yarn .mvn";

/// Files that are protected in any folder.
const FILES: &str = ".mcp.json .claude.json opencode.json opencode.jsonc .aider.conf.yml .devcontainer.json \
    crush.json .crush.json crushrc .crushrc \
    .gitconfig .gitmodules .pre-commit-config.yaml lefthook.yml lefthook.yaml .lefthook.yml .lefthook.yaml \
    .bashrc .bash_profile .bash_login .bash_logout .bash_aliases .profile .zshrc .zshenv .zprofile .zlogin \
    .zlogout .kshrc .cshrc .tcshrc .envrc .ripgreprc \
    .npmrc .yarnrc .yarnrc.yml .pnp.cjs .pnp.loader.mjs .pnpmfile.cjs bunfig.toml .bunfig.toml .pypirc pip.conf \
    .gemrc .bazelrc .bazelversion .bazeliskrc gradle-wrapper.properties maven-wrapper.properties";

/// Folders that are protected inside `.config`.
const CONFIGURATIONS: &str = "git fish pip uv opencode goose zed claude amp crush direnv";

/// Whether an edit of the absolute `path` must be asked about.
pub(super) fn is_protected(path: &Path, places: &BaseFolders) -> bool {
    // Agents keep their worktrees in such folders, and a workspace there is not protected as a whole.
    let worktree = places.workspace.filter(|workspace| workspace.iter().any(|name| name == "worktrees"));
    let path = worktree.and_then(|workspace| path.strip_prefix(workspace).ok()).unwrap_or(path);
    let listed = |list: &str, name: &str| list.split(' ').any(|entry| entry.eq_ignore_ascii_case(name));
    let mut names = path.iter().map(|name| name.to_str().unwrap_or_default()).peekable();
    while let Some(name) = names.next() {
        let protected = match names.peek() {
            // A file called `HEAD` can make git treat its folder as a repository, and obey the `config` there.
            None if name == "HEAD" => true,
            Some(&"worktrees") if name == ".claude" => false,
            Some(next) if name.eq_ignore_ascii_case(".config") => listed(CONFIGURATIONS, next),
            next => name.starts_with('.') && listed(FOLDERS, name) || next.is_none() && listed(FILES, name),
        };
        if protected {
            return true;
        }
    }
    false
}
