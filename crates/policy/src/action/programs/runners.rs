//! The behaviour of programs that run other commands, where the table of programs cannot express it.

use super::{Behaviour, CommandLine, NestedRun, RunsIn, is_stream, joined, listed};
use crate::action::files::Usage;
use crate::action::word::UnknownContent;
use crate::action::{CommandRole, SideEffect, Word};

const HIDDEN_SCRIPT: &str = "it runs commands from its input, which is not known beforehand";

pub(super) fn vouch(_: &CommandLine, behaviour: &mut Behaviour) {
    behaviour.vouches = true;
}

pub(super) fn reads_environment(_: &CommandLine, behaviour: &mut Behaviour) {
    behaviour.effects.insert(SideEffect::EnvRead);
}

/// The shell's own `time` can time a function. With other options it is the program.
pub(super) fn time(line: &CommandLine, behaviour: &mut Behaviour) {
    if !line.has_only("-p") {
        behaviour.place = RunsIn::Child;
    } else if let Some(NestedRun::Command { finds_functions, variables, words, .. }) =
        behaviour.runs.first_mut()
    {
        *finds_functions = true;
        if words.is_empty() && !variables.is_empty() {
            behaviour.unreadable = Some("it times an assignment");
        }
    }
}

pub(super) fn command(line: &CommandLine, behaviour: &mut Behaviour) {
    if line.has("-v -V") {
        *behaviour = Behaviour { role: CommandRole::ReadOnly, ..Behaviour::default() };
    }
}

/// A program that is given another name may act as another program.
pub(super) fn exec(line: &CommandLine, behaviour: &mut Behaviour) {
    if line.has("-a") {
        behaviour.acts();
    }
}

pub(super) fn env(line: &CommandLine, behaviour: &mut Behaviour) {
    if let Some(split) = line.values("-S --split-string").next() {
        let rest = line.rest.iter().map(|word| Word { text: word.quoted().into_owned(), ..word.clone() });
        let words: Vec<_> = [Word::new("env"), split.clone()].into_iter().chain(rest).collect();
        behaviour.runs = vec![NestedRun::script(joined(&words))];
        if split.text.contains('\\') {
            behaviour.unreadable = Some("env splits it by rules of its own");
        }
    } else if line.rest.first().is_some_and(|word| word.text == "-") {
        behaviour.runs = vec![NestedRun::command(line.rest.get(1..).unwrap_or_default())];
        behaviour.acts();
    }
    if line.has("-S -a -P --split-string --argv0")
        || line.values("-u --unset").any(|name| name.may_be("PATH"))
    {
        behaviour.acts();
    }
    if behaviour.runs.iter().all(|run| matches!(run, NestedRun::Command { words, .. } if words.is_empty())) {
        reads_environment(line, behaviour);
        behaviour.acts();
    }
}

/// Any one of the values that a program reads from its input.
fn item(line: &CommandLine) -> Word {
    let is_described =
        |input: &&Word| matches!(input.content(), Some(UnknownContent::Found(_) | UnknownContent::Number));
    line.input.filter(is_described).cloned().unwrap_or_else(|| Word::unknown(""))
}

pub(super) fn xargs(line: &CommandLine, behaviour: &mut Behaviour) {
    if line.rest.is_empty() {
        return;
    }
    let item = if line.has("-a -d --arg-file --delimiter") { Word::unknown("") } else { item(line) };
    let placeholder =
        line.values("-I -J -i --replace").last().map(Word::text).or(line.has("-i --replace").then_some("{}"));
    behaviour.runs = vec![match placeholder.filter(|placeholder| !placeholder.is_empty()) {
        Some(placeholder) => NestedRun::for_each(line.rest, placeholder, &item),
        None => {
            let items = Word::holding("…", item.content().cloned().unwrap_or(UnknownContent::Anything), true);
            let words = [line.rest, &[items]].concat();
            NestedRun::Command { variables: Vec::new(), words, shares_input: false, finds_functions: false }
        }
    }];
}

pub(super) fn parallel(line: &CommandLine, behaviour: &mut Behaviour) {
    let mut command: Vec<_> =
        line.rest.iter().take_while(|word| !word.text.starts_with(":::")).cloned().collect();
    if command.is_empty() {
        behaviour.unreadable = Some(HIDDEN_SCRIPT);
    }
    if !command.iter().any(|word| word.text.contains("{}")) {
        command.push(Word::new("{}"));
    }
    let script = joined(&command);
    behaviour.runs = vec![NestedRun::script(Word { text: script.text.replace("{}", "\"$1\""), ..script })];
}

