//! Joins the machine to the inbox: its questions go out, and approvers' orders come in.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::{Notice, Notices};
use crate::config::Home;
use crate::fleet::{HubAddress, Worker};
use crate::gate::{CallId, Effect, Ending, Gate, Question};
use crate::inbox::{Desk, InboxError, News, Order, Posting, Reply};
use crate::net::Token;
use crate::policy::Approvals;
use crate::proxy::Input;
use crate::transport::Stderr;

#[derive(Default)]
pub(super) struct Inbox {
    place: Place,
    /// The order that the machine is working on.
    current: Option<Current>,
}

/// Where questions go, and orders come from.
#[derive(Default)]
enum Place {
    #[default]
    Nowhere,
    Desk(Desk),
    /// Nobody on this machine can answer.
    Hub(Worker),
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
        let desk = opened.map_err(|error| drop(trouble.send(Notice::Inbox(News::Trouble(error)))));
        Self { place: desk.map_or(Place::Nowhere, Place::Desk), current: None }
    }

    /// Questions wait for a hub that is away, so it counts as attached from the start.
    pub(super) fn at_hub(
        hub: (HubAddress, Token),
        home: &Home,
        run: &str,
        routes: Approvals,
        notices: Notices,
    ) -> std::io::Result<Self> {
        let _ = notices.send(Notice::Inbox(News::Attached(true)));
        let takes_orders = matches!(routes, Approvals::Auto | Approvals::Inbox);
        let tell = move |news| match news {
            News::Order(_, approver) if !takes_orders => drop(
                approver
                    .send(Reply::Refused("the worker's `approvals` setting leaves out the hub".to_owned())),
            ),
            news => drop(notices.send(Notice::Inbox(news))),
        };
        Ok(Self { place: Place::Hub(Worker::start(hub, home, run, tell)?), current: None })
    }

    pub(super) fn journal_grew(&self) {
        if let Place::Hub(worker) = &self.place {
            worker.journal_grew();
        }
    }

    fn has_shown(&self, question: &Arc<Question>, digest: &str) -> bool {
        match &self.place {
            Place::Nowhere => false,
            Place::Desk(desk) => desk.has_shown(question, digest),
            Place::Hub(worker) => worker.has_shown(question, digest),
        }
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
            Order::Answer { id, digest, answer } => match gate.question(id) {
                Some(question) if !self.has_shown(question, &digest) => (None, Reply::OtherCall, None),
                _ => (Some(id), Reply::Late, Some(Input::Answer(id, answer))),
            },
        };
        self.current = Some(Current { about, reply, approver });
        Ok(input)
    }

    pub(super) fn observe(&mut self, effect: &Effect, gate: &Gate) {
        match effect {
            Effect::Ask(question) => {
                let posting = || Posting::of(question.id, gate);
                match &self.place {
                    Place::Nowhere => {}
                    Place::Desk(desk) => posting().into_iter().for_each(|posting| desk.post(posting)),
                    Place::Hub(worker) => posting().into_iter().for_each(|posting| worker.post(posting)),
                }
            }
            Effect::Settled(id, ending) => {
                match &self.place {
                    Place::Nowhere => {}
                    Place::Desk(desk) => desk.end(*id, *ending),
                    Place::Hub(worker) => worker.end(*id, *ending),
                }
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

    pub(super) async fn close(self, stderr: &mut Stderr) {
        match self.place {
            Place::Nowhere => {}
            Place::Desk(desk) => desk.close().await,
            Place::Hub(worker) => {
                if !worker.close().await {
                    stderr.notice(
                        "the hub does not have all of this run's journal. The next run here ships the rest.",
                    );
                }
            }
        }
    }
}
