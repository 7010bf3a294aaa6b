//! `countersign check`.

mod checker;
mod sequence;
pub(super) mod test;

use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::process::ExitCode;

use miette::miette;
use serde_json::Map;

use self::checker::Checker;
use self::sequence::{Request, Sequence};
use super::options::PolicyOptions;
use super::output::{finish, warn_briefly};
use countersign_policy::action::{Actor, Call};
use countersign_policy::policy::call_with_argument;
use countersign_policy::policy::{Context, Decision, Judgement, Policy, Reason, Verdict, check_tool_name};
use countersign_policy::text::printable;
use countersign_store::files::LOCK_PATIENCE;
use countersign_store::history::StoredHistory;
use countersign_store::real_disk::RealDisk;

/// The parts of a call that are listed, of a script that may have thousands.
const MOST_PARTS: usize = 40;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Bash, Read, Edit, WebFetch, mcp__SERVER__TOOL or any other tool
    #[arg(required_unless_present = "batch")]
    tool: Option<String>,
    /// The command, path or URL, or the tool's arguments as a JSON object
    argument: Option<String>,
    /// Read {"tool": ..., "input": {...}} on each line of stdin, and write a decision for each
    #[arg(long, conflicts_with = "tool")]
    batch: bool,
    /// Print the decision as JSON
    #[arg(long)]
    json: bool,
    /// Judge the call as made by this subagent (repeat for nested ones, outermost first)
    #[arg(long, value_name = "NAME")]
    subagent: Vec<String>,
    /// Judge the call as made by the caller with this name under `--listen`
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    #[command(flatten)]
    options: PolicyOptions,
}

pub(super) fn run(args: Args) -> miette::Result<ExitCode> {
    let sources = args.options.sources()?;
    let loaded = sources.load(sources.workspace())?;
    warn_briefly(&loaded.warnings);
    let policy = &std::sync::Arc::new(loaded.policy);
    let out = &mut BufWriter::new(io::stdout().lock());
    let checker = &mut Checker::new(&sources, policy, &args.subagent);
    let written = match &args.tool {
        None => batch(checker, args.user, out),
        Some(tool) => {
            let actor = Actor { user: args.user, ..Actor::default() };
            let (call, judgement) = checker.judge(
                call(tool, args.argument.as_deref())?,
                &actor,
                &StoredHistory::of(sources.home(), LOCK_PATIENCE),
            );
            let context = Context { actor: Some(&actor), ..checker.context };
            match args.json {
                true => write_line(&judgement.decision, out),
                false => explain(policy, &call, &judgement, &context, out),
            }
        }
    };
    finish(written.and_then(|()| out.flush()), ExitCode::SUCCESS)
}

fn call(tool: &str, argument: Option<&str>) -> miette::Result<Call> {
    if let Err(malformed) = check_tool_name(tool) {
        let usage =
            "give the tool and its argument apart, as in: countersign check Bash 'git push'".to_owned();
        let help = malformed.help.filter(|help| help.starts_with("did you")).unwrap_or(usage);
        return Err(miette!(help = help, "`{}` is not a tool's name", printable(tool)));
    }
    let built_in = call_with_argument(tool, argument.unwrap_or_default());
    match (argument.map(serde_json::from_str), built_in) {
        (Some(Ok(input)), _) => Ok(Call::new(tool, input)),
        (Some(Err(_)), Some(call)) => Ok(call),
        (Some(Err(error)), None) => Err(miette!(
            help = "write them like '{\"name\": \"value\"}'",
            "the arguments of {tool} are not a JSON object: {error}"
        )),
        (None, _) if matches!(tool, "Bash" | "Read" | "Edit" | "Write" | "WebFetch") => Err(miette!(
            help = "for example: countersign check Bash 'git push'",
            "{tool} needs its command, path or URL"
        )),
        (None, _) => Ok(Call::new(tool, Map::new())),
    }
}

fn explain(
    policy: &Policy,
    call: &Call,
    judgement: &Judgement,
    context: &Context,
    out: &mut impl Write,
) -> io::Result<()> {
    let decision = &judgement.decision;
    writeln!(out, "{}: {}", decision.verdict, decision.justification)?;
    let parts = policy.explain(call, judgement);
    if parts.len() > 1 {
        writeln!(out)?;
        for part in parts.iter().take(MOST_PARTS) {
            writeln!(out, "  {:<5}  {}\n         {}", part.verdict.name(), part.part, part.cause)?;
        }
        if parts.len() > MOST_PARTS {
            writeln!(out, "  and {} more parts", parts.len() - MOST_PARTS)?;
        }
    }
    writeln!(out, "\nlayer:  {}\nmode:   {}", decision.policy_layer.name(), judgement.mode)?;
    if let Some(proposal) = policy.propose(call, context, judgement, &RealDisk) {
        writeln!(out, "always: {}", proposal.rules.join(", "))?;
    }
    Ok(())
}

const ONLY_THE_CALL: &str = "a line's `user` is no text, its `approved` no boolean or its `wait` no duration, \
so only its `tool` and `input` count";

fn batch(checker: &mut Checker, user: Option<String>, out: &mut impl Write) -> io::Result<()> {
    let mut sequence = Sequence::new(user);
    let limit = checker.policy.settings().limits.message_size;
    let mut input = BufReader::new(io::stdin().lock());
    let mut line = Vec::new();
    loop {
        // A program that waits for each answer gets it before the next line is read.
        if input.buffer().is_empty() {
            out.flush()?;
        }
        line.clear();
        if input.by_ref().take((limit as u64).saturating_add(1)).read_until(b'\n', &mut line)? == 0 {
            return Ok(());
        }
        let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
        let decision = if line.len() > limit && !line.ends_with(b"\n") {
            input.skip_until(b'\n')?;
            Decision::builtin(
                Verdict::Deny,
                Reason::Limit,
                format!("The line is longer than limits.message_size, which is {limit} bytes."),
            )
        } else if text.is_empty() {
            continue;
        } else {
            let bare = |_| Request::bare(text).inspect(|_| checker.tell(ONLY_THE_CALL.to_owned()));
            match serde_json::from_slice(text).or_else(bare) {
                Ok(request) => sequence.judge(checker, request).decision,
                Err(error) => {
                    let why = format!(r#"The line is not {{"tool": "...", "input": {{...}}}}: {error}."#);
                    Decision::builtin(Verdict::Deny, Reason::Malformed, why)
                }
            }
        };
        write_line(&decision, out)?;
    }
}

fn write_line(decision: &Decision, out: &mut impl Write) -> io::Result<()> {
    serde_json::to_writer(&mut *out, decision)?;
    writeln!(out)
}
