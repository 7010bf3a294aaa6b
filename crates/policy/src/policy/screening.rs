//! The settings of hooks, notifications and the classifier.
//!
//! A policy is written to the journal, so it only ever names the variables that hold secrets.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::{Host, Url};

use super::pattern::names_call;
use super::settings::duration;
use super::{Settings, check_tool_name};
use crate::action::Call;
use crate::secrets::holds_placeholder;

/// A command or an HTTP endpoint that is given a question's PermissionContext.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(remote = "Self", deny_unknown_fields, expecting = "a table of its own, such as [hooks.NAME]")]
pub struct Hook {
    /// A command line for `/bin/sh`, which gets the context on its standard input.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// An address that the context is posted to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<Address>,
    /// The environment variable that holds the address, where that is a secret.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url_env: Option<Variable>,
    /// The environment variable that holds a bearer token for the address.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token_env: Option<Variable>,
    /// When it is run.
    #[serde(default, skip_serializing_if = "HookTime::is_default")]
    pub on: HookTime,
    /// With `false`, its `allow` counts as `pass`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub may_allow: Option<bool>,
    /// The only tools that it hears of, such as `Bash` or `mcp__github__*`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tools: Option<Vec<String>>,
    /// How long it may take, such as `"10s"`.
    #[serde(default = "seconds::<10>", with = "duration")]
    #[schemars(with = "String")]
    pub timeout: Duration,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum HookTime {
    /// When the policy asks about a call.
    #[default]
    Ask,
    /// For every call that the policy does not deny. If the hook fails, the call is denied.
    Every,
    /// When a call has its result, before the model sees that.
    Result,
}

impl HookTime {
    fn is_default(&self) -> bool {
        *self == Self::Ask
    }
}

impl Hook {
    pub fn hears(&self, call: &Call) -> bool {
        let is_named = |call: &Call| self.tools.iter().flatten().any(|entry| names_call(entry, call));
        self.tools.is_none() || is_named(call) || call.under_bound_names().any(|call| is_named(&call))
    }

    fn mistake(&self) -> Option<String> {
        let targets = [self.command.is_some(), self.url.is_some(), self.url_env.is_some()];
        if targets.into_iter().filter(|is_set| *is_set).count() != 1 {
            return Some("give exactly one of `command`, `url` and `url_env`".to_owned());
        }
        if self.command.is_some() && self.token_env.is_some() {
            return Some("`token_env` goes with `url` or `url_env`, not with `command`".to_owned());
        }
        if self.tools.as_ref().is_some_and(Vec::is_empty) {
            return Some("`tools` is empty: name some, or leave the key out to mean all".to_owned());
        }
        self.tools.iter().flatten().find_map(|name| check_tool_name(name).err()).map(|fault| fault.message)
    }
}

impl Serialize for Hook {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        Self::serialize(self, out)
    }
}

impl<'de> Deserialize<'de> for Hook {
    fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let mut hook = Self::deserialize(input)?;
        // A shell would take the carriage returns of a file saved on Windows for part of a word.
        hook.command = hook.command.map(|script| script.replace("\r\n", "\n"));
        hook.mistake().map_or(Ok(hook), |mistake| Err(serde::de::Error::custom(mistake)))
    }
}

/// The model that judges calls in `auto` mode.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a [classifier] table")]
pub struct Classifier {
    pub api: Api,
    /// The base address, as that API's own libraries take it.
    pub url: Address,
    pub model: String,
    /// The environment variable that holds the key. The agent or server does not inherit it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub api_key_env: Option<Variable>,
    /// What the model should know of your surroundings, such as which hosts are yours.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instructions: Option<String>,
    /// How long both stages together may take, such as `"30s"`.
    #[serde(default = "seconds::<30>", with = "duration")]
    #[schemars(with = "String")]
    pub timeout: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Api {
    /// Chat completions, as OpenAI and most local model servers offer them.
    OpenAi,
    /// Anthropic's messages.
    Anthropic,
}

fn seconds<const COUNT: u64>() -> Duration {
    Duration::from_secs(COUNT)
}

/// An `http` or `https` address.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Address(String);

impl Address {
    pub fn url(&self) -> Result<Url, &'static str> {
        let url = Url::parse(&self.0).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or("expected an address that starts with https:// or http://")?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err(
                "the address holds a login: put the secret in an environment variable, and name that",
            );
        }
        Ok(url)
    }

    /// Whether a secret that is sent to `url` is safe on its way.
    pub fn is_private(url: &Url) -> bool {
        url.scheme() == "https"
            || match url.host() {
                Some(Host::Domain(name)) => name == "localhost",
                Some(Host::Ipv4(address)) => address.is_loopback(),
                Some(Host::Ipv6(address)) => address.is_loopback(),
                None => false,
            }
    }
}

impl TryFrom<String> for Address {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let address = Self(text);
        // A replay reads the policy as the journal masked it.
        if !holds_placeholder(address.0.as_bytes()) {
            address.url()?;
        }
        Ok(address)
    }
}

/// The name of an environment variable.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Variable(String);

impl Variable {
    pub fn name(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Variable {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        let is_name =
            !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if is_name || holds_placeholder(name.as_bytes()) {
            return Ok(Self(name));
        }
        Err(
            "expected the name of an environment variable, such as \"CLASSIFIER_KEY\", with no `$` and not its value",
        )
    }
}

impl Settings {
    /// The names of the hooks that are run at `time` for `call`, in order. For a call that is not known, all are.
    pub fn hooks_for<'a>(
        &'a self,
        time: HookTime,
        call: Option<&'a Call>,
    ) -> impl Iterator<Item = &'a String> {
        let runs = move |hook: &Hook| hook.on == time && call.is_none_or(|call| hook.hears(call));
        self.hooks.iter().filter(move |(_, hook)| runs(hook)).map(|(name, _)| name)
    }

    /// The environment variables that hold the proxy's own secrets, which no child may inherit.
    pub fn secret_variables(&self) -> impl Iterator<Item = &str> {
        let of_hooks = self.hooks.values().chain(self.notify.values());
        let of_hooks = of_hooks.flat_map(|hook| [&hook.url_env, &hook.token_env]);
        let of_classifier = self.classifier.iter().map(|classifier| &classifier.api_key_env);
        of_hooks.chain(of_classifier).flatten().map(Variable::name)
    }
}
