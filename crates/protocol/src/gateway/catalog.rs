//! Each server's lists as they were last read, and the one list that they make together.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use super::Peers;
use super::eras::{self, Era};
use super::lists::List;
use super::member::{Member, patience};
use super::serving::{Unserved, WaitingRequest};
use crate::gate::Gate;
use crate::mcp::{ListingError, ListingPause, Names, Pager, qualify, report_collision};
use crate::wire::{Message, Object, RequestId};
use countersign_policy::text::shortened;

/// Seconds before a list that failed is asked for again. After the last, it waits for the client to ask.
const RETRY_PAUSES: [u64; 5] = [2, 5, 15, 60, 300];

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Item {
    /// Its name, URI or id at its server.
    pub(super) key: String,
    pub(super) json: String,
}

/// One list of one server.
#[derive(Debug, Default)]
struct Catalog {
    items: Vec<Item>,
    /// The server has announced no change since it listed them.
    is_current: bool,
    reading: Option<Reading>,
    /// How often in a row it could not be read.
    failures: usize,
    retry: Option<Timestamp>,
    pause: ListingPause,
}

#[derive(Debug)]
struct Reading {
    pager: Pager,
    items: Vec<Item>,
    /// Until when requests wait for it, rather than make do with the last list.
    awaited_until: Option<Timestamp>,
    /// The list changed during the first try.
    is_second_try: bool,
}

/// Where the reading of a list stands after a page.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum ReadingState {
    Unfinished,
    Ended,
    /// It brought a change that no request was waiting for any more, so the client must be told.
    EndedLate(List),
}

impl Catalog {
    fn outdate(&mut self) {
        self.is_current = false;
        if let Some(reading) = &mut self.reading {
            reading.pager.outdate();
        }
    }

    fn finish(&mut self, list: List, reading: Reading) -> ReadingState {
        let is_late = reading.awaited_until.is_none() && self.items != reading.items;
        (self.items, self.is_current, self.failures) = (reading.items, !reading.pager.is_outdated(), 0);
        if is_late { ReadingState::EndedLate(list) } else { ReadingState::Ended }
    }

    fn fail(&mut self, gate: &mut Gate, member: &Member, list: List, error: &ListingError) {
        self.pause.note(gate, error);
        if list == List::Templates {
            // Many servers with resources do not know the method.
            self.is_current = true;
            return;
        }
        let pause = list.announcement().and_then(|_| RETRY_PAUSES.get(self.failures));
        self.retry = pause.map(|seconds| gate.after(Duration::from_secs(*seconds)));
        self.failures += 1;
        if self.failures == 1 {
            member.notify_user(
                gate,
                &format!("`{}` failed: {}", list.method(), shortened(&error.to_string(), 500)),
            );
        }
    }
}

#[derive(Debug)]
pub(super) struct Catalogs {
    by_member: Vec<BTreeMap<List, Catalog>>,
    /// The lists that requests have been served from, so that a change to them must be announced.
    given_out: BTreeSet<List>,
    /// The collisions that the user has been told of.
    reported: BTreeSet<(List, String)>,
}

impl Catalogs {
    pub(super) fn new(members: usize) -> Self {
        let by_member = std::iter::repeat_with(BTreeMap::new).take(members).collect();
        Self { by_member, given_out: BTreeSet::new(), reported: BTreeSet::new() }
    }

    pub(super) fn items(&self, index: usize, list: List) -> &[Item] {
        items_of(&self.by_member[index], list)
    }

    pub(super) fn was_given_out(&self, list: List) -> bool {
        self.given_out.contains(&list)
    }

    /// Whether nothing is known to have changed since the servers were last asked for `lists`.
    pub(super) fn are_current(&self, members: &[Member], lists: &[List]) -> bool {
        members.iter().zip(&self.by_member).all(|(member, catalogs)| {
            let is_current = |list: &List| {
                let can_list = member.era().is_some() && member.offers(list.capability());
                !can_list || catalogs.get(list).is_some_and(|catalog| catalog.is_current)
            };
            !member.is_awaited() && lists.iter().all(is_current)
        })
    }

