//! The definitions of MCP tools as they were first seen or last accepted, in one JSON file for each server.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::{Home, digest};
use crate::files::{self, Draft};
use countersign_policy::action::Hints;
use countersign_policy::text::shortened;
use countersign_protocol::vocabulary::{ChangedTool, ListedTool};
use countersign_protocol::wire::Object;

const VERSION: u32 = 1;
/// All that a model or a policy goes by. Icons and `_meta` may change freely.
const PINNED: [&str; 5] = ["title", "description", "inputSchema", "outputSchema", "annotations"];
/// Two projects may run different releases of a server, so accepting one does not unpin the other.
const MOST_ACCEPTED: usize = 8;
const LONGEST_FILE_NAME: usize = 200;

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum PinError {
    #[error("cannot use the pinned tools in {}: {cause}", .path.display())]
    #[diagnostic(help("{}", files::remedy(cause)))]
    File { path: PathBuf, cause: io::Error },
    #[error("the pinned tools in {} cannot be read ({cause}); delete the file to pin them anew", .path.display())]
    Damaged { path: PathBuf, cause: serde_json::Error },
    #[error("another version of Countersign wrote {}; upgrade Countersign", .0.display())]
    Version(PathBuf),
}

#[derive(Debug, Serialize, Deserialize)]
struct Stored {
    version: u32,
    server: String,
    tools: BTreeMap<String, Pin>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Pin {
    /// The latest comes last.
    accepted: Vec<Definition>,
    /// The last definition seen that is none of those.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    changed: Option<Definition>,
}

/// Kept as text, so that no depth or number in one tool's schema makes the whole file unreadable.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Definition(Box<RawValue>);

impl Definition {
    fn of(listed: &str) -> Self {
        let (tool, mut pinned) = (Object::lenient(Some(listed)), Object::default());
        for (key, json) in PINNED.into_iter().filter_map(|key| Some((key, tool.raw(key)?))) {
            if json != "null" {
                pinned.set_raw(key, json.to_owned());
            }
        }
        Self(RawValue::from_string(pinned.to_json()).unwrap_or_default())
    }

    /// With sorted keys and plain numbers, since their order and spelling mean nothing.
    fn value(&self) -> Value {
        let mut value = countersign_protocol::wire::read_json(self.0.get().as_bytes())
            .unwrap_or_else(|_| Value::from(self.0.get()));
        value.sort_all_objects();
        countersign_policy::text::normalize_numbers(&mut value);
        value
    }

    fn is(&self, other: &Self) -> bool {
        self.0.get() == other.0.get() || self.value() == other.value()
    }

    pub fn pretty(&self) -> String {
        format!("{:#}\n", self.value())
    }
}

/// A change that nobody has accepted yet.
#[derive(Debug)]
pub struct PinChange {
    pub server: String,
    pub tool: String,
    pub before: Definition,
    pub after: Definition,
}

impl PinChange {
    fn of(server: &str, tool: &str, pin: &Pin) -> Option<Self> {
        let (before, after) = (pin.accepted.last()?.clone(), pin.changed.clone()?);
        Some(Self { server: server.to_owned(), tool: tool.to_owned(), before, after })
    }

