//! Fits the running sandbox to a policy that is loaded later: for a second workspace, or after an edit.

use std::path::{Path, PathBuf};
use std::sync::PoisonError;

use super::layout::{Layout, Mount, Source};
use super::{Sandbox, SandboxError, shown, workspace};
use countersign_policy::action::Disk;
use countersign_policy::policy::{Grade, Needs, Policy, SandboxMode};
use countersign_store::real_disk::RealDisk;

/// How far the sandbox enforces a policy.
#[derive(Debug, PartialEq)]
pub(crate) enum Fit {
    Enforced,
    /// The policy holds for calls, and this is what the sandbox lacks.
    WireOnly(String),
    /// The policy counts on a sandbox that the child is not in.
    Unenforced(String),
}

/// Adds what `policy` needs to the `sandbox` that the child runs in, if it runs in any.
pub(crate) fn fit(sandbox: Option<&Sandbox>, policy: &Policy, workspace: Option<&Path>) -> Fit {
    let settings = policy.settings();
    let lacking = match sandbox {
        None if !settings.confines() => return Fit::Enforced,
        None => "a sandbox".to_owned(),
        Some(sandbox)
            if SandboxMode::strictness(settings.sandbox_mode) > SandboxMode::strictness(sandbox.mode) =>
        {
            "a stricter `sandbox_mode`".to_owned()
        }
        Some(sandbox) if settings.network.is_some() && sandbox.network.is_none() => {
            "a [network] table".to_owned()
        }
        Some(sandbox) => match (sandbox.grow(policy, workspace), workspace == sandbox.workspace.as_deref()) {
            (Ok(None), _) => return Fit::Enforced,
            (Ok(Some(Lack::Workspace)), false) => "access to this workspace".to_owned(),
            (Ok(Some(Lack::Workspace)), true) => {
                return Fit::WireOnly(until_restart("the workspace stays read-only"));
            }
            (Ok(Some(Lack::Closing(path))), false) => format!("{} to be closed", shown(&path)),
            (Ok(Some(Lack::Closing(path))), true) => {
                let what = format!("{} is closed to calls but not by the sandbox", shown(&path));
                return Fit::WireOnly(until_restart(&what));
            }
            (Ok(Some(Lack::Other(what))), _) => return Fit::WireOnly(until_restart(&what)),
            (Err(error), true) => {
                return Fit::WireOnly(until_restart(&format!("the change holds for calls alone: {error}")));
            }
            (Err(error), false) => format!("mounts that cannot be made ({error})"),
        },
    };
    let place = workspace.map(|folder| format!(" with --workspace {}", shown(folder))).unwrap_or_default();
    Fit::Unenforced(format!(
        "it needs {lacking}, and the running child's sandbox cannot be given that. Start Countersign again{place}"
    ))
}

fn until_restart(what: &str) -> String {
    format!("until a restart, {what}")
}

enum Lack {
    Workspace,
    Closing(PathBuf),
    Other(String),
}

impl Sandbox {
    fn grow(&self, policy: &Policy, workspace: Option<&Path>) -> Result<Option<Lack>, SandboxError> {
        let is_fixed = self.countersign.is_none() || self.live.is_fixed();
        // The child is confined in this workspace too, whatever its policy says.
        let mut spec = policy.spec().clone();
        if !policy.settings().is_restricted() {
            spec.settings.sandbox_mode = self.mode;
        }
        let confined = (spec != *policy.spec()).then(|| Policy::compile(spec).ok()).flatten();
        let policy = confined.as_ref().unwrap_or(policy);
        let real = workspace.map(|folder| RealDisk.resolve(folder));
        let system = policy.file_system(workspace, &Needs::default(), &RealDisk);
        let holds_home = |folder: &Path| {
            policy.spec().home.as_ref().is_some_and(|home| RealDisk.resolve(home).starts_with(folder))
        };
        if let Some(folder) = real.filter(|folder| system.grade(folder) > self.layout.grade(folder))
            && (is_fixed || holds_home(&folder) || !self.may_open(&folder))
        {
            return Ok(Some(Lack::Workspace));
        }
        if is_fixed {
            let closed = Layout::new(policy, workspace, system)?.mounts()?.list.into_iter();
            let open = closed
                .map(|mount| (mount.grade, mount.path))
                .find(|(grade, path)| *grade < self.layout.grade(path));
            return Ok(open.map(|(_, path)| Lack::Closing(path)));
        }

        let workspaces = || self.workspaces.lock().unwrap_or_else(PoisonError::into_inner);
        let repository = policy.spec().sandbox.as_ref().and_then(|places| places.repository.as_deref());
        let config = if repository.is_some_and(|own| self.may_open(own)) {
            workspaces().link_config(policy)?
        } else {
            None
        };
        let mut layout = Layout::new(policy, workspace, self.with_own_folders(system))?;
        let expected: Vec<_> = self.expects.iter().filter_map(|name| Some(workspace?.join(name))).collect();
        workspaces().prepare(policy, &mut layout, &expected)?;
        if let Some((config, workspace)) = config.zip(workspace) {
            workspace::keep_config(config, workspace, &layout, &self.upkeep)?;
        }
        let mounts = layout.mounts()?;
        // Workspaces are searched side by side, and join one at a time.
        let (workspaces, mut refused) = (workspaces(), None);
        let is_admitted = |mount: &Mount| match (mount.grade, &mount.source) {
            (Grade::Write, Source::Other(_)) => self.live.grade(&mount.path) != Some(Grade::Deny),
            (Grade::Write, source) if !self.may_open(&mount.path) => {
                refused = refused.take().or((*source == Source::Itself).then(|| mount.path.clone()));
                false
            }
            _ => self.live.grade(&mount.path) != Some(Grade::Deny),
        };
        let admitted = mounts.list.into_iter().filter(is_admitted);
        self.live.grow(admitted.map(|mount| workspaces.seen_inside(mount)).collect())?;

        let forwarded: Vec<_> = self.network.iter().flat_map(|network| network.loopback_ports()).collect();
        let mut ports = policy.settings().network.iter().flat_map(|network| network.loopback_ports());
        let port = ports.find(|port| {
            !forwarded.contains(port) && self.network.as_ref().is_some_and(|own| !own.allows_all_loopback())
        });
        let port = port.map(|(host, port)| format!("{host}:{port} is the sandbox's own"));
        Ok(refused
            .map(|path| format!("{} stays read-only in the sandbox", shown(&path)))
            .or(port)
            .map(Lack::Other))
    }

    /// What the sandbox has closed on purpose stays closed, whichever workspace's policy would open it.
    fn may_open(&self, path: &Path) -> bool {
        self.layout.grade(path) == Grade::Write
            || self.mode == Some(SandboxMode::WorkspaceWrite)
                && self.live.grade(path).is_none_or(|grade| grade == Grade::Write)
    }
}
