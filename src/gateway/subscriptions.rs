//! News of changed lists and resources. The gateway subscribes at each server in that server's way, also after a
//! restart, and tells the client in the client's.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::catalog::{Catalog, List};
use super::eras::Era;
use super::routing::Target;
use super::{Gateway, Pending, Unserved};
use crate::gate::Gate;
use crate::wire::{self, Message, Object, RequestId};

pub(super) const UPDATED: &str = "notifications/resources/updated";
pub(super) const ACKNOWLEDGED: &str = "notifications/subscriptions/acknowledged";
const SUBSCRIPTION_ID: &str = "io.modelcontextprotocol/subscriptionId";
const URIS: &str = "resourceSubscriptions";
/// A stream that a server ends is opened again, but not more often than this.
const REOPENING_INTERVAL: Duration = Duration::from_secs(10);
const ANNOUNCED: [List; 3] = [List::Tools, List::Prompts, List::Resources];

/// URIs, each with its server.
type Watched = BTreeMap<String, usize>;

/// What the client wants to hear.
#[derive(Debug, Default)]
pub(super) struct Subscriptions {
    of_session: Watched,
    /// By the id of each `subscriptions/listen`.
    streams: BTreeMap<RequestId, Stream>,
}

#[derive(Debug)]
struct Stream {
    /// The members of its filter that ask for changes to lists.
    lists: Vec<&'static str>,
    watched: Watched,
}

/// What one server has been asked to tell.
#[derive(Debug, Default)]
pub(super) struct Subscribed {
    uris: BTreeSet<String>,
    stream: Option<RequestId>,
    /// The earliest time for the next stream, while one is wanted.
    next_stream: Option<Timestamp>,
}

impl Subscribed {
    /// Returns whether `id` was the open stream, which the server has ended.
    pub(super) fn note_end(&mut self, id: &RequestId) -> bool {
        self.stream.take_if(|stream| stream == id).is_some()
    }

    pub(super) fn reopening(&self) -> Option<Timestamp> {
        self.next_stream.filter(|_| self.stream.is_none())
    }
}

impl Gateway {
    pub(super) fn listen(
        &mut self,
        gate: &mut Gate,
        request: &mut Pending,
        params: &Object,
    ) -> Result<(), Unserved> {
        let filter = params.object("notifications");
        let uris: Vec<String> = filter.get(URIS).unwrap_or_default();
        let owners = if uris.is_empty() { Vec::new() } else { self.owners_of(gate, request, &uris)? };
        let can_watch = |owner: &usize| self.members[*owner].offers("/resources/subscribe");
        let watched =
            uris.into_iter().zip(owners).filter_map(|(uri, owner)| Some((uri, owner.filter(can_watch)?)));
        let lists = ANNOUNCED.into_iter().filter_map(List::announcement).map(|(_, key)| key);
        let stream = Stream {
            lists: lists.filter(|key| filter.get(key) == Some(true)).collect(),
            watched: watched.collect(),
        };
        let honoured = filter_of(stream.lists.iter().copied(), stream.watched.keys());
        let params = json!({ "_meta": { SUBSCRIPTION_ID: request.id }, "notifications": honoured });
        self.to_link.push_back(wire::notification(ACKNOWLEDGED, params));
        self.subscriptions.streams.insert(request.id.clone(), stream);
        (0..self.members.len()).for_each(|index| self.update_subscriptions(gate, index));
        Ok(())
    }

    pub(super) fn stop_listening(&mut self, gate: &mut Gate, id: &RequestId) {
        if self.subscriptions.streams.remove(id).is_some() {
            (0..self.members.len()).for_each(|index| self.update_subscriptions(gate, index));
        }
    }

    pub(super) fn subscribe(
        &mut self,
        gate: &mut Gate,
        request: &mut Pending,
        message: &Message,
        era: Era,
    ) -> Result<(), Unserved> {
        let uri = uri_of(message)?;
        let Target { member: index, .. } = self.find_resource(gate, request, uri.clone(), era)?;
        let server_era = self.await_service(request, index)?;
        let member = &mut self.members[index];
        if !member.offers("/resources/subscribe") {
            return Err(Unserved::invalid(format!("MCP server `{}` takes no subscriptions.", member.name)));
        }
        self.subscriptions.of_session.insert(uri.clone(), index);
        if server_era == Era::Session {
            member.subscribed.uris.insert(uri);
            return self.route(gate, request, message, &Target::member(index), era);
        }
        self.update_subscriptions(gate, index);
        self.reply(request, era, Object::default())
    }

    pub(super) fn unsubscribe(
        &mut self,
        gate: &mut Gate,
        request: &Pending,
        message: &Message,
        era: Era,
    ) -> Result<(), Unserved> {
        let uri = uri_of(message)?;
        // It must not overtake a subscription that still waits for its server.
        if self.is_subscribing(&uri) {
            return Err(Unserved::Later);
        }
        if let Some(index) = self.subscriptions.of_session.remove(&uri) {
            self.update_subscriptions(gate, index);
        }
        self.reply(request, era, Object::default())
    }