    fn in_brief(self) -> ChangedTool {
        let (before, after) = (self.before.value(), self.after.value());
        let shown = |value: Option<&Value>| value.map_or("nothing".to_owned(), ToString::to_string);
        let changes = PINNED.into_iter().filter(|key| before.get(key) != after.get(key)).map(|key| {
            let (old, new) = (shown(before.get(key)), shown(after.get(key)));
            let [old, new] =
                from_near_first_difference(&old, &new).map(|text| shortened(&text, 300).into_owned());
            format!("Its {key} changed from {old} to {new}.")
        });
        let difference = changes.collect::<Vec<_>>().join(" ");
        let fingerprint = digest(&after.to_string()).chars().rev().take(12).collect();
        ChangedTool { server: self.server, tool: self.tool, fingerprint, difference }
    }
}

/// Both texts without most of what they begin with alike, which could otherwise fill the whole excerpt.
fn from_near_first_difference(old: &str, new: &str) -> [String; 2] {
    const CONTEXT: usize = 60;
    let alike = old.chars().zip(new.chars()).take_while(|(one, other)| one == other).count();
    let skipped = alike.saturating_sub(CONTEXT);
    [old, new]
        .map(|text| (skipped > 0).then_some('…').into_iter().chain(text.chars().skip(skipped)).collect())
}

/// What a decision takes from a pinned definition.
#[derive(Debug, Clone, Copy)]
pub struct PinnedTool {
    pub hints: Hints,
    /// Its server has since listed a definition that nobody has accepted.
    pub has_changed: bool,
}

#[derive(Debug)]
pub struct Pins {
    folder: PathBuf,
    /// By server, the first definitions that could not be pinned, since another process held the lock.
    unsaved: BTreeMap<String, Vec<ListedTool>>,
}

impl Pins {
    pub fn of(home: &Home) -> Self {
        Self { folder: home.state_dir().join("pins"), unsaved: BTreeMap::new() }
    }

    /// Pins the tools that are new, and returns those that changed. A tool that cannot be compared counts as changed.
    pub fn check(&mut self, tools: &[ListedTool]) -> Vec<ChangedTool> {
        let of_server = |tools: &[ListedTool]| {
            let server = tools.first().map_or("", |tool| &tool.server);
            self.check_server(server, tools).unwrap_or_else(|error| {
                let unknown = |listed: &ListedTool| ChangedTool {
                    server: listed.server.clone(),
                    tool: listed.tool.clone(),
                    fingerprint: "unknown".to_owned(),
                    difference: format!("It cannot be compared: {error}."),
                };
                tools.iter().map(unknown).collect()
            })
        };
        tools.chunk_by(|one, other| one.server == other.server).flat_map(of_server).collect()
    }

    /// It does not wait for the lock. Without it the tools are still compared, and [`Self::save`] pins them later.
    fn check_server(&mut self, server: &str, tools: &[ListedTool]) -> Result<Vec<ChangedTool>, PinError> {
        let mut earlier = self.unsaved.remove(server).unwrap_or_default();
        let change = |stored: &mut Stored| {
            let (_, was_edited) = compare(stored, &earlier);
            let (changed, is_edited) = compare(stored, tools);
            (changed, was_edited || is_edited)
        };
        match self.edit(server, Duration::ZERO, change) {
            Err(PinError::File { cause, .. }) if cause.kind() == io::ErrorKind::WouldBlock => {}
            outcome => return outcome,
        }
        let (changed, is_edited) = change(&mut self.stored(server)?);
        if is_edited {
            let known: BTreeSet<String> = earlier.iter().map(|listed| listed.tool.clone()).collect();
            earlier.extend(tools.iter().filter(|listed| !known.contains(&listed.tool)).cloned());
            self.unsaved.insert(server.to_owned(), earlier);
        }
        Ok(changed)
    }

    pub fn has_unsaved(&self) -> bool {
        !self.unsaved.is_empty()
    }

    /// Tries again to pin what could not be. A later check reports any other failure.
    pub fn save(&mut self) {
        for server in Vec::from_iter(self.unsaved.keys().cloned()) {
            let _ = self.check_server(&server, &[]);
        }
    }

    /// The tools of `server` as they were last accepted. None are known of a server that has never listed any.
    pub fn tools_of(&self, server: &str) -> Result<BTreeMap<String, PinnedTool>, PinError> {
        let tools = read(&self.file_of(server))?.into_iter().flat_map(|stored| stored.tools);
        let pinned = |(name, pin): (String, Pin)| {
            let hints = countersign_protocol::mcp::hints_of(pin.accepted.last()?.0.get());
            Some((name, PinnedTool { hints, has_changed: pin.changed.is_some() }))
        };
        Ok(tools.filter_map(pinned).collect())
    }

    fn file_of(&self, server: &str) -> PathBuf {
        let name = if server.len() > LONGEST_FILE_NAME { digest(server) } else { server.to_owned() };
        self.folder.join(format!("{name}.json"))
    }

