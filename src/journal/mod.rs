//! Writes, verifies and queries the journal.
