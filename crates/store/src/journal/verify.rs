//! Checks a journal's chain and seals, and names the first record that is wrong.

use std::cmp::Ordering;
use std::path::Path;

use indicatif::ProgressBar;

use super::chain::{FULL, Hash, Line, ORIGIN, SEALED};
use super::keys::PublicKey;
use super::reader::{Damage, ReadError, Reader};

/// What a check of one journal found.
#[derive(Debug, Default)]
pub struct Verification {
    /// The records that are chained correctly.
    pub records: u64,
    pub seals: u64,
    /// The last record that a good seal covers.
    pub sealed_through: u64,
    /// Whether the journal reached its size limit before its run ended.
    pub(crate) is_full: bool,
    /// The key that the journal names as its own.
    pub key: Option<PublicKey>,
    pub finding: Option<Finding>,
    /// The hash of the last record that is chained correctly.
    pub(super) end: String,
    /// Its place in the ledger, if the trusted key is its own.
    pub(super) link: Option<super::ledger::Link>,
    pub(super) was_live: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Finding {
    #[error("record {record} {damage}")]
    Damaged { record: u64, damage: Damage },
    #[error("record {record} has been changed or added: its hash does not fit the chain")]
    Changed { record: u64 },
    #[error("record {record} has been removed or moved: record {found} stands in its place")]
    Missing { record: u64, found: u64 },
    #[error("record {record} has been added: it repeats the number {found}")]
    Repeated { record: u64, found: u64 },
    #[error("record {record} has been added after the final seal")]
    AfterEnd { record: u64 },
    #[error(
        "the seal at record {seal} is not genuine: records {first} to {seal} have been rewritten in part"
    )]
    Rewritten { first: u64, seal: u64 },
    #[error("it has no final seal{}", if *torn { " and ends inside a record" } else { "" })]
    Unsealed { torn: bool },
    #[error("it is sealed with another key than the one supplied")]
    OtherKey,
    #[error("no key was supplied to check its seals against, so anyone could have written it")]
    NoKey,
}

impl Finding {
    /// The first record that is, or may be, wrong.
    pub fn record(&self) -> Option<u64> {
        match *self {
            Self::Damaged { record, .. }
            | Self::Changed { record }
            | Self::Missing { record, .. }
            | Self::Repeated { record, .. }
            | Self::AfterEnd { record }
            | Self::Rewritten { first: record, .. } => Some(record),
            Self::Unsealed { .. } | Self::OtherKey | Self::NoKey => None,
        }
    }
}

impl Verification {
    /// The outcome in one word.
    pub fn status(&self) -> &'static str {
        match self.finding {
            None => "verified",
            Some(Finding::Unsealed { .. }) => "unsealed",
            Some(Finding::OtherKey | Finding::NoKey) => "untrusted",
            Some(_) => "broken",
        }
    }

    /// The outcome in a sentence.
    pub fn explanation(&self) -> String {
        let Self { records, sealed_through, .. } = self;
        match &self.finding {
            None if self.is_full => {
                format!(
                    "all {records} records are intact and sealed; the journal filled up before its run ended"
                )
            }
            None => format!("all {records} records are intact and sealed"),
            Some(finding @ Finding::Unsealed { .. }) => format!(
                "{finding}, so it was cut short, or its proxy crashed or is still running; \
                 {records} whole records are chained correctly, and seals cover {sealed_through} of them"
            ),
            Some(finding) => finding.to_string(),
        }
    }
}

/// Checks the journal at `path`. It passes only if `trusted` sealed all of it.
pub fn verify(
    path: &Path,
    trusted: Option<PublicKey>,
    progress: &ProgressBar,
) -> Result<Verification, ReadError> {
    verify_each(path, trusted, progress, |_| {})
}

/// As [`verify`], and hands each record that is chained correctly to `see`.
pub(super) fn verify_each(
    path: &Path,
    trusted: Option<PublicKey>,
    progress: &ProgressBar,
    see: impl FnMut(&Line),
) -> Result<Verification, ReadError> {
    let mut result = Verification { was_live: super::is_live(path), ..Verification::default() };
    let mut end = ORIGIN;
    let finding = match Reader::with_progress(path, progress)
        .and_then(|reader| walk(reader, &mut result, &mut end, see))
    {
        Err(ReadError::Damaged { record, damage, .. }) => Some(Finding::Damaged { record, damage }),
        other => other?,
    };
    result.end = String::from_utf8_lossy(&end).into_owned();
    result.link.take_if(|_| trusted != result.key);
    result.finding = match (finding, trusted) {
        (Some(finding), _) if finding.record().is_some() => Some(finding),
        (_, Some(_)) if trusted != result.key => Some(Finding::OtherKey),
        (_, None) => Some(Finding::NoKey),
        (finding, Some(_)) => finding,
    };
    Ok(result)
}

/// Checks that the journal agrees with itself and with the key that it names.
fn walk(
    mut reader: Reader,
    result: &mut Verification,
    previous: &mut Hash,
    mut see: impl FnMut(&Line),
) -> Result<Option<Finding>, ReadError> {
    result.key = PublicKey::parse(&reader.header.key);
    result.link = reader.header.follows.clone();
    let mut has_ended = false;
    while let Some(line) = reader.next_line()? {
        let (record, found) = (result.records + 1, line.seq);
        match found.cmp(&record) {
            _ if has_ended => return Ok(Some(Finding::AfterEnd { record })),
            Ordering::Greater => return Ok(Some(Finding::Missing { record, found })),
            Ordering::Less => return Ok(Some(Finding::Repeated { record, found })),
            Ordering::Equal if !line.follows(previous) => return Ok(Some(Finding::Changed { record })),
            Ordering::Equal => {}
        }
        result.is_full |= line.event == FULL;
        if line.event == SEALED {
            if !result.key.is_some_and(|key| line.is_signed(previous, &key.0)) {
                return Ok(Some(Finding::Rewritten { first: result.sealed_through + 1, seal: record }));
            }
            (result.seals, result.sealed_through) = (result.seals + 1, record);
            has_ended = line.is_final_seal();
        }
        see(&line);
        (*previous, result.records) = (*line.hash, record);
    }
    Ok(match (has_ended, reader.is_torn()) {
        (true, false) => None,
        (true, true) => Some(Finding::AfterEnd { record: result.records + 1 }),
        (false, torn) => Some(Finding::Unsealed { torn }),
    })
}
