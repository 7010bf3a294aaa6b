//! How many calls of each run a collector has taken. It is a file of lines, of which the last about a run counts.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;

use countersign_store::config::{Home, digest};
use countersign_store::files;

const HEADING: &str = "countersign otlp 1\n";
/// Stands for all of a run that has ended.
pub(super) const ALL: u64 = u64::MAX;

pub(super) struct Progress {
    file: File,
    pub(super) sent: BTreeMap<String, u64>,
}

impl Progress {
    /// `export` stands for the collector and the filters. Only one process can have it.
    pub(super) fn lock(home: &Home, export: &str) -> io::Result<Self> {
        let folder = home.state_dir().join("otlp");
        files::create_private_folder(&folder)?;
        let mut file = File::options()
            .read(true)
            .append(true)
            .create(true)
            .mode(0o600)
            .open(folder.join(digest(export)))?;
        file.try_lock().map_err(|_| io::Error::other("another export is sending the same calls there"))?;
        let text = io::read_to_string(&file)?;
        // A crash may have left half a line.
        let whole = &text[..text.rfind('\n').map_or(0, |end| end + 1)];
        file.set_len(whole.len() as u64)?;
        if whole.is_empty() {
            file.write_all(HEADING.as_bytes())?;
        } else if !whole.starts_with(HEADING) {
            return Err(io::Error::other("its record is from a newer Countersign"));
        }
        Ok(Self {
            file,
            sent: whole.lines().skip(1).filter_map(|line| serde_json::from_str(line).ok()).collect(),
        })
    }

    pub(super) fn note(&mut self, reached: BTreeMap<String, u64>) -> io::Result<()> {
        let lines: String = reached.iter().map(|place| format!("{}\n", serde_json::json!(place))).collect();
        self.sent.extend(reached);
        self.file.write_all(lines.as_bytes())
    }
}
