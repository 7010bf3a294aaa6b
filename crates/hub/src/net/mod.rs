//! What every HTTP client and server in the program shares.

mod address;
mod client;
mod guard;
mod server;
pub mod tls;
mod token;

pub use address::{BindError, ListenAddress};
pub use client::{client, explain, is_loopback, is_private};
pub use guard::Guard;
pub use server::serve;
pub(crate) use token::bearer;
pub use token::{Holder, Token, Tokens};
