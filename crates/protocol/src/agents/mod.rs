//! What is particular to each agent, as data, and reading its calls by that. ACP and the agents' hooks share it.

mod acp_hooks;
mod changes;
mod fields;
mod hook_setup;
mod invocation;
mod profile;
mod reading;

pub use acp_hooks::AcpHooks;
pub(crate) use changes::FileChanges;
pub(crate) use fields::find;
pub(crate) use hook_setup::{AgentPrompt, HookAnswers, HookInput, Verdicts};
pub use hook_setup::{HookEvent, HookInstall, HookSetup, HookTrust, OffSwitch, fill_in};
pub(crate) use invocation::{Invocation, Variable};
pub use profile::{
    BUILT_IN as BUILT_IN_PROFILES, Launch, LaunchFile, MirroredHome, OPENCODE_PLUGIN, Profile, ProfileError,
    merge,
};
pub(crate) use reading::{Category, NAMELESS, Reading, Report, is_garbled, read};
