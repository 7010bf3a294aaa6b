//! Asks git which files a repository holds.
//!
//! An agent can write the repository's configuration. So git is only asked for names, with every setting that
//! could start a program switched off: the file system monitor, hooks, the pager, diff drivers, signature checks
//! and the transports with which a partial clone fetches.

use std::env;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use super::search::walker;
use super::{LimitedDisk, RealDisk};
use countersign_policy::action::{Disk, GitFiles, RevisionScope, Walk, WalkResult, is_exclusion, normalize};

/// The time for all the git commands that answer one question.
const LONGEST_LOOK: Duration = Duration::from_secs(5);
/// Bytes of names that are read from one answer.
const LONGEST_ANSWER: u64 = 32 << 20;
/// Commits, newest first, that are searched for files which are no longer tracked.
const MOST_COMMITS: usize = 2000;
/// Trees that are listed one by one. For more, the history is searched.
const MOST_TREES: usize = 6;
/// These come before `PATH`, which may name folders that an agent can write.
const SYSTEM_FOLDERS: [&str; 4] = ["/usr/bin", "/bin", "/usr/local/bin", "/opt/homebrew/bin"];

/// Looks among `files` for one that `wanted` accepts, for a command that runs in the real path `folder`.
pub(super) fn reach(
    disk: &LimitedDisk,
    files: &GitFiles,
    folder: &Path,
    wanted: &dyn Fn(&Path, bool) -> bool,
) -> WalkResult {
    if files.reads == RevisionScope::Uncommitted {
        return uncommitted(folder);
    }
    let is_git_dir = |folder: &Path| folder.join("HEAD").is_file() && folder.join("objects").is_dir();
    let is_top = |folder: &&Path| folder.join(".git").is_file() || is_git_dir(&folder.join(".git"));
    let bare = || folder.ancestors().find(|folder| is_git_dir(folder));
    let Some(top) = folder.ancestors().find(is_top).or_else(bare) else {
        // An earlier command of the same call may create the repository, and add what the folder holds.
        let walk = Walk { skips_ignored: true, ..Walk::default() };
        return if files.untracked {
            disk.first_wanted(&walker(folder, &walk), &walk, wanted)
        } else {
            WalkResult::Nothing
        };
    };
    let Some(program) = git_program(top) else { return WalkResult::TooLarge };
    // A folder that an earlier command creates belongs to the repository around it.
    let existing = folder.ancestors().find(|folder| folder.is_dir()).unwrap_or(top);
    let mut files = files.clone();
    if existing != folder {
        files.drop_pathspecs();
    }
    let git = Git { program, folder: existing, deadline: Instant::now() + LONGEST_LOOK };
    files.submodules = top.join(".gitmodules").is_file() && (files.submodules || git.enters_submodules());
    let work_tree = files.work_tree.as_deref().map(|folder| RealDisk.resolve(folder));
    let tops: Vec<_> = std::iter::once(top).chain(work_tree.as_deref()).collect();
    git.first_listed(&files, &tops, wanted).unwrap_or(WalkResult::TooLarge)
}

/// A file at or below `path` that is neither ignored nor as it was committed. Outside a repository, that is any.
fn uncommitted(path: &Path) -> WalkResult {
    let (folder, name) =
        (path.parent().unwrap_or(path), path.file_name().unwrap_or_default().to_string_lossy());
    let pathspec = format!(":(literal){name}");
    // `git status` would run the repository's filters on each file that it compares.
    let filters = git_output(
        folder,
        &["config", "-z", "--name-only", "--get-regexp", r"^filter\..*\.(clean|process|required)$"],
    );
    let filters = String::from_utf8_lossy(&filters.unwrap_or_default()).into_owned();
    if filters.contains('=') {
        return WalkResult::TooLarge;
    }
    let settings: Vec<_> = filters.split_terminator('\0').map(|key| format!("{key}=")).collect();
    let mut arguments: Vec<_> = settings.iter().flat_map(|setting| ["-c", setting]).collect();
    let status = [
        "status",
        "--short",
        "--no-branch",
        "--no-renames",
        "--untracked-files=normal",
        "--ignore-submodules=dirty",
    ];
    arguments.extend([
        "-c",
        "core.quotePath=false",
        "-c",
        "status.relativePaths=true",
        "-c",
        "color.status=false",
    ]);
    arguments.extend(status.into_iter().chain(["--", &pathspec]));
    let Some(listed) = git_output(folder, &arguments).filter(|_| !path.join(".git").exists()) else {
        return WalkResult::Found(path.to_owned());
    };
    let listed = String::from_utf8_lossy(&listed);
    let lost = listed
        .lines()
        .filter(|line| !line.starts_with(" D") && !line.starts_with("D "))
        .find_map(|line| line.get(3..));
    lost.map_or(WalkResult::Nothing, |name| {
        WalkResult::Found(normalize(&folder.join(name.trim_matches('"'))))
    })
}

