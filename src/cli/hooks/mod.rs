//! `countersign hooks`.

mod json_settings;
mod toml_settings;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use miette::{IntoDiagnostic, WrapErr, miette};
use serde_json::Value;

use super::file_change::{confirm, provide, replace, say, shown};
use super::output::difference;
use crate::runtime::launch::{read_if_there, settings_in};
use crate::runtime::{self, Plan, Protocol, hook_injection, off_switches};
use crate::transport::hook::{self, Target};
use countersign_protocol::agents::{HookInstall, Profile};
use countersign_store::config::{Home, LastingProgram, Sources};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Add Countersign's hooks to the agent's own settings
    Install(Change),
    /// Take them out again, and keep all else
    Uninstall(Change),
    /// The proxy of one session, which its first hook starts
    #[command(hide = true)]
    Session { agent: String, workspace: PathBuf, socket: PathBuf },
}

#[derive(Debug, clap::Args)]
struct Change {
    /// claude, codex, or a profile of your own
    agent: String,
    /// Show the change, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Make the change without asking
    #[arg(long, short, conflicts_with = "dry_run")]
    yes: bool,
}

pub(super) fn run(args: Args) -> miette::Result<ExitCode> {
    match args.command {
        Command::Install(change) => change.make(true),
        Command::Uninstall(change) => change.make(false),
        Command::Session { agent, workspace, socket } => {
            let (profile, sources) = (Box::new(profile_of(&agent)?), Sources::new(Some(&workspace))?);
            let protocol = Protocol::InstalledHooks { profile, socket: socket.clone() };
            let status = runtime::run(Plan::new(protocol, vec![agent.into()], sources));
            // The session's next hook may have started another proxy there already.
            if std::os::unix::net::UnixStream::connect(&socket).is_err() {
                let _ = std::fs::remove_file(&socket);
            }
            Ok(status?.into())
        }
    }
}

fn profile_of(agent: &str) -> miette::Result<Profile> {
    Ok(runtime::choose_profile(Some(agent), &[], |_| &[], &Home::locate()?)?)
}

impl Change {
    fn make(&self, installs: bool) -> miette::Result<ExitCode> {
        let profile = profile_of(&self.agent)?;
        let name = &profile.name;
        let place = profile.hooks.as_ref().and_then(|setup| Some((setup, setup.install.as_ref()?)));
        let (setup, install) = place.ok_or_else(|| {
            miette!(help = "start it with `countersign run`", "hooks cannot be installed for `{name}`")
        })?;
        let program = LastingProgram::locate()?;
        let handlers = match installs {
            true => hook_injection::handlers(setup, &program.path, &Target::Installed(name.clone()))?,
            false => Vec::new(),
        };
        let path = settings_file(install)?;
        let before = read_if_there(&path)?;
        let (settings, after) = rewritten(&before, &path, &handlers)?;
        for switch in install.refuse.iter().filter(|_| installs) {
            off_switches::check_setting(switch, &settings, &path)?;
        }
        let provide = || if installs && !self.dry_run { provide(&program) } else { Ok(()) };
        if after == before {
            provide()?;
            return say(&format!("Nothing to change in {}.\n", shown(&path))).map(|()| ExitCode::SUCCESS);
        }
        say(&format!(
            "{}\n{}\n",
            shown(&path),
            countersign_policy::secrets::masked(&difference(&before, &after))
        ))?;
        let answer = if self.dry_run { Some(false) } else { confirm("Make this change?", self.yes)? };
        if answer != Some(true) {
            say("Nothing was written. To make the change, run this again with --yes.\n")?;
            return Ok(if answer.is_none() { ExitCode::FAILURE } else { ExitCode::SUCCESS });
        }
        provide()?;
        // A file that is a link stays one.
        let target = path.canonicalize().unwrap_or(path);
        replace(&target, &after, &target)?;
        say(&match installs {
            true => format!(
                "New sessions of {name} are governed. To go back: countersign hooks uninstall {name}\n"
            ),
            false => format!("The hooks are gone from new sessions of {name}.\n"),
        })?;
        Ok(ExitCode::SUCCESS)
    }
}

/// Why the hooks in the agent's own settings do not govern it, if they do not. `None` if it has none of ours.
pub(super) fn inspect(profile: &Profile) -> Option<miette::Result<PathBuf>> {
    let setup = profile.hooks.as_ref()?;
    let install = setup.install.as_ref()?;
    let path = settings_file(install).ok()?;
    let before = read_if_there(&path).ok().filter(|text| text.contains(hook::INSTALLED))?;
    let check = || {
        let program = LastingProgram::locate()?;
        let handlers =
            hook_injection::handlers(setup, &program.path, &Target::Installed(profile.name.clone()))?;
        let (settings, after) = rewritten(&before, &path, &handlers)?;
        install.refuse.iter().try_for_each(|switch| off_switches::check_setting(switch, &settings, &path))?;
        let help = format!("run `countersign hooks install {}`", profile.name);
        miette::ensure!(
            after == before,
            help = help,
            "the hooks in {} are incomplete, or name another copy of Countersign",
            shown(&path)
        );
        Ok(path.clone())
    };
    Some(check())
}

fn settings_file(install: &HookInstall) -> miette::Result<PathBuf> {
    let named = std::env::var_os(&install.variable).filter(|named| !named.is_empty()).map(PathBuf::from);
    let folder = named.or_else(|| Some(std::env::home_dir()?.join(&install.folder)));
    let folder = folder.ok_or_else(|| miette!(help = "set HOME", "there is no home folder"))?;
    Ok(folder.canonicalize().unwrap_or(folder).join(&install.file))
}

/// The settings in `text`, and the text with `handlers` in place of any of ours.
fn rewritten(text: &str, path: &Path, handlers: &[(&str, Value)]) -> miette::Result<(Value, String)> {
    let body = text.trim_start_matches('\u{feff}');
    let unusable = || format!("cannot change {}", shown(path));
    let (settings, after) = if path.extension().is_some_and(|ending| ending == "toml") {
        let settings = toml::from_str(body).into_diagnostic().wrap_err_with(unusable)?;
        let after = toml_settings::rewritten(body, &settings, &path.to_string_lossy(), handlers);
        (settings, after)
    } else {
        (settings_in(body, &shown(path))?, json_settings::rewritten(body, handlers))
    };
    let after =
        after.ok_or_else(|| miette!("`hooks` must map each event to a list")).wrap_err_with(unusable)?;
    Ok((settings, format!("{}{after}", &text[..text.len() - body.len()])))
}

/// Whether a group of hooks is one that `install` wrote, wherever the program was then.
fn is_ours(group: &Value) -> bool {
    let Some([handler]) = group["hooks"].as_array().map(Vec::as_slice) else { return false };
    let mut words = shlex::split(handler["command"].as_str().unwrap_or_default()).unwrap_or_default();
    words.extend(
        handler["args"].as_array().into_iter().flatten().filter_map(|word| Some(word.as_str()?.to_owned())),
    );
    words.windows(4).any(|four| four[0] == hook::COMMAND && four[3] == hook::INSTALLED)
}
