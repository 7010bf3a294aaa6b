//! The gitignore patterns inside `Read(...)` and `Edit(...)`.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use globset::{Glob, GlobBuilder, GlobMatcher};

use super::{Malformed, Pattern, Scope};
use crate::action::normalize;
use crate::policy::{PathException, RuleSpec};

const WILDCARDS: [char; 5] = ['*', '?', '[', '{', '\\'];

/// The folder that a pattern starts in.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Base {
    Folder(PathBuf),
    /// This many levels above the workspace.
    Workspace(usize),
    /// The workspace for paths inside it, and the root for all others.
    Anywhere,
}

#[derive(Debug, Clone)]
pub(crate) struct PathPattern {
    pub(crate) base: Base,
    /// The names below the base, which may start at any depth if `floats`.
    pub(crate) glob: String,
    pub(crate) floats: bool,
    /// It ends in `/` or `/**`, so it stands for a folder and all that the folder holds.
    pub(crate) names_folder: bool,
    /// The part before any wildcard as it was written, unless that depends on the workspace.
    pub(crate) fixed_folder: Option<PathBuf>,
    /// It belongs to a deny or ask rule, so it ignores letter case and covers everything below a match.
    restricts: bool,
    /// Compiled when a path first comes close, since most patterns are never tried.
    matcher: OnceLock<Option<GlobMatcher>>,
    /// See [`PathException`]. They are read as narrowly as allow rules.
    negated: Vec<PathPattern>,
    reopened: Vec<PathPattern>,
}

impl RuleSpec {
    /// The rule's patterns, with its exceptions taken out of those for files.
    pub(in crate::policy) fn patterns(&self, scope: &Scope) -> Result<Vec<Pattern>, Malformed> {
        let mut patterns = super::parse(&self.pattern, self.restricts(), scope)?;
        for pattern in &mut patterns {
            let Pattern::File(file) = pattern else { continue };
            for exception in &self.exceptions {
                let (list, text) = match exception {
                    PathException::Negated(text) => (&mut file.path.negated, text),
                    PathException::Reopened(text) => (&mut file.path.reopened, text),
                };
                list.push(PathPattern::parse(&super::unescape(text), false, scope)?);
            }
        }
        Ok(patterns)
    }
}

impl PathPattern {
    pub(super) fn everything(restricts: bool) -> Self {
        let (base, glob) = (Base::Folder("/".into()), String::new());
        Self {
            base,
            glob,
            floats: false,
            names_folder: true,
            fixed_folder: None,
            restricts,
            matcher: OnceLock::new(),
            negated: Vec::new(),
            reopened: Vec::new(),
        }
    }

    /// Whether it and its exceptions each match one name, in any folder.
    pub(crate) fn is_one_name(&self) -> bool {
        self.floats
            && !self.names_folder
            && !self.glob.contains('/')
            && self.negated.iter().all(Self::is_one_name)
    }

