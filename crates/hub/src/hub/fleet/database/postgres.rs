//! The database that several hubs share. Each has two connections: one writes, and one reads and listens.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, MaybeDone, maybe_done};
use tokio::sync::{Mutex, watch};
use tokio::task::AbortHandle;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{AsyncMessage, Client};

use super::postgres_url::PostgresUrl;
use super::sql::{DatabaseError, MIGRATIONS, Row, SqlBackend, Statement, Value, statement};

const REPLY_TIME: Duration = Duration::from_secs(15);
/// A hub that is cut off in the middle of a write must not keep the others waiting.
const WRITER_SETTINGS: &str = "SET idle_in_transaction_session_timeout = '10s'";
const LISTEN: &str = "LISTEN countersign";
/// Hubs that start together take turns.
const BEGIN_MIGRATION: &str = "BEGIN; SELECT pg_advisory_xact_lock(hashtext('countersign'));
                               CREATE TABLE IF NOT EXISTS migrations (version BIGINT PRIMARY KEY)";

pub(super) struct Postgres {
    url: PostgresUrl,
    changed: watch::Sender<()>,
    reader: Mutex<Option<Arc<PostgresConnection>>>,
    writer: Mutex<Option<Arc<PostgresConnection>>>,
}

struct PostgresConnection {
    client: Client,
    prepared: Mutex<HashMap<&'static str, tokio_postgres::Statement>>,
    task: AbortHandle,
}

impl Drop for PostgresConnection {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Postgres {
    /// `changed` is signalled whenever any hub may have written.
    pub(super) async fn open(url: PostgresUrl, changed: watch::Sender<()>) -> Result<Self, DatabaseError> {
        let database = Self { url, changed, reader: Mutex::default(), writer: Mutex::default() };
        let connection = in_time(database.connection(&database.writer, WRITER_SETTINGS)).await?;
        match migrate(&connection.client).await.map_err(DatabaseError::of)? {
            version if version > MIGRATIONS.len() => Err(DatabaseError::Newer(version)),
            _ => Ok(database),
        }
    }

    /// The connection in `slot`, or a new one that has run `setup`.
    async fn connection(
        &self,
        slot: &Mutex<Option<Arc<PostgresConnection>>>,
        setup: &str,
    ) -> Result<Arc<PostgresConnection>, tokio_postgres::Error> {
        let mut slot = slot.lock().await;
        if let Some(connection) = slot.as_ref().filter(|connection| !connection.client.is_closed()) {
            return Ok(connection.clone());
        }
        let (client, mut driver) = self.url.config.connect(self.url.tls.clone()).await?;
        let changed = self.changed.clone();
        let task = tokio::spawn(async move {
            while let Some(Ok(message)) = std::future::poll_fn(|context| driver.poll_message(context)).await {
                if matches!(message, AsyncMessage::Notification(_)) {
                    changed.send_replace(());
                }
            }
        });
        let connection = PostgresConnection { client, prepared: Mutex::default(), task: task.abort_handle() };
        connection.client.batch_execute(setup).await?;
        // Notifications were missed while there was no connection.
        self.changed.send_replace(());
        Ok(slot.insert(Arc::new(connection)).clone())
    }

