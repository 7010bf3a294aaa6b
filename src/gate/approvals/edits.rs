//! What only approvers out of band get: an agent's diffs, and the means to replace an MCP call's arguments.

use std::sync::Arc;

use serde_json::{Map, Value};

use crate::action::{Call, Disk, RecordingDisk};
use crate::gate::judging::Admitted;
use crate::gate::refusal::explanation;
use crate::gate::{Answer, CallId, Case, Choice, Event, Gate, Origin, Owner, Standing};
use crate::policy::Verdict;

impl Gate {
    pub(crate) fn origin(&self, id: CallId) -> Option<&Origin> {
        self.approvals.pending.get(&id).map(|approval| &approval.call.origin)
    }

    /// An ACP agent only hears yes or no, and would run its own call.
    pub(crate) fn is_editable(&self, id: CallId) -> bool {
        self.approvals.pending.get(&id).is_some_and(|approval| {
            matches!(approval.call.owner, Owner::Link(_))
                && approval.offer.is_none()
                && matches!(approval.call.case.standing, Standing::Ordinary | Standing::Stub(_))
        })
    }

    pub(crate) fn answer_out_of_band(&mut self, id: CallId, answer: &Answer, disk: &dyn Disk) {
        let Some(arguments) = answer.arguments.as_ref().filter(|_| self.question(id).is_some()) else {
            return self.answer(id, answer);
        };
        if let Err(reason) = self.judge_edit(id, answer, arguments, disk) {
            return self.decline(id, reason);
        }
        self.answer(id, answer);
        if let Some(cleared) = self.cleared.last_mut().filter(|cleared| cleared.permit.id == id) {
            cleared.permit.arguments = Some(Arc::new(arguments.clone()));
        }
    }

    /// An edit that the policy would ask about passes, since the approver wrote it.
    fn judge_edit(
        &mut self,
        id: CallId,
        answer: &Answer,
        arguments: &Map<String, Value>,
        disk: &dyn Disk,
    ) -> Result<(), String> {
        let waiting =
            self.approvals.pending.get(&id).filter(|_| self.is_editable(id)).map(|approval| &approval.call);
        let (asked, session) = waiting
            .and_then(|call| Some((call, self.sessions.get(&call.session)?)))
            .ok_or("only the arguments of an MCP tool call can be edited")?;
        if answer.choice != Choice::AllowOnce {
            return Err("an edited call can only be allowed once".to_owned());
        }
        let call = Call { input: arguments.clone(), ..asked.case.call.clone() };
        let case = Arc::new(Case { call, ..Case::clone(&asked.case) });
        let edited = Admitted { case, origin: asked.origin.clone(), ..*asked };
        let disk = RecordingDisk::new(disk);
        let decision = edited.judge(session, &disk).decision;
        let verdict = match decision.verdict {
            Verdict::Deny => Err(format!("the policy denies the edited call. {}", explanation(&decision))),
            Verdict::Ask | Verdict::Allow => self.approvals.get(id).map_or(Ok(()), |approval| {
                approval.admits(answer, &[approval.demands.as_slice(), &decision.demands].concat(), self.now)
            }),
        };
        self.out.record(Event::PermissionReviewed(edited.decided(session, decision, disk.into_facts())));
        verdict
    }
}
