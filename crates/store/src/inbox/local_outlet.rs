//! A proxy's side of the inbox. Until its first question it is one socket, with no thread and no database.

use std::io::ErrorKind;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot, watch};

use super::database::Change;
use super::requests::FirstLine;
use super::sockets::{self, Connection, SocketFile, Sockets};
use super::{InboxError, LocalStore, Outlet, OutletEvent, Posting, ProxyHandle, ProxyReply};
use crate::config::Home;
use countersign_protocol::gate::Gate;
use countersign_protocol::vocabulary::{CallId, Ending, Question};

/// How long a proxy that is ending waits for its last writes. What is left then ends as cancelled.
const CLOSING_TIME: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_secs(10);

enum Job {
    Post(Box<Posting>),
    End(CallId, Ending),
    /// Signals when the jobs before this one are done.
    Flush(oneshot::Sender<()>),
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
        let mut has_swept = false;
        let (mut gathered, mut has_written) = (Vec::new(), false);
        while queue.recv_many(&mut gathered, usize::MAX).await > 0 {
            let (flushes, jobs): (Vec<_>, Vec<_>) =
                gathered.drain(..).partition(|job| matches!(job, Job::Flush(_)));
            if !jobs.is_empty() {
                let ending =
                    |job: &Job| if let Job::End(id, ending) = *job { Some((id, ending)) } else { None };
                let (shared, endings) = (self.clone(), jobs.iter().filter_map(ending).collect::<Vec<_>>());
                let written = store
                    .database
                    .run(move |database| database.record(shared.proxy.run(), &shared.changes(jobs)));
                match written.await {
                    Ok(()) => has_written = true,
                    Err(error) => {
                        self.proxy.notify(OutletEvent::Failed(error));
                        // Otherwise a question that is over would stay on show, with its arguments.
                        if has_written && !endings.is_empty() {
                            tokio::spawn(self.clone().end_later(endings));
                        }
                    }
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

    async fn end_later(self: Arc<Self>, endings: Vec<(CallId, Ending)>) {
        tokio::time::sleep(RETRY_PAUSE).await;
        // A new question may have the same id by now, and must stay open.
        for (id, ending) in endings.into_iter().filter(|(id, _)| !self.proxy.is_on_show(*id)) {
            let _ = self.jobs.send(Job::End(id, ending));
        }
    }

    fn changes(&self, jobs: Vec<Job>) -> Vec<Change> {
        let change = |job| match job {
            Job::Post(posting) => Some(Change::Post(self.proxy.show(*posting))),
            Job::End(id, ending) => {
                self.proxy.forget(id);
                Some(Change::End(id, ending))
            }
            Job::Flush(_) => None,
        };
        jobs.into_iter().filter_map(change).collect()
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
