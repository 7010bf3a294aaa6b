//! What every HTTP client and server in the program shares.

mod address;
mod client;
mod guard;
pub(crate) mod tls;
mod token;

pub(crate) use address::{BindError, ListenAddress};
pub(crate) use client::{client, explain, is_loopback, is_private};
pub(crate) use guard::Guard;
pub(crate) use token::{Holder, Token, Tokens, bearer};
