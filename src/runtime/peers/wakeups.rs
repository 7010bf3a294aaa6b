//! Tells the loop which peers have woken it, so that it need not poll the others.

use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Wake, Waker};

use futures::task::AtomicWaker;

use countersign_protocol::vocabulary::Peer;

#[derive(Default)]
pub(super) struct Wakeups {
    woken: Mutex<Vec<Peer>>,
    task: AtomicWaker,
}

struct OfPeer(Peer, Arc<Wakeups>);

impl Wake for OfPeer {
    fn wake(self: Arc<Self>) {
        self.1.woken.lock().unwrap_or_else(PoisonError::into_inner).push(self.0);
        self.1.task.wake();
    }
}

impl Wakeups {
    pub(super) fn waker_for(self: &Arc<Self>, peer: Peer) -> Waker {
        Arc::new(OfPeer(peer, self.clone())).into()
    }

    /// Hands over the peers that have woken since the last call. The next one wakes `task`.
    pub(super) fn take(&self, task: &Waker, into: &mut impl Extend<Peer>) {
        self.task.register(task);
        into.extend(self.woken.lock().unwrap_or_else(PoisonError::into_inner).drain(..));
    }
}
