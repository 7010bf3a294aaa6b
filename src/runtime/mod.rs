//! Runs the proxy: starts its child, and drives the machine with real streams, files and time.

mod acp_hooks;
mod approver;
mod confinement;
mod driver;
mod handoffs;
mod home_mirror;
pub(crate) mod hook_injection;
pub(crate) mod launch;
pub(crate) mod off_switches;
mod outlet;
mod peers;
mod policies;
pub(crate) mod probe;
mod profiles;
mod results;
mod searches;
mod servers;
mod session_files;
mod shell_wrapper;
mod surroundings;
mod terminal;
mod user_state;

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

pub use approver::{Approver, Responder};
pub(crate) use profiles::{choose_profile, known_profiles, server_name};

use self::confinement::Confinement;
use self::surroundings::Surroundings;
use crate::sandbox::SandboxSpec;
use crate::transport::{
    Listen, Listener, Pipes, RelaySocket, Remotes, SILENCE_TIME, StartError, Stderr, Stdio,
};
use countersign_policy::policy::Needs;
use countersign_protocol::agents::Profile;
use countersign_protocol::proxy::{Input, Proxy, RunSetup, Setup};
use countersign_protocol::results::Routes;
use countersign_protocol::vocabulary::{Caller, Peer, Reach, ServerSpec};
use countersign_store::config::{ConfigError, Sources};
use countersign_store::files;
use countersign_store::journal::{Writer, upkeep};
use countersign_store::secrets::Survey;

/// What the proxy stands in front of.
#[derive(Debug)]
pub(crate) enum Protocol {
    Acp(Box<Profile>),
    /// An agent in its own terminal, with our hooks.
    Hooks(Box<Profile>),
    /// One session of an agent that has our hooks installed. There is no child.
    InstalledHooks {
        profile: Box<Profile>,
        socket: PathBuf,
    },
    Mcp {
        name: String,
    },
    /// MCP, to all of the plan's servers, each with the tools that its entry admits.
    Gateway(Vec<countersign_protocol::mcp::ToolFilter>),
}

pub(crate) struct Plan {
    pub(crate) protocol: Protocol,
    /// The child's program and arguments. With `servers` there is no child, and only the journal shows this.
    pub(crate) command: Vec<OsString>,
    /// The MCP servers that the machine knows by their index.
    pub(crate) servers: Vec<ServerSpec>,
    /// Where clients come from, in place of stdio.
    pub(crate) listen: Option<Listen>,
    pub(crate) upstream_timeout: Option<Duration>,
    pub(crate) sources: Sources,
    /// The hub that gets the questions and the journal, and the token for it.
    pub(crate) hub: Option<(crate::hub_client::HubAddress, countersign_hub::net::Token)>,
    /// Who answers out of band, in place of the inbox.
    pub(crate) approver: Option<Box<dyn Approver>>,
    /// The `countersign` program, if this process is another.
    pub(crate) program: Option<PathBuf>,
    /// This process is another program, which uses the library.
    pub(crate) is_embedded: bool,
}

