//! The SQLite file. Every call here blocks.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use rusqlite::types::Type;
use rusqlite::{Connection, ErrorCode, Params, Row, TransactionBehavior, params};

use super::InboxError;
use super::entry::{InboxEntry, SerializedEntry};
use super::store::{QuestionRecord, QuestionState};
use crate::files;
use countersign_protocol::vocabulary::{CallId, Ending};

/// The file's `user_version` counts the migrations that it has had. Append new ones, and never edit old ones.
const MIGRATIONS: [&str; 1] = [include_str!("migrations/1.sql")];
/// How long an ending is kept, to tell a late approver what happened.
const ENDINGS_KEPT: SignedDuration = SignedDuration::from_hours(24);
const LOCK_RETRY: Duration = Duration::from_millis(1);
const MOST_LOCK_RETRIES: i32 = 5000;

#[derive(Debug)]
pub(super) enum Change {
    Post(Arc<SerializedEntry>),
    End(CallId, Ending),
    /// The proxy has gone, so all that it waited for is cancelled.
    Abandon,
}

#[derive(Debug, Clone)]
pub(super) struct Database {
    path: PathBuf,
}

impl Database {
    pub(super) fn in_folder(folder: &Path) -> Self {
        Self { path: folder.join("inbox.sqlite") }
    }

    /// Runs `job` where it may block.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Self) -> Result<T, InboxError> + Send + 'static,
    ) -> Result<T, InboxError> {
        let database = self.clone();
        tokio::task::spawn_blocking(move || job(&database)).await.map_err(|cause| self.error(cause))?
    }

    /// Makes all of a run's `changes`, or none.
    pub(super) fn record(&self, run: &str, changes: &[Change]) -> Result<(), InboxError> {
        self.with_connection(|connection| record(connection, run, changes))
    }

    /// It changes when the file is made anew.
    pub(super) fn identity(&self) -> Option<u64> {
        self.path.metadata().ok().map(|file| file.ino())
    }

    /// The questions that changed after `revision`, in that order. Without one, those that wait.
    pub(super) fn since(&self, revision: Option<i64>) -> Result<Vec<QuestionRecord>, InboxError> {
        match revision {
            Some(revision) => self.records("revision > ?", [revision]),
            None => self.records("ending IS NULL OR revision = (SELECT max(revision) FROM questions)", []),
        }
    }

    pub(super) fn find(&self, id: CallId) -> Result<Vec<QuestionRecord>, InboxError> {
        self.records("id = ?", [id.to_string().as_str()])
    }

    pub(super) fn waiting_runs(&self) -> Result<Vec<String>, InboxError> {
        self.select("SELECT DISTINCT run FROM questions WHERE ending IS NULL", [], |row| row.get(0))
    }

    fn records(
        &self,
        condition: &str,
        values: impl Params + Copy,
    ) -> Result<Vec<QuestionRecord>, InboxError> {
        let columns = "id, run, revision, likeness, ending, entry";
        self.select(
            &format!("SELECT {columns} FROM questions WHERE {condition} ORDER BY revision"),
            values,
            read,
        )
    }

    fn select<T>(
        &self,
        query: &str,
        values: impl Params + Copy,
        read: impl Fn(&Row) -> rusqlite::Result<T> + Copy,
    ) -> Result<Vec<T>, InboxError> {
        if !self.path.exists() {
            return Ok(Vec::new());
        }
        self.with_connection(|connection| connection.prepare(query)?.query_map(values, read)?.collect())
    }

    /// Writes are not synced, since no question outlives the machine, so a power cut may leave rubbish. A damaged file
    /// is set aside, and the proxies post their questions again.
    fn with_connection<T>(
        &self,
        job: impl Fn(&mut Connection) -> rusqlite::Result<T>,
    ) -> Result<T, InboxError> {
        self.path.parent().map_or(Ok(()), files::claim_folder).map_err(|cause| self.error(cause))?;
        let attempt = || match connect(&self.path)? {
            (_, version) if version > MIGRATIONS.len() => {
                Ok(Err(InboxError::Newer { path: self.path.clone(), version }))
            }
            (mut connection, _) => job(&mut connection).map(Ok),
        };
        let (tried, mut outcome) = (self.identity(), attempt());
        if outcome.as_ref().is_err_and(is_damage) {
            // Another process may have been quicker.
            if self.identity() == tried {
                let _ = std::fs::rename(&self.path, self.path.with_extension("sqlite.damaged"));
            }
            outcome = attempt();
        }
        outcome.unwrap_or_else(|cause| match cause.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy) => Err(InboxError::Locked(self.path.clone())),
            _ => Err(self.error(cause)),
        })
    }

    fn error(&self, cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> InboxError {
        InboxError::storage(&self.path, cause)
    }
}

