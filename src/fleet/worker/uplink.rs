//! Keeps a worker connected to its hub, and the hub up to date.

use std::convert::Infallible;

use jsonrpsee::core::client::{ClientT, Subscription, SubscriptionClientT};
use jsonrpsee::ws_client::WsClient;
use serde::Serialize;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Duration, Instant, sleep_until};

use super::outbox::Outbox;
use super::shipping::Debt;
use super::{Job, Tell};
use crate::config::Home;
use crate::fleet::protocol::{self, Dispatch, Link, Named, Opening, Update};
use crate::fleet::{HubAddress, trouble};
use crate::inbox::{InboxError, News, Reply};
use crate::net::Token;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

pub(super) struct Uplink {
    pub(super) hub: HubAddress,
    pub(super) token: Token,
    pub(super) home: Home,
    /// The public key of this machine's journals.
    pub(super) key: String,
    pub(super) debt: Debt,
    pub(super) outbox: Outbox,
    pub(super) tell: Tell,
    pub(super) jobs: mpsc::UnboundedSender<Job>,
    pub(super) queue: mpsc::UnboundedReceiver<Job>,
}

struct Connection<'a> {
    hub: &'a HubAddress,
    key: &'a str,
    client: WsClient,
}

impl Uplink {
    pub(super) async fn run(mut self) {
        // The pause is at its shortest exactly when the last attempt got through.
        let mut pause = FIRST_PAUSE;
        loop {
            let Err(error) = self.session(&mut pause).await else {
                return self.outbox.closing.into_iter().for_each(|done| _ = done.send(()));
            };
            if pause == FIRST_PAUSE {
                (self.tell)(News::Trouble(error));
            }
            // The jitter keeps a fleet from coming back all at once.
            let share = f64::from(getrandom::u32().unwrap_or_default()) / f64::from(u32::MAX);
            let until = Instant::now() + pause.mul_f64(0.5 + share / 2.0);
            pause = LONGEST_PAUSE.min(pause * 2);
            loop {
                tokio::select! {
                    Some(job) = self.queue.recv() => self.outbox.take(job),
                    () = sleep_until(until) => break,
                }
            }
        }
    }

    /// One connection. It ends well only when the run has closed and the hub has everything.
    async fn session(&mut self, pause: &mut Duration) -> Result<(), InboxError> {
        let Self { hub, token, home, key, debt, outbox, tell, jobs, queue } = self;
        let connection = Connection { hub, key, client: hub.connect(protocol::PATH, token).await? };
        let (link, size) = connection.open(&debt.run).await?;
        let orders =
            connection.client.subscribe(protocol::ORDERS, Named(&link), protocol::NO_MORE_ORDERS).await;
        let orders = orders.map_err(|error| hub.failure(error))?;
        outbox.start_over();
        let own = connection.report(&link, size, debt, outbox, queue, pause);
        let left_over = async {
            // Shipping these is a courtesy. One that fails, such as another credential's, stays for later.
            for debt in Debt::left_over(home, &hub.url) {
                let _ = connection.ship(&debt).await;
            }
            Ok(())
        };
        tokio::select! {
            done = async { futures::try_join!(own, left_over) } => done.map(drop),
            Err(lost) = connection.obey(orders, tell, jobs) => Err(lost),
        }
    }
}

impl Connection<'_> {
    async fn call(&self, method: &str, params: impl Serialize + Send) -> Result<i64, InboxError> {
        self.client.request(method, Named(params)).await.map_err(|error| self.hub.failure(error))
    }

    /// Returns a new link, and how much of the run's journal the hub has.
    async fn open(&self, run: &str) -> Result<(Link, i64), InboxError> {
        let link = Link::new(run);
        let opening = Opening { version: protocol::VERSION, link: link.clone(), key: self.key.to_owned() };
        Ok((link, self.call(protocol::OPEN, opening).await?))
    }

    async fn ship(&self, debt: &Debt) -> Result<(), InboxError> {
        let (link, mut size) = self.open(&debt.run).await?;
        while let journal @ Some(_) = debt.chunk(size).map_err(trouble)? {
            let update = Update { link: link.clone(), changes: Vec::new(), journal, replies: Vec::new() };
            size = self.call(protocol::SYNC, update).await?;
        }
        debt.settle();
        Ok(())
    }

    /// Sends whatever has gathered as one update, again and again, until the run has closed.
    async fn report(
        &self,
        link: &Link,
        mut size: i64,
        debt: &Debt,
        outbox: &mut Outbox,
        queue: &mut mpsc::UnboundedReceiver<Job>,
        pause: &mut Duration,
    ) -> Result<(), InboxError> {
        loop {
            while let Ok(job) = queue.try_recv() {
                outbox.take(job);
            }
            let is_due =
                outbox.closing.is_some() || outbox.journal_due.is_some_and(|due| due <= Instant::now());
            let journal = if is_due { debt.chunk(size).map_err(trouble)? } else { None };
            if is_due && journal.as_ref().is_none_or(|chunk| chunk.base64.len() < protocol::BATCH_SIZE) {
                outbox.journal_due = None;
            }
            if journal.is_some() || outbox.has_changes() || !outbox.replies.is_empty() {
                let ((changes, count), replies) = (outbox.batch(), std::mem::take(&mut outbox.replies));
                size = self
                    .call(protocol::SYNC, Update { link: link.clone(), changes, journal, replies })
                    .await?;
                outbox.confirm(count);
                continue;
            }
            *pause = FIRST_PAUSE;
            if outbox.closing.is_some() {
                debt.settle();
                return Ok(());
            }
            let due = outbox.journal_due;
            tokio::select! {
                Some(job) = queue.recv() => outbox.take(job),
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
            }
        }
    }

    /// Hands each order to the proxy. Its reply queues behind whatever the order led to.
    async fn obey(
        &self,
        mut orders: Subscription<Dispatch>,
        tell: &Tell,
        jobs: &mpsc::UnboundedSender<Job>,
    ) -> Result<Infallible, InboxError> {
        while let Some(Ok(Dispatch { ticket, order })) = orders.next().await {
            let (reply, replied) = oneshot::channel();
            match serde_json::from_str(order.get()) {
                Ok(order) => tell(News::Order(order, reply)),
                Err(_) => {
                    drop(reply.send(Reply::Refused("the worker is too old for this request".to_owned())))
                }
            }
            let jobs = jobs.clone();
            tokio::spawn(async move {
                let reply =
                    replied.await.unwrap_or_else(|_| Reply::Refused("the proxy is stopping".to_owned()));
                let _ = jobs.send(Job::Reply(ticket, reply));
            });
        }
        Err(self.hub.unreachable("the connection was lost"))
    }
}
