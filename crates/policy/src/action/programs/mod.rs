//! What programs do with their arguments.
//!
//! The knowledge is data, in `table`, written in the vocabulary of `spec`. What that cannot express is a function that
//! `code` names. Nothing here looks at the disk.

mod apply;
mod code;
mod files;
mod find;
mod git;
mod git_content;
mod languages;
mod line;
mod network;
mod runners;
mod spec;
mod subcommands;
mod table;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use line::CommandLine;
pub(super) use line::LONGEST_GROUP;
pub(super) use runners::sourced;
pub(crate) use spec::Description;
pub use spec::Program;
pub use table::Programs;

use super::files::Usage;
use super::git_files::GitChanges;
use super::syntax::assigned_name;
use super::{CommandKind, CommandKinds, CommandRole, Danger, SideEffects, Word};

/// What one command would do, in terms of its own words.
#[derive(Default)]
pub(super) struct Behaviour {
    pub role: CommandRole,
    pub vouches: bool,
    pub danger: Danger,
    pub administers: bool,
    pub network: bool,
    /// The side effects that do not follow from the other fields.
    pub effects: SideEffects,
    /// The folders that it enters first, each relative to the one before.
    pub folders: Vec<Word>,
    pub files: Vec<(Word, Usage)>,
    /// Files whose names count from the top of the git repository.
    pub repository_files: Vec<(Word, Usage)>,
    /// The values of git's `--git-dir` and `--work-tree`.
    pub git_dir: Option<Word>,
    pub work_tree: Option<Word>,
    pub git_changes: GitChanges,
    pub transfer: Option<Transfer>,
    /// A word that names a file to overwrite if there is one, and otherwise something else.
    pub written_if_present: Option<Word>,
    /// Arguments that look like paths, to a program that may or may not read them.
    pub mentions: Vec<Word>,
    /// URLs or bare hosts, each with the scheme to assume.
    pub hosts: Vec<(Word, &'static str)>,
    pub runs: Vec<NestedRun>,
    pub place: RunsIn,
    pub output: KnownOutput,
    /// Its arguments without the global options, and whether those were harmless.
    pub respelling: Option<(Vec<Word>, bool)>,
    pub unreadable: Option<&'static str>,
    pub kinds: CommandKinds,
    /// Other arguments that would do the same, for deny and ask rules.
    pub also: Vec<Vec<Word>>,
    /// It can send or fetch anything.
    pub transfers: bool,
    pub decodes: bool,
    /// It runs code that comes from its input, or from a word that is not known.
    pub runs_input: bool,
    /// The file whose code it runs.
    pub script: Option<Word>,
}

/// Where a copy, a move or a link puts its sources.
pub(super) struct Transfer {
    pub sources: Vec<Word>,
    pub target: Word,
    pub recursive: bool,
    /// Whether the target is the folder to put them in. `None` if the disk decides.
    pub into_folder: Option<bool>,
}

/// Something that a command runs.
pub(super) enum NestedRun {
    Command {
        variables: Vec<Word>,
        words: Vec<Word>,
        shares_input: bool,
        finds_functions: bool,
    },
    /// `arguments` are `$1` and the rest. With `posix`, the shell may not be bash.
    Script {
        text: Word,
        arguments: Option<Vec<Word>>,
        posix: bool,
    },
}

/// Where a command runs the commands or scripts that it is given.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum RunsIn {
    #[default]
    Child,
    SameShell,
    /// In the same shell, but at a time when it may be in any folder.
    Later,
    /// On another machine or in a container.
    Remote,
}

/// What a command prints.
#[derive(Default)]
pub(super) enum KnownOutput {
    #[default]
    Anything,
    Number,
    /// A single word that is not an option.
    Token,
    Value(Word),
    /// Its input, unchanged.
    Input,
    /// Some of its input's lines.
    InputLines,
    /// The folder that it runs in.
    Folder,
    /// The top of the repository that it runs in.
    Repository,
}

impl NestedRun {
    pub fn script(text: Word) -> Self {
        Self::Script { text, arguments: None, posix: false }
    }

    /// A command that may start with `NAME=value` words, as after `env` and `sudo`.
    fn command(words: &[Word]) -> Self {
        let is_variable = |word: &&Word| {
            assigned_name(word.known_prefix()).is_some() || word.known_prefix().starts_with("BASH_FUNC_")
        };
        let (variables, words) = words.split_at(words.iter().take_while(is_variable).count());
        Self::Command {
            variables: variables.to_vec(),
            words: words.to_vec(),
            shares_input: true,
            finds_functions: false,
        }
    }

