//! The store of one machine: the SQLite file, and the sockets of the proxies that write to it.

use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::future::{BoxFuture, FutureExt, join_all};
use tokio::io::AsyncReadExt;
use tokio::sync::watch;
use tokio::time::timeout;

use super::InboxError;
use super::database::{Change, Database};
use super::requests::{ApproverRequest, FirstLine, ProxyReply};
use super::sockets::{self, Connection, SocketFile, Sockets};
use super::store::{QuestionRecord, QuestionStore};
use crate::config::Home;
use countersign_protocol::vocabulary::CallId;

/// How long a proxy has to reply to a request, and to greet an approver that attaches.
const REPLY_TIME: Duration = Duration::from_secs(30);
const GREETING_TIME: Duration = Duration::from_secs(1);

#[derive(Debug, Clone)]
pub struct LocalStore {
    pub(super) database: Database,
    proxies: Sockets,
    approvers: Sockets,
    changed: watch::Sender<()>,
    /// Held once this process has attached.
    socket: Arc<OnceLock<SocketFile>>,
}

impl LocalStore {
    /// Touches no file.
    pub fn new(home: &Home) -> Self {
        Self {
            database: Database::in_folder(&home.inbox_dir()),
            proxies: Sockets::of_proxies(home),
            approvers: Sockets::of_approvers(home),
            changed: watch::Sender::default(),
            socket: Arc::default(),
        }
    }

    /// Makes this process an approver until it ends: proxies wait for it, and tell it of their changes.
    pub async fn attach(&self) -> Result<(), InboxError> {
        let name = uuid::Uuid::now_v7().simple().to_string();
        let listening = self.approvers.listen(&name);
        let (listener, socket) =
            listening.map_err(|cause| InboxError::storage(&self.approvers.folder, cause))?;
        let _ = self.socket.set(socket);
        let store = self.clone();
        tokio::spawn(async move {
            loop {
                tokio::spawn(store.clone().follow(sockets::accept(&listener).await));
            }
        });
        let greet = async |run: String| {
            let mut connection = self.proxies.connect(&run).await.ok()??;
            sockets::send(&mut connection, &FirstLine::Attach).await.ok()?;
            // A proxy counts this approver before it greets it. A suspended proxy does both when it wakes.
            let _ = timeout(GREETING_TIME, tokio::io::AsyncBufReadExt::fill_buf(&mut connection)).await;
            Some(tokio::spawn(self.clone().follow(connection)))
        };
        join_all(self.proxies.names().into_iter().map(greet)).await;
        Ok(())
    }

    /// Signals each change that a proxy announces. When the proxy ends, cancels its questions.
    async fn follow(self, mut connection: Connection) {
        let Ok(run) = sockets::receive::<String>(&mut connection).await else {
            let _ = self.sweep().await;
            return;
        };
        loop {
            self.changed.send_replace(());
            if !matches!(connection.read(&mut [0; 256]).await, Ok(1..)) {
                break;
            }
        }
        self.proxies.remove(&run);
        // If this fails, the next reader reports it.
        let _ = self.sweep().await;
        self.changed.send_replace(());
    }

    /// Cancels the questions of proxies that have gone.
    pub(super) async fn sweep(&self) -> Result<(), InboxError> {
        for run in self.database.run(Database::waiting_runs).await? {
            if matches!(self.proxies.connect(&run).await, Ok(None)) {
                self.abandon(run).await?;
            }
        }
        Ok(())
    }

    async fn abandon(&self, run: String) -> Result<(), InboxError> {
        self.database.run(move |database| database.record(&run, &[Change::Abandon])).await?;
        self.changed.send_replace(());
        Ok(())
    }

    async fn exchange(&self, run: &str, request: ApproverRequest) -> io::Result<Option<ProxyReply>> {
        let Some(mut connection) = self.proxies.connect(run).await? else { return Ok(None) };
        sockets::send(&mut connection, &FirstLine::Request(request)).await?;
        timeout(REPLY_TIME, sockets::receive(&mut connection)).await?.map(Some)
    }
}

impl QuestionStore for LocalStore {
    fn since(&self, revision: Option<i64>) -> BoxFuture<'_, Result<Vec<QuestionRecord>, InboxError>> {
        Box::pin(async move {
            if revision.is_none() {
                self.sweep().await?;
            }
            self.database.run(move |database| database.since(revision)).await
        })
    }

    fn find(&self, id: CallId) -> BoxFuture<'_, Result<Vec<QuestionRecord>, InboxError>> {
        self.database.run(move |database| database.find(id)).boxed()
    }

    fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    fn runs(&self) -> BoxFuture<'_, Result<Vec<String>, InboxError>> {
        Box::pin(async { Ok(self.proxies.names()) })
    }

    fn send<'a>(
        &'a self,
        run: &'a str,
        request: ApproverRequest,
    ) -> BoxFuture<'a, Result<ProxyReply, InboxError>> {
        Box::pin(async move {
            let silent = |cause| InboxError::Silent { run: run.to_owned(), cause };
            match self.exchange(run, request).await.map_err(silent)? {
                Some(reply) => Ok(reply),
                None => self.sweep().await.and(Err(InboxError::Gone(run.to_owned()))),
            }
        })
    }
}
