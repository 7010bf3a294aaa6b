//! Confines a child with bubblewrap, so that the policy holds for what the wire does not show.

mod bubblewrap;
mod egress;
mod git;
mod growth;
mod handover;
mod layout;
mod live;
mod mirror;
pub(crate) mod mounter;
pub(crate) mod outside;
mod overlay;
mod placeholders;
mod search;
mod shims;
mod sockets;
mod start;
mod terminal;
mod upkeep;
mod workspace;

use std::ffi::OsStr;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};

pub(crate) use bubblewrap::check;
pub(crate) use egress::Report;
pub(crate) use git::run_guarded as run_git;
pub(crate) use growth::{Fit, fit};
pub(crate) use start::{enter, exec_with_files};

use self::layout::{Layout, Mount, Mounts, Source};
use self::live::Live;
use self::overlay::Overlays;
use self::upkeep::Upkeep;
use self::workspace::Workspaces;
use countersign_policy::action::Disk;
use countersign_policy::policy::{FileSystem, Grade, Needs, Network, Policy, SandboxMode};
use countersign_policy::text::printable;
use countersign_store::config::Home;
use countersign_store::files;
use countersign_store::real_disk::RealDisk;

/// In the sandbox's private folder: the file that stands in for denied ones, the child's temporary folder, and a
/// folder that the child does not see.
const BLANK: &str = "denied";
const TEMPORARY: &str = "tmp";
const CONTROL: &str = "control";
const MOST_TRIALS: usize = 5;
/// Bubblewrap makes up to this many mounts quickly, and takes no more than the second number.
const FEW_MOUNTS: usize = 128;
const MOST_EARLY_MOUNTS: usize = 2000;

/// Why the child cannot be confined as the policy demands. There is no weaker way to start it.
#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub(crate) enum SandboxError {
    #[error("the sandbox needs Linux, and this is {}", std::env::consts::OS)]
    #[diagnostic(help(
        "run Countersign and the agent in a container or virtual machine, with `--sandbox external`"
    ))]
    OtherSystem,
    #[error(
        "the sandbox needs bubblewrap, and no `bwrap` is on PATH outside the folders that the child could write"
    )]
    #[diagnostic(help(
        "install it, as with `apt install bubblewrap`. If something else confines the child, say so with `--sandbox external`"
    ))]
    NoBubblewrap,
    #[error("the sandbox needs bubblewrap 0.5.0 or later")]
    #[diagnostic(help("upgrade it"))]
    OldBubblewrap,
    #[error(
        "bubblewrap cannot set up the sandbox, since AppArmor restricts user namespaces, as on Ubuntu 24.04"
    )]
    #[diagnostic(help(
        "as root, write `abi <abi/4.0>, profile bwrap {0} flags=(unconfined) {{ userns, }}` to /etc/apparmor.d/bwrap, \
         and run `systemctl reload apparmor`"
    ))]
    AppArmor(String),
    #[error("cannot add mounts to the sandbox, which needs Linux 5.6 or later: {0}")]
    Mount(io::Error),
    #[error("this sandbox needs the `countersign` program, and the library was given none")]
    #[diagnostic(help("run the server with `countersign mcp`"))]
    NoHelper,
    #[error("bubblewrap cannot set up the sandbox: {0}")]
    #[diagnostic(help(
        "it needs user namespaces: see the sysctl user.max_user_namespaces. \
         In a container that forbids them, use `--sandbox external`"
    ))]
    SetUp(String),
    #[error("cannot start `{0}` in the sandbox: no such program")]
    #[diagnostic(help(
        "install it, or give its full path. If it lies in a denied folder, list it under filesystem.read"
    ))]
    NoProgram(String),
    #[error("the sandbox would need {count} mounts, such as for {example}, which is too many")]
    #[diagnostic(help("deny whole folders in place of the files in them"))]
    TooManyMounts { count: usize, example: String },
    #[error("there are more than {} files to search for denied ones, below {}", search::MOST_ENTRIES, .0)]
    #[diagnostic(help("start the deny rule's pattern in a smaller folder, or choose a smaller workspace"))]
    TooManyFiles(String),
    #[error("{0} is a symbolic link that the child could replace, and with it Countersign's policy or state")]
    #[diagnostic(help("name the link's target in its place"))]
    LooseLink(String),
    #[error("cannot prepare {0} for the sandbox")]
    File(String, #[source] io::Error),
}

fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy()).into_owned()
}

fn failed_at(path: &Path) -> impl FnOnce(io::Error) -> SandboxError {
    move |cause| SandboxError::File(shown(path), cause)
}

/// What a sandbox is made from.
#[derive(Clone, Copy)]
pub(crate) struct SandboxSpec<'a> {
    pub(crate) policy: &'a Policy,
    pub(crate) workspace: Option<&'a Path>,
    pub(crate) home: &'a Home,
    pub(crate) needs: &'a Needs,
    /// A folder of the proxy's that the child must be able to read.
    pub(crate) shared: Option<&'a Path>,
    /// The `countersign` program. Only a program that embeds the library may have none.
    pub(crate) countersign: Option<&'a Path>,
    /// A program that must be found in the sandbox.
    pub(crate) program: Option<&'a OsStr>,
}

/// Whether a child is cut off from the user's terminal.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Terminal {
    Detached,
    Shared,
}

/// Confines the processes that a run starts. Dropping it removes its temporary files and placeholders.
#[derive(Debug)]
pub(crate) struct Sandbox {
    /// Comes first, so that it copies for the last time before the folders are removed.
    upkeep: Upkeep,
    mode: Option<SandboxMode>,
    network: Option<Network>,
    workspace: Option<PathBuf>,
    /// As it was at the start.
    layout: Layout,
    live: Arc<Live>,
    workspaces: Mutex<Workspaces>,
    /// The files that the agent expects in each workspace.
    expects: Vec<PathBuf>,
    /// The folder of the user's policy, unless it is the state folder.
    policy_folder: Option<PathBuf>,
    bubblewrap: PathBuf,
    countersign: Option<PathBuf>,
    /// Variables that point the child to folders that it can write, and to the proxy.
    variables: Vec<(String, PathBuf)>,
    /// The path of `_folder`, with links followed.
    folder: PathBuf,
    _folder: tempfile::TempDir,
    _overlays: Option<Overlays>,
}

