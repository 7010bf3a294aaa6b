//! Tells which of the sandbox's limits a command met, and the line that would lift it.

use std::path::{Path, PathBuf};

use clap::ValueEnum;

use super::{FileSystem, GIT, Grade, Needs, Policy, Toolchain, file_entry_key};
use crate::action::{Disk, FileKind};
use crate::text::{printable, shortened};

const READ_ONLY: [&str; 2] = ["read-only file system", "erofs"];
const NO_ACCESS: [&str; 2] = ["permission denied", "eacces"];
const MOUNTED: [&str; 4] = ["resource busy", "ebusy", "cross-device link", "exdev"];
const NO_ROUTE: [&str; 6] = [
    "could not resolve host",
    "failure in name resolution",
    "network is unreachable",
    "eai_again",
    "enetunreach",
    "unknownhostexception",
];
const NOT_LISTENING: [&str; 3] = ["connection refused", "econnrefused", "couldn't connect to server"];
/// A tool may name the path some lines before the error.
const LINES_BEFORE: usize = 4;
const MOST_PATHS: usize = 64;

/// How a command ended, as far as the proxy has seen it.
#[derive(Debug, Clone, Copy)]
pub struct CommandEnd<'a> {
    /// The last of what it printed.
    pub output: &'a str,
    pub has_failed: bool,
    /// The destinations that were refused while it ran, as `host:port`.
    pub refused: &'a [String],
}

impl Policy {
    /// A note for the model and the user, if the sandbox seems to have stopped the command.
    pub fn sandbox_advice(
        &self,
        end: CommandEnd,
        workspace: Option<&Path>,
        disk: &dyn Disk,
    ) -> Option<String> {
        let lines: Vec<_> = end.output.lines().collect();
        let lower = end.output.to_ascii_lowercase();
        let line_with =
            |signs: &[&str]| lower.lines().position(|line| signs.iter().any(|sign| line.contains(sign)));
        let about_file = |signs: &[&str], grade| {
            let last = line_with(signs)?;
            let system = self.file_system(workspace, &Needs::default(), disk);
            let near = lines.get(last.saturating_sub(LINES_BEFORE)..=last)?.iter().rev();
            let paths = near.flat_map(|line| paths_in(line)).take(MOST_PATHS);
            let mut paths = paths.filter_map(|path| {
                Some(
                    disk.resolve(
                        &Some(path)
                            .filter(|path| path.is_absolute())
                            .map(Path::to_owned)
                            .or_else(|| Some(workspace?.join(path)))?,
                    ),
                )
            });
            paths.find_map(|path| self.limit_at(&system, &path, grade, workspace, disk))
        };
        let has_network = self.settings().network.is_some();
        let failed_with = |signs: &[&str]| end.has_failed && line_with(signs).is_some();
        let is_mentioned = |destination: &&String| {
            lower.contains("403")
                || destination.rsplit_once(':').is_some_and(|(host, _)| lower.contains(host))
        };
        let limit = if let Some(limit) =
            about_file(&READ_ONLY, Grade::Read).or_else(|| about_file(&NO_ACCESS, Grade::Deny))
        {
            limit
        } else if let Some(destination) = end.refused.iter().rev().find(is_mentioned) {
            format!(
                "the connection to {destination} was refused. Unless it is denied, the user can lift that with `network.allow = [\"{destination}\"]`."
            )
        } else if failed_with(&READ_ONLY) {
            "it wrote where the sandbox is read-only. The user can lift that with `filesystem.write = [\"FOLDER\"]`.".to_owned()
        } else if failed_with(&MOUNTED) {
            "a hidden or read-only path, and each folder above one, cannot be renamed or removed there."
                .to_owned()
        } else if has_network && failed_with(&NO_ROUTE) {
            "its only way out is the proxy in HTTPS_PROXY, with no DNS and no SSH.".to_owned()
        } else if failed_with(&NO_ACCESS) && lower.contains(".sock") {
            "Unix sockets are closed there. The user can lift that with `network.unix_sockets = [\"PATH\"]`."
                .to_owned()
        } else if has_network && failed_with(&NOT_LISTENING) {
            "localhost is the sandbox's own. If the server runs outside, the user can lift that with `network.allow = [\"localhost:PORT\"]`.".to_owned()
        } else {
            return None;
        };
        Some(format!(
            "[Countersign: this command ran in a sandbox, and {}{}]",
            printable(&limit),
            self.way_out()
        ))
    }

