//! Asks all running proxies for their sessions.

use std::time::Duration;

use futures::future::join_all;
use schemars::JsonSchema;
use serde::Serialize;

use super::{ApproverRequest, InboxError, ProxyReply, QuestionStore};
use countersign_protocol::vocabulary::SessionState;

/// A proxy that takes longer, such as a suspended one, counts as not replying.
const LISTING_TIME: Duration = Duration::from_secs(2);

#[derive(Clone, Serialize, JsonSchema)]
#[schemars(rename = "Proxy")]
pub struct RunningProxy {
    pub run: String,
    /// False for one that is suspended or cut off. Its sessions are then not known.
    pub replies: bool,
    pub sessions: Vec<SessionState>,
}

pub async fn running_proxies(store: &dyn QuestionStore) -> Result<Vec<RunningProxy>, InboxError> {
    let of_run = async |run: String| match tokio::time::timeout(
        LISTING_TIME,
        store.send(&run, ApproverRequest::Sessions),
    )
    .await
    {
        Ok(Ok(ProxyReply::Sessions(sessions))) => Some(RunningProxy { run, replies: true, sessions }),
        Ok(Ok(_) | Err(InboxError::Gone(_))) => None,
        Ok(Err(_)) | Err(_) => Some(RunningProxy { run, replies: false, sessions: Vec::new() }),
    };
    Ok(join_all(store.runs().await?.into_iter().map(of_run)).await.into_iter().flatten().collect())
}