impl Sandbox {
    /// Prepares the sandbox, and starts it once to check that it works.
    pub(crate) fn new(spec: SandboxSpec) -> Result<Self, SandboxError> {
        if !cfg!(target_os = "linux") {
            return Err(SandboxError::OtherSystem);
        }
        let SandboxSpec { policy, workspace, home, needs, shared, countersign, program } = spec;
        let settings = policy.settings();
        let mut system = policy.file_system(workspace, needs, &RealDisk);
        let bubblewrap =
            bubblewrap::locate(|path| settings.is_restricted() && system.grade(path) == Grade::Write)?;
        let is_loose = |path: &&Path| {
            path.is_symlink()
                && path.parent().is_some_and(|folder| system.grade(&RealDisk.resolve(folder)) == Grade::Write)
        };
        let own = policy.spec().files.iter().chain(&policy.spec().state).filter(|_| settings.is_restricted());
        if let Some(link) =
            own.flat_map(|path| path.ancestors().take_while(|place| Some(*place) != workspace)).find(is_loose)
        {
            return Err(SandboxError::LooseLink(shown(link)));
        }
        // Only what exists can be mounted, so the agent's folders and the state folder are made first.
        let grade = |folder: &Path| system.grade(&RealDisk.resolve(folder));
        let overlaid = needs.overlay.iter().filter(|folder| grade(folder) > Grade::Deny);
        let own_folders = overlaid.chain(needs.write.iter().filter(|folder| grade(folder) == Grade::Write));
        for folder in
            own_folders.map(PathBuf::as_path).chain([home.state_dir()]).filter(|folder| !folder.exists())
        {
            files::create_private_folder(folder).map_err(failed_at(folder))?;
        }
        let policy_file = home.policy_file();
        let policy_folder = policy_file
            .parent()
            .filter(|folder| *folder != home.state_dir())
            .map(|folder| RealDisk.resolve(folder));
        policy_folder.iter().for_each(|folder| system.protect(folder.clone()));
        sockets::close_launchers(&mut system, settings.network.as_ref());

        let private = files::scratch_folder().map_err(failed_at(&std::env::temp_dir()))?;
        let countersign =
            countersign.map(Path::canonicalize).transpose().map_err(failed_at("countersign".as_ref()))?;
        let opens_git = policy.spec().sandbox.as_ref().is_some_and(|places| places.repository.is_some());
        if countersign.is_none() && (settings.network.is_some() || opens_git) {
            return Err(SandboxError::NoHelper);
        }
        let folder = RealDisk.resolve(private.path());
        let (blank, temporary) = (folder.join(BLANK), folder.join(TEMPORARY));
        std::fs::File::options()
            .write(true)
            .create_new(true)
            .mode(0o000)
            .open(&blank)
            .map_err(failed_at(&blank))?;
        files::create_private_folder(&folder.join(CONTROL)).map_err(failed_at(&folder))?;
        let mut given = vec![(folder.clone(), Grade::Read), (folder.join(CONTROL), Grade::Deny)];
        if let Some(countersign) = &countersign {
            shims::write(&folder, countersign).map_err(failed_at(&folder))?;
            given.push((countersign.clone(), Grade::Read));
        }
        given.extend(shared.map(|folder| (RealDisk.resolve(folder), Grade::Read)));
        let mut variables = Vec::new();
        if system.grade(&RealDisk.resolve(&std::env::temp_dir())) != Grade::Write {
            files::create_private_folder(&temporary).map_err(failed_at(&temporary))?;
            let names = needs.temporary_variables.iter().cloned().chain(["TMPDIR".to_owned()]);
            variables.extend(names.map(|name| (name, temporary.clone())));
            given.push((temporary, Grade::Write));
        }
        // pnpm would leave a store that is on another mount for one in the project, and refuse the installed packages.
        let caches = policy.spec().sandbox.iter().flat_map(|places| &places.caches);
        for store in caches.filter(|cache| cache.ends_with("pnpm/store")) {
            variables.extend(
                ["pnpm_config_store_dir", "npm_config_store_dir"]
                    .map(|name| (name.to_owned(), store.clone())),
            );
        }
        let upkeep = Upkeep::start().map_err(failed_at(&folder))?;
        let mut workspaces = Workspaces::new(&folder, home.state_dir(), workspace);
        let config = workspaces.link_config(policy)?;
        let mut layout = Layout::new(policy, workspace, system)?;
        if let Some(network) = &settings.network {
            layout.close_sockets(network);
        }
        let expected: Vec<_> = needs.expects.iter().filter_map(|name| Some(workspace?.join(name))).collect();
        workspaces.prepare(policy, &mut layout, &expected)?;
        if let Some((config, workspace)) = config.zip(workspace) {
            workspace::keep_config(config, workspace, &layout, &upkeep)?;
        }
        layout.give(given);
        layout.overlay(vec![workspaces.caches_mount()?], Vec::new());
        let overlays = Overlays::lay(needs, &mut layout, home.state_dir(), &upkeep)?;
        if overlays.is_some() {
            let unset = needs.folder_variables.iter().filter(|(name, _)| std::env::var_os(name).is_none());
            variables.extend(unset.map(|(name, folder)| (name.clone(), folder.clone())));
        }
        let live = Arc::new(Live::new(countersign.clone().unwrap_or_default(), folder.clone()));
        let watched = live.clone();
        upkeep.add("close a file again that was replaced from outside the sandbox".to_owned(), move || {
            watched.repair()
        });
        let sandbox = Self {
            upkeep,
            mode: settings.sandbox_mode,
            network: settings.network.clone(),
            workspace: workspace.map(Path::to_owned),
            layout,
            live,
            workspaces: workspaces.into(),
            expects: needs.expects.clone(),
            policy_folder,
            bubblewrap,
            countersign,
            variables,
            folder,
            _folder: private,
            _overlays: overlays,
        };
        sandbox.try_out(program)?;
        Ok(sandbox)
    }