impl Plan {
    pub(crate) fn new(protocol: Protocol, command: Vec<OsString>, sources: Sources) -> Self {
        Self {
            protocol,
            command,
            servers: Vec::new(),
            listen: None,
            upstream_timeout: None,
            sources,
            hub: None,
            approver: None,
            program: None,
            is_embedded: false,
        }
    }
}

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub(crate) enum RunError {
    #[error(transparent)]
    #[diagnostic(transparent)]
    Policy(#[from] ConfigError),
    #[error(transparent)]
    #[diagnostic(transparent)]
    Start(#[from] StartError),
    #[error(transparent)]
    #[diagnostic(transparent)]
    Launch(#[from] launch::LaunchError),
    #[error(transparent)]
    #[diagnostic(transparent)]
    Server(#[from] servers::ServerError),
    #[error(transparent)]
    #[diagnostic(transparent)]
    Bind(#[from] countersign_hub::net::BindError),
    #[error(transparent)]
    #[diagnostic(transparent)]
    Sandbox(#[from] crate::sandbox::SandboxError),
    #[error("there is no command to run")]
    NoCommand,
    #[error("the profile `{0}` has no [hooks], so its agent cannot be governed in a terminal")]
    #[diagnostic(help(
        "name the agent with --agent: claude, codex, gemini, opencode or qwen. For another, use `countersign acp`"
    ))]
    NoHooks(String),
    #[error(
        "the policy asks for a sandbox, and installed hooks cannot confine an agent that is already running"
    )]
    #[diagnostic(help("start the agent with `countersign run`"))]
    CannotConfine,
    #[error("cannot {0}")]
    System(&'static str, #[source] io::Error),
}

/// News for the driver from other tasks and threads.
enum Notice {
    Input(Input),
    Signal(Signal, &'static str),
    Exited(Peer, io::Result<std::process::ExitStatus>),
    Relay {
        server: u32,
        pipes: Pipes,
    },
    Client {
        caller: Caller,
        pipes: Pipes,
    },
    Hook(Pipes),
    /// From the wrapper round the agent's shell.
    Output(crate::transport::shell::Piece, tokio::sync::oneshot::Sender<crate::transport::shell::Output>),
    PolicyFilesChanged,
    Loading(policies::LoadRequest, policies::LoadStep),
    Found(searches::Found),
    /// The wait for the lock on the counts of `over` rules has ended.
    CountsLocked(std::io::Result<std::fs::File>),
    Connection(
        countersign_protocol::vocabulary::Connection,
        Option<tokio::sync::oneshot::Sender<countersign_protocol::vocabulary::ConnectionVerdict>>,
    ),
    Screening(crate::screening::Report),
    Outlet(countersign_store::inbox::OutletEvent),
}

type Notices = mpsc::UnboundedSender<Notice>;

/// Proxies between this process's stdio and the child until the child has ended. Returns its exit status.
pub(crate) fn run(plan: Plan) -> Result<u8, RunError> {
    // Policies are read and calls are judged on other threads too, and need the stack that they have here.
    let runtime =
        tokio::runtime::Builder::new_current_thread().thread_stack_size(8 << 20).enable_all().build();
    let runtime = runtime.map_err(|cause| RunError::System("start the event loop", cause))?;
    let status = runtime.block_on(start(plan));
    // A search, or a wait for another process, must not hold up the end.
    runtime.shutdown_timeout(Duration::from_millis(200));
    status
}

async fn start(plan: Plan) -> Result<u8, RunError> {
    let Plan {
        protocol,
        command: words,
        servers,
        listen,
        upstream_timeout,
        mut sources,
        hub,
        approver,
        program: countersign,
        is_embedded,
    } = plan;
    let (program, arguments) = words.split_first().ok_or(RunError::NoCommand)?;
    let mut command = launch::CommandLine::new(program, arguments);
    // The folder goes when it is dropped, so it is kept until the run ends.
    let scratch =
        matches!(protocol, Protocol::Acp(_) | Protocol::Hooks(_)).then(files::scratch_folder).transpose();
    let scratch = scratch.map_err(|cause| RunError::System("make a temporary folder", cause))?;
    let scratch_path = scratch.as_ref().map_or(Path::new(""), tempfile::TempDir::path);
    let has_terminal = matches!(protocol, Protocol::Hooks(_));
    let is_installed = matches!(protocol, Protocol::InstalledHooks { .. });
    if has_terminal {
        // A call that changed the settings in it could switch the hooks off.
        sources.keep_secret(Some(scratch_path));
    }
    let (notices, news) = mpsc::unbounded_channel();
    let mut stderr = Stderr::default();
    let (home, workspace) = (sources.home().clone(), sources.workspace().map(ToOwned::to_owned));
    let (mut policies, policy) = policies::Policies::start(sources, notices.clone(), &mut stderr)?;
    watch_signals(&notices, has_terminal).map_err(|cause| RunError::System("listen for signals", cause))?;

    let own_program = || {
        countersign
            .clone()
            .map_or_else(std::env::current_exe, Ok)
            .map_err(|cause| RunError::System("find this program", cause))
    };
    let (mut setup, child) = match protocol {
        Protocol::Mcp { name } => {
            // Unless the server is listed, it is the child.
            let child = ServerSpec {
                name: name.clone(),
                reach: Reach::Command { command: words.clone(), env: Vec::new(), cwd: None },
            };
            let own = servers::describe(
                servers.first().unwrap_or(&child),
                Default::default(),
                workspace.as_deref(),
                &policy,
            );
            (
                Setup::Mcp { name, listens: listen.is_some(), folders: own.folders, bound: own.bound },
                Peer::Server(0),
            )
        }
        Protocol::Gateway(filters) => {
            let listed = |(server, tools)| servers::describe(server, tools, workspace.as_deref(), &policy);
            let servers = servers.iter().zip(filters).map(listed).collect();
            (Setup::Gateway { servers, listens: listen.is_some() }, Peer::Server(0))
        }
        Protocol::Acp(mut profile) => {
            command.add(&profile.launch, arguments.len(), scratch_path)?;
            acp_hooks::add(&mut profile, &words, &mut command, &own_program()?, scratch_path, &notices)?;
            let relay = offer_relay(&own_program()?, scratch_path, &notices)
                .map_err(|cause| RunError::System("open the relays' socket", cause))?;
            (Setup::Acp { profile, relay }, Peer::Agent)
        }
        Protocol::Hooks(profile) => (
            terminal::prepare(profile, &words, &mut command, &own_program()?, scratch_path, &notices)?,
            Peer::Agent,
        ),
        Protocol::InstalledHooks { .. } if policy.settings().confines() => {
            return Err(RunError::CannotConfine);
        }
        Protocol::InstalledHooks { profile, socket } => {
            terminal::listen(&socket, &notices)?;
            (Setup::Hooks { profile, interactive: true }, Peer::Agent)
        }
    };
    if let (Setup::Hooks { profile, .. }, Some(mirror)) = (&mut setup, command.mirrored_home())
        && policy.settings().confines()
    {
        mirror.leave_out(&profile.sandbox.fresh);
        profile.sandbox.write.push(mirror.path().to_owned());
    }
    shell_wrapper::add(&setup, &mut command, &own_program, scratch_path, &notices)?;
    let no_needs = Needs::default();
    let needs = match &setup {
        Setup::Acp { profile, .. } | Setup::Hooks { profile, .. } => &profile.sandbox,
        Setup::Mcp { .. } | Setup::Gateway { .. } => &no_needs,
    };
    let helper = if is_embedded { countersign.clone() } else { own_program().ok() };
    let spec = SandboxSpec {
        policy: &policy,
        workspace: workspace.as_deref(),
        home: &home,
        needs,
        shared: scratch.as_ref().map(tempfile::TempDir::path),
        countersign: helper.as_deref(),
        program: servers.is_empty().then_some(program),
    };
    let has_children =
        servers.is_empty() || servers.iter().any(|server| matches!(server.reach, Reach::Command { .. }));
    let confinement = match has_children {
        true => Confinement::new(spec, &mut policies, notices.clone(), &mut stderr)?,
        false => Confinement::none(notices.clone()),
    };
    let message_size = policy.settings().limits.message_size;
    let mut peers = peers::Peers::new(message_size, notices.clone());
    peers.withhold_secrets_of(&policy);
    if let Setup::Acp { profile, .. } = &setup {
        peers.inline_session_files(profile.session_files());
    }
    let (stdio, listener) = match listen {
        Some(listen) => (None, Some(offer_http(listen, message_size, &notices, &mut stderr).await?)),
        None if has_terminal || is_installed => (None, None),
        None => {
            let (stdio, pipes) =
                Stdio::open().map_err(|cause| RunError::System("use standard input and output", cause))?;
            peers.connect(Peer::Client, pipes);
            (Some(stdio), None)
        }
    };
    let child = (servers.is_empty() && !is_installed).then_some(child);
    let remotes = Remotes::new(home.clone(), message_size, upstream_timeout.unwrap_or(SILENCE_TIME));
    // A session's MCP servers are the orchestrator's, so they run outside the agent's sandbox.
    let of_servers =
        if child == Some(Peer::Agent) { Confinement::none(notices.clone()) } else { confinement.clone() };
    let mut servers = servers::Servers::new(servers, remotes, of_servers);
    match (child, &setup, servers.listed(0)) {
        (Some(_), Setup::Hooks { interactive, .. }, _) => {
            if *interactive {
                stderr.hold_lines();
            }
            peers.start_in_foreground(confinement.wrap_for_foreground(command.to_command())?)?
        }
        (Some(child), ..) => peers.start(child, confinement.wrap(command.to_command())?)?,
        (None, Setup::Mcp { listens: false, .. }, Some(server)) => {
            servers.start(&mut peers, Peer::Server(0), &server)?
        }
        (None, ..) => {}
    }

    // Fifty-three bits, so that the number survives any JSON reader.
    let seed = getrandom::u64()
        .map_err(|cause| RunError::System("get random numbers", io::Error::other(cause)))?
        >> 11;
    let now = Timestamp::now();
    let journal = Writer::create(&home, policy.settings(), now);
    let (of_home, settings) = (home.clone(), policy.settings().journal.clone());
    let tidying = tokio::task::spawn_blocking(move || upkeep::tidy(&of_home, &settings));
    let command = words.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    let outlet = outlet::OutletPort::open(
        approver,
        hub,
        &home,
        journal.run(),
        policy.settings().approvals,
        notices.clone(),
    )
    .await
    .map_err(|cause| RunError::System("prepare to report to the hub", cause))?;
    let results = results::Results::new(Routes::new(&setup), workspace.clone());
    let surroundings = Surroundings::new(&home, &setup, confinement, notices)
        .map_err(|cause| RunError::System("get random numbers", cause))?;
    let server_folders = surroundings::server_folders(&setup);
    let survey = Survey::take(workspace.as_deref(), &server_folders, &policy);
    let proxy = Proxy::new(
        RunSetup { seed, setup, command, workspace: workspace.clone(), policy: policy.clone() },
        now,
    );
    policies.watch(server_folders);
    let first_server = servers.listed(0);
    let guards = (policies, results, surroundings);
    let mut driver = driver::Driver::new(proxy, journal, (peers, servers), child, guards, outlet, stderr);
    driver.follow_policy(workspace.as_deref(), &policy, survey);
    if let Some(server) = first_server {
        driver.learn_secrets_of(&server);
    }
    if is_installed {
        driver.end_with_session();
        crate::transport::hook::report_ready()
            .map_err(|cause| RunError::System("detach from the hook", cause))?;
    }
    let status = driver.run(news).await;
    drop(stdio);
    if let Ok(Some(warning)) = tidying.await {
        Stderr::default().notice(&format!("warning: {warning}"));
    }
    if let Some(listener) = listener {
        listener.finish().await;
    }
    Ok(status)
}

/// An agent that has the terminal decides for itself what an interrupt means.
fn watch_signals(notices: &Notices, has_terminal: bool) -> io::Result<()> {
    let all = [(Signal::INT, "SIGINT"), (Signal::TERM, "SIGTERM"), (Signal::HUP, "SIGHUP")];
    for (number, name) in all.into_iter().filter(|(number, _)| !has_terminal || *number != Signal::INT) {
        let (mut signals, notices) = (signal(SignalKind::from_raw(number.as_raw()))?, notices.clone());
        tokio::spawn(async move {
            while signals.recv().await.is_some() && notices.send(Notice::Signal(number, name)).is_ok() {}
        });
    }
    Ok(())
}

async fn offer_http(
    listen: Listen,
    message_size: usize,
    notices: &Notices,
    stderr: &mut Stderr,
) -> Result<Listener, RunError> {
    let notices = notices.clone();
    let connected = move |caller, pipes| drop(notices.send(Notice::Client { caller, pipes }));
    let listener = Listener::start(listen, message_size, connected).await?;
    stderr.notice(&format!("listening on {}", listener.url()));
    Ok(listener)
}

/// Listens for relays. Returns the command that starts one, less its server's number.
fn offer_relay(countersign: &Path, folder: &Path, notices: &Notices) -> io::Result<Vec<String>> {
    let socket = RelaySocket::bind(folder)?;
    let command =
        [countersign, "relay".as_ref(), socket.path()].map(|word| word.to_string_lossy().into_owned());
    let notices = notices.clone();
    tokio::spawn(socket.serve(move |server, pipes| drop(notices.send(Notice::Relay { server, pipes }))));
    Ok(command.into())
}
