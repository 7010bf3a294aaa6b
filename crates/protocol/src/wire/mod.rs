//! JSON-RPC over raw bytes. Nothing here rewrites a byte that it was not asked to change.

mod compose;
mod id;
mod lines;
mod mend;
mod message;
mod object;
mod page;
mod partial;
mod reserved;
mod strict;

pub(crate) use compose::raw_result;
pub use compose::{code, error, notification, request, result};
pub use id::RequestId;
pub use lines::{Line, Splitter};
pub use mend::mend_bytes;
pub(crate) use mend::{GARBLED, is_mended, mend};
pub use message::{Flaw, Kind, Message, batch_members};
pub use object::Object;
pub(crate) use page::Page;
pub use partial::PartialMessage;
pub use reserved::read_json;
pub(crate) use strict::Ambiguity;
pub use strict::read_strictly;