fn is_damage(error: &rusqlite::Error) -> bool {
    match error {
        // An entry that is JSON of another shape may be a newer version's.
        rusqlite::Error::FromSqlConversionFailure(.., cause) => {
            cause.downcast_ref::<serde_json::Error>().is_none_or(|cause| !cause.is_data())
        }
        _ => matches!(error.sqlite_error_code(), Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt)),
    }
}

/// A connection, and the format that the file had before it was brought up to date.
fn connect(path: &Path) -> rusqlite::Result<(Connection, usize)> {
    let mut connection = Connection::open(path)?;
    // SQLite's own handler backs off to 100 ms, which is longer than an answer may take.
    connection.busy_handler(Some(|retries| {
        std::thread::sleep(LOCK_RETRY);
        retries < MOST_LOCK_RETRIES
    }))?;
    // A write-ahead log would keep the text of ended questions. A rollback journal is emptied at each commit.
    connection.execute_batch(
        "PRAGMA journal_mode = TRUNCATE; PRAGMA secure_delete = ON; PRAGMA synchronous = OFF",
    )?;
    let version = crate::sqlite::migrate(&mut connection, &MIGRATIONS)?;
    Ok((connection, version))
}

fn record(connection: &mut Connection, run: &str, changes: &[Change]) -> rusqlite::Result<()> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let now = Timestamp::now().as_microsecond();
    let latest: Option<i64> =
        transaction.query_row("SELECT max(revision) FROM questions", [], |row| row.get(0))?;
    let mut revision = now.max(latest.unwrap_or_default());
    let mut next_revision = || {
        revision += 1;
        revision
    };
    let forgotten = now - ENDINGS_KEPT.as_secs() * 1_000_000;
    transaction.execute("DELETE FROM questions WHERE revision < ? AND ending IS NOT NULL", [forgotten])?;
    {
        let mut post = transaction.prepare("REPLACE INTO questions VALUES (?, ?, ?, ?, NULL, ?)")?;
        let mut end = transaction.prepare(
            "UPDATE questions SET revision = ?, ending = ?, entry = NULL WHERE id = ? AND run = ? AND ending IS NULL",
        )?;
        for change in changes {
            let (ids, ending): (Vec<String>, _) = match change {
                Change::Post(entry) => {
                    let SerializedEntry { id, likeness, json, .. } = entry.as_ref();
                    post.execute(params![id.to_string(), run, next_revision(), likeness, json])?;
                    continue;
                }
                Change::End(id, ending) => (vec![id.to_string()], *ending),
                Change::Abandon => {
                    let mut open =
                        transaction.prepare("SELECT id FROM questions WHERE run = ? AND ending IS NULL")?;
                    (open.query_map([run], |row| row.get(0))?.collect::<Result<_, _>>()?, Ending::Cancelled)
                }
            };
            for id in ids {
                end.execute(params![next_revision(), ending.name(), id, run])?;
            }
        }
    }
    transaction.commit()
}

fn read(row: &Row) -> rusqlite::Result<QuestionRecord> {
    let unreadable = |cause| rusqlite::Error::FromSqlConversionFailure(0, Type::Text, Box::new(cause));
    let state = match row.get::<_, Option<String>>("entry")? {
        Some(json) => InboxEntry::read(&json).map(|entry| QuestionState::Waiting(entry.into())),
        None => serde_json::from_value(row.get::<_, String>("ending")?.into()).map(QuestionState::Ended),
    };
    Ok(QuestionRecord {
        id: serde_json::from_value(row.get::<_, String>("id")?.into()).map_err(unreadable)?,
        run: row.get("run")?,
        revision: row.get("revision")?,
        likeness: row.get("likeness")?,
        state: state.map_err(unreadable)?,
    })
}
