//! Tells each part of the run when a workspace's policy comes, changes or goes.

use std::path::Path;
use std::sync::Arc;

use super::Driver;
use crate::runtime::policies::{PolicyChange, PolicyNews};
use countersign_policy::policy::Policy;
use countersign_protocol::proxy::Input;
use countersign_store::secrets::Survey;

impl Driver {
    pub(in crate::runtime) fn follow_policy(
        &mut self,
        workspace: Option<&Path>,
        policy: &Arc<Policy>,
        survey: Survey,
    ) {
        self.peers.withhold_secrets_of(policy);
        self.results.set_policy(workspace, policy);
        let secrets = self.surroundings.secrets.get_mut();
        secrets.set_policy(workspace, policy, survey);
        secrets.refreshed();
    }

    /// The machine hears of it with the next inputs that are worked off.
    pub(super) fn announce(&mut self, news: Vec<PolicyNews>) {
        for PolicyNews { workspace, change } in news {
            match change {
                PolicyChange::InForce(policy, survey) => {
                    self.follow_policy(workspace.as_deref(), &policy, survey);
                    self.inputs.push(Input::Policy { workspace, loaded: Ok(policy) });
                }
                PolicyChange::Surveyed(policy, survey) => {
                    self.follow_policy(workspace.as_deref(), &policy, survey)
                }
                PolicyChange::Rejected(why) => {
                    self.inputs.push(Input::Policy { workspace, loaded: Err(why) })
                }
            }
        }
    }

    /// Lets go of a workspace that has no session left. Returns whether there was one.
    pub(super) fn unload_idle_workspace(&mut self) -> bool {
        let Some(workspace) = self.proxy.gate().idle_workspace().map(Path::to_owned) else { return false };
        self.feed(Input::PolicyUnloaded(workspace.clone()));
        // The entries so far may hold its secrets, which are about to be forgotten.
        self.catch_up_journal();
        self.policies.unload(&workspace);
        self.results.remove_policy(&workspace);
        self.surroundings.secrets.get_mut().remove_policy(&workspace);
        true
    }
}
