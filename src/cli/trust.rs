//! `countersign trust`.

use std::path::PathBuf;
use std::process::ExitCode;

use miette::miette;

use super::output::{print, warn_briefly};
use countersign_policy::policy::{Policy, Source, Verdict};
use countersign_policy::text::printable;
use countersign_store::config::{Sources, record_trust, revoke_trust};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Withdraw the trust, so that only what tightens applies again
    #[arg(long)]
    revoke: bool,
    /// The project's folder [default: the current one]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
}

pub(super) fn run(args: Args) -> miette::Result<ExitCode> {
    let sources = Sources::new(args.workspace.as_deref())?;
    let inspection = sources.inspect(sources.workspace());
    let no_project =
        || miette!(help = "run it in a project's folder, or give --workspace", "there is no project here");
    let project = inspection.project.as_deref().ok_or_else(no_project)?;
    let name = project.to_string_lossy();
    if args.revoke {
        revoke_trust(sources.home(), project)?;
        return print(
            &format!("{} is not trusted: only what tightens applies.\n", printable(&name)),
            ExitCode::SUCCESS,
        );
    }
    if let Some(error) = inspection.error() {
        return Err(error.into());
    }
    if inspection.digests.is_empty() {
        return Err(miette!(
            help = "`countersign init` writes one",
            "{} has no policy file to trust",
            printable(&name)
        ));
    }
    record_trust(sources.home(), project, &inspection.digests)?;
    let loaded = sources.load(sources.workspace())?;
    warn_briefly(&loaded.warnings);
    let files: String = inspection.digests.keys().map(|file| format!("  {}\n", printable(file))).collect();
    let text =
        format!("Trusted in {}, until they change:\n{files}{}", printable(&name), gained(&loaded.policy));
    print(&text, ExitCode::SUCCESS)
}

/// What the repository's files allow and set, so that the user sees what was accepted.
fn gained(policy: &Policy) -> String {
    let spec = policy.spec();
    let rules = spec
        .rule_sets
        .iter()
        .filter(|set| set.layer.source() == Source::Repo)
        .flat_map(|set| set.rules.iter());
    let allows =
        rules.filter(|rule| rule.decision == Verdict::Allow).map(|rule| format!("allow {}", rule.pattern));
    let values = serde_json::json!(spec.settings);
    let keys = spec.setting_layers.iter().filter(|(_, layer)| layer.source() == Source::Repo);
    let settings = keys.filter_map(|(key, _)| Some(format!("{key} = {}", values.get(key)?)));
    let lines: String = settings.chain(allows).map(|line| format!("  {}\n", printable(&line))).collect();
    if lines.is_empty() { lines } else { format!("Now in force:\n{lines}") }
}
