//! A proxy's side of the inbox. Until its first question it is one socket, with no thread and no database.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot, watch};

use super::database::{Change, Database};
use super::requests::FirstLine;
use super::sockets::{self, Connection, SocketFile, Sockets};
use super::{InboxError, LocalStore, Outlet, OutletEvent, Posting, ProxyHandle, ProxyReply, SerializedEntry};
use crate::config::Home;
use countersign_protocol::gate::Gate;
use countersign_protocol::vocabulary::{CallId, Ending, Question};

/// How long a proxy that is ending waits for its last writes. What is left then ends as cancelled.
const CLOSING_TIME: Duration = Duration::from_secs(2);
/// While it has questions, how often a proxy checks that the file still holds them.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

enum Job {
    Post(Box<Posting>),
    End(CallId, Ending),
    /// Signals when the jobs before this one are done.
    Flush(oneshot::Sender<()>),
}

/// What the file should hold of this run, so that a failed write or a file made anew loses nothing.
#[derive(Default)]
struct Posted {
    open: BTreeMap<CallId, Arc<SerializedEntry>>,
    /// The endings of questions that the file may still show.
    ended: BTreeMap<CallId, Ending>,
    /// The file that was last written, and whether it has had every change.
    file: Option<u64>,
    is_written: bool,
}

impl Posted {
    fn write(&mut self, jobs: Vec<Job>, proxy: &ProxyHandle, database: &Database) -> Result<(), InboxError> {
        let before = database.identity();
        let mut changes = Vec::new();
        if !self.is_written || before != self.file {
            changes.extend(self.ended.iter().map(|(id, ending)| Change::End(*id, *ending)));
            changes.extend(self.open.values().cloned().map(Change::Post));
        }
        for job in jobs {
            match job {
                Job::Post(posting) => {
                    let entry = Arc::new(proxy.show(*posting));
                    self.open.insert(entry.id, entry.clone());
                    changes.push(Change::Post(entry));
                }
                Job::End(id, ending) => {
                    proxy.forget(id);
                    self.open.remove(&id);
                    self.ended.extend(self.file.map(|_| (id, ending)));
                    changes.push(Change::End(id, ending));
                }
                Job::Flush(_) => {}
            }
        }
        self.is_written = false;
        database.record(proxy.run(), &changes)?;
        self.ended.clear();
        self.file = database.identity();
        self.is_written = before.is_none() || before == self.file;
        Ok(())
    }

    fn is_empty(&self) -> bool {
        self.open.is_empty() && self.ended.is_empty()
    }
}

pub struct LocalOutlet {
    shared: Arc<Shared>,
    _socket: SocketFile,
}

struct Shared {
    proxy: ProxyHandle,
    jobs: mpsc::UnboundedSender<Job>,
    /// Signalled after each write.
    written: watch::Sender<()>,
    /// How many are attached.
    approvers: Mutex<usize>,
}

impl LocalOutlet {
    /// If an approver is attached already, the proxy has been notified when this returns.
    pub async fn open(home: &Home, proxy: ProxyHandle) -> Result<Self, InboxError> {
        let proxies = Sockets::of_proxies(home);
        let (listener, socket) =
            proxies.listen(proxy.run()).map_err(|cause| InboxError::storage(&proxies.folder, cause))?;
        let (jobs, queue) = mpsc::unbounded_channel();
        let (written, approvers) = Default::default();
        let shared = Arc::new(Shared { proxy, jobs, written, approvers });
        // Each side listens before it looks for the other, so one of them finds the other.
        let approvers = Sockets::of_approvers(home);
        for name in approvers.names() {
            if let Ok(Some(connection)) = approvers.connect(&name).await {
                shared.attach(connection);
            }
        }
        tokio::spawn(shared.clone().write(LocalStore::new(home), queue));
        let host = shared.clone();
        tokio::spawn(async move {
            loop {
                tokio::spawn(host.clone().serve(sockets::accept(&listener).await));
            }
        });
        Ok(Self { shared, _socket: socket })
    }
}