    /// A command that is run for each of some values, which take the place of `placeholder`.
    fn for_each(words: &[Word], placeholder: &str, value: &Word) -> Self {
        let words = words.iter().map(|word| word.filled(placeholder, value)).collect();
        Self::Command { variables: Vec::new(), words, shares_input: false, finds_functions: false }
    }
}

impl Behaviour {
    pub fn file(&mut self, word: &Word, usage: Usage) {
        if word.literal() != Some("-") {
            self.files.push((word.clone(), usage));
        }
    }

    fn each_file(&mut self, words: &[&Word], usage: &Usage) {
        words.iter().for_each(|word| self.file(word, usage.clone()));
    }

    /// Notes the folder that it runs in, for a program that works on that when given no other.
    fn here(&mut self, usage: Usage) {
        self.files.push((Word::new("."), usage));
    }

    fn mention(&mut self, word: &Word) {
        const LONGEST: usize = 512;
        const MOST: usize = 256;
        let word = if word.known_prefix().starts_with('@') { word.after(1) } else { word.clone() };
        let text = word.text();
        if self.network && text.contains("://") {
            self.hosts.push((word, "https"));
        } else if text.len() <= LONGEST
            && self.mentions.len() < MOST
            && text.contains(['.', '/'])
            && text.contains(char::is_alphabetic)
            && !text.contains(|character: char| character.is_whitespace() || matches!(character, '"' | '\''))
            && !text.contains("://")
        {
            self.mentions.push(word);
        }
    }

    /// For a git command whose options or variables may change its pathspecs' meaning or its configuration.
    pub fn widen_git_files(&mut self) {
        for files in self.files.iter_mut().filter_map(|(_, usage)| usage.git_files()) {
            files.drop_pathspecs();
            files.submodules = true;
        }
    }

    /// Marks the command as one that needs an allow rule, whatever role the table gives it.
    fn acts(&mut self) {
        self.role = CommandRole::Program;
        self.kinds = self.kinds.without_harmless();
    }

    pub fn discards(&mut self) {
        self.kinds.insert(CommandKind::DiscardsWork);
        self.kinds = self.kinds.without_harmless();
    }

    /// Makes a command that was taken for a read one that changes something elsewhere.
    fn publishes(&mut self) {
        self.acts();
        self.kinds.insert(CommandKind::ChangesElsewhere);
    }

    /// Makes a git command that was taken for a read one that is everyday work.
    fn tracks(&mut self) {
        if self.role == CommandRole::ReadOnly {
            self.acts();
            self.kinds.insert(CommandKind::LocalGit);
        }
    }

    fn rewrites(&mut self) {
        self.destroys();
        self.danger = Danger::Rewrite;
    }

    fn destroys(&mut self) {
        self.danger = Danger::Destructive;
        self.kinds = self.kinds.without_harmless();
        if self.role == CommandRole::ReadOnly {
            self.acts();
        }
    }
}

/// Whether `name` is in a `list` with spaces between its entries.
pub(super) fn listed(list: &str, name: &str) -> bool {
    list.split_ascii_whitespace().any(|entry| entry == name)
}

/// Whether `path` is a stream or a source of bytes rather than a file.
pub(super) fn is_stream(path: &str) -> bool {
    let is_descriptor = |number: &str| number.bytes().all(|byte| byte.is_ascii_digit());
    path.strip_prefix("/dev/").is_some_and(|name| {
        listed("null zero random urandom stdin stdout stderr tty", name)
            || name.strip_prefix("fd/").is_some_and(is_descriptor)
    })
}

/// Whether `path` is a disk, so that writing it wipes one.
pub(super) fn is_disk(path: &str) -> bool {
    let kinds = ["sd", "hd", "vd", "xvd", "nvme", "mmcblk", "disk", "rdisk", "mapper/", "dm-", "md", "loop"];
    path.strip_prefix("/dev/").is_some_and(|name| kinds.iter().any(|kind| name.starts_with(kind)))
}

/// `words` with spaces between them, as `eval` and `ssh` join them.
fn joined(words: &[Word]) -> Word {
    let text = words.iter().map(Word::text).collect::<Vec<_>>().join(" ");
    if words.iter().all(|word| word.literal().is_some()) { Word::new(text) } else { Word::unknown(text) }
}
