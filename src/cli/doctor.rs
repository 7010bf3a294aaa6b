//! `countersign doctor`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::event_loop::to_its_end;
use super::file_change::shown;
use super::options::PolicyOptions;
use super::output::{in_one_line, print};
use crate::runtime::{known_profiles, probe};
use countersign_policy::action::Call;
use countersign_policy::policy::{KnownTool, Policy, Severity};
use countersign_policy::text::printable;
use countersign_protocol::vocabulary::ServerSpec;
use countersign_store::config::{
    ClientFile, ConfigError, Home, LastingProgram, Rewritten, ServersFile, Sources, client_files,
    wrap_servers,
};
use countersign_store::files;
use countersign_store::journal::{counted, store, upkeep};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// A client's list of MCP servers, such as .mcp.json. They are started, and their tools compared with the rules
    file: Option<PathBuf>,
    #[command(flatten)]
    options: PolicyOptions,
}

#[derive(Clone, Copy, PartialEq)]
enum Health {
    Fine,
    /// Worth knowing, and perhaps meant.
    Note,
    Fault,
}

#[derive(Default)]
struct Report {
    text: String,
    faults: usize,
}

impl Report {
    fn heading(&mut self, title: &str) {
        self.text += &format!("{title}\n");
    }

    fn add(&mut self, health: Health, what: impl AsRef<str>) {
        let word = match health {
            Health::Fine => "ok",
            Health::Note => "note",
            Health::Fault => "FAULT",
        };
        self.faults += usize::from(health == Health::Fault);
        self.text += &format!("  {word:<5}  {}\n", printable(what.as_ref()));
    }
}

pub(super) fn run(args: Args) -> miette::Result<ExitCode> {
    let file = args.file.as_deref().map(ServersFile::read);
    let mut sources = args.options.sources()?;
    if let (None, Some(Ok(file))) = (sources.workspace(), &file)
        && let Some(project) = file.project()
    {
        sources = args.options.with_workspace(project).sources()?;
    }
    let report = &mut Report::default();
    let policy = check_policy(&sources, report).map(Arc::new);
    check_state(sources.home(), report);
    check_sandbox(policy.as_deref(), report);
    check_agents(sources.home(), report);
    report.heading("Servers");
    match (file, &policy) {
        (None, _) => check_clients(&sources, report),
        (Some(_), None) => report.add(Health::Note, "none was started, since the policy does not load"),
        (Some(file), Some(policy)) => match file.and_then(|file| read_servers(&file, &sources, report)) {
            Ok(servers) => to_its_end(check_servers(servers, &sources, policy, report))?,
            Err(error) => report.add(Health::Fault, in_one_line(&error)),
        },
    }
    print(
        &format!("{}\n{}\n", report.text, counted(report.faults, "fault")),
        ExitCode::from(u8::from(report.faults > 0)),
    )
}

/// Returns the policy, unless it has an error.
fn check_policy(sources: &Sources, report: &mut Report) -> Option<Policy> {
    report.heading("Policy");
    let inspection = sources.inspect(sources.workspace());
    for finding in &inspection.findings {
        report.add(
            if finding.severity == Severity::Advice { Health::Note } else { Health::Fault },
            finding.to_string(),
        );
    }
    let policy = inspection.into_loaded().ok()?.policy;
    match policy.spec().rule_sets.iter().map(|set| set.rules.len()).sum::<usize>() {
        0 => report.add(Health::Note, "there is no rule (`countersign init` writes a starter policy)"),
        rules => report
            .add(Health::Fine, format!("{}, in the mode {}", counted(rules, "rule"), policy.settings().mode)),
    }
    for (name, hook) in &policy.settings().hooks {
        let program = hook
            .command
            .as_deref()
            .and_then(|line| shlex::split(line)?.into_iter().next())
            .filter(|word| word.starts_with(['/', '~']));
        if let Some(missing) =
            program.and_then(|word| sources.expand(Path::new(&word), None)).filter(|path| !path.is_file())
        {
            report.add(
                Health::Fault,
                format!(
                    "the hook `{name}` runs {}, which is not there (install it, or mend the path)",
                    shown(&missing)
                ),
            );
        }
    }
    Some(policy)
}

