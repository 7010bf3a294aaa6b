//! What hubs keep of their workers. All the SQL is in [`queries`], and is the same for both databases.

mod postgres;
mod postgres_tls;
mod postgres_url;
mod queries;
mod sql;
mod sqlite;

use std::sync::Arc;

use jiff::Timestamp;
use tokio::sync::{mpsc, oneshot, watch};

pub use postgres_url::PostgresUrl;
pub(super) use queries::{QuestionRow, RunClaim, Shipment, Write};
use sql::{DatabaseError, Row, SqlBackend, Statement, statement};

use crate::operations::metrics;
use countersign_store::config::Home;
use countersign_store::inbox::InboxError;

/// The most writes that share a transaction.
const LARGEST_GROUP: usize = 64;

type Job = (Vec<Statement>, oneshot::Sender<Result<Vec<Row>, DatabaseError>>);

pub struct FleetDatabase {
    backend: Arc<dyn SqlBackend>,
    jobs: mpsc::Sender<Job>,
    changed: watch::Sender<()>,
}

impl FleetDatabase {
    /// Opens the database and brings it up to date. Without `postgres` it is a file in the state folder.
    pub async fn open(home: &Home, postgres: Option<PostgresUrl>) -> Result<Self, DatabaseError> {
        let changed = watch::Sender::default();
        let backend: Arc<dyn SqlBackend> = match postgres {
            Some(url) => Arc::new(postgres::Postgres::open(url, changed.clone()).await?),
            None => Arc::new(sqlite::Sqlite::open(&home.state_dir().join("fleet"))?),
        };
        let (jobs, queue) = mpsc::channel(LARGEST_GROUP);
        tokio::spawn(write_in_groups(backend.clone(), queue, changed.clone()));
        Ok(Self { backend, jobs, changed })
    }

    /// Signalled after a write by any hub.
    pub(super) fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    async fn read<T>(
        &self,
        statement: Statement,
        decode: impl Fn(&mut Row) -> Result<T, DatabaseError>,
    ) -> Result<Vec<T>, InboxError> {
        let rows = self.backend.read(statement).await;
        rows.and_then(|mut rows| rows.iter_mut().map(decode).collect()).map_err(counted)
    }

    /// Runs all of `statements` or none, and returns the rows of the last.
    async fn write(&self, statements: Vec<Statement>) -> Result<Vec<Row>, InboxError> {
        let (done, outcome) = oneshot::channel();
        let _ = self.jobs.send((statements, done)).await;
        outcome.await.map_err(InboxError::hub)?.map_err(counted)
    }
}

fn counted(error: DatabaseError) -> InboxError {
    metrics::DATABASE_ERRORS.add(1);
    InboxError::hub(error)
}

/// Commits whatever has gathered as one transaction, so that many workers share one wait for the disk.
async fn write_in_groups(
    backend: Arc<dyn SqlBackend>,
    mut queue: mpsc::Receiver<Job>,
    changed: watch::Sender<()>,
) {
    let mut jobs = Vec::new();
    while queue.recv_many(&mut jobs, LARGEST_GROUP).await > 0 {
        // At least the time in microseconds, so that it still rises after a restore from a backup.
        let mut statements = vec![statement!(
            "UPDATE clock SET revision = CASE WHEN revision < $1 THEN $1 ELSE revision + 1 END",
            Timestamp::now().as_microsecond()
        )];
        let mut waiting = Vec::new();
        for (own, done) in jobs.drain(..) {
            statements.extend(own);
            waiting.push((statements.len() - 1, done));
        }
        let mut outcome = backend.write(statements).await;
        if outcome.is_ok() {
            changed.send_replace(());
        }
        for (last, done) in waiting {
            let rows =
                outcome.as_mut().map(|rows| rows.get_mut(last).map(std::mem::take).unwrap_or_default());
            let _ = done.send(rows.map_err(|error| error.clone()));
        }
    }
}
