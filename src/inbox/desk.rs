//! A proxy's side of the inbox. Until its first question it is one socket, with no thread and no database.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot, watch};

use super::database::Change;
use super::orders::{Opening, Order, Reply};
use super::sockets::{self, Bound, Connection, Sockets};
use super::{InboxError, LocalStore, Posting};
use crate::config::Home;
use crate::gate::{CallId, Ending, Question};

/// How long a proxy that is ending waits for its last writes. What is left then ends as cancelled.
const CLOSING_TIME: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_secs(10);

/// What the desk tells its proxy.
#[derive(Debug)]
pub(crate) enum News {
    /// The first approver has come, or the last has gone.
    Attached(bool),
    Order(Order, oneshot::Sender<Reply>),
    Trouble(InboxError),
}

enum Job {
    Post(Posting),
    End(CallId, Ending),
    /// Say when the jobs before this one are done.
    Flush(oneshot::Sender<()>),
}

pub(crate) struct Desk {
    shared: Arc<Shared>,
    _socket: Bound,
}

struct Shared {
    run: String,
    tell: Box<dyn Fn(News) + Send + Sync>,
    jobs: mpsc::UnboundedSender<Job>,
    /// Marked after each write.
    written: watch::Sender<()>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    approvers: usize,
    /// The questions that were written and have not ended, with their entries' digests.
    shown: BTreeMap<CallId, (Arc<Question>, String)>,
}

impl Desk {
    /// If an approver is attached, `tell` has heard so by the time that this returns.
    pub(crate) async fn open(
        home: &Home,
        run: &str,
        tell: impl Fn(News) + Send + Sync + 'static,
    ) -> Result<Self, InboxError> {
        let proxies = Sockets::of_proxies(home);
        let (listener, socket) =
            proxies.listen(run).map_err(|cause| InboxError::storage(&proxies.folder, cause))?;
        let (jobs, queue) = mpsc::unbounded_channel();
        let (written, state) = Default::default();
        let shared = Arc::new(Shared { run: run.to_owned(), tell: Box::new(tell), jobs, written, state });
        // Each side listens before it looks for the other, so one of them finds the other.
        let approvers = Sockets::of_approvers(home);
        for name in approvers.names() {
            if let Ok(Some(connection)) = approvers.connect(&name).await {
                shared.link(connection);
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

    pub(crate) fn post(&self, posting: Posting) {
        let _ = self.shared.jobs.send(Job::Post(posting));
    }

    pub(crate) fn end(&self, id: CallId, ending: Ending) {
        let _ = self.shared.jobs.send(Job::End(id, ending));
    }

    /// Whether `digest` is that of the entry for this very question.
    pub(crate) fn has_shown(&self, question: &Arc<Question>, digest: &str) -> bool {
        let state = self.shared.state();
        state
            .shown
            .get(&question.id)
            .is_some_and(|(shown, its)| Arc::ptr_eq(shown, question) && its == digest)
    }

    pub(crate) async fn close(self) {
        let _ = tokio::time::timeout(CLOSING_TIME, self.shared.flush()).await;
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        let _ = self.jobs.send(Job::Flush(done));
        let _ = flushed.await;
    }

    /// Writes whatever has gathered as one transaction, again and again.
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
                let written =
                    store.database.run(move |database| database.record(&shared.run, &shared.changes(jobs)));
                match written.await {
                    Ok(()) => has_written = true,
                    Err(error) => {
                        (self.tell)(News::Trouble(error));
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
        // A caller may have used an id again since.
        for (id, ending) in endings.into_iter().filter(|(id, _)| !self.state().shown.contains_key(id)) {
            let _ = self.jobs.send(Job::End(id, ending));
        }
    }

    fn changes(&self, jobs: Vec<Job>) -> Vec<Change> {
        let change = |job| match job {
            Job::Post(posting) => {
                let stored = posting.store(&self.run);
                self.state().shown.insert(stored.id, (posting.question, stored.digest.clone()));
                Some(Change::Post(stored))
            }
            Job::End(id, ending) => {
                self.state().shown.remove(&id);
                Some(Change::End(id, ending))
            }
            Job::Flush(_) => None,
        };
        jobs.into_iter().filter_map(change).collect()
    }

    async fn serve(self: Arc<Self>, mut connection: Connection) {
        let reply = match sockets::receive(&mut connection).await {
            Ok(Opening::Attach) => return self.link(connection),
            Ok(Opening::Order(order)) => self.obey(order).await,
            Err(error) if error.kind() == ErrorKind::InvalidData => Reply::Refused(format!(
                "the proxy cannot read the request, and may be of another version ({error})"
            )),
            Err(_) => return,
        };
        let _ = sockets::send(&mut connection, &reply).await;
    }

    async fn obey(&self, order: Order) -> Reply {
        let (reply, replied) = oneshot::channel();
        (self.tell)(News::Order(order, reply));
        let reply = replied.await.unwrap_or_else(|_| Reply::Refused("the proxy is stopping".to_owned()));
        // Whoever has had a reply must not find the question still listed.
        self.flush().await;
        reply
    }

    /// Counts an approver as attached while its connection lasts, and tells it of every write.
    fn link(self: &Arc<Self>, mut connection: Connection) {
        self.count_approver(1);
        let (shared, mut written) = (self.clone(), self.written.subscribe());
        tokio::spawn(async move {
            let mut sent = sockets::send(&mut connection, &shared.run).await;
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
        let mut state = self.state();
        let was_attached = state.approvers > 0;
        state.approvers = state.approvers.saturating_add_signed(change);
        if was_attached != (state.approvers > 0) {
            (self.tell)(News::Attached(!was_attached));
        }
    }
}
