//! Rules and modes, and the decision they give for a call.
