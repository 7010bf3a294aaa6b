//! Reads one of a server's lists to its end, page by page.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;

use crate::gate::Gate;
use crate::wire::{Message, Object, Page, RequestId};

/// How long a server may take over all its pages. Clients commonly give up on a call after a minute.
const LISTING_TIME: Duration = Duration::from_secs(30);
const MOST_PAGES: usize = 10_000;
/// Over all pages. This is more than any model can be shown.
const MOST_MIB: usize = 8;
/// Each reading of a list without end costs that much of the journal, so it is not tried again sooner.
const PAUSE_AFTER_ENDLESS: Duration = Duration::from_secs(600);

/// Each method that needs a page takes `request`, which sends the given `params` and returns the request's id.
#[derive(Debug)]
pub(crate) struct Pager {
    request: RequestId,
    cursors: BTreeSet<String>,
    size: PagedSize,
    deadline: Timestamp,
    is_outdated: bool,
}

#[derive(Debug)]
pub(crate) struct ListPage<T> {
    pub(crate) items: Vec<T>,
    pub(crate) is_last: bool,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ListingError {
    #[error("{0}")]
    Refused(String),
    #[error("its pages never end, or pass the limit of {MOST_MIB} MiB or {MOST_PAGES} pages")]
    Endless,
    #[error("it did not answer within {} seconds", LISTING_TIME.as_secs())]
    TimedOut,
}

/// A time in which a list is not read, since it had no end.
#[derive(Debug, Default)]
pub(crate) struct ListingPause(Option<Timestamp>);

impl ListingPause {
    pub(crate) fn note(&mut self, gate: &Gate, error: &ListingError) {
        if matches!(error, ListingError::Endless) {
            self.0 = Some(gate.after(PAUSE_AFTER_ENDLESS));
        }
    }

    pub(crate) fn lasts(&self, gate: &Gate) -> bool {
        self.0.is_some_and(|until| gate.now() < until)
    }
}

/// The bytes of a list's pages so far.
#[derive(Debug, Default)]
pub(super) struct PagedSize(usize);

impl PagedSize {
    /// A list of one page is bounded by the size of a message alone.
    pub(super) fn add(&mut self, page: &Message, is_first: bool) -> Result<(), ListingError> {
        self.0 = page.line.len().saturating_add(if is_first { 0 } else { self.0 });
        if is_first || self.0 <= MOST_MIB << 20 { Ok(()) } else { Err(ListingError::Endless) }
    }
}

impl Pager {
    /// Requests the first page.
    pub(crate) fn start(gate: &mut Gate, request: impl FnOnce(&mut Gate, Object) -> RequestId) -> Self {
        let request = request(gate, Object::default());
        let (cursors, size) = Default::default();
        Self { request, cursors, size, deadline: gate.after(LISTING_TIME), is_outdated: false }
    }

    /// Requests the first page again, under the same deadline.
    pub(crate) fn restart(&mut self, gate: &mut Gate, request: impl FnOnce(&mut Gate, Object) -> RequestId) {
        *self = Self { deadline: self.deadline, ..Self::start(gate, request) };
    }

    /// Reads the items in the member `list` of a response, and requests the next page if there is one. A cursor that
    /// the server has given before ends the list.
    pub(crate) fn read<'a, T: Deserialize<'a>>(
        &mut self,
        gate: &mut Gate,
        response: &Message<'a>,
        list: &str,
        request: impl FnOnce(&mut Gate, Object) -> RequestId,
    ) -> Result<ListPage<T>, ListingError> {
        self.size.add(response, self.cursors.is_empty())?;
        let refused = || ListingError::Refused(response.error_message().unwrap_or_default());
        let Page { rest, items } = Page::read(response.raw_result().ok_or_else(refused)?, list);
        let Some(cursor) =
            rest.get::<String>("nextCursor").filter(|cursor| self.cursors.insert(cursor.clone()))
        else {
            return Ok(ListPage { items, is_last: true });
        };
        if self.cursors.len() > MOST_PAGES {
            return Err(ListingError::Endless);
        }
        let mut params = Object::default();
        params.set("cursor", cursor);
        self.request = request(gate, params);
        Ok(ListPage { items, is_last: false })
    }

    /// The id of the request that is open.
    pub(crate) fn request(&self) -> &RequestId {
        &self.request
    }

    pub(crate) fn deadline(&self) -> Timestamp {
        self.deadline
    }

    /// The server has said that the list changed, so the pages so far may be out of date.
    pub(crate) fn outdate(&mut self) {
        self.is_outdated = true;
    }

    pub(crate) fn is_outdated(&self) -> bool {
        self.is_outdated
    }
}
