//! The examples at the end of each command's `--help`.

use clap::Command;

/// Each is shown for the command that it starts with, and for the group that this belongs to.
const EXAMPLES: &[&str] = &[
    "run --deny 'Read(.env)' -- claude",
    "outside 'git push -u origin HEAD'",
    "run --mode contained -- codex exec 'Fix the tests'",
    "hooks install claude",
    "hooks uninstall codex --yes",
    "acp --deny 'Read(.env)' -- npx -y @agentclientprotocol/claude-agent-acp",
    "acp --sandbox workspace-write -- gemini --acp",
    "mcp --name git --allow 'mcp__git__git_diff*' -- uvx mcp-server-git",
    "mcp --servers .mcp.json",
    "mcp --url https://mcp.example.com/mcp",
    "login https://mcp.example.com/mcp",
    "logout https://mcp.example.com/mcp",
    "check Bash 'git push --force'",
    "check Edit src/main.rs",
    r#"check mcp__github__create_issue '{"repo": "docs"}'"#,
    "lint --policy team.toml",
    "test --policy team.toml cases.jsonl",
    "doctor",
    "doctor .mcp.json",
    "init --print",
    "trust",
    "approvals list --json",
    "approvals watch",
    "approvals allow perm_019b76da-a800-7000-8000-0001b85bec1e --scope session",
    "approvals deny perm_019b76da-a800-7000-8000-0001b85bec1e --reason 'Use staging'",
    "approvals login --hub https://hub.example.com",
    "approvals logout --hub https://hub.example.com",
    "serve --listen 8787",
    "grants list",
    "grants revoke 3fa81c07",
    "pins list",
    "pins accept github create_issue",
    "manual ~/.local/share/man/man1",
    "wrap",
    "wrap ~/.codex/config.toml",
    "wrap .mcp.json --undo",
    "audit list",
    "audit show last --decision denied",
    "audit verify run.jsonl --key owner.pub",
    "audit export last --format csv",
    "audit report last -o report.html",
    "audit prune --older-than 30d",
    "audit summary --since 30d",
    "audit show --path src/main.rs --by ann",
    "audit export all --format calls --host example.com",
    "audit export --otlp http://localhost:4318 --follow",
    "audit compress --older-than 7d",
    "audit anchor",
    "audit key",
    "replay last --deny 'Bash(rm *)'",
    "replay all --suggest",
    "demo",
    "completions bash",
];

/// `command` with examples under each of its subcommands. `path` holds the words that lead to it.
pub(super) fn added_to(command: Command, path: &str) -> Command {
    command.mut_subcommands(|subcommand| {
        let path = format!("{path}{} ", subcommand.get_name());
        let lines = EXAMPLES.iter().filter(|example| format!("{example} ").starts_with(&path));
        let lines: String = lines.map(|example| format!("\n  countersign {example}")).collect();
        let note = subcommand.get_after_help().map(|note| format!("{note}\n\n")).unwrap_or_default();
        added_to(subcommand.after_help(format!("{note}Examples:{lines}")), &path)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::program;

    #[test]
    fn every_example_is_a_valid_call() {
        for example in EXAMPLES {
            let words = shlex::split(&format!("countersign {example}")).unwrap();
            program().try_get_matches_from(words).unwrap_or_else(|error| panic!("{example}: {error}"));
        }
    }

    #[test]
    fn every_visible_command_has_an_example() {
        let mut groups = vec![program()];
        while let Some(group) = groups.pop() {
            for command in group.get_subcommands().filter(|command| !command.is_hide_set()) {
                let help = command.get_after_help().unwrap().to_string();
                assert!(help.contains("\n  countersign "), "{} has no example", command.get_name());
                groups.push(command.clone());
            }
        }
    }
}
