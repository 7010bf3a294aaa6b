//! Takes the proxy out of each entry of a client's file again.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::dialect::Listed;
use super::entry::{Address, EntryError, ServerEntry};
use super::tree::{Editor, Node};
use super::wrapped::{Wrapped, pinned_workspace, runs_proxy};
use super::wrapping::{FORWARDED, Start, wrap_entry};
use super::{Rewritten, ServersFile, remote};
use crate::config::{ConfigError, Home};

type Name = (Option<String>, String);

fn name_of(listed: &Listed) -> Name {
    (listed.project.map(str::to_owned), listed.name.to_owned())
}

/// The entry and its command, if that runs the proxy.
fn wrapped<'a>(listed: &Listed<'a>) -> Option<(ServerEntry<'a>, Vec<String>)> {
    let entry = ServerEntry::of(listed).ok()?;
    Some((entry, entry.words().ok().filter(|words| runs_proxy(words))?))
}

/// What a backup can give back.
#[derive(Default)]
struct Originals {
    /// Nothing at all has been edited since.
    is_whole: bool,
    /// The text of each entry that has not been.
    entries: BTreeMap<Name, String>,
}

impl Originals {
    /// Wraps the backup as the file is wrapped, and sees where the two agree.
    fn in_backup(backup: &ServersFile, file: &ServersFile, servers: &[Listed]) -> Option<Self> {
        let current: BTreeMap<_, _> =
            servers.iter().filter_map(|listed| Some((name_of(listed), wrapped(listed)?))).collect();
        let (root, mut editor) = (backup.root().ok()?, backup.editor());
        let originals = backup.listed(&root).ok()?;
        let mut rewrap = |listed: &Listed| {
            let (original, (now, words)) = (ServerEntry::of(listed).ok()?, current.get(&name_of(listed))?);
            let forwarded = now.table.get(FORWARDED).and_then(Node::items).unwrap_or_default();
            let variables =
                forwarded.iter().filter_map(Node::text).filter(|name| Home::VARIABLES.contains(name));
            let (workspace, mut own) = (pinned_workspace(words), backup.editor());
            let start = Start {
                program: &words[0],
                workspace: workspace.as_deref().and_then(Path::to_str),
                variables: variables.collect(),
            };
            wrap_entry(&mut own, original, &start).ok().filter(|_| wrapped(listed).is_none())?;
            editor.absorb(own);
            Some((now.table, matches!(original.address(), Ok(Address::Url(_)))))
        };
        let counterparts: Vec<_> = originals.iter().map(&mut rewrap).collect();
        let rewrapped = editor.finish();
        let rewrapped_root = backup.syntax.parse(&rewrapped).ok()?;
        let mut entries = BTreeMap::new();
        for ((original, then), counterpart) in
            originals.iter().zip(backup.listed(&rewrapped_root).ok()?).zip(counterparts)
        {
            let Some((now, is_remote)) = counterpart else { continue };
            // Only the backup knows a remote entry's own keys, so there it counts after reformatting too.
            if file.text.content.get(now.span.clone()) == rewrapped.get(then.node.span.clone())
                || is_remote && now.is_inline && then.node.is_inline && now.says_the_same(then.node, &[])
            {
                entries.insert(
                    name_of(original),
                    backup.text.content.get(original.node.span.clone())?.to_owned(),
                );
            }
        }
        Some(Self { is_whole: rewrapped == file.text.content && entries.len() == current.len(), entries })
    }
}

/// An entry that has not been edited since gets its exact text back from `backup`.
pub fn unwrap_servers(file: &ServersFile, backup: Option<&ServersFile>) -> Result<Rewritten, ConfigError> {
    let root = file.root()?;
    let servers = file.listed(&root)?;
    let originals =
        backup.and_then(|backup| Originals::in_backup(backup, file, &servers)).unwrap_or_default();
    let (mut rewritten, mut editor, mut unwrapped) = (Rewritten::default(), file.editor(), BTreeSet::new());
    for (index, listed) in servers.iter().enumerate() {
        let (Some((entry, words)), mut own) = (wrapped(listed), file.editor()) else { continue };
        let restored =
            originals.entries.get(&name_of(listed)).map(|text| own.replace_text(entry.table, text.clone()));
        match restored.or_else(|| unwrap_entry(&mut own, entry, &words)).filter(|()| !own.touches_shared) {
            Some(()) => {
                editor.absorb(own);
                unwrapped.insert(index);
                let is_remote = matches!(Wrapped::read(&words), Some(Wrapped::Url(..)));
                if restored.is_none() && is_remote && entry.member("type").is_some() {
                    rewritten.cautions.push(file.fault(listed, "may not be as it was", &EntryError::Guessed));
                }
                rewritten.changed.push(entry.name.to_owned());
            }
            None => {
                rewritten.faults.push(file.fault(listed, "stays behind the proxy", &EntryError::Customised))
            }
        }
    }
    let content = match backup.filter(|_| originals.is_whole) {
        Some(backup) => file.with_mark(&backup.text.content),
        None => {
            file.edited(&root, editor, |index, entry| !unwrapped.contains(&index) || entry.address().is_ok())?
        }
    };
    Ok(Rewritten { content, ..rewritten })
}

fn unwrap_entry(editor: &mut Editor, entry: ServerEntry, words: &[String]) -> Option<()> {
    if let Some(Wrapped::Url(url, flags)) = Wrapped::read(words) {
        return remote::unwrap(editor, entry, url, flags);
    }
    // Options that the user has added before the dashes are the proxy's, and go with it.
    let (list, first) = entry.argument_list()?;
    let place = first + entry.arguments().ok()?.iter().position(|word| *word == "--")? + 1;
    let own = list.value.items()?.get(place)?;
    if first == 0 {
        editor.replace_text(entry.program()?, editor.part(own.span.clone()).to_owned());
    }
    editor.remove_first_items(list, place + 1 - first);
    Some(())
}
