//! What every HTTP client and server in the program shares.

mod address;
mod client;
mod guard;
mod token;

pub(crate) use address::{BindError, ListenAddress};
pub(crate) use client::{client, explain, is_loopback};
pub(crate) use guard::Guard;
pub(crate) use token::{Holder, Token, TokenFileError, Tokens, bearer};
