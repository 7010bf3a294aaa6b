//! Git's behaviour that the table of programs cannot express.

use std::path::Path;

use super::network::remote_host;
use super::spec::OptionKind;
use super::{Behaviour, CommandLine, KnownOutput, NestedRun, git_content, listed};
use crate::action::files::Usage;
use crate::action::{CommandRole, Danger, Walk, Word};

/// Settings whose value is a command, by the last part of their key.
const COMMAND_SETTINGS: &str = "pager editor sshcommand fsmonitor askpass external textconv command cmd helper \
    program clean smudge process driver gitproxy uploadpack receivepack";

pub(super) fn global(line: &CommandLine, behaviour: &mut Behaviour) {
    for setting in line.values("-c --config-env") {
        let key = setting.known_prefix().split('=').next().unwrap_or_default().to_ascii_lowercase();
        let value = setting.after(key.len() + 1);
        if key.starts_with("alias.") || !setting.known_prefix().contains('=') && setting.is_unknown() {
            behaviour.unreadable = Some("it may define an alias, which hides the subcommand");
        }
        if value.text.starts_with('!') {
            behaviour.runs.push(NestedRun::script(value.after(1)));
        } else if runs_value(&key) && !is_cosmetic(setting) && !key.ends_with(".helper") {
            behaviour.runs.push(NestedRun::script(value));
        }
    }
    // Cosmetic settings change nothing, so the command is described again without them.
    let is_idle = |option: &super::line::CommandOption| match option.takes {
        Some(OptionKind::Nothing | OptionKind::Folder) => true,
        _ => option.name == "-c" && option.value.as_ref().is_some_and(is_cosmetic),
    };
    if line.has("-c") && !line.doubtful && line.options.iter().all(is_idle) {
        let folders = std::mem::take(&mut behaviour.folders);
        *behaviour = super::Programs::default().describe("git", line.rest, line.input);
        behaviour.folders = folders;
        behaviour.respelling = Some((line.rest.to_vec(), true));
    } else if behaviour.role == CommandRole::ReadOnly {
        behaviour.here(Usage::LIST);
    }
    let changes_files = |setting: &Word| {
        let key = setting.text.to_ascii_lowercase();
        setting.is_unknown() || key.contains("submodule") || key.starts_with("include")
    };
    if line.has("--literal-pathspecs --glob-pathspecs --noglob-pathspecs --icase-pathspecs --work-tree")
        || line.values("-c --config-env").any(changes_files)
    {
        behaviour.widen_git_files();
    }
    behaviour.git_dir = line.values("--git-dir").last().cloned();
    behaviour.work_tree = line.values("--work-tree").last().cloned();
}

fn runs_value(key: &str) -> bool {
    key.starts_with("pager.") || listed(COMMAND_SETTINGS, key.rsplit('.').next().unwrap_or_default())
}

/// Whether `key=value` only changes how git shows things.
fn is_cosmetic(setting: &Word) -> bool {
    let Some((key, value)) = setting.literal().and_then(|text| text.split_once('=')) else { return false };
    let key = key.to_ascii_lowercase();
    ["color.", "advice.", "column."].iter().any(|start| key.starts_with(start))
        || listed(
            "core.quotepath core.abbrev diff.renames diff.noprefix diff.algorithm log.date log.decorate",
            &key,
        )
        || (listed("core.pager core.editor", &key) || key.starts_with("pager."))
            && matches!(value, "" | "cat" | "true" | "false")
}

pub(super) fn prints_name(line: &CommandLine, behaviour: &mut Behaviour) {
    if line.has_only("--tags --always --abbrev --fork-point") {
        behaviour.output = KnownOutput::Token;
    }
}

/// `git rev-parse` echoes options that it does not know, so its output is known only for a few forms.
pub(super) fn rev_parse(line: &CommandLine, behaviour: &mut Behaviour) {
    if matches!(line.arguments, [only] if only.text == "--show-toplevel") {
        behaviour.output = KnownOutput::Repository;
    } else if line.has_only("-q --short --verify --abbrev-ref") && line.before_dashes.is_none() {
        behaviour.output = KnownOutput::Token;
    }
}

