//! Joins the machine to the inbox: its questions go out, and approvers' orders come in.

use tokio::sync::oneshot;

use super::{Notice, Notices};
use crate::config::Home;
use crate::gate::{CallId, Effect, Ending, Gate};
use crate::inbox::{Desk, InboxError, News, Order, Posting, Reply};
use crate::policy::Approvals;
use crate::proxy::Input;

/// Without a desk, questions go nowhere and no order comes.
#[derive(Default)]
pub(super) struct Inbox {
    desk: Option<Desk>,
    /// The order that the machine is working on.
    current: Option<Current>,
}

struct Current {
    about: Option<CallId>,
    reply: Reply,
    approver: oneshot::Sender<Reply>,
}

impl Inbox {
    /// A proxy whose questions may not go to the inbox takes no orders from it either.
    pub(super) async fn open(home: &Home, run: &str, routes: Approvals, notices: Notices) -> Self {
        if !matches!(routes, Approvals::Auto | Approvals::Inbox) {
            return Self::default();
        }
        let trouble = notices.clone();
        let opened = Desk::open(home, run, move |news| drop(notices.send(Notice::Inbox(news)))).await;
        let desk = opened.map_err(|error| drop(trouble.send(Notice::Inbox(News::Trouble(error))))).ok();
        Self { desk, current: None }
    }

    /// What the machine is to be fed. Once it has been, call [`Self::reply`].
    pub(super) fn hear(&mut self, news: News, gate: &Gate) -> Result<Option<Input>, InboxError> {
        let (order, approver) = match news {
            News::Attached(attached) => return Ok(Some(Input::Approver { attached })),
            News::Trouble(error) => return Err(error),
            News::Order(order, approver) => (order, approver),
        };
        let (about, reply, input) = match order {
            Order::Sessions => (None, Reply::Sessions(gate.session_states()), None),
            Order::Revoke(id) => (None, Reply::Done, Some(Input::Revoke(id))),
            Order::Steer(steering) => (None, Reply::Done, Some(Input::Steer(steering))),
            Order::Answer { id, digest, answer } => match gate.question(id).zip(self.desk.as_ref()) {
                Some((question, desk)) if !desk.has_shown(question, &digest) => {
                    (None, Reply::OtherCall, None)
                }
                _ => (Some(id), Reply::Late, Some(Input::Answer(id, answer))),
            },
        };
        self.current = Some(Current { about, reply, approver });
        Ok(input)
    }

    pub(super) fn observe(&mut self, effect: &Effect, gate: &Gate) {
        let Some(desk) = &self.desk else { return };
        match effect {
            Effect::Ask(question) => {
                Posting::of(question.id, gate).into_iter().for_each(|posting| desk.post(posting))
            }
            Effect::Settled(id, ending) => {
                desk.end(*id, *ending);
                // Only the deadline can come before an answer that has reached the machine.
                let is_answered = matches!(ending, Ending::Approved | Ending::Denied);
                if let Some(current) =
                    self.current.as_mut().filter(|current| is_answered && current.about == Some(*id))
                {
                    current.reply = Reply::Done;
                }
            }
            Effect::Declined(why) => {
                self.current.iter_mut().for_each(|current| current.reply = Reply::Refused(why.clone()))
            }
            _ => {}
        }
    }

    pub(super) fn reply(&mut self) {
        if let Some(Current { reply, approver, .. }) = self.current.take() {
            let _ = approver.send(reply);
        }
    }

    pub(super) async fn close(self) {
        if let Some(desk) = self.desk {
            desk.close().await;
        }
    }
}
