//! What a worker and a hub say to each other: JSON-RPC over a WebSocket at [`PATH`].
//!
//! A worker calls [`OPEN`], subscribes to [`ORDERS`], and then keeps one [`SYNC`] at a time in flight. Every
//! request may be repeated, so after a lost connection it simply starts again.

use std::time::Duration;

use jsonrpsee::core::traits::ToRpcParams;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use uuid::Uuid;

use crate::gate::{CallId, Ending};
use crate::inbox::Reply;

pub(crate) const VERSION: u32 = 1;
pub(crate) const PATH: &str = "worker";

/// Takes an [`Opening`], and returns how many bytes of the run's journal the hub has.
pub(crate) const OPEN: &str = "worker.open";
/// Takes an [`Update`], and returns the same once all of it is stored.
pub(crate) const SYNC: &str = "worker.sync";
/// Takes a [`Link`]. Each notification is a [`Dispatch`].
pub(crate) const ORDERS: &str = "worker.orders";
pub(crate) const ORDER: &str = "worker.order";
pub(crate) const NO_MORE_ORDERS: &str = "worker.noMoreOrders";

pub(crate) const PING_INTERVAL: Duration = Duration::from_secs(5);
/// After this long without a sign of life, either side takes the connection for lost.
pub(crate) const SILENCE: Duration = Duration::from_secs(20);

pub(super) const LARGEST_ENTRY: usize = 8 << 20;
/// An update stops growing at this many bytes of entries, and carries at most as many of the journal.
pub(super) const BATCH_SIZE: usize = 1 << 20;
pub(super) const MOST_CHANGES: usize = 512;
/// Leaves room for a batch and the largest entry with every byte escaped.
pub(crate) const LARGEST_REQUEST: u32 = 24 << 20;

/// One connection of one run. A newer link ends the older, so what is still on its way there changes nothing.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Link {
    pub(super) run: String,
    pub(super) id: String,
}

impl Link {
    pub(super) fn new(run: &str) -> Self {
        Self { run: run.to_owned(), id: unique() }
    }
}

pub(super) fn unique() -> String {
    Uuid::new_v4().simple().to_string()
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Opening {
    pub(super) version: u32,
    pub(super) link: Link,
    /// The public key that seals the run's journal.
    pub(super) key: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Update {
    pub(super) link: Link,
    pub(super) changes: Vec<Change>,
    pub(super) journal: Option<Chunk>,
    /// Each with the ticket of its order.
    pub(super) replies: Vec<(String, Reply)>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Change {
    /// The entry stays text, since its digest is that of these very bytes.
    Post {
        likeness: String,
        entry: String,
    },
    End {
        id: CallId,
        ending: Ending,
    },
}

/// It is stored only if it starts exactly where the hub's copy ends.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Chunk {
    pub(super) start: i64,
    pub(super) base64: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Dispatch {
    pub(super) ticket: String,
    /// Read apart from the rest, so that a worker can refuse an order that it does not know.
    pub(super) order: Box<RawValue>,
}

/// Parameters by name.
pub(super) struct Named<T>(pub(super) T);

impl<T: Serialize> ToRpcParams for Named<T> {
    fn to_rpc_params(self) -> Result<Option<Box<RawValue>>, serde_json::Error> {
        to_raw_value(&self.0).map(Some)
    }
}