    /// What keeps `path` at `grade`, if the sandbox does.
    fn limit_at(
        &self,
        system: &FileSystem,
        path: &Path,
        grade: Grade,
        workspace: Option<&Path>,
        disk: &dyn Disk,
    ) -> Option<String> {
        let state = if grade == Grade::Deny { "hidden" } else { "read-only" };
        let name = shortened(&path.to_string_lossy(), 300).into_owned();
        if let Some(files) =
            self.denied_files(workspace).find(|files| files.grade <= grade && files.matches(path))
        {
            let remedy = match self.rule(files.rule).set {
                Some(_) => "list it under `not_secret`",
                None => "give the rule an `except`",
            };
            return Some(format!(
                "{name} is {state} there, by the {}. The user can {remedy}.",
                self.cite(files.rule)
            ));
        }
        match system.explain(path) {
            (own, _) if own > grade => None,
            (own, Some(entry)) => {
                Some(format!("{name} is {state} there, by the entry {}.", file_entry_key(own, entry)))
            }
            (_, None) => {
                let is_folder = disk.kind(path) == FileKind::Folder;
                let place = if is_folder { path.join("*") } else { path.to_owned() };
                Some(format!("{name} is {state} there: {}", self.why_read_only(system, &place)))
            }
        }
    }

    /// Why no entry opens `path`, and the line that would.
    pub(super) fn why_read_only(&self, system: &FileSystem, path: &Path) -> String {
        let home = self.spec.home.as_deref();
        let caches_there = |toolchain: &&Toolchain| {
            let mut caches = toolchain.caches().into_iter();
            caches.any(|(_, folder, below)| {
                home.is_some_and(|home| path.starts_with(home.join(folder).join(below)))
            })
        };
        let (why, line) = if system.is_never_writable(path) {
            return "it decides what Countersign or git does, and no setting opens it.".to_owned();
        } else if path.iter().any(|name| name == GIT) && system.open_repositories().next().is_none() {
            ("it belongs to the repository", "sandbox.git = true".to_owned())
        } else if let Some(toolchain) = Toolchain::value_variants().iter().find(caches_there) {
            let names = self.settings().sandbox.toolchains.iter().chain([toolchain]).map(|own| own.name());
            ("it is a cache", format!("sandbox.toolchains = {:?}", names.collect::<Vec<_>>()))
        } else {
            // The folder of a file at the top of the home folder would open far too much.
            let folder = path.parent().filter(|folder| home.is_none_or(|home| !home.starts_with(folder)));
            let place = folder.filter(|folder| system.grade(folder) < Grade::Write).unwrap_or(path);
            let short = home.and_then(|home| Some(PathBuf::from("~").join(place.strip_prefix(home).ok()?)));
            let entry = short.as_deref().unwrap_or(place).to_string_lossy().trim_end_matches("/*").to_owned();
            ("that path is not writable", format!("filesystem.write = [{:?}]", shortened(&entry, 300)))
        };
        format!("{why}. The user can lift that with `{line}`.")
    }

    /// A sentence on `countersign outside`, if the policy permits it.
    pub(super) fn way_out(&self) -> &'static str {
        match self.settings().permits_commands_outside() {
            true => {
                " To ask the user to run one command outside the sandbox, run: countersign outside 'COMMAND'"
            }
            false => "",
        }
    }
}

/// The words of an error message that may be paths, last first. The program's own name, which leads, is none.
fn paths_in(line: &str) -> impl Iterator<Item = &Path> {
    let line = line
        .split_once(": ")
        .filter(|(first, _)| !first.contains(' ') && first.contains("bin/"))
        .map_or(line, |(_, rest)| rest);
    let quoted = line.split(['\'', '"', '`', '\u{2018}', '\u{2019}']).skip(1).step_by(2);
    let bare = line.rsplit([' ', ':', ',', '(', ')', '\'', '"', '`', '\u{2018}', '\u{2019}']);
    quoted
        .chain(bare)
        .filter(|word| word.contains(['/', '.']) && !word.starts_with("//") && !word.ends_with('.'))
        .map(Path::new)
}