    /// The server has announced a change. One to its resources covers their templates too.
    pub(super) fn outdate(&mut self, index: usize, list: List) {
        for (_, catalog) in
            self.by_member[index].iter_mut().filter(|(own, _)| own.capability() == list.capability())
        {
            catalog.outdate();
        }
    }

    pub(super) fn outdate_all(&mut self, index: usize) {
        self.by_member[index].values_mut().for_each(Catalog::outdate);
    }

    /// Its items keep their names, so that no other server takes them over while it is down.
    pub(super) fn server_ended(&mut self, index: usize) {
        for catalog in self.by_member[index].values_mut() {
            (catalog.is_current, catalog.reading, catalog.retry) = (false, None, None);
        }
    }

    /// Asks the servers for `lists`, once for each request, and waits for those that are not too slow.
    pub(super) fn refresh(
        &mut self,
        gate: &mut Gate,
        peers: &Peers,
        request: &mut WaitingRequest,
        lists: &[List],
    ) -> Result<(), Unserved> {
        if peers.members.iter().any(Member::is_awaited) {
            return Err(Unserved::Later);
        }
        if !std::mem::replace(&mut request.has_refreshed, true) {
            let awaited_until = Some(gate.after(patience(gate)));
            for index in 0..peers.members.len() {
                lists.iter().for_each(|list| self.begin_reading(gate, peers, index, *list, awaited_until));
            }
        }
        let catalogs = self.by_member.iter().flat_map(|own| lists.iter().filter_map(|list| own.get(list)));
        if catalogs
            .filter_map(|catalog| catalog.reading.as_ref())
            .any(|reading| reading.awaited_until.is_some())
        {
            return Err(Unserved::Later);
        }
        self.given_out.extend(lists);
        Ok(())
    }

    fn begin_reading(
        &mut self,
        gate: &mut Gate,
        peers: &Peers,
        index: usize,
        list: List,
        awaited_until: Option<Timestamp>,
    ) {
        let member = &peers.members[index];
        if member.era().is_none() {
            return;
        }
        if !member.offers(list.capability()) {
            self.by_member[index].remove(&list);
            return;
        }
        let catalog = self.by_member[index].entry(list).or_default();
        catalog.retry = None;
        if catalog.pause.lasts(gate)
            || catalog.reading.is_some()
            || catalog.is_current && member.announces(list)
        {
            return;
        }
        let pager =
            Pager::start(gate, |gate, params| member.request(gate, &peers.client, list.method(), params));
        catalog.reading = Some(Reading { pager, items: Vec::new(), awaited_until, is_second_try: false });
    }

    /// `None` if `id` was no request for a page.
    pub(super) fn page_listed(
        &mut self,
        gate: &mut Gate,
        peers: &Peers,
        index: usize,
        id: &RequestId,
        response: &Message,
    ) -> Option<ReadingState> {
        let (list, mut reading, catalog) = self.by_member[index].iter_mut().find_map(|(list, catalog)| {
            Some((*list, catalog.reading.take_if(|reading| reading.pager.request() == id)?, catalog))
        })?;
        let member = &peers.members[index];
        let request =
            |gate: &mut Gate, params: Object| member.request(gate, &peers.client, list.method(), params);
        let page = match reading.pager.read(gate, response, list.items_key(), request) {
            Ok(page) => page,
            Err(error) => {
                catalog.fail(gate, member, list, &error);
                return Some(ReadingState::Ended);
            }
        };
        reading.items.extend(page.items.into_iter().filter_map(|item| read_item(peers, member, list, item)));
        if page.is_last {
            if !reading.pager.is_outdated() || reading.is_second_try {
                return Some(catalog.finish(list, reading));
            }
            reading.pager.restart(gate, request);
            (reading.items, reading.is_second_try) = (Vec::new(), true);
        }
        catalog.reading = Some(reading);
        Some(ReadingState::Unfinished)
    }

    pub(super) fn next_deadline(&self) -> Option<Timestamp> {
        let deadline = |catalog: &Catalog| match &catalog.reading {
            Some(reading) => Some(reading.awaited_until.unwrap_or(reading.pager.deadline())),
            None => catalog.retry,
        };
        self.by_member.iter().flat_map(BTreeMap::values).filter_map(deadline).min()
    }