    /// Lets the child ask for commands to be run outside.
    pub(crate) fn offer_outside(&mut self, report: impl Report) -> Result<(), SandboxError> {
        let socket = self.folder.join("outside");
        outside::listen(&socket, report).map_err(failed_at(&socket))?;
        self.variables.push((outside::SOCKET_VARIABLE.to_owned(), socket));
        Ok(())
    }

    pub(crate) fn hides(&self, path: &Path) -> bool {
        self.live.hides(&RealDisk.resolve(path))
    }

    fn with_own_folders(&self, mut system: FileSystem) -> FileSystem {
        self.policy_folder.iter().for_each(|folder| system.protect(folder.clone()));
        system
    }

    /// The mounts that bubblewrap makes. If there are many, those that close something are left for later, with the
    /// folders above them.
    fn early(&self, mounts: &Mounts) -> Result<Mounts, SandboxError> {
        let is_many = mounts.list.len() > FEW_MOUNTS && self.countersign.is_some();
        let is_late = |index: usize, mount: &Mount| match (mount.grade, &mount.source) {
            (Grade::Write, source) => {
                *source == Source::ItselfIfThere && !self.layout.is_overlaid(&mount.path)
            }
            (_, Source::Itself) => {
                let holds_others =
                    mounts.list.get(index + 1).is_some_and(|next| next.path.starts_with(&mount.path));
                !holds_others
                    && mount.path.parent().is_some_and(|folder| self.layout.grade(folder) >= mount.grade)
            }
            _ => false,
        };
        let early =
            mounts.list.iter().enumerate().filter(|(index, mount)| !(is_many && is_late(*index, mount)));
        let list: Vec<_> = early.map(|(_, mount)| mount.clone()).collect();
        match list.get(MOST_EARLY_MOUNTS) {
            Some(example) => {
                Err(SandboxError::TooManyMounts { count: list.len(), example: shown(&example.path) })
            }
            None => Ok(Mounts { root: mounts.root, list }),
        }
    }

    /// Another process's socket may vanish just before it is covered, so a trial whose mounts are outdated is repeated.
    fn try_out(&self, program: Option<&OsStr>) -> Result<(), SandboxError> {
        let mut trials = 1;
        loop {
            let mounts = self.layout.mounts()?;
            let mut trial = Command::new(&self.bubblewrap);
            let blank = self.folder.join(BLANK);
            trial.args(bubblewrap::arguments(
                &self.early(&mounts)?,
                &blank,
                self.network.is_some(),
                Terminal::Detached,
            ));
            match bubblewrap::try_out(trial, program) {
                Err(_) if trials < MOST_TRIALS && self.layout.mounts()?.list != mounts.list => trials += 1,
                outcome => return outcome,
            }
        }
    }

    /// What the user should know of the sandbox's limits in this workspace.
    pub(crate) fn warnings(&self) -> impl Iterator<Item = String> {
        let linked = self.layout.unsteady().iter().map(|path| {
            format!("{} is reached through a symbolic link that the child could replace, so the sandbox opens nothing there and guards only its target", shown(path))
        });
        let missing = self.layout.missing_writable();
        linked.chain(
            missing.map(|path| {
                format!("{} does not exist, so the sandbox cannot make it writable", shown(path))
            }),
        )
    }
}
