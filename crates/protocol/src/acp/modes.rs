//! The agent's own modes in one session, and the changes that bring it to the one in which it asks.

use std::borrow::Cow;
use std::time::Duration;

use jiff::Timestamp;

use crate::agents::Profile;
use crate::wire::{Message, Object};
use countersign_policy::policy::Mode;

/// The id and the category of the config option for the mode.
pub(super) const MODE: &str = "mode";
/// How long the agent has to answer a request to change its mode.
pub(super) const CHANGE_TIME: Duration = Duration::from_secs(30);

/// A request that the agent is to get.
pub(super) struct ModeChange {
    /// The config option to set. Without one, the request is `session/set_mode`.
    pub(super) option: Option<String>,
    pub(super) value: String,
}

/// How a report of the agent's mode differs from the last.
pub(super) struct Movement {
    pub(super) has_moved: bool,
    pub(super) began_planning: bool,
}

#[derive(Debug, Default)]
pub(super) struct AgentModes {
    /// The agent's modes, and the one that it last said it is in.
    offered: Vec<String>,
    current: Option<String>,
    /// Whether the agent has ACP's modes, and so `session/set_mode`.
    has_modes: bool,
    /// The id of the agent's config option for its mode, if it has one.
    option: Option<String>,
    /// The value of the profile's `plan_option`, if the agent has that.
    plan_value: Option<String>,
    /// The agent's other config options, if it has any at all, with `None` where its mode stands.
    other_options: Option<Vec<Option<String>>>,
    /// The mode that the orchestrator was last shown.
    shown: Mode,
    /// How many of our requests to change the agent's mode are open, and until when they may be.
    changing: Option<(usize, Timestamp)>,
    /// Why the agent could not be put in its asking mode.
    failure: Option<String>,
}

impl AgentModes {
    pub(super) fn shown(&self) -> Mode {
        self.shown
    }

    pub(super) fn set_shown(&mut self, mode: Mode) {
        self.shown = mode;
    }

    pub(super) fn has_config_options(&self) -> bool {
        self.other_options.is_some()
    }

    pub(super) fn is_mode_option(&self, id: &str) -> bool {
        id == MODE || self.option.as_deref() == Some(id)
    }

    /// The agent's config options, with `ours` in place of the one for its mode, or else first.
    pub(super) fn config_options_with<'a>(&'a self, ours: &'a str) -> Vec<Cow<'a, str>> {
        let others = self.other_options.as_deref().unwrap_or_default();
        let first = (!others.contains(&None)).then_some(&None);
        first.into_iter().chain(others).map(|json| json.as_deref().unwrap_or(ours).into()).collect()
    }

    /// Takes in whatever a result or an update says of the agent's modes.
    pub(super) fn learn(&mut self, said: &Object, profile: &Profile) -> Movement {
        let (was_in, was_planning) = (self.current.clone(), self.is_planning(profile));
        let modes = said.object("modes");
        if modes.raw("availableModes").is_some() {
            self.offered = members(&modes.items("availableModes"), "id");
            self.has_modes = true;
        }
        self.current =
            modes.get("currentModeId").or_else(|| said.get("currentModeId")).or(self.current.take());
        if said.raw("configOptions").is_some_and(|json| json != "null") {
            self.learn_options(said, profile);
        }
        let is_planning = self.is_planning(profile);
        Movement {
            has_moved: self.current != was_in || is_planning != was_planning,
            began_planning: is_planning && !was_planning,
        }
    }

    /// The same for the result that opens the session.
    pub(super) fn learn_at_start(&mut self, result: &Object, profile: &Profile) {
        self.learn(result, profile);
        self.current.take_if(|_| profile.session.misreports_mode);
    }

    fn learn_options(&mut self, said: &Object, profile: &Profile) {
        let mut others = Vec::new();
        for json in said.items("configOptions") {
            let option = Object::lenient(Some(json));
            let id: Option<String> = option.get("configId").or_else(|| option.get("id"));
            if profile.session.plan_option.as_ref().is_some_and(|plan| Some(&plan.id) == id.as_ref()) {
                self.plan_value = option.get("currentValue");
            } else if id.as_deref() == Some(MODE)
                || option.text("category").as_deref() == Some(MODE) && !others.contains(&None)
            {
                let choices = option.items("options");
                let groups = choices.iter().map(|group| Object::lenient(Some(group)));
                self.offered = members(&choices, "value");
                self.offered.extend(groups.flat_map(|group| members(&group.items("options"), "value")));
                self.current = option.get("currentValue");
                self.option = id;
                others.push(None);
            } else {
                others.push(Some(json.to_owned()));
            }
        }
        self.other_options = Some(others);
    }

