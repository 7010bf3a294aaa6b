//! What a call would do: commands, paths and hosts.
