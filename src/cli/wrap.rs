//! `countersign wrap`.

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use super::file_change::{confirm, failed, has_terminal, provide, replace, say, shown};
use super::output::{difference, in_one_line, warn};
use countersign_policy::text::printable;
use countersign_store::config::{
    ClientFile, Home, LastingProgram, Rewritten, ServerStarter, ServersFile, Sources, client_files,
    unwrap_servers, wrap_servers,
};

const HOW_QUESTIONS_ARRIVE: &str = "\
A call that no rule covers becomes a question. A client that shows forms (MCP elicitation) asks you itself.
With any other, keep `countersign approvals watch` open in a terminal. With nobody to ask, the call is refused.
";

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// A client's list of MCP servers, such as .mcp.json or ~/.codex/config.toml [default: those of all clients here]
    file: Option<PathBuf>,
    /// Take the proxy out again, and keep other edits
    #[arg(long)]
    undo: bool,
    /// The project whose rules hold for these servers [default: the one that the file belongs to]
    #[arg(long, value_name = "DIR", conflicts_with = "undo", requires = "file")]
    workspace: Option<PathBuf>,
    /// Show the change, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Ask nothing, and take the starter policy too
    #[arg(long, short, conflicts_with = "dry_run")]
    yes: bool,
}

/// What has come of the files so far.
#[derive(Default)]
struct Outcome {
    governed: Vec<String>,
    /// An entry or a file could not be changed.
    has_faults: bool,
}

pub(super) fn run(mut args: Args) -> miette::Result<ExitCode> {
    let mut outcome = Outcome::default();
    match args.file.clone() {
        Some(path) => args.change(&ServersFile::read(&path)?, &mut outcome)?,
        None => args.change_all(&mut outcome)?,
    }
    if !outcome.governed.is_empty() {
        args.offer_starter(&outcome.governed)?;
        say(&format!("\n{HOW_QUESTIONS_ARRIVE}"))?;
        if let Some(caution) = Home::caution_for_clients() {
            say(&format!("\nWarning: {caution}.\n"))?;
        }
    }
    Ok(ExitCode::from(u8::from(outcome.has_faults)))
}

impl Args {
    fn change_all(&mut self, outcome: &mut Outcome) -> miette::Result<()> {
        // Files that nobody has named are changed only on a yes.
        let is_unattended = !self.yes && !self.dry_run && !has_terminal();
        self.dry_run |= is_unattended;
        let mut found = 0;
        for ClientFile { client, path } in client_files(Sources::new(None)?.workspace()) {
            let file = ServersFile::read(&path);
            if !file.as_ref().is_ok_and(ServersFile::is_empty) {
                say(&format!("{}{client}:\n", if found > 0 { "\n" } else { "" }))?;
                found += 1;
                if let Err(error) = file.map_err(Into::into).and_then(|file| self.change(&file, outcome)) {
                    outcome.has_faults = true;
                    say(&format!("{}\n", in_one_line(error.as_ref())))?;
                }
            }
        }
        match found {
            0 => {
                say("No client here lists an MCP server. If one does, name its file: countersign wrap FILE\n")
            }
            _ if is_unattended => {
                say("\nTo make these changes, name a file, or run this again with --yes.\n")
            }
            _ => Ok(()),
        }
    }

    fn change(&self, file: &ServersFile, outcome: &mut Outcome) -> miette::Result<()> {
        if self.undo { self.unwrap(file, outcome) } else { self.wrap(file, outcome) }
    }

    fn unwrap(&self, file: &ServersFile, outcome: &mut Outcome) -> miette::Result<()> {
        let backup = file.backup();
        let unwrapped = unwrap_servers(file, backup.as_ref())?;
        outcome.has_faults |= !unwrapped.faults.is_empty();
        if self.apply(file, &unwrapped, || Ok(()))? {
            say(&format!("Unwrapped {}. Restart the client.\n", names(&unwrapped.changed)))?;
            if let Some(backup) = backup.filter(|backup| backup.content() == unwrapped.content) {
                fs::remove_file(backup.path()).map_err(|cause| failed(backup.path(), &cause))?;
            }
        }
        Ok(())
    }

    fn wrap(&self, file: &ServersFile, outcome: &mut Outcome) -> miette::Result<()> {
        let program = LastingProgram::locate()?;
        let given = self.workspace.as_deref().map(|folder| Sources::new(Some(folder))).transpose()?;
        let wrapped =
            wrap_servers(file, &program.path.to_string_lossy(), given.as_ref().and_then(Sources::workspace))?;
        outcome.has_faults |= !wrapped.faults.is_empty();
        // The backup is the file without the proxy, also when some of its servers were wrapped before.
        let prepare = || {
            provide(&program)?;
            replace(&file.backup_path(), &unwrap_servers(file, file.backup().as_ref())?.content, file.path())
        };
        if self.apply(file, &wrapped, prepare)? {
            say(&format!(
                "Wrapped {}. Restart the client.\nThe backup is {}. To go back: countersign wrap --undo {}\n",
                names(&wrapped.changed),
                shown(&file.backup_path()),
                shlex::try_quote(&shown(file.path())).unwrap_or_default(),
            ))?;
            if !wrapped.may_need_login.is_empty() {
                let remote = names(&wrapped.may_need_login);
                say(&format!(
                    "The client's own sign-in no longer reaches {remote}. If one is needed: countersign login URL\n"
                ))?;
            }
        } else if !self.dry_run && !wrapped.changed.is_empty() {
            return Ok(());
        } else if !self.dry_run && !wrapped.governed.is_empty() {
            provide(&program)?;
        }
        let new: Vec<_> =
            wrapped.governed.into_iter().filter(|name| !outcome.governed.contains(name)).collect();
        outcome.governed.extend(new);
        Ok(())
    }

    /// Shows a change and makes it. Returns whether it was made.
    fn apply(
        &self,
        file: &ServersFile,
        rewritten: &Rewritten,
        prepare: impl FnOnce() -> miette::Result<()>,
    ) -> miette::Result<bool> {
        warn(&rewritten.faults);
        warn(&rewritten.cautions);
        if rewritten.changed.is_empty() {
            say(&format!("Nothing to change in {}.\n", shown(file.path())))?;
            return Ok(false);
        }
        let change = file.masked(&difference(&file.content(), &rewritten.content));
        say(&format!("{}\n{change}\n", shown(file.path())))?;
        if self.dry_run || confirm("Make this change?", self.yes)? == Some(false) {
            say("Nothing was written.\n")?;
            return Ok(false);
        }
        prepare()?;
        // A file that is a link stays one.
        let target = file.path().canonicalize().map_err(|cause| failed(file.path(), &cause))?;
        replace(&target, &rewritten.content, &target)?;
        Ok(true)
    }

    /// It allows calls, so it takes a yes.
    fn offer_starter(&self, servers: &[String]) -> miette::Result<()> {
        let Some(ServerStarter { path, before, after }) = ServerStarter::offer(&Home::locate()?, servers)?
        else {
            return Ok(());
        };
        say(&format!(
            "\nA starter policy for these servers, in {}:\n{}\n",
            shown(&path),
            difference(&before, &after)
        ))?;
        if self.dry_run || confirm("Add these rules?", self.yes)? != Some(true) {
            return say("The starter policy was not written. To take it, run this again with --yes.\n");
        }
        let target = path.canonicalize().unwrap_or(path);
        replace(&target, &after, &target)?;
        say("The starter policy is in force.\n")
    }
}

fn names(servers: &[String]) -> String {
    servers.iter().map(|name| format!("`{}`", printable(name))).collect::<Vec<_>>().join(", ")
}
