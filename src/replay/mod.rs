//! Runs a journal through the state machines again.
