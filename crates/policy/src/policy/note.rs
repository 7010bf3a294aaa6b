//! The note that tells a model what it may do. What it says of a kind of call comes from deciding such a call.

use std::path::Path;

use serde_json::Map;

use super::{Context, Grade, Needs, Policy, Reason, Verdict, connection_call};
use crate::action::{Access, Call, Facts, Subject};
use crate::text::{printable, shortened};

/// A name that no rule is likely to have.
const ANYTHING: &str = "countersign-example";
const MOST_LISTED: usize = 24;

impl Policy {
    /// The same for the same policy and context, since it looks at no file.
    pub fn note_for_model(&self, context: &Context, can_ask: bool, can_request: bool) -> String {
        let (settings, disk) = (self.settings(), Facts::default());
        let outcome = |call: Call| match self.decide(&call, context, &disk).decision {
            decision if decision.verdict == Verdict::Allow => "allowed",
            decision if decision.verdict == Verdict::Ask && can_ask => "the user is asked",
            decision if decision.reason == Reason::Filesystem => "blocked by the sandbox",
            _ => "denied",
        };
        let command =
            |text: &str| Call { subject: Subject::Command(text.to_owned()), ..Call::new("Bash", Map::new()) };
        let file = |tool: &str, access, folder: &Path| Call {
            subject: Subject::Files(vec![(access, folder.join(ANYTHING))]),
            ..Call::new(tool, Map::new())
        };
        let mut lines = vec![format!(
            "Countersign checks your tool calls. The mode is {}. Where no rule applies:",
            context.mode
        )];
        if let Some(workspace) = context.workspace {
            lines.push(format!(
                "- Reading in the workspace: {}.",
                outcome(file("Read", Access::Read, workspace))
            ));
            lines.push(format!(
                "- Editing in the workspace: {}.",
                outcome(file("Edit", Access::Write, workspace))
            ));
        }
        lines.push(format!("- Reading elsewhere: {}.", outcome(file("Read", Access::Read, Path::new("/")))));
        lines.push(format!("- Editing elsewhere: {}.", outcome(file("Edit", Access::Write, Path::new("/")))));
        lines.push(format!("- Commands that do more than read: {}.", outcome(command(ANYTHING))));
        lines.push(format!(
            "- Destructive commands: {}.",
            outcome(command(&format!("git branch -D {ANYTHING}")))
        ));
        if let Some(network) = &settings.network {
            lines.push(format!(
                "- Connecting to an unlisted host: {}.",
                outcome(connection_call(&format!("{ANYTHING}.invalid:443")))
            ));
            lines.extend(list(
                "Hosts you can reach, through the proxy in HTTPS_PROXY",
                network.allow.iter().map(|entry| entry.text().into()),
            ));
            lines.extend(list("Blocked hosts", network.deny.iter().map(|entry| entry.text().into())));
        }
        if settings.confines() {
            let system = self.file_system(context.workspace, &Needs::default(), &disk);
            for (title, grade) in
                [("The sandbox lets you write only in", Grade::Write), ("It hides", Grade::Deny)]
            {
                lines.extend(list(title, system.written(grade).map(|path| path.display().to_string())));
            }
        }
        let rules = self.spec.rule_sets.iter().flat_map(|set| set.rules.iter());
        let denied = rules.filter(|rule| rule.verdict() == Verdict::Deny && !rule.is_conditional());
        lines.extend(list("Always denied", denied.map(|rule| rule.pattern.to_string())));
        let can_ask = can_ask && !settings.never_asks(context.mode);
        if can_ask && settings.permits_commands_outside() {
            lines.push(format!(
                "The sandbox has no SSH and none of the hidden credentials, which `git push` may need.{}",
                self.way_out()
            ));
        }
        lines.push(match (can_ask, can_request) {
            (false, _) => "Nobody can be asked. Work within these limits, and say what you could not do.",
            (true, false) => "To ask the user, make the call. Do not work around a denial.",
            (true, true) => "To ask the user, make the call, or use request_permissions for several at once. Do not work around a denial.",
        }.to_owned());
        format!("<permissions>\n{}\n</permissions>", lines.join("\n"))
    }
}

/// Items may come from a repository, so each stays a short, quoted piece of one line.
fn list(title: &str, items: impl Iterator<Item = String>) -> Option<String> {
    let items: Vec<_> = items.filter(|item| !crate::secrets::holds_secret(item)).collect();
    let quoted = |item: &String| format!("`{}`", printable(&shortened(item, 120)).replace(['`', '<'], "?"));
    let shown: Vec<_> = items.iter().take(MOST_LISTED).map(quoted).collect();
    let more = items
        .len()
        .checked_sub(MOST_LISTED + 1)
        .map(|more| format!(" and {} more", more + 1))
        .unwrap_or_default();
    (!shown.is_empty()).then(|| format!("{title}: {}{more}.", shown.join(", ")))
}