pub(super) fn ls_files(line: &CommandLine, behaviour: &mut Behaviour) {
    let stays_inside = line
        .operands
        .iter()
        .all(|path| !path.is_unknown() && !path.text.contains("..") && !path.text.starts_with(['/', ':']));
    if line.has_only("-z -m -c --modified --cached") && stays_inside {
        behaviour.output = git_content::any_tracked_file();
    }
}

pub(super) fn add(line: &CommandLine, behaviour: &mut Behaviour) {
    let may_be_folder =
        |word: &&Word| word.literal().is_none_or(|name| Path::new(name).extension().is_none());
    behaviour.git_changes.adds_untracked = !line.has("-u --update -n --dry-run")
        && (line.operands.is_empty() || line.operands.iter().any(may_be_folder));
    git_content::hunks(line, behaviour);
}

pub(super) fn stash(line: &CommandLine, behaviour: &mut Behaviour) {
    behaviour.git_changes.adds_untracked |= line.has("-u -a --include-untracked --all");
    git_content::hunks(line, behaviour);
}

/// Notes the revision whose files a command such as `git switch` or `git merge` brings in.
pub(super) fn moves_head(line: &CommandLine, behaviour: &mut Behaviour) {
    let revisions = line.operands.iter().take(line.before_dashes.unwrap_or(usize::MAX));
    let name = |word: &&Word| word.literal().map(|name| if name == "-" { "@{-1}" } else { name }.to_owned());
    behaviour.git_changes.checked_out.extend(revisions.filter_map(name));
}

pub(super) fn reset(line: &CommandLine, behaviour: &mut Behaviour) {
    moves_head(line, behaviour);
    git_content::hunks(line, behaviour);
}

pub(super) fn for_each_submodule(_: &CommandLine, behaviour: &mut Behaviour) {
    behaviour.git_changes.enters_submodules = true;
}

pub(super) fn commit(line: &CommandLine, behaviour: &mut Behaviour) {
    if line.has("--amend") {
        behaviour.rewrites();
    }
    if line.has("--dry-run") {
        git_content::verbose(line, behaviour);
    }
    if line.has("-p --patch --interactive") {
        git_content::hunks(line, behaviour);
    }
}

/// `git branch x` and `git tag x` create `x`. With `--list` and its like they only look for it.
pub(super) fn lists_names(line: &CommandLine, behaviour: &mut Behaviour) {
    if !line.operands.is_empty()
        && !line.has("-l --list --contains --no-contains --merged --no-merged --points-at")
    {
        behaviour.tracks();
    }
    if line.has("--show-current") {
        behaviour.output = KnownOutput::Token;
    }
}

pub(super) fn config(line: &CommandLine, behaviour: &mut Behaviour) {
    let gets = line.has("-l --list --get --get-all --get-regexp --get-urlmatch")
        || listed("get list", line.first())
        || line.operands.len() == 1
            && line.first().contains('.')
            && line.operands.iter().all(|key| key.literal().is_some());
    if gets && behaviour.role == CommandRole::ReadOnly {
        return;
    }
    behaviour.acts();
    // A setting that decides what git runs counts as a write to the protected `.git/config`. Others do not.
    let is_potent = |key: &&Word| {
        let key = key.text.to_ascii_lowercase();
        key.contains('.')
            && (runs_value(&key)
                || key == "core.hookspath"
                || key.starts_with("alias.")
                || key.starts_with("include"))
    };
    let file = line.values("-f --file").last().cloned();
    let implied = || (!gets && line.operands.iter().take(2).any(is_potent)).then(|| Word::new(".git/config"));
    if let Some(file) = file.or_else(implied) {
        behaviour.file(&file, Usage::WRITE);
    }
}

pub(super) fn symbolic_ref(line: &CommandLine, behaviour: &mut Behaviour) {
    if line.operands.len() > 1 {
        behaviour.acts();
    }
    behaviour.output = KnownOutput::Token;
}

