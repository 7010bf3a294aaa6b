//! What a run writes to the user's state. A lock that another process holds is tried again later, never awaited.

use std::time::Duration;

use tokio::time::Instant;

use crate::transport::Stderr;
use countersign_policy::policy::{Mode, Proposal};
use countersign_protocol::proxy::Input;
use countersign_protocol::vocabulary::{ChangedTool, ListedTool, ModeKey, Steering};
use countersign_store::config::{Pins, SavedModes, Sources};

/// The pause before each further try doubles from the first to the longest, at which the user is told.
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
const HOLDER: &str = "another Countersign holds the lock on the state folder, and may be suspended";

pub(super) struct UserState {
    sources: Sources,
    pins: Pins,
    modes: SavedModes,
    unsaved_rules: Vec<Proposal>,
    /// The next try, and the pause before it.
    retry: Option<(Instant, Duration)>,
}

impl UserState {
    pub(super) fn new(sources: Sources) -> Self {
        let (pins, modes) = (Pins::of(sources.home()), SavedModes::of(sources.home()));
        Self { sources, pins, modes, unsaved_rules: Vec::new(), retry: None }
    }

    /// Returns whether the grants may have changed.
    pub(super) fn remember(&mut self, proposal: Proposal, stderr: &mut Stderr) -> bool {
        match self.sources.remember(&proposal) {
            Ok(true) => return true,
            Ok(false) => self.unsaved_rules.push(proposal),
            Err(error) => stderr.notice(&format!("the call is allowed for this session only: {error}")),
        }
        self.plan_retry();
        false
    }

    pub(super) fn check_pins(&mut self, tools: &[ListedTool]) -> Vec<ChangedTool> {
        let changed = self.pins.check(tools);
        self.plan_retry();
        changed
    }

    fn has_unsaved(&self) -> bool {
        !self.unsaved_rules.is_empty() || self.pins.has_unsaved()
    }

    fn plan_retry(&mut self) {
        self.retry =
            self.has_unsaved().then(|| self.retry.unwrap_or((Instant::now() + FIRST_PAUSE, FIRST_PAUSE)));
    }

    pub(super) fn retry_due(&self) -> Option<Instant> {
        self.retry.map(|(due, _)| due)
    }

    /// Returns whether the grants may have changed.
    pub(super) fn retry_if_due(&mut self, stderr: &mut Stderr) -> bool {
        let Some((_, last_pause)) = self.retry.filter(|(due, _)| *due <= Instant::now()) else {
            return false;
        };
        self.pins.save();
        let rules = std::mem::take(&mut self.unsaved_rules);
        let saved =
            rules.into_iter().map(|proposal| self.remember(proposal, stderr)).filter(|saved| *saved).count();
        let pause = LONGEST_PAUSE.min(last_pause * 2);
        self.retry = self.has_unsaved().then(|| (Instant::now() + pause, pause));
        if self.has_unsaved() && pause == LONGEST_PAUSE && last_pause < pause {
            stderr.notice(&format!("warning: {HOLDER}. New rules and pins are saved once it lets go."));
        }
        saved > 0
    }

    /// Waits a moment for a lock that is only being used.
    pub(super) async fn finish(mut self, stderr: &mut Stderr) {
        while let Some((due, _)) = self.retry.filter(|(_, pause)| *pause < LONGEST_PAUSE) {
            tokio::time::sleep_until(due).await;
            self.retry_if_due(stderr);
        }
        if self.has_unsaved() {
            stderr.notice(&format!("warning: some rules or pins of this run were not saved, since {HOLDER}"));
        }
    }

    pub(super) fn save_mode(&self, key: &ModeKey, mode: Mode, stderr: &mut Stderr) {
        if let Err(error) = self.modes.save(key, mode) {
            stderr.notice(&format!("the mode lasts for this run only, since it cannot be saved: {error}"));
        }
    }

    pub(super) fn restore_mode(&self, key: ModeKey, stderr: &mut Stderr) -> Option<Input> {
        let mode = self.modes.get(&key).inspect_err(|error| stderr.notice(&error.to_string())).ok()??;
        let by = "its last run".to_owned();
        Some(Input::Steer(Steering { session: key.session, by, mode: Some(mode), revoke_grants: false }))
    }
}