fn check_state(home: &Home, report: &mut Report) {
    use std::os::unix::fs::PermissionsExt;
    report.heading("State folder");
    let (folder, name) = (home.state_dir(), shown(home.state_dir()));
    let written = files::create_private_folder(folder)
        .and_then(|()| files::Draft::new(&folder.join("doctor"), "trial").map(drop));
    match written.and_then(|()| folder.metadata()) {
        Err(cause) => report.add(
            Health::Fault,
            format!("cannot write in {name}: {cause} (mend that, or set COUNTERSIGN_HOME to another folder)"),
        ),
        Ok(metadata) if metadata.permissions().mode() & 0o022 != 0 => {
            report.add(Health::Fault, format!("other users can write in {name} (run `chmod 700` on it)"));
        }
        Ok(_) => report.add(Health::Fine, name),
    }
    upkeep::size_warning(&store::all(home).unwrap_or_default())
        .inspect(|text| report.add(Health::Note, text));
}

fn check_sandbox(policy: Option<&Policy>, report: &mut Report) {
    report.heading("Sandbox");
    match (crate::sandbox::check(), policy.is_some_and(|policy| policy.settings().confines())) {
        (Ok(()), true) => report.add(Health::Fine, "bubblewrap works, and the policy uses it"),
        (Ok(()), false) => report
            .add(Health::Fine, "bubblewrap works, and is not used (`mode = \"contained\"` asks far less)"),
        (Err(error), true) => report.add(Health::Fault, in_one_line(&error)),
        (Err(error), false) => report
            .add(Health::Note, format!("the policy needs none, and none can start: {}", in_one_line(&error))),
    }
}

fn check_agents(home: &Home, report: &mut Report) {
    report.heading("Agents");
    let profiles = match known_profiles(home) {
        Ok(profiles) => profiles,
        Err(error) => return report.add(Health::Fault, in_one_line(&error)),
    };
    let (before, folders) = (report.text.len(), std::env::var_os("PATH").unwrap_or_default());
    let is_on_path =
        |name: &&String| std::env::split_paths(&folders).any(|folder| folder.join(name).is_file());
    for profile in &profiles {
        let (name, Some(setup)) = (&profile.name, &profile.hooks) else {
            if is_on_path(&&profile.name) {
                let name = &profile.name;
                report.add(
                    Health::Note,
                    format!("{name} is governed only behind `countersign acp`, and not in its own terminal"),
                );
            }
            continue;
        };
        match (super::hooks::inspect(profile), setup.programs.iter().find(is_on_path)) {
            (Some(Ok(file)), _) => {
                report.add(Health::Fine, format!("{name} is governed by the hooks in {}", shown(&file)))
            }
            (Some(Err(error)), _) => {
                report.add(Health::Fault, format!("{name}: {}", in_one_line(error.as_ref())))
            }
            (None, Some(program)) => {
                let hooks = setup
                    .install
                    .as_ref()
                    .map(|_| format!(", or run `countersign hooks install {name}`"))
                    .unwrap_or_default();
                report.add(Health::Note, format!("{name} is not governed when started by itself (use `countersign run -- {program}`{hooks})"));
            }
            (None, None) => {}
        }
    }
    if report.text.len() == before {
        report.add(Health::Note, "none that has a profile is on PATH");
    }
}

fn check_clients(sources: &Sources, report: &mut Report) {
    let before = report.text.len();
    for ClientFile { client, path } in client_files(sources.workspace()) {
        let check =
            |file: ServersFile| if file.is_empty() { Ok(()) } else { check_wrapping(client, &file, report) };
        if let Err(error) = ServersFile::read(&path).and_then(check) {
            report.add(Health::Note, format!("{client}: {}", in_one_line(&error)));
        }
    }
    if let Some(caution) = Home::caution_for_clients().filter(|_| report.text.len() > before) {
        report.add(Health::Note, caution);
    }
    let found = if report.text.len() == before { "no client here lists one" } else { "none was started" };
    report.add(Health::Note, format!("{found} (to try those of a file: countersign doctor FILE)"));
}

