//! What a command line says about its child: an agent's profile, or a server's name.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use countersign_protocol::agents::{BUILT_IN_PROFILES, Profile, ProfileError};
use countersign_store::config::Home;

/// Programs that only start another, which is the one that matters.
const LAUNCHERS: [&str; 20] = [
    "bun", "bunx", "deno", "dlx", "docker", "env", "exec", "node", "npm", "npx", "pipx", "pnpm", "podman",
    "python", "python3", "run", "tool", "uv", "uvx", "yarn",
];

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub(crate) enum ChoiceError {
    #[error("there is no agent profile named `{name}`")]
    #[diagnostic(help("use one of {known}, or give the path of a profile's `.toml` file"))]
    Unknown { name: String, known: String },
    #[error("cannot read the agent profile {}", .0.display())]
    Unreadable(PathBuf, #[source] io::Error),
    #[error("the agent profile {} is not valid", .0.display())]
    Invalid(PathBuf, #[source] ProfileError),
}

/// The programs that select a profile. An agent and its ACP adapter are different programs.
type Programs = fn(&Profile) -> &[String];

/// The profile called `wanted`, or else the one for a program in `command`. The user's own come first.
pub(crate) fn choose_profile(
    wanted: Option<&str>,
    command: &[OsString],
    programs: Programs,
    home: &Home,
) -> Result<Profile, ChoiceError> {
    let profile = match wanted {
        Some(path) if is_toml(Path::new(path)) => read(path.into())?,
        _ => choose_known(wanted, command, programs, home)?,
    };
    Ok(match std::env::home_dir() {
        Some(folder) => profile.at_home(&folder),
        None => profile,
    })
}

/// The user's own, and then the built-in ones.
pub(crate) fn known_profiles(home: &Home) -> Result<Vec<Profile>, ChoiceError> {
    let entries = std::fs::read_dir(home.profile_dir()).into_iter().flatten().flatten();
    let mut files: Vec<_> = entries.map(|entry| entry.path()).filter(|path| is_toml(path)).collect();
    files.sort();
    let built_in = BUILT_IN_PROFILES
        .map(|(name, text)| Profile::parse(text).map_err(|cause| ChoiceError::Invalid(name.into(), cause)));
    files.into_iter().map(read).chain(built_in).collect()
}

fn choose_known(
    wanted: Option<&str>,
    command: &[OsString],
    programs: Programs,
    home: &Home,
) -> Result<Profile, ChoiceError> {
    let mut profiles = known_profiles(home)?;
    let by_name = |name: &str| profiles.iter().position(|profile| profile.name.eq_ignore_ascii_case(name));
    let by_program = |word: &String| profiles.iter().position(|profile| programs(profile).contains(word));
    // If the child is another Countersign, that one applies the agent's profile.
    let words = command
        .iter()
        .flat_map(|word| programs_in(&word.to_string_lossy()))
        .take_while(|word| word != "countersign");
    let index = match wanted {
        Some(name) => by_name(name),
        None => words.filter_map(|word| by_program(&word)).next().or_else(|| by_name("generic")),
    };
    let known = || profiles.iter().map(|profile| profile.name.as_str()).collect::<Vec<_>>().join(", ");
    let index = index.ok_or_else(|| ChoiceError::Unknown {
        name: wanted.unwrap_or_default().to_owned(),
        known: known(),
    })?;
    Ok(profiles.swap_remove(index))
}

/// The index of the first word that names one of `programs`.
pub(super) fn position_of(programs: &[String], command: &[OsString]) -> Option<usize> {
    command
        .iter()
        .position(|word| programs_in(&word.to_string_lossy()).iter().any(|name| programs.contains(name)))
}

fn is_toml(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
}

fn read(path: PathBuf) -> Result<Profile, ChoiceError> {
    let text =
        std::fs::read_to_string(&path).map_err(|cause| ChoiceError::Unreadable(path.clone(), cause))?;
    Profile::parse(&text).map_err(|cause| ChoiceError::Invalid(path, cause))
}

/// The names that one word of a command may give a program: its file's, and its npm package's.
fn programs_in(word: &str) -> Vec<String> {
    let in_package = word
        .rsplit_once("node_modules/")
        .map(|(_, rest)| rest.split('/').find(|part| !part.starts_with('@')));
    [word.rsplit('/').next(), in_package.flatten()].into_iter().flatten().map(bare_name).collect()
}

/// Without a version, a tag or a script's extension.
fn bare_name(name: &str) -> String {
    let name = name.split(['@', ':', '=']).next().unwrap_or(name);
    [".js", ".mjs", ".ts", ".py", ".sh"]
        .iter()
        .find_map(|ending| name.strip_suffix(ending))
        .unwrap_or(name)
        .to_owned()
}

/// A server's name in rules when none is given. It comes from the command, since a server could claim any name.
pub(crate) fn server_name(command: &[OsString]) -> String {
    let words = command
        .iter()
        .map(|word| word.to_string_lossy())
        .filter(|word| !word.starts_with('-') && !word.contains('='));
    let mut programs = words.filter_map(|word| programs_in(&word).into_iter().rfind(|name| name != ".bin"));
    let program =
        programs.find(|name| !name.is_empty() && !LAUNCHERS.contains(&name.as_str())).unwrap_or_default();
    let telling: Vec<_> =
        program.split(['-', '_']).filter(|part| !["mcp", "server", ""].contains(part)).collect();
    if telling.is_empty() { "server".to_owned() } else { telling.join("-") }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(command: &str) -> Vec<OsString> {
        command.split(' ').map(Into::into).collect()
    }

    #[test]
    fn the_profile_follows_from_the_program_or_package() {
        for (command, expected) in [
            ("npx -y @agentclientprotocol/claude-agent-acp@0.101.0", "claude"),
            ("node /opt/node_modules/@google/gemini-cli/bundle/index.js --acp", "gemini"),
            ("/usr/local/bin/opencode acp", "opencode"),
            ("/home/qwen/bin/my-agent", "generic"),
            ("countersign acp -- codex-acp", "generic"),
        ] {
            assert_eq!(
                choose_profile(None, &words(command), |profile| &profile.programs, &Home::at("/nowhere"))
                    .unwrap()
                    .name,
                expected
            );
        }
    }

    #[test]
    fn a_server_is_named_after_its_program_or_package() {
        for (command, expected) in [
            ("npx -y @modelcontextprotocol/server-filesystem@1.0 /data", "filesystem"),
            ("uvx mcp-server-git --repository .", "git"),
            ("docker run -i --rm ghcr.io/github/github-mcp-server:1", "github"),
            ("node_modules/.bin/mcp-server-memory", "memory"),
            ("python3 server.py", "server"),
        ] {
            assert_eq!(server_name(&words(command)), expected);
        }
    }
}