pub(super) fn remote(line: &CommandLine, behaviour: &mut Behaviour) {
    let only_shows = line.first() == "show" && (line.has("-n") || line.operands.len() == 1);
    if line.doubtful || !(matches!(line.first(), "" | "get-url") || only_shows) {
        behaviour.acts();
        behaviour.network |= listed("show update prune", line.first());
    }
}

pub(super) fn reflog(line: &CommandLine, behaviour: &mut Behaviour) {
    if listed("expire delete drop write", line.first()) {
        behaviour.acts();
    }
    git_content::reflog(line, behaviour);
}

pub(super) fn remove(line: &CommandLine, behaviour: &mut Behaviour) {
    if line.has("--cached -n --dry-run") {
        behaviour.danger = Danger::None;
    } else {
        behaviour.each_file(&line.operands, &Usage::DELETE.deep(line.has("-r")));
        if line.has("-f --force") {
            behaviour.discards();
        }
    }
}

/// Notes files whose uncommitted changes are thrown away. For a whole tree, that is destructive.
fn overwrite(paths: &[&Word], behaviour: &mut Behaviour) {
    behaviour.each_file(paths, &Usage::WRITE);
    if !paths.is_empty() {
        behaviour.discards();
    }
    if paths.iter().any(|path| listed(". ./ :/ *", path.text())) {
        behaviour.destroys();
    }
}

pub(super) fn checkout(line: &CommandLine, behaviour: &mut Behaviour) {
    let first_path = line.before_dashes.unwrap_or(usize::from(line.first() != "."));
    if line.before_dashes.is_none() && line.operands.len() == 1 && !line.has("-b -B --orphan") {
        behaviour.written_if_present = line.operands.first().copied().cloned();
    }
    overwrite(line.operands.get(first_path..).unwrap_or_default(), behaviour);
    moves_head(line, behaviour);
    git_content::hunks(line, behaviour);
}

pub(super) fn restore(line: &CommandLine, behaviour: &mut Behaviour) {
    if !line.has("-S --staged") || line.has("-W --worktree") {
        overwrite(&line.operands, behaviour);
    }
    git_content::hunks(line, behaviour);
}

pub(super) fn clean(line: &CommandLine, behaviour: &mut Behaviour) {
    if line.has("-n --dry-run") && !line.doubtful && !line.has("--no-dry-run") {
        behaviour.role = CommandRole::ReadOnly;
        return;
    }
    behaviour.destroys();
    behaviour.discards();
    let here = Word::new(".");
    let walk =
        Walk { skips_ignored: !line.has("-x -X"), filters: vec!["!.git".to_owned()], ..Walk::default() };
    let roots = if line.operands.is_empty() { &[&here] } else { line.operands.as_slice() };
    behaviour.each_file(roots, &Usage::DELETE.walking(walk));
}

pub(super) fn rebase(line: &CommandLine, behaviour: &mut Behaviour) {
    moves_head(line, behaviour);
    if !line.has("--continue --abort --quit --show-current-patch") {
        behaviour.rewrites();
    }
}

pub(super) fn push(line: &CommandLine, behaviour: &mut Behaviour) {
    fetch(line, behaviour);
    if line.operands.iter().any(|refspec| refspec.text.starts_with(['+', ':'])) {
        behaviour.destroys();
    }
}

/// A remote's name says nothing of its host, so only a URL gives one.
pub(super) fn fetch(line: &CommandLine, behaviour: &mut Behaviour) {
    for remote in line.operands.iter().copied().take(1).chain(line.values("--repo")) {
        if remote.text.starts_with("ext::") {
            behaviour.runs.push(NestedRun::script(remote.after("ext::".len())));
        } else if let Some(host) = remote_host(remote) {
            behaviour.hosts.push((host, "ssh"));
        }
    }
    // An address could be anyone's, and a refspec with a colon moves a branch.
    if line.operands.iter().any(|word| word.literal().is_none_or(|text| text.contains(':'))) {
        behaviour.acts();
    }
}

pub(super) fn clone(line: &CommandLine, behaviour: &mut Behaviour) {
    fetch(line, behaviour);
    behaviour.each_file(line.operands.get(1..).unwrap_or_default(), &Usage::WRITE);
}
