//! `countersign lint`.

use std::process::ExitCode;

use super::options::PolicyOptions;
use super::output::print;
use countersign_policy::policy::Severity;
use countersign_store::journal::counted;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Print one JSON object for each finding
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    options: PolicyOptions,
}

pub(super) fn run(args: Args) -> miette::Result<ExitCode> {
    let sources = args.options.sources()?;
    let inspection = sources.inspect(sources.workspace());
    let mut findings = inspection.findings;
    findings.sort_by(|a, b| (&a.file, a.line()).cmp(&(&b.file, b.line())));
    let count = |severity| findings.iter().filter(|finding| finding.severity == severity).count();
    let status = ExitCode::from(u8::from(count(Severity::Error) > 0));
    if args.json {
        return print(
            &findings.iter().map(|finding| format!("{}\n", serde_json::json!(finding))).collect::<String>(),
            status,
        );
    }
    let mut text: String = findings.iter().map(|finding| format!("{:?}\n", finding.report())).collect();
    let rules =
        inspection.policy.iter().flat_map(|policy| &policy.spec().rule_sets).map(|set| set.rules.len()).sum();
    let counts = [
        (rules, "rule"),
        (count(Severity::Error), "error"),
        (count(Severity::Warning), "warning"),
        (count(Severity::Advice), "note"),
    ];
    let [rules, errors, warnings, notes] = counts.map(|(count, noun)| counted(count, noun));
    text += &format!("{rules} checked: {errors}, {warnings}, {notes}\n");
    print(&text, status)
}
