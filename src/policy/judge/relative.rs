//! Judges the relative paths that a server is given. It may take them from any folder, not only the workspace.

use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};

use super::{Judge, Part};
use crate::action::{FileUse, Kind, normalize};

impl Judge<'_> {
    /// Asks when a path that names nothing in the workspace could lead into a guarded place.
    pub(super) fn restrict_relative_paths(&mut self) {
        let action = self.action;
        for (index, relative) in &action.relative_arguments {
            let Some(file) = action.files.get(*index) else { continue };
            if let Some((rule, path)) = self.guarded_reading(file, &normalize(relative))
                && self.disk.kind(&file.path) == Kind::Missing
            {
                self.note_reach(Part::File(*index), rule, Some(&path));
            }
        }
    }

    /// Where `relative` could lead that is guarded, and by which rule if not by Countersign itself.
    fn guarded_reading(&self, file: &FileUse, relative: &Path) -> Option<(Option<usize>, PathBuf)> {
        let (spec, workspace) = (&self.policy.spec, self.context.workspace);
        let Some(Component::Normal(first)) = relative.components().next() else { return None };
        let by_rule = self.policy.rules.restricting.files.entries().iter().filter_map(|(rule, pattern)| {
            let mut paths = readings(pattern.path.fixed_path(workspace)?, first, relative);
            let path = paths.find(|path| pattern.path.matches(path, workspace))?;
            (!pattern.is_blanket && self.concerns(*rule, pattern, file.access, file.origin))
                .then_some((*rule, path))
        });
        let by_rule: Vec<_> = by_rule.collect();
        let strictest = self.strictest(by_rule.iter().map(|(rule, _)| *rule));
        let ruled = by_rule.into_iter().find(|(rule, _)| Some(*rule) == strictest);
        ruled.map(|(rule, path)| (Some(rule), path)).or_else(|| {
            let mut own = spec.state.iter().chain(spec.files.iter().filter(|_| file.access.is_edit()));
            let path = own.find_map(|place| {
                readings(place.iter(), first, relative).find(|path| path.starts_with(place))
            });
            path.map(|path| (None, path))
        })
    }
}

/// `relative` as it reads from each folder on the way to `place` whose next name is its `first`.
fn readings<'a>(
    place: impl Iterator<Item = &'a OsStr> + Clone,
    first: &OsStr,
    relative: &Path,
) -> impl Iterator<Item = PathBuf> {
    let depths = place.clone().enumerate().filter(move |(_, name)| name.eq_ignore_ascii_case(first));
    depths.map(move |(depth, _)| place.clone().take(depth).collect::<PathBuf>().join(relative))
}