    async fn run(
        &self,
        slot: &Mutex<Option<Arc<PostgresConnection>>>,
        setup: &str,
        statements: &[Statement],
    ) -> Result<Vec<Vec<Row>>, DatabaseError> {
        let connection = in_time(self.connection(slot, setup)).await?;
        let rows = in_time(connection.run(statements)).await;
        if rows.is_err() {
            // Closing it rolls back whatever was begun.
            connection.task.abort();
        }
        rows
    }
}

async fn in_time<T>(
    work: impl Future<Output = Result<T, tokio_postgres::Error>>,
) -> Result<T, DatabaseError> {
    let done = tokio::time::timeout(REPLY_TIME, work).await;
    done.map_err(|_| DatabaseError::Failed("it did not reply in time".to_owned()))?.map_err(DatabaseError::of)
}

/// Returns the version that the database had.
async fn migrate(client: &Client) -> Result<usize, tokio_postgres::Error> {
    client.batch_execute(BEGIN_MIGRATION).await?;
    let version: i64 =
        client.query_one("SELECT coalesce(max(version), 0) FROM migrations", &[]).await?.try_get(0)?;
    let version = usize::try_from(version).unwrap_or_default();
    for (migration, number) in MIGRATIONS.iter().zip(1_i64..).skip(version) {
        client.batch_execute(migration).await?;
        client.execute("INSERT INTO migrations VALUES ($1)", &[&number]).await?;
    }
    client.batch_execute("COMMIT").await.map(|()| version)
}

impl PostgresConnection {
    /// Sends all the statements before it waits for any, so a transaction takes one round trip.
    async fn run(&self, statements: &[Statement]) -> Result<Vec<Vec<Row>>, tokio_postgres::Error> {
        let mut prepared = Vec::new();
        for statement in statements {
            prepared.push(self.prepare(statement).await?);
        }
        let mut sent = Vec::new();
        for (statement, prepared) in statements.iter().zip(&prepared) {
            let values: Vec<_> = statement.values.iter().map(|value| typed(value).1).collect();
            let mut query = Box::pin(maybe_done(async move { self.client.query(prepared, &values).await }));
            // A query is sent when it is first polled.
            let _ = futures::poll!(query.as_mut());
            sent.push(query);
        }
        let mut results = Vec::new();
        for mut query in sent {
            query.as_mut().await;
            let rows = MaybeDone::take_output(query.as_mut()).transpose()?.unwrap_or_default();
            results.push(rows.iter().map(read).collect::<Result<_, _>>()?);
        }
        Ok(results)
    }

    async fn prepare(
        &self,
        statement: &Statement,
    ) -> Result<tokio_postgres::Statement, tokio_postgres::Error> {
        let mut known = self.prepared.lock().await;
        if let Some(prepared) = known.get(statement.text) {
            return Ok(prepared.clone());
        }
        let types: Vec<_> = statement.values.iter().map(|value| typed(value).0).collect();
        let prepared = self.client.prepare_typed(statement.text, &types).await?;
        known.insert(statement.text, prepared.clone());
        Ok(prepared)
    }
}

fn typed(value: &Value) -> (Type, &(dyn ToSql + Sync)) {
    match value {
        Value::Null => (Type::TEXT, &None::<&str>),
        Value::Integer(number) => (Type::INT8, number),
        Value::Text(text) => (Type::TEXT, text),
        Value::Bytes(bytes) => (Type::BYTEA, bytes),
    }
}

fn read(row: &tokio_postgres::Row) -> Result<Row, tokio_postgres::Error> {
    let values = row.columns().iter().enumerate().map(|(index, column)| {
        let value = match *column.type_() {
            Type::INT8 => row.try_get::<_, Option<_>>(index)?.map(Value::Integer),
            Type::BYTEA => row.try_get::<_, Option<_>>(index)?.map(Value::Bytes),
            _ => row.try_get::<_, Option<_>>(index)?.map(Value::Text),
        };
        Ok(value.unwrap_or_default())
    });
    values.collect::<Result<_, _>>().map(Row::new)
}

impl SqlBackend for Postgres {
    fn read(&self, statement: Statement) -> BoxFuture<'_, Result<Vec<Row>, DatabaseError>> {
        Box::pin(
            async move { Ok(self.run(&self.reader, LISTEN, &[statement]).await?.pop().unwrap_or_default()) },
        )
    }

    fn write(&self, mut statements: Vec<Statement>) -> BoxFuture<'_, Result<Vec<Vec<Row>>, DatabaseError>> {
        Box::pin(async move {
            let count = statements.len();
            statements.insert(0, statement!("BEGIN ISOLATION LEVEL READ COMMITTED"));
            statements.extend([statement!("NOTIFY countersign"), statement!("COMMIT")]);
            let rows = self.run(&self.writer, WRITER_SETTINGS, &statements).await?;
            Ok(rows.into_iter().skip(1).take(count).collect())
        })
    }
}
