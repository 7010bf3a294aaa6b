//! A hub's store: the questions of all workers, beside those of the proxies on its own machine.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::future::BoxFuture;
use tokio::sync::{Mutex, mpsc, watch};

use super::board::Board;
use super::journals;
use super::ledger::{Holding, Ledger, Question, Write};
use super::protocol::{Change, Dispatch, LARGEST_ENTRY, Link, MOST_CHANGES, Opening, Update, VERSION};
use super::switchboard::Switchboard;
use crate::config::Home;
use crate::gate::CallId;
use crate::inbox::{Entry, InboxError, LocalStore, Order, Record, Reply, Store};
use crate::journal::PublicKey;
use crate::operations::metrics;
use crate::wire::read_strictly;

const TIDYING_INTERVAL: Duration = Duration::from_secs(5);
/// Room for a call at the default `limits.nesting`, twice over.
const DEEPEST_ENTRY: usize = 256;

pub(crate) struct Fleet {
    ledger: Arc<Ledger>,
    local: LocalStore,
    switchboard: Arc<Switchboard>,
    mirror: Mutex<Mirror>,
    changed: watch::Sender<()>,
}

/// Both sources as far as they have been read.
struct Mirror {
    board: Board,
    shared: Option<i64>,
    local: Option<i64>,
    local_changes: watch::Receiver<()>,
}

/// The orders for one worker. Dropping it tells the hubs that the worker is away.
pub(crate) struct Line {
    fleet: Arc<Fleet>,
    holding: Holding,
    pub(crate) orders: mpsc::Receiver<Dispatch>,
}

impl Drop for Line {
    fn drop(&mut self) {
        let (ledger, holding) = (self.fleet.ledger.clone(), self.holding.clone());
        self.fleet.switchboard.unplug(&holding);
        tracing::info!(worker = holding.worker, run = holding.run, "worker left");
        tokio::spawn(async move { ledger.release(holding).await });
    }
}

fn refused(why: impl Into<String>) -> InboxError {
    InboxError::Refused(why.into())
}

fn superseded() -> InboxError {
    refused("this connection does not hold the run")
}

impl Fleet {
    /// Starts the tasks that a hub needs. The ledger drops a journal once it is older than `journals_kept`.
    pub(crate) fn start(
        ledger: Ledger,
        local: LocalStore,
        home: &Home,
        journals_kept: Option<Duration>,
    ) -> Arc<Self> {
        let ledger = Arc::new(ledger);
        let mirror =
            Mirror { board: Board::default(), shared: None, local: None, local_changes: local.changes() };
        let (switchboard, changed) = (Arc::new(Switchboard::new(ledger.clone())), watch::Sender::default());
        for mut source in [ledger.changes(), local.changes()] {
            let changed = changed.clone();
            tokio::spawn(async move {
                while source.changed().await.is_ok() {
                    changed.send_replace(());
                }
            });
        }
        tokio::spawn(switchboard.clone().collect_letters());
        tokio::spawn(journals::copy_for_ever(ledger.clone(), home.clone()));
        let fleet = Arc::new(Self { ledger, local, switchboard, mirror: mirror.into(), changed });
        tokio::spawn(fleet.clone().tidy(journals_kept));
        fleet
    }

    /// It also reconnects to a database that was away, and keeps the mirror close when nobody reads it.
    async fn tidy(self: Arc<Self>, journals_kept: Option<Duration>) {
        let mut was_down = false;
        loop {
            let tidied = self.ledger.tidy(&self.switchboard.hub, journals_kept).await;
            let outcome = tidied.and(self.catch_up(&mut *self.mirror.lock().await, false).await);
            match &outcome {
                Err(error) => tracing::error!(%error, "the database is away"),
                Ok(()) if was_down => tracing::warn!("the database is back"),
                Ok(()) => {}
            }
            was_down = outcome.is_err();
            tokio::time::sleep(TIDYING_INTERVAL).await;
        }
    }

    async fn catch_up(&self, mirror: &mut Mirror, is_thorough: bool) -> Result<(), InboxError> {
        let (from, records) = match mirror.shared {
            Some(revision) => (revision, self.ledger.since(revision).await?),
            None => (self.ledger.revision().await?, self.ledger.waiting().await?),
        };
        mirror.shared = records.iter().map(|record| record.revision).chain([from]).max();
        records.into_iter().for_each(|record| mirror.board.put(record));
        if is_thorough || mirror.local_changes.has_changed().unwrap_or_default() {
            mirror.local_changes.mark_unchanged();
            for record in self.local.since(mirror.local).await? {
                mirror.local = Some(record.revision);
                mirror.board.put(record);
            }
        }
        Ok(())
    }

    pub(crate) async fn check_health(&self) -> Result<(), InboxError> {
        self.ledger.revision().await.map(drop)
    }

