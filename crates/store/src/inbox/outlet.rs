//! What a proxy needs of a place that shows its questions, and how that place reaches the proxy.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures::future::BoxFuture;
use tokio::sync::oneshot;

use super::{ApproverRequest, InboxError, Posting, ProxyReply, SerializedEntry};
use countersign_protocol::gate::Gate;
use countersign_protocol::vocabulary::{CallId, Ending, Question};

/// Where a proxy's questions go, apart from its client: this machine's inbox, a hub, or an embedding program.
///
/// The methods are called on the thread that moves all messages, so none may block.
pub trait Outlet {
    fn ask(&mut self, question: &Arc<Question>, gate: &Gate);

    fn end(&mut self, id: CallId, ending: Ending);

    /// More of the run's journal is on disk.
    fn journal_grew(&self) {}

    /// Waits a short time for what is still to be sent. It fails with a notice for the user.
    fn close(&mut self) -> BoxFuture<'_, Result<(), &'static str>> {
        Box::pin(async { Ok(()) })
    }
}

/// What an outlet tells its proxy.
#[derive(Debug)]
pub enum OutletEvent {
    /// The first approver has come, or the last has gone.
    Attached(bool),
    Request(ApproverRequest, oneshot::Sender<ProxyReply>),
    Failed(InboxError),
}

/// The questions on show, each with the digest of its entry.
type Digests = BTreeMap<CallId, (Arc<Question>, String)>;

/// An outlet's way back to its proxy, from any thread.
#[derive(Clone)]
pub struct ProxyHandle {
    run: Arc<str>,
    notify: Arc<dyn Fn(OutletEvent) + Send + Sync>,
    digests: Arc<Mutex<Digests>>,
}

impl ProxyHandle {
    pub fn new(run: &str, notify: impl Fn(OutletEvent) + Send + Sync + 'static) -> Self {
        Self { run: run.into(), notify: Arc::new(notify), digests: Arc::default() }
    }

    pub fn run(&self) -> &str {
        &self.run
    }

    pub fn notify(&self, event: OutletEvent) {
        (self.notify)(event);
    }

    /// Sends the request at once, so requests keep their order whenever their replies are awaited.
    pub fn request(&self, request: ApproverRequest) -> impl Future<Output = ProxyReply> + use<> {
        let (reply, replied) = oneshot::channel();
        self.notify(OutletEvent::Request(request, reply));
        async { replied.await.unwrap_or_else(|_| ProxyReply::Refused("the proxy is stopping".to_owned())) }
    }

    /// Lays a question out for approvers, and remembers the digest that their answers must name.
    pub fn show(&self, posting: Posting) -> SerializedEntry {
        let entry = posting.serialize(&self.run);
        self.digests().insert(entry.id, (posting.question, entry.digest.clone()));
        entry
    }

    pub fn forget(&self, id: CallId) {
        self.digests().remove(&id);
    }

    /// Whether `digest` belongs to this question, and not to an earlier one with the same id.
    pub fn has_shown(&self, question: &Arc<Question>, digest: &str) -> bool {
        self.digests()
            .get(&question.id)
            .is_some_and(|(shown, its)| Arc::ptr_eq(shown, question) && its == digest)
    }

    fn digests(&self) -> MutexGuard<'_, Digests> {
        self.digests.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