    /// The changes of every server, in order of name.
    pub fn changes(&self) -> Result<Vec<PinChange>, PinError> {
        let entries = match fs::read_dir(&self.folder) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.map_err(|cause| PinError::File { path: self.folder.clone(), cause })?,
        };
        let mut changes = Vec::new();
        let paths = entries.flatten().map(|entry| entry.path());
        for path in paths.filter(|path| path.extension().is_some_and(|extension| extension == "json")) {
            for stored in read(&path)?.iter() {
                changes.extend(
                    stored.tools.iter().filter_map(|(tool, pin)| PinChange::of(&stored.server, tool, pin)),
                );
            }
        }
        changes.sort_by(|one, other| one.server.cmp(&other.server));
        Ok(changes)
    }

    /// Accepts the changes of `tools`, or of all the server's tools if none is named. Returns what it accepted.
    pub fn accept(&self, server: &str, tools: &[String]) -> Result<Vec<PinChange>, PinError> {
        self.edit(server, files::LOCK_PATIENCE, |stored| {
            let mut accepted = Vec::new();
            for (tool, pin) in
                stored.tools.iter_mut().filter(|(tool, _)| tools.is_empty() || tools.contains(tool))
            {
                accepted.extend(PinChange::of(server, tool, pin));
                pin.accepted.extend(pin.changed.take());
                pin.accepted.drain(..pin.accepted.len().saturating_sub(MOST_ACCEPTED));
            }
            let has_changed = !accepted.is_empty();
            (accepted, has_changed)
        })
    }

    fn stored(&self, server: &str) -> Result<Stored, PinError> {
        let empty = || Stored { version: VERSION, server: server.to_owned(), tools: BTreeMap::new() };
        Ok(read(&self.file_of(server))?.unwrap_or_else(empty))
    }

    /// `change` also says whether it changed anything. Readers see all of it or none.
    fn edit<R>(
        &self,
        server: &str,
        longest_wait: Duration,
        change: impl FnOnce(&mut Stored) -> (R, bool),
    ) -> Result<R, PinError> {
        let path = self.file_of(server);
        let failed = |cause| PinError::File { path: path.clone(), cause };
        let _lock = files::lock_folder(&self.folder, longest_wait).map_err(failed)?;
        let mut stored = self.stored(server)?;
        let (outcome, has_changed) = change(&mut stored);
        if has_changed {
            let text = serde_json::to_vec_pretty(&stored).map_err(|error| failed(error.into()))?;
            Draft::new(&path, text).and_then(Draft::replace).map_err(failed)?;
        }
        Ok(outcome)
    }
}

fn read(path: &Path) -> Result<Option<Stored>, PinError> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }

    let text = match fs::read(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
        text => text.map_err(|cause| PinError::File { path: path.to_owned(), cause })?,
    };
    match serde_json::from_slice::<Stored>(&text) {
        Ok(stored) if stored.version == VERSION => Ok(Some(stored)),
        Err(cause)
            if !serde_json::from_slice(&text).is_ok_and(|Versioned { version }| version != VERSION) =>
        {
            Err(PinError::Damaged { path: path.to_owned(), cause })
        }
        _ => Err(PinError::Version(path.to_owned())),
    }
}

fn compare(stored: &mut Stored, tools: &[ListedTool]) -> (Vec<ChangedTool>, bool) {
    let (mut changed, mut is_edited) = (Vec::new(), false);
    for ListedTool { server, tool, definition } in tools {
        let definition = Definition::of(definition);
        let pin = stored.tools.entry(tool.clone()).or_insert(Pin { accepted: Vec::new(), changed: None });
        if pin.accepted.is_empty() {
            pin.accepted.push(definition);
            is_edited = true;
        } else if !pin.accepted.iter().any(|accepted| accepted.is(&definition)) {
            is_edited |= !pin.changed.replace(definition.clone()).is_some_and(|known| known.is(&definition));
            changed.extend(PinChange::of(server, tool, pin).map(PinChange::in_brief));
        }
    }
    (changed, is_edited)
}