    pub(super) fn parse(text: &str, restricts: bool, scope: &Scope) -> Result<Self, Malformed> {
        if text.starts_with('!') {
            return Err(Malformed::new(
                "a pattern cannot be negated, since the order of rules never matters",
            )
            .help("write narrower patterns that leave this path out"));
        }
        let at_home = ["~", "$HOME", "${HOME}"]
            .iter()
            .find_map(|home| text.strip_prefix(home).filter(|rest| rest.is_empty() || rest.starts_with('/')));
        let (mut base, rest) = if let Some(rest) = at_home {
            let unknown =
                || Malformed::new("the home directory is not known").help("set HOME, or write `//path`");
            (Base::Folder(scope.home.ok_or_else(unknown)?.to_owned()), rest)
        } else if let Some(rest) = text.strip_prefix("//") {
            (Base::Folder("/".into()), rest)
        } else if let (Some(rest), Some(anchor)) = (text.strip_prefix('/'), scope.anchor) {
            (Base::Folder(anchor.to_owned()), rest)
        } else {
            (Base::Workspace(0), text)
        };
        let mut names: Vec<&str> = Vec::new();
        for name in rest.split('/').filter(|name| !matches!(*name, "" | ".")) {
            match (name, &mut base) {
                ("..", _) if names.pop().is_some() => {}
                ("..", Base::Folder(folder)) => drop(folder.pop()),
                ("..", Base::Workspace(levels)) => *levels += 1,
                _ => names.push(name),
            }
        }
        let mut names_folder = text.ends_with('/');
        while names.pop_if(|name| *name == "**").is_some() {
            names_folder = true;
        }
        let is_bare =
            at_home.is_none() && !text.trim_end_matches('/').contains('/') && !matches!(text, "." | "..");
        let floats = is_bare || names.first() == Some(&"**");
        if restricts && (is_bare || text.starts_with("**/")) {
            base = Base::Anywhere;
        }
        let fixed_folder = match &base {
            // A repository can point its links anywhere, so links are followed only in `~/` and `//` patterns.
            Base::Folder(folder) if at_home.is_some() || text.starts_with("//") => Some(
                folder.join(names.iter().take_while(|name| !name.contains(WILDCARDS)).collect::<PathBuf>()),
            ),
            _ => None,
        };
        let glob = names.into_iter().skip_while(|name| *name == "**").collect::<Vec<_>>().join("/");
        let glob = if restricts { glob.to_lowercase() } else { glob };
        let pattern = Self { base, glob, floats, names_folder, fixed_folder, ..Self::everything(restricts) };
        if pattern.glob.contains(['[', '{', '}', '\\']) {
            pattern.compile().map_err(|error| {
                Malformed::new(format!("this is not a path pattern: {}", error.kind()))
                    .help("put a backslash before a bracket or brace that is part of a name")
            })?;
        }
        Ok(pattern)
    }

    fn compile(&self) -> Result<Glob, globset::Error> {
        let glob = if self.floats { format!("**/{}", self.glob) } else { self.glob.clone() };
        GlobBuilder::new(&glob).literal_separator(true).backslash_escape(true).empty_alternates(true).build()
    }

    /// The names that come before any wildcard.
    pub(crate) fn fixed_names(&self) -> impl Iterator<Item = &str> + Clone {
        self.glob.split('/').take_while(|name| !self.floats && !name.is_empty() && !name.contains(WILDCARDS))
    }

