//! Holds calls back until the tools that were just listed have been compared with their pinned definitions.

use super::Link;
use crate::gate::{ChangedTool, Effect, Gate, Origin};

/// The comparisons that the runtime still owes.
#[derive(Debug, Default)]
pub(super) struct PinChecks {
    open: u32,
    /// A listing of the proxy's own ended meanwhile, so the calls that wait need no other.
    follows_listing: bool,
}

impl PinChecks {
    pub(super) fn hold_calls(&self) -> bool {
        self.open > 0
    }
}

impl Link {
    /// Asks about each definition that is new to this link.
    pub(super) fn check_pins(&mut self, gate: &mut Gate, follows_listing: bool) {
        if gate.policy(self.session).settings().pin_tools {
            let tools = self.registry.take_unchecked();
            if !tools.is_empty() {
                self.pin_checks.open += 1;
                gate.out.effect(Effect::CheckPins { link: self.number, tools });
            }
        }
        self.pin_checks.follows_listing |= follows_listing && self.pin_checks.hold_calls();
    }

    /// A person may have accepted the change since the last call.
    pub(super) fn check_again_if_changed(&mut self, gate: &mut Gate, name: &str) {
        if self.registry.uncheck_if_changed(name) {
            self.check_pins(gate, false);
        }
    }

    pub(crate) fn pins_checked(&mut self, gate: &mut Gate, changed: Vec<ChangedTool>) {
        changed.into_iter().for_each(|tool| self.registry.mark_changed(tool));
        self.pin_checks.open = self.pin_checks.open.saturating_sub(1);
        if !self.pin_checks.hold_calls() {
            let listed = std::mem::take(&mut self.pin_checks.follows_listing);
            self.release_queued(gate, listed.then_some(Ok(())));
        }
    }
}

impl ChangedTool {
    /// What makes a call of the tool need a person, whatever allowed it before.
    pub(super) fn origin(&self) -> Origin {
        let Self { server, tool, fingerprint, difference } = self;
        let caution = format!("{difference} `countersign pins list` shows all of it.");
        let doubt = format!(
            "`{tool}` is not the tool that was pinned (it is now {fingerprint}), so earlier allows do not apply. \
             The user can see the difference with `countersign pins list`, and accept it with \
             `countersign pins accept {server}`."
        );
        Origin { doubt: Some(doubt), caution: Some(caution), ..Origin::default() }
    }
}
