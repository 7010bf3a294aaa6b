//! The first policy files for a project and its user, made from what is already there.

use std::path::{Path, PathBuf};

use super::Sources;
use super::toolchains::{package_managers, toolchains};
use crate::real_disk::tracked_files;
use countersign_policy::policy::PROJECT_FOLDER;
use countersign_policy::secrets::{may_hold_secrets, secrets_in_file};

/// Each with its purpose, and whether it allows changes to the workspace.
const SETS: [(&str, &str, bool); 7] = [
    ("secrets", "denies reading .env, keys and credential files", false),
    ("dangers", "asks before running a download, sending secrets or discarding uncommitted work", false),
    ("edits", "allows edits in the workspace", true),
    ("git", "allows staging, committing, branching and fetching", true),
    ("temporary-files", "allows the use of /tmp", false),
    ("dependencies", "allows reading their sources", false),
    ("service-reads", "allows gh pr view, kubectl get pods and their like", false),
];

const SANDBOX: &str = r#"# On Linux, this mode starts a sandbox, and asks only about what the sandbox does not hold.
# mode = "contained"

# In a sandbox, git works, and these package managers get their registries and caches of their own.
sandbox.git = true
"#;

const GUARDS: &str = r#"# Always asked about, whatever allows them.
ask = ["Bash(git push *)"]

# Never run. A Read rule holds for shell commands and MCP tools too.
deny = []

# Tokens and passwords in results are replaced before the model sees them.
results.mask = ["secrets"]

# A rule can give its reason, and carry examples that are checked when the file loads.
[[rule]]
id = "no-force-push"
decision = "deny"
pattern = "Bash(git push --force *)"
justification = "Use --force-with-lease."
match = ["git push origin main -f"]
not_match = ["git push --force-with-lease"]
"#;

/// A file that `init` would write.
#[derive(Debug)]
pub struct Starter {
    pub path: PathBuf,
    pub content: String,
    /// The toolchains and files that went into it.
    pub found: Vec<String>,
}

impl Starter {
    pub fn for_project(project: &Path) -> Self {
        let toolchains = toolchains(project);
        let imports = agent_files(project);
        let mut content = "# The policy of this project. The strictest matching rule wins, in any order.\n\
            # Try a call with `countersign check Bash 'git push'`. Run `countersign trust` after a change.\nversion = 1\n\n"
            .to_owned();
        content += &import_list("../", &imports);
        content += &rule_sets(!toolchains.is_empty() || !tracked_files(project, &[]).is_empty());
        let harmless: toml_edit::Array = harmless_settings(project).into_iter().collect();
        if !harmless.is_empty() {
            content += &format!("# Git tracks these, and they hold no secret.\nnot_secret = {harmless}\n");
        }
        content += "\n# Run without a question. Commands that only read inside the project need no rule.\nallow = [\n";
        for (name, rules) in &toolchains {
            content += &format!("  # {name}\n");
            for line in rules.chunks(3) {
                let quoted: Vec<_> = line.iter().map(|rule| format!("\"Bash({rule})\",")).collect();
                content += &format!("  {}\n", quoted.join(" "));
            }
        }
        content += "]\n\n";
        let managers: toml_edit::Array =
            package_managers(project).into_iter().map(|own| own.name()).collect();
        content += &format!("{SANDBOX}sandbox.toolchains = {managers}\n\n{GUARDS}");
        let found = toolchains.into_iter().map(|(name, _)| name.to_owned()).chain(imports).collect();
        Self { path: project.join(PROJECT_FOLDER).join("policy.toml"), content, found }
    }

    /// For the Claude Code settings that the user keeps out of the repository, if there are any.
    pub fn for_checkout(project: &Path) -> Option<Self> {
        let found = vec![".claude/settings.local.json".to_owned()];
        let content = format!(
            "# Your own rules for this project, kept out of git.\nversion = 1\n\n{}",
            import_list("../", &found)
        );
        let path = project.join(PROJECT_FOLDER).join("local.toml");
        found.iter().all(|file| project.join(file).is_file()).then_some(Self { path, content, found })
    }

    /// For the files in the user's home directory, if there are any.
    pub fn for_user(sources: &Sources) -> Option<Self> {
        let files = Some(agent_files(sources.user_home()?)).filter(|files| !files.is_empty())?;
        let content =
            format!("# Your rules for every project.\nversion = 1\n\n{}", import_list("~/", &files));
        Some(Self {
            path: sources.home().policy_file(),
            content,
            found: files.iter().map(|file| format!("~/{file}")).collect(),
        })
    }
}

/// A folder that is no project may be someone's documents, where nothing would bring back an overwritten file.
fn rule_sets(is_project: bool) -> String {
    let mut text =
        "# Built-in rules for everyday work. `countersign check` names the set that decides.\n".to_owned();
    if !is_project {
        text += "# Those that allow changes are off, since no toolchain or file in git was found here.\n";
    }
    text += "rule_sets = [\n";
    for (name, purpose, allows_changes) in SETS {
        let mark = if allows_changes && !is_project { "# " } else { "" };
        text += &format!("  {:<20}# {purpose}\n", format!("{mark}\"{name}\","));
    }
    text + "]\n"
}

fn import_list(start: &str, files: &[String]) -> String {
    let paths: toml_edit::Array = files.iter().map(|file| format!("{start}{file}")).collect();
    if files.is_empty() {
        String::new()
    } else {
        format!("# Rules that you already have. They are read where they are.\nimport = {paths}\n\n")
    }
}

/// The Claude Code and Codex rule files in `folder`, relative to it.
fn agent_files(folder: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(folder.join(".codex/rules")).into_iter().flatten().flatten();
    let names = entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .filter(|name| name.ends_with(".rules"));
    let mut files: Vec<String> = names
        .map(|name| format!(".codex/rules/{name}"))
        .chain([".claude/settings.json".to_owned()])
        .collect();
    files.retain(|file| folder.join(file).is_file());
    files.sort();
    files
}

/// The files that only have a secret's name. Denying them would make every `git diff` a question.
fn harmless_settings(project: &Path) -> Vec<String> {
    let mut tracked = tracked_files(project, &[":(glob)**/.npmrc", ":(glob)**/.env.*"]);
    tracked.retain(|file| {
        let name = file.rsplit('/').next().unwrap_or_default();
        let text = std::fs::read_to_string(project.join(file));
        let is_plain = file.chars().all(|letter| letter.is_alphanumeric() || "./_-@".contains(letter));
        is_plain && may_hold_secrets(name) && text.is_ok_and(|text| secrets_in_file(name, &text).is_empty())
    });
    tracked.into_iter().take(20).map(|file| format!("./{file}")).collect()
}
