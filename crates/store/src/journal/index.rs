//! Finds calls among many runs. It is only a cache: whatever is wrong with it, it is made again from the journals.

use std::collections::{BTreeSet, HashMap};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use indicatif::ProgressBar;
use rusqlite::{Connection, TransactionBehavior, params};

use super::calls::{CallRow, Calls};
use super::keys::PublicKey;
use super::search::{Search, names_of, searchable};
use super::store;
use super::summary::Summary;
use crate::config::Home;

/// The format's version is in the name, so that two releases do not undo each other's work.
const FILE: &str = "journal-index-1.sqlite";
const SCHEMA: &str = "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = FAST;
    CREATE TABLE IF NOT EXISTS runs (number INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT UNIQUE, stamp TEXT, first INTEGER, last INTEGER, is_sound INTEGER, is_cut INTEGER);
    CREATE TABLE IF NOT EXISTS calls (run INTEGER, time INTEGER, words TEXT, json TEXT);
    CREATE INDEX IF NOT EXISTS calls_by_run ON calls (run);
    CREATE INDEX IF NOT EXISTS calls_by_time ON calls (time);
    CREATE TABLE IF NOT EXISTS terms (kind TEXT, value TEXT, run INTEGER, PRIMARY KEY (kind, value, run)) WITHOUT ROWID;";
