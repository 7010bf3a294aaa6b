//! Finds, reads, imports and layers policy files.
