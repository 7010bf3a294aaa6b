//! Decides how the gate is to treat a request for permission. It changes nothing and sends nothing.

use std::path::Path;

use super::chain;
use super::permission::PermissionRequest;
use super::tracked::TrackedCall;
use crate::agents::{Category, NAMELESS, Profile, Reading, is_garbled};
use crate::vocabulary::CallKind;
use crate::wire::{GARBLED, is_mended};
use countersign_policy::action::{Call, Subject};
use countersign_policy::policy::{Mode, Reason};

const NO_FOLDER: &str = "The agent did not say which folder the command runs in.";
const NO_DESCRIPTION: &str = "Nothing tells what this call does.";
const NO_DIFF: &str = "The agent left out a diff, so it may be moving a file to anywhere.";
const ONLY_LASTING: &str = "The agent offers no way to allow this call just once.";

/// All that is known about a request, beside the reading of its call.
pub(super) struct Evidence<'a> {
    pub(super) request: &'a PermissionRequest,
    pub(super) tracked: Option<&'a TrackedCall>,
    pub(super) profile: &'a Profile,
    pub(super) workspace: &'a Path,
    pub(super) mode: Mode,
    pub(super) rejects_unknown_tools: bool,
    /// The reading is that of a Countersign below, which has waited for the arguments already.
    pub(super) is_passed_up: bool,
    /// The request has waited for its arguments as long as it may.
    pub(super) is_overdue: bool,
}

pub(super) struct Classified {
    pub(super) call: Call,
    pub(super) category: Category,
    /// The person approves it by picking among the agent's own options.
    pub(super) is_choice: bool,
    /// Why it needs a person even if the policy would allow it.
    pub(super) doubt: Option<String>,
    pub(super) caution: Option<String>,
    pub(super) treatment: Treatment,
}

pub(super) enum Treatment {
    Judge(CallKind),
    /// It is refused before any rule is tried.
    Refuse(Reason, String),
}

/// `None` if the request should wait for an update that brings its arguments.
pub(super) fn classify(reading: Reading, evidence: &Evidence) -> Option<Classified> {
    let Evidence { request, profile, .. } = *evidence;
    if (reading.incomplete || lacks_promised_update(&reading, evidence)) && !evidence.is_overdue {
        return None;
    }
    let doubt = chain::question_from_below(&request.params())
        .or_else(|| doubt_about(&reading, evidence).map(str::to_owned));
    let Reading { mut call, category, .. } = reading;
    call.cwd = call.cwd.filter(|cwd| cwd != evidence.workspace);
    let is_choice = matches!(category, Category::Unknown(_)) && request.offers_alternatives(profile);
    let earlier = evidence.tracked.and_then(|tracked| tracked.allowed_as(&call, request.raw_params()));
    let has_flaws = is_mended(request.raw_params()) || evidence.tracked.is_some_and(TrackedCall::is_mended);
    let garbled = (has_flaws && category.is_judged() && is_garbled(&call))
        .then(|| Treatment::Refuse(Reason::Malformed, GARBLED.to_owned()));
    let treatment = garbled.or_else(|| refusal(&category, is_choice, evidence)).unwrap_or_else(|| {
        Treatment::Judge(match (earlier, &category) {
            (Some(earlier), Category::Action | Category::Unknown(_)) => CallKind::Covered(earlier),
            // A Countersign below asks about this very call, so the answer also serves at our own relay.
            (_, Category::Relayed) if doubt.is_some() => CallKind::Ordinary,
            _ => category.call_kind(&call, evidence.mode, profile),
        })
    });
    let caution = caution_about(&call, profile);
    Some(Classified { call, category, is_choice, doubt, caution, treatment })
}

pub(super) fn caution_about(call: &Call, profile: &Profile) -> Option<String> {
    profile.caution.clone().filter(|_| matches!(call.subject, Subject::Command(_) | Subject::Files(_)))
}

/// Whether this agent sends a call's arguments in an update, and that update has not come.
fn lacks_promised_update(reading: &Reading, evidence: &Evidence) -> bool {
    evidence.profile.arguments_follow
        && !evidence.is_passed_up
        && matches!(reading.category, Category::Action | Category::Unknown(_))
        && evidence.tracked.is_some_and(|call| !call.has_run())
}

fn doubt_about(reading: &Reading, evidence: &Evidence) -> Option<&'static str> {
    let is_unknown = matches!(reading.category, Category::Unknown(_));
    if evidence.is_passed_up {
        None
    } else if evidence.tracked.is_some_and(|call| call.changes().may_hide_a_move()) {
        Some(NO_DIFF)
    } else if is_unknown && (reading.incomplete || reading.call.tool == NAMELESS) {
        // No rule can stand for a tool that has no name, or whose arguments are not where they should be.
        Some(NO_DESCRIPTION)
    } else {
        let is_command = matches!(reading.call.subject, Subject::Command(_));
        (is_command && lacks_promised_update(reading, evidence)).then_some(NO_FOLDER)
    }
}

fn refusal(category: &Category, is_choice: bool, evidence: &Evidence) -> Option<Treatment> {
    let options = evidence.request.options();
    if let Some((reason, why)) = category.refusal(evidence.rejects_unknown_tools) {
        return Some(Treatment::Refuse(reason, why));
    }
    match category {
        Category::Question | Category::LeavePlan => None,
        _ if is_choice && !options.are_all_lasting() => None,
        _ if options.allow_once(evidence.profile).is_some() => None,
        _ => Some(Treatment::Refuse(Reason::ToolNotAllowed, ONLY_LASTING.to_owned())),
    }
}
