//! Reads a journal one line at a time, in memory that does not grow with it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use indicatif::ProgressBar;
use jiff::Timestamp;
use serde::Deserialize;

use super::chain::{Line, OPENED, VERSION};
use super::record::Header;
use super::store;

const LONGEST_HEADER: u64 = 1 << 16;
/// Leaves room for the largest message with every byte escaped.
const LONGEST_RECORD: u64 = 1 << 30;

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum ReadError {
    #[error("cannot read {}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("{} has format version {version}, and this program reads version {VERSION}", path.display())]
    #[diagnostic(help("read it with a newer countersign"))]
    Newer { path: PathBuf, version: u64 },
    #[error("{} is damaged: record {record} {damage}", path.display())]
    #[diagnostic(help("the records before it are still readable; look for an untouched copy"))]
    Damaged { path: PathBuf, record: u64, damage: Damage },
}

impl ReadError {
    /// Among many journals, one that was listed a moment ago may have been pruned.
    pub fn is_absence(&self) -> bool {
        matches!(self, Self::File { cause, .. } if cause.kind() == io::ErrorKind::NotFound)
    }
}

/// Why a line cannot be read. Each text follows the words "record N".
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Damage {
    #[error("does not open a Countersign journal")]
    NoHeader,
    #[error("is not a journal record")]
    Malformed,
    #[error("has a byte order mark or a CRLF line end, so the file was saved or copied as text")]
    Reencoded,
    #[error("opens the journal of another run than the file is named after")]
    OtherRun,
    #[error("cannot be decompressed")]
    Compression,
    #[error("is longer than 1 GiB")]
    TooLong,
    #[error("has members that cannot be read ({0})")]
    Members(String),
}

#[derive(Debug)]
enum Source {
    Plain(indicatif::ProgressBarIter<File>),
    Compressed(Box<flate2::read::MultiGzDecoder<indicatif::ProgressBarIter<File>>>),
}

impl Read for Source {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Plain(file) => file.read(buffer),
            Self::Compressed(file) => file.read(buffer),
        }
    }
}

/// An error of the system has a number, and one of the decoder has none.
fn read_failure(path: &Path, record: u64, cause: io::Error) -> ReadError {
    match cause.raw_os_error() {
        None if store::is_compressed(path) => damaged(path, record, Damage::Compression),
        _ => ReadError::File { path: path.into(), cause },
    }
}

#[derive(Debug)]
pub struct Reader {
    path: PathBuf,
    input: BufReader<Source>,
    /// The last line given out, or the start of one whose end has not been written yet.
    line: Vec<u8>,
    records: u64,
    pub header: Header,
    pub(crate) started: Timestamp,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self, ReadError> {
        Self::with_progress(path, &ProgressBar::hidden())
    }

    /// Opens the journal at `path`, and keeps `progress` at the number of bytes read.
    pub fn with_progress(path: &Path, progress: &ProgressBar) -> Result<Self, ReadError> {
        // It may have been compressed since its folder was listed.
        let packed = (!path.exists()).then(|| store::compressed(path)).filter(|packed| packed.exists());
        let path = packed.as_deref().unwrap_or(path);
        let unreadable = |cause| read_failure(path, 1, cause);
        let file = File::open(path).map_err(unreadable)?;
        progress.set_length(file.metadata().map_err(unreadable)?.len());
        let source = match store::is_compressed(path) {
            true => Source::Compressed(Box::new(flate2::read::MultiGzDecoder::new(progress.wrap_read(file)))),
            false => Source::Plain(progress.wrap_read(file)),
        };
        let (mut input, mut first) = (BufReader::with_capacity(1 << 17, source), Vec::new());
        (&mut input).take(LONGEST_HEADER).read_until(b'\n', &mut first).map_err(unreadable)?;
        let (header, started) = read_header(path, &first)?;
        // A copy may be given any name but that of another run.
        if Some(store::name_of(path)).is_some_and(|name| store::is_run_id(&name) && name != header.run) {
            return Err(damaged(path, 1, Damage::OtherRun));
        }
        Ok(Self { path: path.into(), input, line: first, records: 0, header, started })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The next whole record. After `None`, a later call gives what has been appended since.
    pub fn next_line(&mut self) -> Result<Option<Line<'_>>, ReadError> {
        // The first line was read for the header.
        if self.line.ends_with(b"\n") && self.records > 0 {
            self.line.clear();
        }
        let room = if self.records == 0 { 0 } else { LONGEST_RECORD - self.line.len() as u64 };
        if let Err(cause) = (&mut self.input).take(room).read_until(b'\n', &mut self.line) {
            return Err(read_failure(&self.path, self.records + 1, cause));
        }
        let line = match self.line.strip_suffix(b"\n") {
            Some(text) => split(text),
            None if self.line.len() as u64 == LONGEST_RECORD => Err(Damage::TooLong),
            None => return Ok(None),
        };
        self.records += 1;
        line.map(Some).map_err(|damage| damaged(&self.path, self.records, damage))
    }

    pub(super) fn records(&self) -> u64 {
        self.records
    }

    /// Whether the file ends inside a record, once `next_line` has given `None`.
    pub(crate) fn is_torn(&self) -> bool {
        !self.line.is_empty()
    }
}

pub fn damaged(path: &Path, record: u64, damage: Damage) -> ReadError {
    ReadError::Damaged { path: path.into(), record, damage }
}

pub(super) fn split(text: &[u8]) -> Result<Line<'_>, Damage> {
    std::str::from_utf8(text).ok().and_then(Line::split).ok_or_else(|| {
        let is_reencoded = text.ends_with(b"\r") || text.starts_with("\u{feff}".as_bytes());
        if is_reencoded { Damage::Reencoded } else { Damage::Malformed }
    })
}

fn read_header(path: &Path, first: &[u8]) -> Result<(Header, Timestamp), ReadError> {
    /// The members of the first line that every version of the format has.
    #[derive(Deserialize)]
    struct Versioned {
        event: String,
        version: u64,
    }
    if let Ok(Versioned { event, version }) = serde_json::from_slice(first)
        && event == OPENED
        && version > VERSION.into()
    {
        return Err(ReadError::Newer { path: path.into(), version });
    }
    let header = match first.strip_suffix(b"\n").map(split) {
        Some(Ok(line)) if line.event == OPENED => {
            serde_json::from_str(line.text).map(|header| (header, line.time)).map_err(|_| Damage::NoHeader)
        }
        Some(Err(Damage::Reencoded)) => Err(Damage::Reencoded),
        _ => Err(Damage::NoHeader),
    };
    header.map_err(|damage| damaged(path, 1, damage))
}
