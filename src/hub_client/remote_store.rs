//! A hub as the store of an approver at a terminal.

use std::sync::Arc;

use futures::future::BoxFuture;
use jsonrpsee::core::client::{ClientT, Subscription, SubscriptionClientT};
use jsonrpsee::ws_client::WsClient;
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;
use tokio::sync::watch;

use super::HubAddress;
use countersign_hub::hub::worker_protocol::NamedParams;
use countersign_hub::net::Token;
use countersign_protocol::vocabulary::{CallId, Ending};
use countersign_store::inbox::{
    ApproverRequest, InboxEntry, InboxError, ProxyReply, QuestionCache, QuestionRecord, QuestionState,
    QuestionStore,
};

const WHO_AM_I: &str = "auth/me";

pub(crate) struct RemoteStore {
    hub: HubAddress,
    client: WsClient,
    /// `None` once the subscription has ended.
    cache: watch::Receiver<Option<QuestionCache>>,
    changed: watch::Receiver<()>,
}

#[derive(Deserialize)]
struct Notification {
    updates: Vec<ReceivedUpdate>,
}

#[derive(Deserialize)]
struct ReceivedUpdate {
    entry: Option<Box<RawValue>>,
    id: Option<CallId>,
    digest: Option<String>,
    ending: Option<Ending>,
}

impl RemoteStore {
    /// The name that the hub knows the holder of `token` by, or why it refuses them.
    pub(crate) async fn introduce(hub: &HubAddress, token: &Token) -> Result<String, InboxError> {
        hub.get(WHO_AM_I, Some(token))
            .await
            .map(|name| countersign_policy::text::printable(name.trim()).into_owned())
    }

    pub(crate) async fn connect(hub: HubAddress, token: &Token) -> Result<Self, InboxError> {
        let client = match hub.connect("rpc", token).await {
            Ok(client) => client,
            // A failed handshake does not carry the hub's reason.
            Err(error) => return Self::introduce(&hub, token).await.and(Err(error)),
        };
        let subscribed =
            client.subscribe("approvals.subscribe", NamedParams(json!({})), "approvals.unsubscribe").await;
        let mut notifications: Subscription<Notification> = subscribed.map_err(|error| hub.failure(error))?;
        let ((writer, cache), (mark, mut changed)) =
            (watch::channel(Some(QuestionCache::default())), watch::channel(()));
        tokio::spawn(async move {
            while let Some(Ok(Notification { updates })) = notifications.next().await {
                writer.send_modify(|cache| {
                    if let Some(cache) = cache {
                        apply(cache, &updates);
                    }
                });
                mark.send_replace(());
            }
            writer.send_replace(None);
            mark.send_replace(());
            // Its readers learn why from their next read.
            mark.closed().await;
        });
        // The first notification has all that waits.
        let _ = changed.changed().await;
        Ok(Self { hub, client, cache, changed })
    }

    async fn read<T>(
        &self,
        reader: impl FnOnce(&QuestionCache) -> Result<T, InboxError>,
    ) -> Result<T, InboxError> {
        if let Some(cache) = self.cache.borrow().as_ref() {
            return reader(cache);
        }
        // A subscription that fails does not say why, and a request does.
        match self.client.request::<serde::de::IgnoredAny, _>("approvals.list", NamedParams(json!({}))).await
        {
            Err(refusal @ jsonrpsee::core::ClientError::Call(_)) => Err(self.hub.failure(refusal)),
            _ => Err(self.hub.unreachable("the connection was lost")),
        }
    }
}

/// The hub has already folded chains of proxies, so here a question is known by its digest.
fn apply(cache: &mut QuestionCache, updates: &[ReceivedUpdate]) {
    for ReceivedUpdate { entry, id, digest, ending } in updates {
        if let Some(entry) = entry.as_ref().and_then(|json| InboxEntry::parse(json.get()).ok()) {
            let (id, run, likeness) = (entry.id, entry.run.clone(), entry.digest.clone());
            cache.put(QuestionRecord {
                id,
                run,
                revision: 0,
                likeness,
                state: QuestionState::Waiting(Arc::new(entry)),
            });
        }
        let known =
            id.iter().flat_map(|id| cache.find(*id)).find(|record| Some(&record.likeness) == digest.as_ref());
        if let Some(record) = known {
            cache.put(QuestionRecord {
                state: QuestionState::Ended(ending.unwrap_or(Ending::Cancelled)),
                ..record
            });
        }
    }
}

impl QuestionStore for RemoteStore {
    fn since(&self, revision: Option<i64>) -> BoxFuture<'_, Result<Vec<QuestionRecord>, InboxError>> {
        Box::pin(async move { self.read(|cache| cache.since(revision)).await })
    }

    fn find(&self, id: CallId) -> BoxFuture<'_, Result<Vec<QuestionRecord>, InboxError>> {
        Box::pin(async move { self.read(|cache| Ok(cache.find(id))).await })
    }

    fn changes(&self) -> watch::Receiver<()> {
        self.changed.clone()
    }

    /// None, since a terminal sends a hub nothing but answers.
    fn runs(&self) -> BoxFuture<'_, Result<Vec<String>, InboxError>> {
        Box::pin(async { Ok(Vec::new()) })
    }

    fn send<'a>(
        &'a self,
        _: &'a str,
        request: ApproverRequest,
    ) -> BoxFuture<'a, Result<ProxyReply, InboxError>> {
        Box::pin(async move {
            let ApproverRequest::Answer { id, digest, answer } = request else {
                return Err(InboxError::hub("sessions are changed on the hub's page"));
            };
            let mut params =
                json!({ "id": id, "digest": digest, "choice": answer.choice, "reason": answer.reason });
            if let Some(arguments) = answer.arguments {
                params["arguments"] = arguments.into();
            }
            let receipt = self
                .client
                .request::<serde::de::IgnoredAny, _>("approvals.answer", NamedParams(params))
                .await;
            receipt.map(|_| ProxyReply::Done).map_err(|error| self.hub.failure(error))
        })
    }
}