    /// How many runs are connected to this hub.
    pub(crate) fn workers(&self) -> usize {
        self.switchboard.workers()
    }

    pub(crate) async fn open(&self, worker: &str, opening: Opening) -> Result<i64, InboxError> {
        if opening.version != VERSION {
            return Err(refused(format!(
                "the hub speaks version {VERSION}, and the worker {}",
                opening.version
            )));
        }
        let key = PublicKey::parse(&opening.key).ok_or_else(|| refused("that is not a journal key"))?;
        let size = self.ledger.claim(&Holding::new(worker, opening.link)?, &key.to_string()).await?;
        size.ok_or_else(|| refused("the run belongs to another worker"))
    }

    pub(crate) async fn attach(self: Arc<Self>, worker: &str, link: Link) -> Result<Line, InboxError> {
        let holding = Holding::new(worker, link)?;
        if !self.ledger.hold(&holding, &self.switchboard.hub).await? {
            return Err(superseded());
        }
        tracing::info!(worker, run = holding.run, "worker connected");
        Ok(Line { orders: self.switchboard.plug(&holding), holding, fleet: self })
    }

    pub(crate) async fn sync(&self, worker: &str, update: Update) -> Result<i64, InboxError> {
        let holding = Holding::new(worker, update.link)?;
        if update.changes.len() > MOST_CHANGES {
            return Err(refused(format!("an update has at most {MOST_CHANGES} changes")));
        }
        let mut writes: Vec<_> =
            update.changes.into_iter().filter_map(|change| admit(&holding, change)).collect();
        if let Some(chunk) = update.journal.filter(|chunk| !chunk.base64.is_empty()) {
            let bytes = BASE64_STANDARD.decode(chunk.base64).map_err(|_| refused("a chunk is not base64"))?;
            metrics::JOURNAL_BYTES.add(bytes.len());
            writes.push(Write::Append { start: chunk.start, bytes });
        }
        let size = self.ledger.record(&holding, writes).await;
        // Only now, so that whoever has had a reply does not find the question still listed.
        for (ticket, reply) in update.replies {
            self.switchboard.replied(&holding.link, &ticket, Ok(reply));
        }
        size?.ok_or_else(superseded)
    }
}

/// One bad question must not hold back a worker's others, or its journal.
fn admit(Holding { worker, run, .. }: &Holding, change: Change) -> Option<Write> {
    match change {
        Change::End { id, ending } => {
            metrics::ENDINGS.add_under(ending.name(), 1);
            tracing::info!(%id, worker, run, ending = ending.name(), "question ended");
            Some(Write::End(id, ending))
        }
        Change::Post { likeness, entry } => {
            let is_sound = entry.len() <= LARGEST_ENTRY
                && likeness.len() <= 64
                && likeness.bytes().all(|byte| byte.is_ascii_hexdigit())
                && read_strictly(&entry, &[], DEEPEST_ENTRY).is_ok();
            let read = is_sound.then(|| Entry::read(&entry).ok()).flatten().filter(|read| read.run == *run);
            let Some(read) = read else {
                tracing::warn!(worker, run, "dropped a question that cannot be read");
                return None;
            };
            metrics::QUESTIONS.add(1);
            tracing::info!(id = %read.id, worker, run, "question posted");
            Some(Write::Post(Question {
                id: read.id,
                likeness,
                deadline: read.context.decision_required_by,
                entry,
            }))
        }
    }
}

impl Store for Fleet {
    fn since(&self, revision: Option<i64>) -> BoxFuture<'_, Result<Vec<Record>, InboxError>> {
        Box::pin(async move {
            let mut mirror = self.mirror.lock().await;
            self.catch_up(&mut mirror, revision.is_none()).await?;
            mirror.board.since(revision)
        })
    }

    /// It never goes by the mirror, so no answer is passed on while the database is away.
    fn find(&self, id: CallId) -> BoxFuture<'_, Result<Vec<Record>, InboxError>> {
        Box::pin(async move {
            let (mut records, local) = futures::try_join!(self.ledger.find(id), self.local.find(id))?;
            records.extend(local);
            Ok(records)
        })
    }

    fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    fn runs(&self) -> BoxFuture<'_, Result<Vec<String>, InboxError>> {
        Box::pin(async { Ok([self.local.runs().await?, self.ledger.connected().await?].concat()) })
    }

    fn send<'a>(&'a self, run: &'a str, order: Order) -> BoxFuture<'a, Result<Reply, InboxError>> {
        Box::pin(async move {
            match self.local.runs().await?.iter().any(|own| own == run) {
                true => self.local.send(run, order).await,
                false => self.switchboard.send(run, &order).await,
            }
        })
    }
}
