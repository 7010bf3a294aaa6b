//! A proxy's side of a hub. It has a thread of its own, so a slow network never holds up a call.

mod outbox;
mod shipping;
mod uplink;

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};

use super::HubAddress;
use crate::config::Home;
use crate::gate::{CallId, Ending, Question};
use crate::inbox::{News, Posting, Reply};
use crate::net::Token;

/// How long a proxy that is ending waits for the hub to have everything.
const CLOSING_TIME: Duration = Duration::from_secs(10);

enum Job {
    Post(Posting),
    End(CallId, Ending),
    Reply(String, Reply),
    JournalGrew,
    /// The journal is complete. Say when the hub has all of it.
    Close(oneshot::Sender<()>),
}

/// The questions that wait, with their entries' digests.
#[derive(Clone, Default)]
struct Shown(Arc<Mutex<Digests>>);

type Digests = BTreeMap<CallId, (Arc<Question>, String)>;

impl Shown {
    fn lock(&self) -> MutexGuard<'_, Digests> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

type Tell = Arc<dyn Fn(News) + Send + Sync>;

/// What [`crate::inbox::Desk`] is to the inbox.
pub(crate) struct Worker {
    jobs: mpsc::UnboundedSender<Job>,
    shown: Shown,
}

impl Worker {
    /// Returns at once, whether or not the hub is there.
    pub(crate) fn start(
        (hub, token): (HubAddress, Token),
        home: &Home,
        run: &str,
        tell: impl Fn(News) + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let ((jobs, queue), shown, tell): (_, Shown, Tell) =
            (mpsc::unbounded_channel(), Shown::default(), Arc::new(tell));
        let uplink = uplink::Uplink {
            debt: shipping::Debt::incur(home, run, &hub.url)?,
            outbox: outbox::Outbox::new(run, shown.clone(), tell.clone()),
            key: crate::journal::PublicKey::of(home).map_err(io::Error::other)?.to_string(),
            home: home.clone(),
            hub,
            token,
            tell,
            jobs: jobs.clone(),
            queue,
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        std::thread::Builder::new().name("hub".to_owned()).spawn(move || runtime.block_on(uplink.run()))?;
        Ok(Self { jobs, shown })
    }

    pub(crate) fn post(&self, posting: Posting) {
        let _ = self.jobs.send(Job::Post(posting));
    }

    pub(crate) fn end(&self, id: CallId, ending: Ending) {
        let _ = self.jobs.send(Job::End(id, ending));
    }

    pub(crate) fn journal_grew(&self) {
        let _ = self.jobs.send(Job::JournalGrew);
    }

    /// Whether `digest` is that of the entry for this very question.
    pub(crate) fn has_shown(&self, question: &Arc<Question>, digest: &str) -> bool {
        self.shown
            .lock()
            .get(&question.id)
            .is_some_and(|(shown, its)| Arc::ptr_eq(shown, question) && its == digest)
    }

    /// Returns whether the hub has the whole journal.
    pub(crate) async fn close(self) -> bool {
        let (done, shipped) = oneshot::channel();
        let _ = self.jobs.send(Job::Close(done));
        matches!(tokio::time::timeout(CLOSING_TIME, shipped).await, Ok(Ok(())))
    }
}