    fn is_subscribing(&self, uri: &str) -> bool {
        self.pending.iter().filter_map(|request| Message::parse(&request.line).ok()).any(|earlier| {
            matches!(&earlier.kind, wire::Kind::Request { method, .. } if method == "resources/subscribe")
                && earlier.params().text("uri").as_deref() == Some(uri)
        })
    }

    /// Brings what a server has been asked to tell in line with what the client wants to hear.
    pub(super) fn update_subscriptions(&mut self, gate: &mut Gate, index: usize) {
        let streams = self.subscriptions.streams.values().flat_map(|stream| &stream.watched);
        let watched = streams.chain(&self.subscriptions.of_session).filter(|(_, owner)| **owner == index);
        let wanted: BTreeSet<String> = watched.map(|(uri, _)| uri.clone()).collect();
        let member = &mut self.members[index];
        let Some(era) = member.era() else { return };
        let had = std::mem::replace(&mut member.subscribed.uris, wanted.clone());
        if era == Era::Session {
            for (method, from, without) in
                [("resources/subscribe", &wanted, &had), ("resources/unsubscribe", &had, &wanted)]
            {
                for uri in from.difference(without) {
                    member.tell(gate, &self.client, method, "uri", json!(uri));
                }
            }
        } else if had != wanted || member.subscribed.stream.is_none() {
            let announced = ANNOUNCED
                .into_iter()
                .filter(|list| member.offers(&format!("{}/listChanged", list.capability())));
            let filter =
                filter_of(announced.filter_map(List::announcement).map(|(_, key)| key), wanted.iter());
            // The new stream opens before the old one closes, so that nothing falls between them.
            let stream = (!filter.is_empty()).then(|| {
                let mut params = Object::default();
                params.set("notifications", filter);
                member.request(gate, &self.client, "subscriptions/listen", params)
            });
            member.subscribed.next_stream = stream.is_some().then(|| gate.after(REOPENING_INTERVAL));
            if let Some(old) = std::mem::replace(&mut member.subscribed.stream, stream) {
                member.cancel(gate, &old, "The subscription has changed.");
            }
        }
    }

    pub(super) fn reopen_stream_if_due(&mut self, gate: &mut Gate, index: usize) {
        let member = &mut self.members[index];
        if member.subscribed.reopening().is_some_and(|due| due <= gate.now()) {
            // A change may have gone unheard meanwhile.
            member.catalogs.values_mut().for_each(Catalog::outdate);
            member.subscribed.next_stream = None;
            self.update_subscriptions(gate, index);
        }
    }

    /// Tells the client that a merged list has changed.
    pub(super) fn announce(&mut self, list: List) {
        let Some((method, key)) = list.announcement() else { return };
        self.tools_changed |= list == List::Tools;
        if self.client.is_greeted {
            self.to_link.push_back(wire::notification(method, json!({})));
        }
        for (id, _) in self.subscriptions.streams.iter().filter(|(_, stream)| stream.lists.contains(&key)) {
            self.to_link.push_back(wire::notification(method, json!({ "_meta": { SUBSCRIPTION_ID: id } })));
        }
    }

    pub(super) fn resource_updated(&mut self, index: usize, message: &Message) {
        let Ok(uri) = uri_of(message) else { return };
        // An update may be about a part of what was subscribed to.
        let covers = |watched: &Watched| {
            watched.iter().any(|(whole, owner)| *owner == index && uri.starts_with(whole))
        };
        if self.client.is_greeted {
            self.to_link.push_back(match self.members[index].era() {
                Some(Era::Stateless) => {
                    message.with_params(|params| params.edit("_meta", |meta| meta.remove(SUBSCRIPTION_ID)))
                }
                _ => message.line.clone(),
            });
        }
        for (id, _) in self.subscriptions.streams.iter().filter(|(_, stream)| covers(&stream.watched)) {
            self.to_link.push_back(
                message.with_params(|params| params.edit("_meta", |meta| meta.set(SUBSCRIPTION_ID, id))),
            );
        }
    }
}

fn uri_of(message: &Message) -> Result<String, Unserved> {
    super::routing::text(&message.params(), "uri")
}

fn filter_of<'a>(
    lists: impl Iterator<Item = &'a str>,
    uris: impl Iterator<Item = &'a String>,
) -> Map<String, Value> {
    let uris: Vec<_> = uris.collect();
    let lists = lists.map(|key| (key.to_owned(), true.into()));
    lists.chain((!uris.is_empty()).then(|| (URIS.to_owned(), json!(uris)))).collect()
}