/// Says which servers of a client's file run through the proxy.
fn check_wrapping(client: &str, file: &ServersFile, report: &mut Report) -> Result<(), ConfigError> {
    let program = LastingProgram::locate().map_or_else(|_| "countersign".into(), |program| program.path);
    let Rewritten { mut governed, mut changed, bare, faults, .. } =
        wrap_servers(file, &program.to_string_lossy(), None)?;
    governed.retain(|name| !changed.contains(name));
    changed.retain(|name| !bare.contains(name));
    let (path, mend) = (
        shown(file.path()),
        format!("run `countersign wrap {}`", shlex::try_quote(&shown(file.path())).unwrap_or_default()),
    );
    for (health, names, state, remedy) in [
        (Health::Fine, governed, "governed", &path),
        (Health::Note, changed, "wrapped with a program or a workspace that is out of date", &mend),
        (Health::Note, bare, "not governed, unless a gateway or `countersign run` stands in front", &mend),
    ] {
        if !names.is_empty() {
            report.add(health, format!("in {client}, {state}: {} ({remedy})", names.join(", ")));
        }
    }
    faults.iter().for_each(|fault| report.add(Health::Note, format!("in {client}, not governed: {fault}")));
    Ok(())
}

fn read_servers(
    file: &ServersFile,
    sources: &Sources,
    report: &mut Report,
) -> Result<Vec<ServerSpec>, ConfigError> {
    let servers = file.servers(sources)?;
    servers.faults.iter().for_each(|fault| report.add(Health::Fault, fault.to_string()));
    check_wrapping("the file", file, report)?;
    Ok(servers.usable.into_iter().map(|(server, _)| server).collect())
}

async fn check_servers(
    servers: Vec<ServerSpec>,
    sources: &Sources,
    policy: &Arc<Policy>,
    report: &mut Report,
) -> miette::Result<()> {
    let listings =
        servers.iter().map(|server| probe::list_tools(&server.name, &server.reach, sources, policy));
    let (mut tools, mut unlisted) = (Vec::new(), Vec::new());
    for (server, listing) in servers.iter().zip(futures::future::join_all(listings).await) {
        if known_tool(server, &serde_json::json!({ "name": "any" }), policy)
            .is_some_and(|tool| policy.settings().is_misnamed(&tool.call))
        {
            report.add(Health::Fault, format!("`{}` is not the server that `[servers]` describes, so its allow rules do not hold (mend one of the two)", server.name));
        }
        match listing {
            Ok(definitions) => {
                report.add(
                    Health::Fine,
                    format!("`{}` starts, and lists {}", server.name, counted(definitions.len(), "tool")),
                );
                tools.extend(
                    definitions.iter().filter_map(|definition| known_tool(server, definition, policy)),
                );
            }
            Err(error) => {
                report.add(Health::Fault, format!("`{}`: {}", server.name, in_one_line(&error)));
                unlisted.push(Call::server_name_in_rules(&server.name));
            }
        }
    }
    for mismatch in policy.mismatches(&tools, &unlisted) {
        report.add(
            if mismatch.is_certain { Health::Fault } else { Health::Note },
            format!("{} ({})", mismatch.message, mismatch.help),
        );
    }
    Ok(())
}

fn known_tool(server: &ServerSpec, definition: &Value, policy: &Policy) -> Option<KnownTool> {
    let mut call = Call::mcp(&server.name, definition["name"].as_str()?, Map::new());
    call.bound_servers = Some(server.reach.bound_in(policy.settings()));
    let arguments =
        definition["inputSchema"]["properties"].as_object().map(|names| names.keys().cloned().collect());
    Some(KnownTool { call, arguments })
}