impl Outlet for LocalOutlet {
    fn ask(&mut self, question: &Arc<Question>, gate: &Gate) {
        if let Some(posting) = Posting::of(question.id, gate) {
            let _ = self.shared.jobs.send(Job::Post(Box::new(posting)));
        }
    }

    fn end(&mut self, id: CallId, ending: Ending) {
        let _ = self.shared.jobs.send(Job::End(id, ending));
    }

    fn close(&mut self) -> BoxFuture<'_, Result<(), &'static str>> {
        Box::pin(async {
            let _ = tokio::time::timeout(CLOSING_TIME, self.shared.flush()).await;
            Ok(())
        })
    }
}

impl Shared {
    async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        let _ = self.jobs.send(Job::Flush(done));
        let _ = flushed.await;
    }

    /// Writes the queued jobs in batches, with one transaction for each batch.
    async fn write(self: Arc<Self>, store: LocalStore, mut queue: mpsc::UnboundedReceiver<Job>) {
        let (mut has_swept, mut has_failed) = (false, false);
        let (mut gathered, mut posted) = (Vec::new(), Posted::default());
        loop {
            let patience = if posted.is_empty() { Duration::MAX } else { CHECK_INTERVAL };
            if tokio::time::timeout(patience, queue.recv_many(&mut gathered, usize::MAX)).await == Ok(0) {
                return;
            }
            let (flushes, jobs): (Vec<_>, Vec<_>) =
                gathered.drain(..).partition(|job| matches!(job, Job::Flush(_)));
            let is_behind = || !posted.is_written || posted.file != store.database.identity();
            if !jobs.is_empty() || !posted.is_empty() && is_behind() {
                let (proxy, database) = (self.proxy.clone(), store.database.clone());
                let writing = move || (posted.write(jobs, &proxy, &database), posted);
                let Ok((written, kept)) = tokio::task::spawn_blocking(writing).await else { return };
                posted = kept;
                if let (false, Err(error)) = (std::mem::replace(&mut has_failed, written.is_err()), written) {
                    self.proxy.notify(OutletEvent::Failed(error));
                }
                // With no approver about, nobody else erases what killed proxies left behind.
                if !std::mem::replace(&mut has_swept, true) {
                    let store = store.clone();
                    tokio::spawn(async move { store.sweep().await });
                }
                self.written.send_replace(());
            }
            for job in flushes {
                if let Job::Flush(done) = job {
                    let _ = done.send(());
                }
            }
        }
    }

    async fn serve(self: Arc<Self>, mut connection: Connection) {
        let reply = match sockets::receive(&mut connection).await {
            Ok(FirstLine::Attach) => return self.attach(connection),
            Ok(FirstLine::Request(request)) => {
                let reply = self.proxy.request(request).await;
                // An approver that has its reply must not find the question still listed.
                self.flush().await;
                reply
            }
            Err(error) if error.kind() == ErrorKind::InvalidData => ProxyReply::Refused(format!(
                "the proxy cannot read the request, and may be of another version ({error})"
            )),
            Err(_) => return,
        };
        let _ = sockets::send(&mut connection, &reply).await;
    }

    /// Counts an approver as attached while its connection lasts, and tells it of every write.
    fn attach(self: &Arc<Self>, mut connection: Connection) {
        self.count_approver(1);
        let (shared, mut written) = (self.clone(), self.written.subscribe());
        tokio::spawn(async move {
            let mut sent = sockets::send(&mut connection, &shared.proxy.run()).await;
            while sent.is_ok() {
                tokio::select! {
                    _ = written.changed() => sent = connection.write_all(b"\n").await,
                    _ = connection.read_u8() => break,
                }
            }
            shared.count_approver(-1);
        });
    }

    fn count_approver(&self, change: isize) {
        let mut approvers = self.approvers.lock().unwrap_or_else(PoisonError::into_inner);
        let was_attached = *approvers > 0;
        *approvers = approvers.saturating_add_signed(change);
        if was_attached != (*approvers > 0) {
            self.proxy.notify(OutletEvent::Attached(!was_attached));
        }
    }
}