    pub(super) fn tick(&mut self, gate: &mut Gate, peers: &Peers, index: usize) {
        let (member, now) = (&peers.members[index], gate.now());
        for list in List::ALL {
            let Some(catalog) = self.by_member[index].get_mut(&list) else { continue };
            if let Some(reading) = catalog.reading.take_if(|reading| reading.pager.deadline() <= now) {
                member.cancel(gate, reading.pager.request(), &ListingError::TimedOut.to_string());
                catalog.fail(gate, member, list, &ListingError::TimedOut);
            } else if let Some(reading) = &mut catalog.reading {
                reading.awaited_until.take_if(|until| *until <= now);
            } else if catalog.retry.take_if(|retry| *retry <= now).is_some() {
                // No request waits for it, so what it brings is announced.
                self.begin_reading(gate, peers, index, list, None);
            }
        }
    }

    /// The result that has all servers' items on one page.
    pub(super) fn merged(
        &mut self,
        gate: &mut Gate,
        members: &[Member],
        list: List,
        era: Era,
    ) -> Object<'static> {
        let prompt_names = if list == List::Prompts { self.prompt_names(members) } else { Names::default() };
        let collisions = gate.policy(None).settings().collisions;
        let (mut items, mut seen) = (Vec::new(), BTreeSet::new());
        for (server, item) in all_items(&self.by_member, members, list) {
            let shown = match list {
                List::Prompts => prompt_names.shown_as(&qualify(server, &item.key), collisions),
                _ => Some(item.key.as_str()),
            };
            // Tools and tasks carry their server's name, so they cannot collide here.
            let shown =
                shown.filter(|shown| matches!(list, List::Tools | List::Tasks) || seen.insert(*shown));
            if shown != Some(&item.key) && self.reported.insert((list, qualify(server, &item.key))) {
                let noun = if list == List::Prompts { "prompt" } else { "resource" };
                report_collision(gate, noun, server, &item.key, shown);
            }
            items.extend(shown.map(|shown| under_name(item, shown)));
        }
        let mut result = Object::default();
        result.set_items(list.items_key(), &items);
        if era == Era::Stateless {
            eras::mark_complete(&mut result, true);
        }
        result
    }

    /// The names that the client sees for prompts, each of which has `server/prompt` for its key.
    pub(super) fn prompt_names(&self, members: &[Member]) -> Names {
        let prompts = all_items(&self.by_member, members, List::Prompts);
        Names::settle(prompts.map(|(server, item)| (qualify(server, &item.key), server, &*item.key)), &[])
    }
}

fn items_of(catalogs: &BTreeMap<List, Catalog>, list: List) -> &[Item] {
    catalogs.get(&list).map_or(&[], |catalog| &catalog.items)
}

/// Each item with its server's name, in the order of the configuration.
fn all_items<'a>(
    by_member: &'a [BTreeMap<List, Catalog>],
    members: &'a [Member],
    list: List,
) -> impl Iterator<Item = (&'a str, &'a Item)> {
    let servers = members.iter().map(Member::name).zip(by_member);
    servers
        .flat_map(move |(server, catalogs)| items_of(catalogs, list).iter().map(move |item| (server, item)))
}

fn read_item(peers: &Peers, member: &Member, list: List, mut item: Object) -> Option<Item> {
    let key: String = item.get(list.name_key())?;
    if list == List::Tools && !member.admits_tool(&key) {
        return None;
    }
    if matches!(list, List::Tools | List::Tasks) {
        item.set(list.name_key(), qualify(member.name(), &key));
        if peers.client.era() == Some(Era::Session) && member.era() == Some(Era::Stateless) {
            eras::fit_tool_to_session(&mut item);
        }
    }
    Some(Item { key, json: item.to_json() })
}

fn under_name<'a>(item: &'a Item, name: &str) -> Cow<'a, str> {
    if item.key == name {
        return Cow::Borrowed(&item.json);
    }
    let mut renamed = Object::lenient(Some(&item.json));
    renamed.set("name", name);
    Cow::Owned(renamed.to_json())
}