/// `bash` and the shells that share its syntax.
pub(super) fn shell(line: &CommandLine, behaviour: &mut Behaviour) {
    let (mut inline, mut from_input, mut only_checks, mut is_plain) = (false, false, false, true);
    let mut rest = line.arguments;
    while let Some((word, after)) = rest.split_first().filter(|(word, _)| word.text.starts_with(['-', '+'])) {
        rest = after;
        let flags = word.text.get(1..).unwrap_or_default();
        let mut values = 0;
        match flags {
            "" | "-" => break,
            "-login" | "-norc" | "-noprofile" | "-posix" => {}
            "-rcfile" | "-init-file" => (values, is_plain) = (1, false),
            _ if flags.starts_with('-') || word.literal().is_none() => is_plain = false,
            _ => {
                inline |= flags.contains('c');
                from_input |= flags.contains('s');
                only_checks = word.text == "-n" && line.arguments.len() == 2;
                values = flags.matches(['o', 'O']).count();
                is_plain &= flags.chars().all(|flag| "clsneuxvo".contains(flag));
            }
        }
        let (values, after) = rest.split_at(values.min(rest.len()));
        is_plain &= values.iter().all(|value| listed("pipefail errexit nounset xtrace", value.text()));
        rest = after;
    }
    behaviour.vouches = true;
    behaviour.role = CommandRole::Program;
    match rest.split_first() {
        Some((script, arguments)) if inline => {
            let arguments = arguments.get(1..).filter(|_| !arguments.iter().take(1).any(Word::may_split));
            behaviour.runs.push(NestedRun::Script {
                text: script.clone(),
                arguments: arguments.map(<[Word]>::to_vec),
                posix: false,
            });
            if is_plain {
                behaviour.role = CommandRole::Wrapper;
            }
        }
        Some((file, _)) if only_checks && file.literal().is_some() => {
            behaviour.role = CommandRole::ReadOnly;
            behaviour.file(file, Usage::READ);
        }
        Some(_) if !from_input => script_file(rest, behaviour),
        _ => reads_commands(line, behaviour),
    }
}

pub(super) fn posix_shell(line: &CommandLine, behaviour: &mut Behaviour) {
    shell(line, behaviour);
    if let Some(NestedRun::Script { posix, .. }) = behaviour.runs.first_mut() {
        *posix = true;
    }
}

/// `source` and `.`.
pub(in crate::action) fn sourced(arguments: &[Word]) -> Behaviour {
    let mut behaviour = Behaviour::default();
    let dashes = arguments.iter().take_while(|word| word.text == "--").count();
    script_file(arguments.get(dashes..).unwrap_or_default(), &mut behaviour);
    if matches!(arguments, [file] if file.literal().is_some_and(|path| path.ends_with("/bin/activate"))) {
        behaviour.role = CommandRole::Activation;
    }
    behaviour
}

/// A script in a file is a program like any other, but one from a pipe cannot be read.
fn script_file(words: &[Word], behaviour: &mut Behaviour) {
    let Some((file, arguments)) = words.split_first() else { return };
    let is_open = file.content() == Some(&UnknownContent::Anything) && file.known_suffix().is_empty();
    if is_stream(file.text()) || file.text.starts_with("/proc/") {
        behaviour.unreadable = Some(HIDDEN_SCRIPT);
    } else if is_open && file.known_prefix().is_empty() {
        behaviour.unreadable = Some("the script is not known until the command runs");
    }
    behaviour.file(file, Usage::READ);
    behaviour.runs_input = behaviour.unreadable.is_some();
    behaviour.script = Some(file.clone());
    arguments.iter().for_each(|word| behaviour.mention(word));
}

pub(super) fn reads_commands(line: &CommandLine, behaviour: &mut Behaviour) {
    match line.input.filter(|script| !script.text.is_empty()) {
        Some(script) => behaviour.runs.push(NestedRun::script(script.clone())),
        None => behaviour.unreadable = Some(HIDDEN_SCRIPT),
    }
    behaviour.runs_input = line.input.is_none_or(|script| script.literal().is_none());
}

/// The script of a shell with another syntax is still followed as bash, so that deny rules catch the plain cases.
pub(super) fn foreign_shell(line: &CommandLine, behaviour: &mut Behaviour) {
    let is_inline = |word: &Word| {
        listed("-c --command -command /c /k -e -ec -encodedcommand", &word.text.to_ascii_lowercase())
    };
    let start = line.arguments.iter().position(is_inline);
    behaviour.runs.extend(
        start.and_then(|at| line.arguments.get(at + 1..)).map(|script| NestedRun::script(joined(script))),
    );
    if start.is_some() || line.operands.is_empty() {
        behaviour.unreadable = Some("this shell's language is not analysed");
    }
}