    fn is_planning(&self, profile: &Profile) -> bool {
        match &profile.session.plan_option {
            Some(option) => self.plan_value.as_ref() == Some(&option.on),
            None => self.current.is_some() && self.current == profile.session.plan_mode,
        }
    }

    fn asking_mode<'a>(&self, profile: &'a Profile) -> Option<&'a String> {
        profile.session.asking_modes.iter().find(|mode| self.offered.contains(mode))
    }

    pub(super) fn lacks_asking_mode(&self, profile: &Profile) -> bool {
        !self.offered.is_empty() && self.asking_mode(profile).is_none()
    }

    /// The config options to set so that the agent asks, and plans if we do. `None` stands for its mode.
    fn corrections<'a>(&self, profile: &'a Profile, planning: bool) -> Vec<(Option<&'a String>, &'a String)> {
        let setup = &profile.session;
        let plan_mode = setup.plan_mode.as_ref().filter(|mode| planning && self.offered.contains(mode));
        // With no asking mode to come back to, an agent's own mode is best left alone.
        let mode = self.asking_mode(profile).map(|asking| plan_mode.unwrap_or(asking));
        let mode = mode.filter(|mode| self.current.as_ref() != Some(mode)).map(|mode| (None, mode));
        let option = setup
            .plan_option
            .as_ref()
            .map(|plan| (Some(&plan.id), if planning { &plan.on } else { &plan.off }));
        let option =
            option.filter(|(_, value)| self.plan_value.as_ref().is_some_and(|current| current != *value));
        mode.into_iter().chain(option).collect()
    }

    /// The requests that correct the agent's mode. They count as sent, and as having worked until it answers.
    pub(super) fn begin_changes(
        &mut self,
        profile: &Profile,
        planning: bool,
        deadline: Timestamp,
    ) -> Vec<ModeChange> {
        let mut changes = Vec::new();
        for (option, value) in self.corrections(profile, planning) {
            *if option.is_some() { &mut self.plan_value } else { &mut self.current } = Some(value.clone());
            self.changing = Some((self.changing.map_or(0, |(open, _)| open) + 1, deadline));
            let option = option.or(self.option.as_ref().filter(|_| !self.has_modes));
            changes.push(ModeChange { option: option.cloned(), value: value.clone() });
        }
        changes
    }

    pub(super) fn is_changing(&self) -> bool {
        self.changing.is_some()
    }

    pub(super) fn deadline(&self) -> Option<Timestamp> {
        self.changing.map(|(_, deadline)| deadline)
    }

    pub(super) fn change_answered(&mut self, response: &Message, profile: &Profile, planning: bool) {
        self.changing =
            self.changing.filter(|(open, _)| *open > 1).map(|(open, deadline)| (open - 1, deadline));
        match response.result() {
            Some(result) if !self.is_changing() => {
                self.learn(&result, profile);
                if !self.corrections(profile, planning).is_empty() {
                    self.failure = Some("it stayed in another mode".to_owned());
                }
            }
            Some(_) => {}
            None => self.failure = response.error_message(),
        }
    }

    /// Gives up on the open changes if their deadline has passed, and returns whether it has.
    pub(super) fn expire_changes(&mut self, now: Timestamp) -> bool {
        let has_expired = self.changing.take_if(|(_, deadline)| *deadline <= now).is_some();
        if has_expired {
            self.failure = Some(format!("it did not answer within {} seconds", CHANGE_TIME.as_secs()));
        }
        has_expired
    }

    /// Notes a failure if the agent lacks the asking mode that its own profile names.
    pub(super) fn require_asking_mode(&mut self, profile: &Profile) {
        if self.lacks_asking_mode(profile) && !profile.guesses_modes() {
            let known = profile.session.asking_modes.join("` or `");
            self.failure = Some(format!("it has no mode `{known}`, as its profile expects"));
        }
    }

    /// A failure is reported once. The agent's mode is then forgotten, so that the next prompt tries again.
    pub(super) fn take_failure(&mut self) -> Option<String> {
        self.failure.take().inspect(|_| self.current = None)
    }
}

fn members(items: &[&str], key: &str) -> Vec<String> {
    items.iter().filter_map(|json| Object::lenient(Some(json)).get(key)).collect()
}
