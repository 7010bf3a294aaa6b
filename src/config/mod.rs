//! Finds, reads, imports and layers policy files.

mod home;

pub(crate) use home::Home;