/// What git prints in `folder`, if it succeeds in time.
pub fn git_output(folder: &Path, arguments: &[&str]) -> Option<Vec<u8>> {
    let arguments: Vec<_> = arguments.iter().map(|&word| word.to_owned()).collect();
    let git = Git { program: git_program(folder)?, folder, deadline: Instant::now() + LONGEST_LOOK };
    git.run(&arguments).and_then(|(succeeded, printed)| succeeded.then_some(printed))
}

/// The files that git tracks below `folder` and that match `pathspecs`, relative to it. None if git cannot tell.
pub(crate) fn tracked_files(folder: &Path, pathspecs: &[&str]) -> Vec<String> {
    let names = git_output(folder, &[&["ls-files", "-z", "--"], pathspecs].concat()).unwrap_or_default();
    String::from_utf8_lossy(&names).split_terminator('\0').map(str::to_owned).collect()
}

/// Git, as it is run for one question.
struct Git<'a> {
    program: PathBuf,
    folder: &'a Path,
    deadline: Instant,
}

impl Git<'_> {
    /// The first of `files` that is wanted in one of the folders `tops`. `None` if git cannot tell.
    fn first_listed(
        &self,
        files: &GitFiles,
        tops: &[&Path],
        wanted: &dyn Fn(&Path, bool) -> bool,
    ) -> Option<WalkResult> {
        let is_path =
            |operand: &&String| is_pattern(operand) || self.folder.join(operand).symlink_metadata().is_ok();
        let (paths, revisions): (Vec<_>, Vec<_>) = files.operands.iter().partition(is_path);
        let revisions = files.revisions.iter().chain(revisions).filter(|name| !name.starts_with('-'));
        let revisions: Vec<_> = revisions.map(String::as_str).collect();
        let mut pathspecs: Vec<_> = paths.into_iter().chain(&files.pathspecs).cloned().collect();
        if pathspecs.iter().all(|pathspec| is_exclusion(pathspec)) {
            pathspecs.push(if files.stays_in_folder { "." } else { ":/" }.to_owned());
        }
        for (position, listing) in listings(files, &revisions).into_iter().enumerate() {
            let (succeeded, names) = self.run(&[listing, words("--"), pathspecs.clone()].concat())?;
            let names = names.split(|byte| *byte == 0).filter(|name| !name.is_empty());
            let mut paths = names.flat_map(|name| {
                tops.iter().map(move |top| normalize(&top.join(&*String::from_utf8_lossy(name))))
            });
            if let Some(path) = paths.find(|path| wanted(path, false)) {
                return Some(WalkResult::Found(path));
            }
            // A revision or pathspec that git refuses here stops the judged command too. A repository that this
            // git cannot read may still be readable to the agent's.
            if position == 0 && !succeeded && !self.run(&words("ls-files -- :/.gitmodules"))?.0 {
                return None;
            }
        }
        Some(WalkResult::Nothing)
    }

    /// Whether the configuration may make `git diff` or `git grep` show the files of submodules.
    fn enters_submodules(&self) -> bool {
        self.run(&words(r"config --get-regexp ^(diff\.submodule|submodule\.recurse)$")).is_none_or(
            |(_, found)| {
                let is_off =
                    |line: &str| [" log", " short", " false"].iter().any(|value| line.ends_with(value));
                !String::from_utf8_lossy(&found).lines().all(is_off)
            },
        )
    }

    /// Whether git succeeds with `arguments`, and what it prints. `None` if that is too much or too late.
    fn run(&self, arguments: &[String]) -> Option<(bool, Vec<u8>)> {
        let mut git = harmless_git(&self.program);
        git.current_dir(self.folder).args(arguments);
        let mut child = git.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
        let (sender, receiver) = mpsc::channel();
        if let Some(stdout) = child.stdout.take() {
            // If the thread cannot start, the sender is dropped and there is no answer.
            let _ = std::thread::Builder::new().spawn(move || {
                let mut printed = Vec::new();
                let is_whole = stdout.take(LONGEST_ANSWER).read_to_end(&mut printed).is_ok();
                sender.send((is_whole && (printed.len() as u64) < LONGEST_ANSWER).then_some(printed))
            });
        }
        let printed =
            receiver.recv_timeout(self.deadline.saturating_duration_since(Instant::now())).ok().flatten();
        if printed.is_none() {
            // This fails only if git has ended already.
            let _ = child.kill();
        }
        Some((child.wait().ok()?.success(), printed?))
    }
}

