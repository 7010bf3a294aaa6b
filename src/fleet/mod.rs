//! Proxies on other machines, and the hubs that they report to.
//!
//! A [`Worker`] alone decides how its questions end. Hubs keep a copy of them, and of its journal, in a
//! [`Ledger`], and carry orders to it. So a hub or a database that fails can lose an answer, but can neither
//! make one up nor apply one twice.

mod address;
mod board;
mod journals;
mod ledger;
pub(crate) mod protocol;
mod remote;
mod store;
mod switchboard;
mod worker;

pub(crate) use address::{HubAddress, HubUrl};
pub(crate) use ledger::{Ledger, PostgresUrl};
pub(crate) use remote::Remote;
pub(crate) use store::Fleet;
pub(crate) use worker::Worker;

use crate::inbox::InboxError;

fn trouble(text: impl ToString) -> InboxError {
    InboxError::Hub(text.to_string())
}