pub(super) fn sudo(line: &CommandLine, behaviour: &mut Behaviour) {
    if line.has("-e --edit") {
        behaviour.runs.clear();
        line.rest.iter().for_each(|file| behaviour.file(file, Usage::WRITE));
    } else if line.rest.is_empty() && line.has("-s -i --shell --login") {
        reads_commands(line, behaviour);
    }
}

/// The command is what follows `--`.
pub(super) fn after_dashes(line: &CommandLine, behaviour: &mut Behaviour) {
    run_after(line, "--", behaviour);
}

pub(super) fn nix(line: &CommandLine, behaviour: &mut Behaviour) {
    run_after(line, "-c --command", behaviour);
}

fn run_after(line: &CommandLine, markers: &str, behaviour: &mut Behaviour) {
    let start = line.arguments.iter().position(|word| listed(markers, word.text()));
    behaviour.runs.extend(start.and_then(|at| line.arguments.get(at + 1..)).map(NestedRun::command));
    behaviour.vouches = true;
}

/// Two programs are called `dotenv`. One takes the command directly, and the other after `run`.
pub(super) fn skip_run(line: &CommandLine, behaviour: &mut Behaviour) {
    let skipped = line.rest.iter().take_while(|word| listed("run --", word.text())).count();
    behaviour.runs = vec![NestedRun::command(line.rest.get(skipped..).unwrap_or_default())];
}

pub(super) fn each_operand(line: &CommandLine, behaviour: &mut Behaviour) {
    behaviour.runs.extend(line.operands.iter().map(|script| NestedRun::script((*script).clone())));
    behaviour.vouches = true;
}

/// `npx tool@1.2` runs `tool`.
pub(super) fn package(_: &CommandLine, behaviour: &mut Behaviour) {
    if let Some(NestedRun::Command { words, .. }) = behaviour.runs.first_mut() {
        if let Some(program) = words.first_mut().filter(|program| program.literal().is_some())
            && let Some(at @ 1..) = program.text.rfind('@')
        {
            program.text.truncate(at);
            behaviour.role = CommandRole::Program;
        }
        if words.get(1).is_some_and(|word| word.text == "--") {
            words.remove(1);
        }
    }
}

/// `just --command` runs any command, and `:::` in `mise run` starts further tasks.
pub(super) fn tasks(line: &CommandLine, behaviour: &mut Behaviour) {
    if line.has("-c --command") {
        run_after(line, "-c --command", behaviour);
    } else if line.arguments.iter().any(|word| word.text == ":::") {
        behaviour.unreadable = Some("it runs several tasks");
    }
}

/// `tmux` and `screen` start commands, and type them into shells.
pub(super) fn multiplexer(line: &CommandLine, behaviour: &mut Behaviour) {
    let starts =
        "new new-session new-window neww split-window splitw respawn-pane run-shell run send-keys send";
    let skipped = usize::from(listed(starts, line.first()));
    if skipped == 1 || line.has("-m") {
        let typed = line.operands.iter().skip(skipped).filter(|word| !listed("Enter C-m C-c", word.text()));
        behaviour.runs.push(NestedRun::script(joined(&typed.copied().cloned().collect::<Vec<_>>())));
        behaviour.vouches = true;
    }
}

/// Countersign's own subcommands count as administration unless listed as harmless, so a new one is refused.
pub(super) fn countersign(line: &CommandLine, behaviour: &mut Behaviour) {
    let words: Vec<_> = line.operands.iter().take(2).map(|word| word.literal().unwrap_or("?")).collect();
    let only_looks = match words.as_slice() {
        [] | ["check" | "test" | "lint" | "help" | "replay" | "demo" | "acp" | "mcp" | "run", ..] => true,
        ["approvals" | "grants" | "pins"] | ["approvals" | "grants" | "pins", "list"] => true,
        ["audit"] | ["audit", "list" | "show" | "verify" | "export" | "report" | "summary" | "anchor"] => {
            true
        }
        _ => line.has("-h --help") && line.before_dashes.is_none() && line.options.len() == 1,
    };
    // It only asks. The command is judged when that request reaches the gate.
    if words.first() == Some(&"outside") {
        behaviour.role = CommandRole::Wrapper;
        return;
    }
    behaviour.administers = !only_looks;
    if matches!(words.first(), Some(&("acp" | "mcp" | "run"))) {
        after_dashes(line, behaviour);
    }
}
