//! Joins the machine to its outlet: questions go out, and approvers' requests come in.

use std::io;
use std::ops::ControlFlow;
use std::sync::Arc;

use super::approver::ApproverOutlet;
use super::{Approver, Notice, Notices};
use crate::hub_client::{HubAddress, Worker};
use crate::transport::Stderr;
use countersign_hub::net::Token;
use countersign_policy::policy::Approvals;
use countersign_protocol::gate::Gate;
use countersign_protocol::proxy::Input;
use countersign_protocol::vocabulary::{CallId, Ending, Question};
use countersign_store::config::Home;
use countersign_store::inbox::{ApproverRequest, LocalOutlet, Outlet, OutletEvent, ProxyHandle, ProxyReply};

/// A proxy's one outlet, if it has any.
pub(super) struct OutletPort {
    outlet: Option<Box<dyn Outlet>>,
    proxy: ProxyHandle,
    /// Whether the `approvals` setting lets approvers make requests of this proxy.
    takes_requests: bool,
}

impl OutletPort {
    /// The outlet is the embedding program's `approver`, or else the `hub`, or else this machine's inbox.
    pub(super) async fn open(
        approver: Option<Box<dyn Approver>>,
        hub: Option<(HubAddress, Token)>,
        home: &Home,
        run: &str,
        approvals: Approvals,
        notices: Notices,
    ) -> io::Result<Self> {
        let takes_requests = matches!(approvals, Approvals::Auto | Approvals::Inbox);
        let events = notices.clone();
        let proxy = ProxyHandle::new(run, move |event| drop(events.send(Notice::Outlet(event))));
        let outlet: Option<Box<dyn Outlet>> = match (approver, hub) {
            (Some(approver), _) => {
                proxy.notify(OutletEvent::Attached(true));
                Some(Box::new(ApproverOutlet { approver, notices }))
            }
            (None, Some(hub)) => Some(Box::new(Worker::start(hub, home, proxy.clone())?)),
            (None, None) if takes_requests => match LocalOutlet::open(home, proxy.clone()).await {
                Ok(outlet) => Some(Box::new(outlet)),
                Err(error) => {
                    proxy.notify(OutletEvent::Failed(error));
                    None
                }
            },
            (None, None) => None,
        };
        Ok(Self { outlet, proxy, takes_requests })
    }

    pub(super) fn journal_grew(&self) {
        if let Some(outlet) = &self.outlet {
            outlet.journal_grew();
        }
    }

    pub(super) fn ask(&mut self, question: &Arc<Question>, gate: &Gate) {
        if let Some(outlet) = &mut self.outlet {
            outlet.ask(question, gate);
        }
    }

    pub(super) fn end(&mut self, id: CallId, ending: Ending) {
        if let Some(outlet) = &mut self.outlet {
            outlet.end(id, ending);
        }
    }

    /// The input that carries out a request, or else the reply if the machine has nothing to do.
    pub(super) fn admit(
        &self,
        request: ApproverRequest,
        gate: &Gate,
        policies: &super::policies::Policies,
    ) -> ControlFlow<ProxyReply, Input> {
        use ControlFlow::{Break, Continue};
        match request {
            // Only a hub gets here: it is still connected, for the journal.
            _ if !self.takes_requests => {
                Break(ProxyReply::Refused("the worker's `approvals` setting leaves out the hub".to_owned()))
            }
            ApproverRequest::Sessions => {
                let mut states = gate.session_states();
                states
                    .iter_mut()
                    .for_each(|state| state.policy_fault = policies.failure_in(&state.workspace));
                Break(ProxyReply::Sessions(states))
            }
            ApproverRequest::Revoke(id) => Continue(Input::Revoke(id)),
            ApproverRequest::Steer(steering) => Continue(Input::Steer(steering)),
            ApproverRequest::Answer { id, digest, answer } => match gate.question(id) {
                Some(question) if !self.proxy.has_shown(question, &digest) => Break(ProxyReply::OtherCall),
                _ => Continue(Input::Answer(id, answer)),
            },
        }
    }

    pub(super) async fn close(self, stderr: &mut Stderr) {
        if let Some(mut outlet) = self.outlet
            && let Err(notice) = outlet.close().await
        {
            stderr.notice(notice);
        }
    }
}
