//! `countersign test`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use miette::miette;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::checker::Checker;
use super::sequence::{Request, Sequence};
use crate::cli::file_change::shown;
use crate::cli::options::PolicyOptions;
use crate::cli::output::{print, warn_briefly};
use countersign_policy::policy::{Verdict, closest};
use countersign_policy::secrets::masked;
use countersign_policy::text::{printable, shortened};
use countersign_store::config::read_text;
use countersign_store::journal::counted;

/// One more than the highest limit of an `over`.
const MOST_REPEATS: usize = 10_001;
const FORM: &str = r#"a line is {"tool": "...", "input": {...}, "expect": "allow" | "ask" | "deny"}, and may have user, session, approved, wait, repeat and note"#;

#[derive(Debug, clap::Args)]
pub(in crate::cli) struct Args {
    /// Each line is {"tool": ..., "input": {...}, "expect": "allow" | "ask" | "deny"}. A file is one session
    #[arg(required = true)]
    file: Vec<PathBuf>,
    #[command(flatten)]
    options: PolicyOptions,
}

#[derive(Deserialize)]
struct Case {
    #[serde(flatten)]
    request: Request,
    expect: String,
    repeat: Option<usize>,
    #[serde(flatten)]
    other: BTreeMap<String, IgnoredAny>,
}

pub(in crate::cli) fn run(args: Args) -> miette::Result<ExitCode> {
    let sources = args.options.sources()?;
    let loaded = sources.load(sources.workspace())?;
    warn_briefly(&loaded.warnings);
    let policy = Arc::new(loaded.policy);
    let checker = &mut Checker::new(&sources, &policy, &[]);
    let (mut text, mut reached, mut passed, mut failed) = (String::new(), BTreeSet::new(), 0, 0);
    for file in &args.file {
        let mut sequence = Sequence::new(None);
        for (line, expected, case) in read(file)? {
            let mut difference = None;
            for round in 1..=case.repeat.unwrap_or(1) {
                let judgement = sequence.judge(checker, case.request.clone());
                reached.extend(judgement.matched);
                if judgement.decision.verdict != expected {
                    difference.get_or_insert((round, judgement.decision));
                }
            }
            let Some((round, decision)) = difference else {
                passed += 1;
                continue;
            };
            failed += 1;
            let (tool, round) = (
                shortened(&case.request.tool, 200),
                case.repeat.map(|_| format!(" at call {round}")).unwrap_or_default(),
            );
            text += &format!(
                "{}:{line}: {}: expected {expected}, got {}{round}\n",
                shown(file),
                printable(&tool),
                decision.verdict
            );
            text += &format!("    {}\n", printable(&masked(&decision.justification)));
        }
    }
    let unreached = policy.rules_beside(&reached);
    if !unreached.is_empty() {
        text += "No case reached:\n";
        text.extend(unreached.iter().map(|rule| format!("    {}\n", printable(rule))));
    }
    text += &format!("{passed} passed, {failed} failed, {} not reached\n", counted(unreached.len(), "rule"));
    print(&text, ExitCode::from(u8::from(failed > 0)))
}

/// The cases, each with its line and the verdict that it expects.
fn read(file: &Path) -> miette::Result<Vec<(usize, Verdict, Case)>> {
    let text = read_text(file)?;
    let lines = (1..).zip(text.lines().map(str::trim));
    let mut cases = Vec::new();
    for (number, line) in
        lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#') && !line.starts_with("//"))
    {
        let fault = |why: &str| {
            miette!(help = FORM, "{}:{number}: {}", shown(file), printable(&masked(&shortened(why, 300))))
        };
        let case: Case = serde_json::from_str(line)
            .map_err(|error| fault(&error.to_string().replace(" at line 1 ", " at ")))?;
        let expected =
            Verdict::ALL.into_iter().find(|verdict| verdict.name().eq_ignore_ascii_case(&case.expect));
        let expected = expected.ok_or_else(|| fault(&format!("`{}` is no decision", case.expect)))?;
        if case.repeat.is_some_and(|times| !(1..=MOST_REPEATS).contains(&times)) {
            return Err(fault(&format!("`repeat` must be from 1 to {MOST_REPEATS}")));
        }
        // With its arguments under another name, the call would be judged as if it had none.
        if let Some(key) = case
            .other
            .keys()
            .find(|key| ["args", "arguments", "inputs", "input"].contains(&key.to_lowercase().as_str()))
        {
            return Err(fault(&format!("the arguments belong under `input`, not `{key}`")));
        }
        let known = ["user", "session", "approved", "wait", "repeat"];
        if let Some((key, meant)) = case.other.keys().find_map(|key| Some((key, closest(key, known)?))) {
            return Err(fault(&format!("`{key}` means nothing here; did you mean `{meant}`?")));
        }
        cases.push((number, expected, case));
    }
    match cases.is_empty() {
        true => Err(miette!(help = FORM, "{} has no case", shown(file))),
        false => Ok(cases),
    }
}
