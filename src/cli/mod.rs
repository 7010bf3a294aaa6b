//! The command line: one file for each command.

mod acp;
mod approvals;
mod audit;
mod check;
mod completions;
mod confined;
mod demo;
mod doctor;
mod event_loop;
mod examples;
mod file_change;
mod first_request;
mod grants;
mod hooks;
mod http;
mod hub;
mod init;
mod lint;
mod login;
mod manual;
mod mcp;
mod options;
mod output;
mod own_server;
mod pins;
mod relay;
mod replay;
mod run;
mod screen;
mod serve;
mod teams;
mod trust;
mod wrap;

use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::transport::{hook, shell};

/// The exit status for a bad call or configuration.
const USAGE_ERROR: u8 = 2;

/// One policy, one approval trail and one verifiable journal for ACP agents and MCP servers.
#[derive(Debug, Parser)]
#[command(name = "countersign", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Run a coding agent in its own terminal, under the policy
    Run(acp::Args),
    /// Govern an agent that an editor extension or a desktop app starts
    Hooks(hooks::Args),
    /// Stand between an orchestrator and a coding agent
    Acp(acp::Args),
    /// Stand between an MCP client and a server
    Mcp(mcp::Args),
    /// From inside the sandbox, ask the user to run one command outside it
    Outside(confined::OutsideArgs),
    /// Sign in to a remote MCP server with OAuth
    Login(login::Args),
    /// Delete the tokens of a remote MCP server
    Logout(login::Server),
    /// Explain what the policy decides for one call
    Check(check::Args),
    /// Report mistakes in the policy
    Lint(lint::Args),
    /// Compare the policy's decisions with those that files of cases expect
    Test(check::test::Args),
    /// Check the whole set-up, and give the remedy for each fault
    Doctor(doctor::Args),
    /// Write a starter policy for this project
    Init(init::Args),
    /// Let this repository's policy files allow things
    Trust(trust::Args),
    /// See and answer the calls that wait for a person
    Approvals(approvals::Args),
    /// Serve the inbox and past runs as a web page and an API
    Serve(serve::Args),
    /// List or revoke what people have allowed for good, or granted a running model
    Grants(grants::Args),
    /// See how MCP tools have changed, and accept that
    Pins(pins::Args),
    /// Put the MCP servers of your clients behind the proxy
    Wrap(wrap::Args),
    /// Read, verify and export journals
    Audit(audit::Args),
    /// Run a journal again, under its own policy or another
    Replay(replay::Args),
    /// Watch the proxy at work, with a scripted agent
    Demo(demo::Args),
    /// Print a completion script for a shell
    Completions(completions::Args),
    /// Write a manual page for each command
    Manual(manual::Args),
    #[command(hide = true)]
    Relay(relay::Args),
    #[command(hide = true)]
    Confined(confined::Args),
    #[command(hide = true)]
    ConfinedGit(confined::Program),
    #[command(hide = true)]
    Mount,
    #[command(hide = true)]
    WithFiles(confined::FileArgs),
    #[command(hide = true)]
    OwnServer,
}

fn program() -> clap::Command {
    examples::added_to(Cli::command(), "")
}

/// Runs the `countersign` program with this process's arguments.
pub fn run_command_line() -> ExitCode {
    let mut words = std::env::args_os().skip(1);
    match words.next() {
        Some(command) if command == hook::COMMAND => return hook::run(words),
        Some(command) if command == shell::COMMAND => return shell::run(words),
        _ => {}
    }
    // An error often ends in a client's log, where it should stay one line.
    let _ =
        miette::set_hook(Box::new(|_| Box::new(miette::MietteHandlerOpts::new().wrap_lines(false).build())));
    let cli = match program()
        .try_get_matches()
        .and_then(|mut matches| Cli::from_arg_matches_mut(&mut matches))
    {
        Ok(cli) => cli,
        Err(error)
            if error.use_stderr()
                && std::env::args_os().nth(1).is_some_and(|command| command == "mcp" || command == "acp") =>
        {
            let _ = error.print();
            let text = error.to_string();
            let reason: Vec<_> = text.split("\n\n").take(1).flat_map(str::split_whitespace).skip(1).collect();
            first_request::answer_with(&miette::miette!("{}", reason.join(" ")));
            return ExitCode::from(USAGE_ERROR);
        }
        Err(error) => error.exit(),
    };
    let has_client = match &cli.command {
        Command::Acp(_) => true,
        Command::Mcp(args) => args.serves_stdio(),
        _ => false,
    };
    let outcome = match cli.command {
        Command::Run(args) => run::run(args),
        Command::Hooks(args) => hooks::run(args),
        Command::Acp(args) => acp::run(args),
        Command::Mcp(args) => mcp::run(args),
        Command::Login(args) => login::log_in(args),
        Command::Logout(server) => login::log_out(&server),
        Command::Demo(args) => demo::run(args),
        Command::Completions(args) => completions::run(&args, program()),
        Command::Manual(args) => manual::run(&args, program()),
        Command::Relay(args) => relay::run(args),
        Command::Confined(args) => confined::run(args),
        Command::ConfinedGit(git) => confined::run_git(&git),
        Command::WithFiles(args) => confined::run_with_files(&args),
        Command::Mount => Ok(confined::mount()),
        Command::Outside(args) => confined::run_outside(&args),
        Command::OwnServer => own_server::run(),
        Command::Check(args) => check::run(args),
        Command::Lint(args) => lint::run(args),
        Command::Test(args) => check::test::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Init(args) => init::run(args),
        Command::Trust(args) => trust::run(args),
        Command::Approvals(args) => approvals::run(args),
        Command::Serve(args) => serve::run(args),
        Command::Grants(args) => grants::run(args),
        Command::Pins(args) => pins::run(args),
        Command::Wrap(args) => wrap::run(args),
        Command::Audit(args) => audit::run(args),
        Command::Replay(args) => replay::run(args),
    };
    outcome.unwrap_or_else(|report| {
        // With stderr closed there is nobody left to tell.
        let _ = writeln!(std::io::stderr(), "{report:?}");
        if has_client {
            first_request::answer_with(&report);
        }
        ExitCode::from(USAGE_ERROR)
    })
}
