//! The steps that join the gate's parts, in the order that a call meets them.

mod answering;
mod asking;
mod ending;
mod forwarding;
mod judging;
mod searching;
mod session_life;

/// A session is closed only after its calls are called off.
const SESSION_OUTLIVES_CALLS: &str = "a call at the gate has a session";
