//! A hub as the store of an approver at a terminal.

use std::sync::Arc;

use futures::future::BoxFuture;
use jsonrpsee::core::client::{ClientT, Subscription, SubscriptionClientT};
use jsonrpsee::ws_client::WsClient;
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;
use tokio::sync::watch;

use super::board::Board;
use super::protocol::Named;
use super::{HubAddress, trouble};
use crate::gate::{CallId, Ending};
use crate::inbox::{Entry, InboxError, Order, Record, Reply, State, Store};
use crate::net::Token;

const WHO_AM_I: &str = "auth/me";

pub(crate) struct Remote {
    hub: HubAddress,
    client: WsClient,
    /// `None` once the subscription has ended.
    board: watch::Receiver<Option<Board>>,
    changed: watch::Receiver<()>,
}

#[derive(Deserialize)]
struct Changes {
    updates: Vec<Update>,
}

#[derive(Deserialize)]
struct Update {
    entry: Option<Box<RawValue>>,
    id: Option<CallId>,
    digest: Option<String>,
    ending: Option<Ending>,
}

impl Remote {
    /// Who the hub takes the holder of `token` for, or why it refuses them.
    pub(crate) async fn introduce(hub: &HubAddress, token: &Token) -> Result<String, InboxError> {
        hub.get(WHO_AM_I, Some(token)).await.map(|name| crate::text::printable(name.trim()).into_owned())
    }

    pub(crate) async fn connect(hub: HubAddress, token: &Token) -> Result<Self, InboxError> {
        let client = match hub.connect("rpc", token).await {
            Ok(client) => client,
            // A failed handshake does not carry the hub's reason.
            Err(error) => return Self::introduce(&hub, token).await.and(Err(error)),
        };
        let subscribed =
            client.subscribe("approvals.subscribe", Named(json!({})), "approvals.unsubscribe").await;
        let mut news: Subscription<Changes> = subscribed.map_err(|error| hub.failure(error))?;
        let ((writer, board), (mark, mut changed)) =
            (watch::channel(Some(Board::default())), watch::channel(()));
        tokio::spawn(async move {
            while let Some(Ok(Changes { updates })) = news.next().await {
                writer.send_modify(|board| board.iter_mut().for_each(|board| apply(board, &updates)));
                mark.send_replace(());
            }
            writer.send_replace(None);
            mark.send_replace(());
            // Its readers learn why from their next read.
            mark.closed().await;
        });
        // The first notification has all that waits.
        let _ = changed.changed().await;
        Ok(Self { hub, client, board, changed })
    }

    fn read<T>(&self, reader: impl FnOnce(&Board) -> Result<T, InboxError>) -> Result<T, InboxError> {
        let lost = || self.hub.unreachable("the connection was lost, or the sign-in has expired");
        reader(self.board.borrow().as_ref().ok_or_else(lost)?)
    }
}

/// The hub has already folded chains of proxies, so here a question is known by its digest.
fn apply(board: &mut Board, updates: &[Update]) {
    for Update { entry, id, digest, ending } in updates {
        if let Some(entry) = entry.as_ref().and_then(|json| Entry::parse(json.get()).ok()) {
            let (id, run, likeness) = (entry.id, entry.run.clone(), entry.digest.clone());
            board.put(Record { id, run, revision: 0, likeness, state: State::Waiting(Arc::new(entry)) });
        }
        let known =
            id.iter().flat_map(|id| board.find(*id)).find(|record| Some(&record.likeness) == digest.as_ref());
        if let Some(record) = known {
            board.put(Record { state: State::Ended(ending.unwrap_or(Ending::Cancelled)), ..record });
        }
    }
}

impl Store for Remote {
    fn since(&self, revision: Option<i64>) -> BoxFuture<'_, Result<Vec<Record>, InboxError>> {
        Box::pin(async move { self.read(|board| board.since(revision)) })
    }

    fn find(&self, id: CallId) -> BoxFuture<'_, Result<Vec<Record>, InboxError>> {
        Box::pin(async move { self.read(|board| Ok(board.find(id))) })
    }

    fn changes(&self) -> watch::Receiver<()> {
        self.changed.clone()
    }

    /// Only answers go through it.
    fn runs(&self) -> BoxFuture<'_, Result<Vec<String>, InboxError>> {
        Box::pin(async { Ok(Vec::new()) })
    }

    fn send<'a>(&'a self, _: &'a str, order: Order) -> BoxFuture<'a, Result<Reply, InboxError>> {
        Box::pin(async move {
            let Order::Answer { id, digest, answer } = order else {
                return Err(trouble("sessions are changed on the hub's page"));
            };
            let mut params =
                json!({ "id": id, "digest": digest, "choice": answer.choice, "reason": answer.reason });
            if let Some(arguments) = answer.arguments {
                params["arguments"] = arguments.into();
            }
            let receipt =
                self.client.request::<serde::de::IgnoredAny, _>("approvals.answer", Named(params)).await;
            receipt.map(|_| Reply::Done).map_err(|error| self.hub.failure(error))
        })
    }
}