fn words(text: &str) -> Vec<String> {
    text.split_ascii_whitespace().map(str::to_owned).collect()
}

/// The arguments of the git commands that list `files` by their paths from the top. The first lists the index.
fn listings(files: &GitFiles, revisions: &[&str]) -> Vec<Vec<String>> {
    let listing = |option: &str| [words("ls-files -z --full-name"), vec![option.to_owned()]].concat();
    let log = |count: Option<usize>, options: &str| {
        let count = count.map_or(MOST_COMMITS, |count| count.min(MOST_COMMITS));
        let mut arguments = words(&format!(
            "log -z --name-only --format= --root --no-renames --no-show-signature --no-notes \
                --no-ext-diff --no-textconv --ignore-missing --max-count={count} {options}"
        ));
        arguments.extend(revisions.iter().map(|name| (*name).to_owned()));
        arguments
    };
    let mut listings = vec![listing(if files.submodules { "--recurse-submodules" } else { "--cached" })];
    if files.untracked {
        listings.push(words("ls-files -z --full-name --others --exclude-standard"));
    }
    let ends =
        revisions.iter().flat_map(|range| range.split("..")).map(|end| end.trim_start_matches(['.', '^']));
    let trees: Vec<_> = ends.map(|end| if end.is_empty() { "HEAD" } else { end }).collect();
    let names_parents = trees.iter().any(|tree| ["^!", "^@", "^-"].iter().any(|mark| tree.contains(mark)));
    // `-m` lists what a merge brings in. A whole history holds the merged commits too, so the cheaper `-c` will do.
    match files.reads {
        RevisionScope::Trees if trees.len() <= MOST_TREES && !names_parents => {
            listings.extend(trees.iter().map(|tree| listing(&format!("--with-tree={tree}"))));
        }
        RevisionScope::Trees => listings.push(log(None, "-c")),
        RevisionScope::Commits => listings.push(log(None, "-m --no-walk")),
        RevisionScope::History(count) => listings.push(log(count, if count.is_some() { "-m" } else { "-c" })),
        RevisionScope::Everything | RevisionScope::Uncommitted => {
            listings.push(log(None, "-c --all --reflog"))
        }
    }
    listings
}

/// Whether git takes `operand` for a pathspec even if no file has that name.
fn is_pattern(operand: &str) -> bool {
    is_exclusion(operand)
        || operand.starts_with(":(")
        || operand.contains(['*', '?', '[']) && !operand.contains(['{', ':'])
}

fn git_program(top: &Path) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let own = env::split_paths(&path).filter(|folder| folder.is_absolute() && !folder.starts_with(top));
    let folders = SYSTEM_FOLDERS.iter().map(PathBuf::from).chain(own);
    folders.map(|folder| folder.join("git")).find(|program| program.is_file())
}

fn harmless_git(program: &Path) -> Command {
    let mut git = Command::new(program);
    // The user's own configuration says which files are ignored everywhere.
    let kept = ["HOME", "XDG_CONFIG_HOME"].into_iter().filter_map(|name| Some((name, env::var_os(name)?)));
    git.env_clear().envs(kept);
    git.envs([("GIT_ALLOW_PROTOCOL", ""), ("GIT_NO_LAZY_FETCH", "1"), ("GIT_OPTIONAL_LOCKS", "0")]);
    let settings = [
        "core.fsmonitor=",
        "core.hooksPath=/dev/null",
        "diff.relative=false",
        "diff.orderFile=/dev/null",
        "log.diffMerges=separate",
        "log.follow=false",
        "safe.directory=*",
    ];
    git.arg("--no-pager").args(settings.iter().flat_map(|setting| ["-c", setting]));
    git
}