    /// The names from the root up to any wildcard, unless the pattern holds anywhere.
    pub(crate) fn fixed_path<'a>(
        &'a self,
        workspace: Option<&'a Path>,
    ) -> Option<impl Iterator<Item = &'a OsStr> + Clone> {
        let folder = self.folder(Path::new("/"), workspace).filter(|_| self.base != Base::Anywhere)?;
        Some(folder.iter().chain(self.fixed_names().map(OsStr::new)))
    }

    /// The pieces that a path must contain to match.
    pub(crate) fn essentials(&self) -> Vec<String> {
        let before_choices = self.glob.split(['[', '{']).next().unwrap_or_default();
        before_choices.split(['/', '*', '?', '\\']).map(str::to_owned).collect()
    }

    /// The folder that the glob starts in. Without a workspace, a deny holds anywhere and an allow nowhere.
    fn folder<'a>(&'a self, path: &Path, workspace: Option<&'a Path>) -> Option<&'a Path> {
        let root = Path::new("/");
        match &self.base {
            Base::Folder(folder) => Some(folder),
            Base::Workspace(levels) => {
                workspace.map(|folder| folder.ancestors().nth(*levels).unwrap_or(root))
            }
            Base::Anywhere => Some(workspace.filter(|folder| path.starts_with(folder)).unwrap_or(root)),
        }
    }

    pub(crate) fn matches(&self, path: &Path, workspace: Option<&Path>) -> bool {
        self.matches_as_written(path, workspace)
            && !self.is_negated(path, workspace)
            && !self.reopened_places(workspace).any(|place| place.matches(path, workspace))
    }

    /// Whether a negation covers `path`. For a deny or ask, it must also cover each folder above that the rule names.
    fn is_negated(&self, path: &Path, workspace: Option<&Path>) -> bool {
        let is_negated = |place: &Path| self.negated.iter().any(|own| own.matches(place, workspace));
        if !self.restricts || !is_negated(path) {
            return is_negated(path);
        }
        let covered = path.ancestors().take_while(|place| self.matches_as_written(place, workspace));
        let outermost = covered.last().unwrap_or(path);
        let rest = self.folded(path.strip_prefix(outermost).unwrap_or(path));
        is_negated(outermost) && !(self.floats && self.matches_below(&rest))
    }

    /// The exceptions that lie inside what the pattern covers. A wider one opens nothing.
    pub(crate) fn reopened_places(&self, workspace: Option<&Path>) -> impl Iterator<Item = &Self> {
        self.reopened.iter().filter(move |place| {
            let start = place.fixed_path(workspace).map(PathBuf::from_iter);
            start.is_some_and(|start| self.matches_as_written(&start, workspace))
        })
    }

    fn matches_as_written(&self, path: &Path, workspace: Option<&Path>) -> bool {
        let text = self.folded(path);
        let Some(folder) = self.folder(path, workspace) else {
            let mut tails = text.match_indices('/').filter_map(|(slash, _)| text.get(slash + 1..));
            return self.restricts && tails.any(|tail| self.matches_below(tail));
        };
        below(&text, &self.folded(folder)).is_some_and(|rest| self.matches_below(rest))
    }

    fn folded<'a>(&self, path: &'a Path) -> std::borrow::Cow<'a, str> {
        let text = path.to_string_lossy();
        if self.restricts && text.bytes().any(|byte| byte.is_ascii_uppercase() || !byte.is_ascii()) {
            text.to_lowercase().into()
        } else {
            text
        }
    }

    fn matches_below(&self, rest: &str) -> bool {
        // Tried as written too, for folders such as `app/[id]`.
        if self.glob.is_empty() || below(rest, &self.glob).is_some() {
            return true;
        }
        if !self.glob.contains(WILDCARDS) {
            let mut tails = rest.match_indices('/').filter_map(|(slash, _)| rest.get(slash + 1..));
            return self.floats && tails.any(|tail| below(tail, &self.glob).is_some());
        }
        let matcher = self.matcher.get_or_init(|| self.compile().ok().map(|glob| glob.compile_matcher()));
        let Some(matcher) = matcher else { return self.restricts };
        // An allow for `docs/*` stops at that folder's own entries.
        let reaches_down = self.restricts || self.names_folder || !self.last_name().contains('*');
        let mut folders = rest.match_indices('/').filter_map(|(slash, _)| rest.get(..slash));
        !rest.is_empty() && matcher.is_match(rest)
            || reaches_down && folders.any(|folder| matcher.is_match(folder))
    }

    fn last_name(&self) -> &str {
        self.glob.rsplit('/').next().unwrap_or_default()
    }

    /// Whether anything below `root` could match.
    pub(crate) fn may_match_below(&self, root: &Path, workspace: Option<&Path>) -> bool {
        let Some(fixed) = self.fixed_path(workspace).map(PathBuf::from_iter) else { return true };
        let (fixed, root) = (self.folded(&fixed), self.folded(root));
        below(&fixed, &root).is_some() || below(&root, &fixed).is_some()
    }

    /// Whether a path of which only the `end` is known could match.
    pub(crate) fn may_match_ending(&self, end: &str) -> bool {
        let own = self.last_name();
        if self.names_folder || own.contains(['?', '[', '{', '\\']) {
            return true;
        }
        let (own, end) = (super::Wildcard::new(own), end.to_lowercase());
        end.rsplit_once('/').map_or_else(
            || own.may_match("", &end),
            |(folders, name)| own.matches(name) || folders.split('/').skip(1).any(|name| own.matches(name)),
        )
    }

    /// Paths that match, and that only a pattern at least as wide matches too.
    pub(crate) fn samples(&self, workspace: &Path) -> Vec<PathBuf> {
        let anything = super::ANYTHING;
        let name = self.glob.replace("**", &format!("{anything}/{anything}")).replace(['*', '?'], anything);
        let leaf = if self.names_folder { anything } else { "" };
        let folder = self.folder(workspace, Some(workspace)).unwrap_or(workspace);
        let mut folders = vec![folder.to_owned()];
        folders.extend(self.floats.then(|| folder.join(anything)));
        folders.extend((self.base == Base::Anywhere).then(|| Path::new("/").join(anything)));
        folders.iter().map(|folder| normalize(&folder.join(&name).join(leaf))).collect()
    }
}

/// What follows `folder` in `path`, if `path` is that folder or lies in it.
fn below<'a>(path: &'a str, folder: &str) -> Option<&'a str> {
    let rest = path.strip_prefix(folder.trim_end_matches('/'))?;
    if rest.is_empty() { Some(rest) } else { rest.strip_prefix('/') }
}
