//! The loop's part in what a model gets back: secrets are taken out, and the sandbox's advice is added.

use bytes::Bytes;
use jiff::Timestamp;

use super::Driver;
use crate::runtime::results::Admitted;
use crate::transport::shell::{Output, Piece};
use countersign_policy::policy::CommandEnd;
use countersign_policy::secrets::Findings;
use countersign_protocol::proxy::Input;
use countersign_protocol::results::{Changed, Review};
use countersign_protocol::vocabulary::{CallId, Masked, Peer, Reach, ServerSpec};

impl Driver {
    pub(in crate::runtime) fn learn_secrets_of(&mut self, server: &ServerSpec) {
        self.surroundings.secrets.get_mut().add_variables(match &server.reach {
            Reach::Command { env, .. } => env.clone(),
            Reach::Http(remote) => {
                let headers = remote.headers().iter();
                headers
                    .filter_map(|(name, value)| Some((name.to_string(), value.to_str().ok()?.to_owned())))
                    .collect()
            }
        });
    }

    /// Hands the machine a line without its secrets, unless hooks must see it first.
    pub(super) fn take_in(&mut self, from: Peer, line: Bytes, now: Timestamp) {
        if let Some(members) = self.results.split(from, &line) {
            return members.into_iter().for_each(|member| self.take_in(from, member, now));
        }
        let Admitted { line, masked } = self.results.mask(from, line, self.surroundings.secrets.get_mut());
        let may_need_advice = matches!(from, Peer::Hook(_)) && self.surroundings.confinement.is_active();
        let advised = may_need_advice
            .then(|| self.results.routes().with_advice(&line, |output| self.advice(output, false)));
        let line = advised.flatten().unwrap_or(line);
        let id = self
            .results
            .hold(from, &line, &mut self.screener)
            .unwrap_or_else(|| self.hand_over(from, line, now));
        self.record_masking(masked.map(|masked| Masked { id, ..masked }), now);
    }

    /// Hands the machine what the hooks have left of a result. They may have put a secret in.
    pub(super) fn take_in_reviewed(&mut self, review: Review, changed: Option<Changed>, now: Timestamp) {
        let Some(Changed { line, findings, exposed }) = changed else {
            self.hand_over(review.from, review.line, now);
            return;
        };
        let Admitted { line, masked } =
            self.results.mask(review.from, line, self.surroundings.secrets.get_mut());
        let id = self.hand_over(review.from, line, now);
        let found = [findings.found, masked.map(|masked| masked.found).unwrap_or_default()].concat();
        self.record_masking(Some(Masked { id, found, exposed }), now);
    }

    /// Returns the call that the line was about.
    fn hand_over(&mut self, from: Peer, line: Bytes, now: Timestamp) -> Option<CallId> {
        self.proxy.handle(Input::Line(from, line), now, &self.surroundings);
        self.proxy.last_call()
    }

    fn record_masking(&mut self, masked: Option<Masked>, now: Timestamp) {
        if let Some(masked) = masked {
            self.proxy.handle(Input::Masked(masked), now, &self.surroundings);
        }
    }

    /// Answers the wrapper round the agent's shell.
    pub(super) fn answer_shell(&mut self, piece: &Piece) -> Output {
        match piece {
            Piece::Output(output) => self.mask_output(output),
            Piece::End { tail, has_failed } => {
                let advice = self.advice(&String::from_utf8_lossy(tail), *has_failed);
                advice.map_or(Output::Unchanged, |advice| Output::Masked(advice.into()))
            }
        }
    }

    /// Which of the sandbox's limits a command has met, by what it printed.
    fn advice(&mut self, output: &str, has_failed: bool) -> Option<String> {
        let refused = std::mem::take(&mut self.connections.refused);
        let (policy, workspace) = self.proxy.gate().policy_at_work();
        let end = CommandEnd { output, has_failed, refused: &refused };
        policy.settings().confines().then(|| policy.sandbox_advice(end, workspace, &self.surroundings))?
    }

    fn mask_output(&mut self, output: &[u8]) -> Output {
        let (secrets, mut findings) = (self.surroundings.secrets.get_mut(), Findings::default());
        secrets.expect_changes();
        if !secrets.refreshed().is_active() {
            return if self.surroundings.confinement.is_active() {
                Output::Unchanged
            } else {
                Output::NeverMasked
            };
        }
        let Some(masked) = secrets.masker().mask_output(output, &mut findings) else {
            return Output::Unchanged;
        };
        self.feed(Input::Masked(Masked { id: None, found: findings.found, exposed: false }));
        Output::Masked(masked)
    }

    /// The journal leaves out what the model may not see.
    pub(super) fn share_secrets(&mut self) {
        let secrets = self.surroundings.secrets.get_mut();
        self.journal.mask_values(secrets.masker().known());
        if let Some(warning) = secrets.take_warning() {
            self.stderr.notice(warning);
        }
    }
}
