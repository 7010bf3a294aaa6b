//! Refuses a git command that would have to change a read-only file.
//!
//! Git would go on without that file, or stop halfway, and either leaves the work tree broken.

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{StatVfsMountFlags, statvfs};

use super::Git;
use crate::sandbox::outside::SOCKET_VARIABLE;
use crate::sandbox::shown;

/// As git exits when it refuses.
const REFUSED: u8 = 128;
/// With these, a command goes on with work that has passed this check, or only prints.
const HARMLESS: [&str; 8] =
    ["--continue", "--abort", "--quit", "--skip", "--edit-todo", "--show-current-patch", "--help", "-h"];
/// The options whose value may look like a revision, and is none.
const NAMING: [&str; 6] = ["-b", "-B", "-c", "-C", "-m", "--orphan"];

/// Returns the exit status, if it has refused.
pub(super) fn refuse_if_blocked(
    git: &Git,
    subcommand: &str,
    arguments: &[OsString],
) -> io::Result<Option<u8>> {
    let arguments: Vec<_> = arguments.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    let Some((top, _)) =
        git.folders().filter(|_| !arguments.iter().any(|word| HARMLESS.contains(&word.as_str())))
    else {
        return Ok(None);
    };
    for listing in listings(git, subcommand, &arguments) {
        let common = ["--name-only", "--no-renames", "--no-relative", "--ignore-submodules", "-z"];
        let (command, rest) = listing.split_at(1);
        let words = command.iter().map(String::as_str).chain(common).chain(rest.iter().map(String::as_str));
        let names = git.output(words).unwrap_or_default();
        let names =
            names.split(|byte| *byte == 0).map(|name| Path::new(OsStr::from_bytes(name.trim_ascii_start())));
        if let Some(name) =
            names.filter(|name| *name != Path::new("")).find(|name| is_read_only(&top.join(name)))
        {
            let remedy = match std::env::var_os(SOCKET_VARIABLE) {
                Some(_) => {
                    "To ask the user to run it outside the sandbox, run: countersign outside 'COMMAND'"
                }
                None => "The user can run it outside the sandbox.",
            };
            let name = shown(name);
            writeln!(
                io::stderr(),
                "Countersign: git {subcommand} was not started, because it would change {name}, which is read-only or hidden in the sandbox. {remedy}"
            )?;
            return Ok(Some(REFUSED));
        }
    }
    Ok(None)
}

fn is_read_only(path: &Path) -> bool {
    let mut places = path.ancestors().filter(|place| !place.is_symlink());
    places
        .find_map(|place| statvfs(place).ok())
        .is_some_and(|system| system.f_flag.contains(StatVfsMountFlags::RDONLY))
}

/// The git commands that list the files which `subcommand` would write.
fn listings(git: &Git, subcommand: &str, arguments: &[String]) -> Vec<Vec<String>> {
    let has = |options: &str| {
        arguments.iter().any(|word| options.split(' ').any(|name| word.split('=').next() == Some(name)))
    };
    let words = |text: String| text.split(' ').map(str::to_owned).collect::<Vec<_>>();
    let each = |revisions: &[String], command: &str| {
        revisions.iter().map(|id| words(command.replace("{}", id))).collect::<Vec<_>>()
    };
    let before_paths = arguments.split(|word| word == "--").next().unwrap_or_default();
    let is_name = |index: usize| {
        index.checked_sub(1).is_some_and(|before| NAMING.contains(&before_paths[before].as_str()))
    };
    let operands =
        before_paths.iter().enumerate().filter(|(index, _)| !is_name(*index)).map(|(_, word)| word);
    let operands: Vec<_> = operands
        .map(|word| word.strip_prefix("--onto=").unwrap_or(word))
        .filter(|word| *word == "-" || !word.starts_with('-'))
        .collect();
    let named = || -> Vec<_> { operands.iter().filter_map(|name| commit(git, name)).collect() };
    let or_upstream = |named: Vec<String>| {
        if named.is_empty() { Vec::from_iter(commit(git, "@{upstream}")) } else { named }
    };
    let changed = || words("diff HEAD".to_owned());
    let rebasing = |targets: Vec<String>| {
        let is_ancestor = |id: &String| git.output(["merge-base", "--is-ancestor", id, "HEAD"]).is_some();
        let is_idle = targets.len() == 1
            && targets.iter().all(is_ancestor)
            && !has("-i --interactive -f --force-rebase -x --exec --autosquash");
        let root = has("--root").then(|| words("log --format= HEAD".to_owned()));
        if is_idle {
            Vec::new()
        } else {
            each(&targets, "log --format= HEAD...{}").into_iter().chain(root).chain([changed()]).collect()
        }
    };
    match subcommand {
        "rebase" => rebasing(or_upstream(named())),
        "merge" => each(&or_upstream(named()), "diff HEAD...{}"),
        "pull" => {
            let fetched = git.output(["fetch", "--quiet"].into_iter().chain(operands.iter().copied()));
            let targets = Vec::from_iter(fetched.and_then(|_| commit(git, "FETCH_HEAD")));
            let is_set = |key| git.output(["config", key]).is_some_and(|value| !value.starts_with(b"false"));
            let rebases = has("-r --rebase") || is_set("pull.rebase") && !has("--no-rebase --ff-only");
            if rebases { rebasing(targets) } else { each(&targets, "diff HEAD...{}") }
        }
        // With paths, only those are written, and git says so if one cannot be.
        "checkout" if operands.len() > 1 || before_paths.len() + 1 < arguments.len() => Vec::new(),
        "checkout" | "switch" => each(&named(), "diff HEAD {}"),
        "reset" if has("--hard --keep --merge") => {
            each(&named(), "diff HEAD {}").into_iter().chain([changed()]).collect()
        }
        "cherry-pick" | "revert" => vec![
            [
                words("log --format= --no-walk -m".to_owned()),
                operands.iter().map(|name| (*name).to_owned()).collect(),
            ]
            .concat(),
        ],
        "stash" => match operands.as_slice() {
            [] | ["push"] | ["save", ..] if before_paths.len() == arguments.len() => vec![changed()],
            ["pop" | "apply", rest @ ..] => {
                let name = rest.first().map_or("stash".to_owned(), |name| {
                    name.parse::<u32>().map_or((*name).to_owned(), |number| format!("stash@{{{number}}}"))
                });
                each(&Vec::from_iter(commit(git, &name)), "diff {}^ {}")
            }
            _ => Vec::new(),
        },
        _ => Vec::new(),
    }
}

/// The commit that `name` stands for. A name that only a remote has stands for that remote's branch.
fn commit(git: &Git, name: &str) -> Option<String> {
    let name = if name == "-" { "@{-1}" } else { name };
    let own = git.output(["rev-parse", "--quiet", "--verify", &format!("{name}^{{commit}}")]);
    let found = own.or_else(|| {
        git.output(["for-each-ref", "--count=1", "--format=%(objectname)", &format!("refs/remotes/*/{name}")])
    })?;
    Some(String::from_utf8_lossy(&found).trim().to_owned()).filter(|id| !id.is_empty())
}
