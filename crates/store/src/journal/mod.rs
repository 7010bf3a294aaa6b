//! The record of a run: written, verified, queried and shown. docs/audit.md describes the format.

mod calls;
mod chain;
mod continuity;
mod export;
mod file;
mod index;
mod keys;
mod ledger;
mod people;
mod provenance;
mod query;
mod reader;
mod record;
mod report;
mod row;
mod schema;
mod search;
pub mod store;
mod summary;
#[cfg(test)]
mod tests;
mod timeline;
mod totals;
pub mod upkeep;
mod verify;
mod writer;

pub use calls::{CallRow, Calls};
pub(crate) use chain::{FULL, Line, Watch};
pub use continuity::{Continuity, Gap};
pub use export::Csv;
pub use file::is_live;
pub use index::{Index, IndexError};
pub use keys::PublicKey;
pub use people::session_label;
pub use provenance::Provenance;
pub use query::{Filter, Query};
pub use reader::{Damage, ReadError, Reader, damaged};
pub use report::Report;
pub use row::{Outcome, Row, counted, span};
pub use schema::Record;
pub use search::{HostPattern, PathPattern, Search};
pub use summary::Summary;
pub use timeline::{Timeline, write_timeline};
pub use totals::{Ranking, Totals};
pub use verify::{Verification, verify};
pub use writer::{Failure, Writer};