const RUNS_AT_ONCE: usize = 256;

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
#[error("the journals cannot be indexed: {0}")]
pub struct IndexError(#[from] rusqlite::Error);

#[derive(Debug)]
pub struct IndexedRun {
    pub path: PathBuf,
    number: i64,
    /// The times of its first and last record, in milliseconds.
    span: (i64, i64),
    /// It was read to its end, and is not broken.
    pub is_sound: bool,
    /// Its proxy has gone, and it has no final seal.
    pub is_cut: bool,
}

#[derive(Debug)]
pub struct Index {
    database: Connection,
    runs: Vec<IndexedRun>,
}

fn stamp_of(path: &Path) -> String {
    let stamp =
        |own: std::fs::Metadata| format!("{} {} {}.{}", own.ino(), own.len(), own.ctime(), own.ctime_nsec());
    path.metadata().map(stamp).unwrap_or_default()
}

impl Index {
    /// Runs `query` on an index of `paths`. It is the one on disk if `paths` are all of the journals of `home`.
    pub fn query<T>(
        home: Option<&Home>,
        paths: &[PathBuf],
        progress: &ProgressBar,
        query: impl Fn(&Self) -> Result<T, IndexError>,
    ) -> Result<T, IndexError> {
        let attempt = |database: rusqlite::Result<Connection>| {
            query(&Self::refreshed(database?, home, paths, progress)?)
        };
        if let Some(file) = home.map(|home| home.state_dir().join(FILE)) {
            for _ in 0..2 {
                let _ = std::fs::File::options().write(true).create_new(true).mode(0o600).open(&file);
                match attempt(Connection::open(&file)) {
                    Err(IndexError(error))
                        if error.sqlite_error_code() == Some(rusqlite::ErrorCode::DatabaseBusy) =>
                    {
                        break;
                    }
                    Err(_) => ["", "-wal", "-shm"].iter().for_each(|end| {
                        drop(std::fs::remove_file(file.with_file_name(format!("{FILE}{end}"))))
                    }),
                    found => return found,
                }
            }
        }
        // An empty name gives a temporary database.
        attempt(Connection::open(""))
    }

    /// Takes out of the index what has been deleted.
    pub(super) fn forget(home: &Home, runs: &[String]) -> rusqlite::Result<()> {
        let mut database = Connection::open_with_flags(
            home.state_dir().join(FILE),
            rusqlite::OpenFlags::SQLITE_OPEN_READ_WRITE,
        )?;
        database.execute_batch(SCHEMA)?;
        remove(&mut database, runs.iter())
    }

    fn refreshed(
        mut database: Connection,
        home: Option<&Home>,
        paths: &[PathBuf],
        progress: &ProgressBar,
    ) -> rusqlite::Result<Self> {
        database.busy_timeout(Duration::from_secs(30))?;
        database.execute_batch(SCHEMA)?;
        let mut known: HashMap<String, (String, IndexedRun)> = database
            .prepare("SELECT name, stamp, number, first, last, is_sound, is_cut FROM runs")?
            .query_map([], |row| {
                let (number, span) = (row.get(2)?, (row.get(3)?, row.get(4)?));
                let run = IndexedRun {
                    path: PathBuf::new(),
                    number,
                    span,
                    is_sound: row.get(5)?,
                    is_cut: row.get(6)?,
                };
                Ok((row.get(0)?, (row.get(1)?, run)))
            })?
            .collect::<Result<_, _>>()?;
        let (mut runs, mut stale) = (Vec::with_capacity(paths.len()), Vec::new());
        for path in paths {
            let name =
                if home.is_some() { store::name_of(path) } else { path.to_string_lossy().into_owned() };
            match (known.remove(&name), stamp_of(path)) {
                (Some((old, run)), stamp) if old == stamp => {
                    runs.push(IndexedRun { path: path.clone(), ..run })
                }
                (_, stamp) => stale.push((path, name, stamp)),
            }
        }
        if !known.is_empty() {
            remove(&mut database, known.keys())?;
        }
        progress.set_length(
            stale.iter().filter_map(|(path, ..)| path.metadata().ok()).map(|own| own.len()).sum(),
        );
        for some in stale.chunks(RUNS_AT_ONCE) {
            let transaction = database.transaction_with_behavior(TransactionBehavior::Immediate)?;
            for (path, name, stamp) in some {
                let key = home.and_then(|home| PublicKey::expected(home, path).ok().flatten());
                let summary = Summary::of(path, key);
                progress.inc(summary.bytes);
                // It may have been pruned since the folder was listed.
                if !summary.partial || home.is_none() || path.exists() {
                    runs.push(add(&transaction, name, stamp, summary)?);
                }
            }
            transaction.commit()?;
        }
        progress.finish_and_clear();
        runs.sort_by(|a, b| a.path.as_os_str().cmp(b.path.as_os_str()));
        Ok(Self { database, runs })
    }

    /// The runs of the time that `search` is about, oldest first.
    pub fn runs_during(&self, search: &Search) -> impl Iterator<Item = &IndexedRun> {
        let (since, until) = bounds(search);
        self.runs.iter().filter(move |run| !run.is_sound || run.span.1 >= since && run.span.0 <= until)
    }

    /// The runs that may hold a selected call. One that is not sound could hold anything.
    pub fn runs_for(&self, search: &Search) -> Result<Vec<&IndexedRun>, IndexError> {
        let mut runs: Vec<_> = self.runs_during(search).collect();
        let mut narrow = |kind: &str, is_wanted: &dyn Fn(&str) -> bool| {
            let mut statement = self.database.prepare("SELECT value, run FROM terms WHERE kind = ?1")?;
            let (mut rows, mut found) = (statement.query([kind])?, BTreeSet::<i64>::new());
            while let Some(row) = rows.next()? {
                if is_wanted(row.get_ref(0)?.as_str()?) {
                    found.insert(row.get(1)?);
                }
            }
            runs.retain(|run| !run.is_sound || found.contains(&run.number));
            Ok::<_, rusqlite::Error>(())
        };
        search.id.iter().try_for_each(|part| narrow("id", &|id| id.contains(part)))?;
        search.path.iter().try_for_each(|pattern| narrow("path", &|path| pattern.matches(path)))?;
        search.host.iter().try_for_each(|pattern| narrow("host", &|host| pattern.matches(host)))?;
        search.by.iter().try_for_each(|wanted| narrow("by", &|name| name.eq_ignore_ascii_case(wanted)))?;
        Ok(runs)
    }

    /// Hands the selected calls to `visit`, newest first, until that returns false.
    pub fn each_call(
        &self,
        search: &Search,
        mut visit: impl FnMut(CallRow) -> bool,
    ) -> Result<(), IndexError> {
        let runs: BTreeSet<_> = self.runs_for(search)?.iter().map(|run| run.number).collect();
        let word = search
            .words
            .iter()
            .max_by_key(|word| word.len())
            .map(|word| word.to_lowercase())
            .unwrap_or_default();
        let (since, until) = bounds(search);
        let among = match search.needs_whole_calls() || search.id.is_some() {
            true => format!("run IN ({}) AND", runs.iter().map(i64::to_string).collect::<Vec<_>>().join(",")),
            false => String::new(),
        };
        let query = format!(
            "SELECT run, json FROM calls WHERE {among} time BETWEEN ?1 AND ?2 AND instr(words, ?3) ORDER BY time DESC, rowid DESC"
        );
        let mut statement = self.database.prepare(&query)?;
        let mut rows = statement.query(params![since, until, word])?;
        while let Some(row) = rows.next()? {
            let unreadable = |cause| rusqlite::Error::ToSqlConversionFailure(Box::new(cause));
            let call: CallRow = serde_json::from_str(&row.get::<_, String>(1)?).map_err(unreadable)?;
            if runs.contains(&row.get(0)?) && search.selects(&call) && !visit(call) {
                break;
            }
        }
        Ok(())
    }
}

fn bounds(search: &Search) -> (i64, i64) {
    (
        search.since.map_or(i64::MIN, |time| time.as_millisecond()),
        search.until.map_or(i64::MAX, |time| time.as_millisecond()),
    )
}

fn add(database: &Connection, name: &str, stamp: &str, summary: Summary) -> rusqlite::Result<IndexedRun> {
    let [first, last] =
        [summary.started, summary.ended].map(|time| time.unwrap_or_default().as_millisecond());
    let (is_sound, is_cut) = (!summary.partial, summary.state == "unsealed");
    let upsert = "INSERT INTO runs (name, stamp, first, last, is_sound, is_cut) VALUES (?1, ?2, ?3, ?4, ?5, ?6)
                  ON CONFLICT (name) DO UPDATE SET stamp = ?2, first = ?3, last = ?4, is_sound = ?5, is_cut = ?6 RETURNING number";
    let number: i64 = database
        .prepare_cached(upsert)?
        .query_row(params![name, stamp, first, last, is_sound, is_cut], |row| row.get(0))?;
    database.prepare_cached("DELETE FROM calls WHERE run = ?1")?.execute([number])?;
    let mut add_call = database.prepare_cached("INSERT INTO calls VALUES (?1, ?2, ?3, ?4)")?;
    let mut add_term = database.prepare_cached("INSERT OR IGNORE INTO terms VALUES (?1, ?2, ?3)")?;
    // What follows a break may be forged.
    let is_intact = |call: &CallRow| is_sound || summary.ended.is_some_and(|end| call.ended < end);
    for call in Calls::all_of(&summary.path).unwrap_or_default().into_iter().filter(is_intact) {
        add_call.execute(params![
            number,
            call.time.as_millisecond(),
            searchable(&call),
            serde_json::to_string(&call).unwrap_or_default()
        ])?;
        let paths = call.paths().map(|path| ("path", path.as_str()));
        let others = call
            .named_hosts()
            .map(|host| ("host", host.as_str()))
            .chain(names_of(&call).map(|name| ("by", name)));
        for (kind, value) in paths.chain(others).chain([("id", call.id.as_str())]) {
            add_term.execute(params![kind, value, number])?;
        }
    }
    Ok(IndexedRun { path: summary.path, number, span: (first, last), is_sound, is_cut })
}

fn remove<'a>(database: &mut Connection, names: impl Iterator<Item = &'a String>) -> rusqlite::Result<()> {
    let transaction = database.transaction_with_behavior(TransactionBehavior::Immediate)?;
    for name in names {
        transaction
            .prepare_cached("DELETE FROM calls WHERE run = (SELECT number FROM runs WHERE name = ?1)")?
            .execute([name])?;
        transaction.prepare_cached("DELETE FROM runs WHERE name = ?1")?.execute([name])?;
    }
    transaction.execute("DELETE FROM terms WHERE run NOT IN (SELECT number FROM runs)", [])?;
    transaction.commit()
}
