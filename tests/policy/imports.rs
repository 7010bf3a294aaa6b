//! Claude Code settings and Codex rules keep their meaning.

use crate::errors::assert_refused;
use crate::setup::{Place, assert_holds};

const CLAUDE: &str = include_str!("fixtures/claude-settings.json");
const CODEX: &str = include_str!("fixtures/codex.rules");

#[test]
fn claude_settings_give_rules_mode_and_directories_however_they_are_saved() {
    let place = Place::new();
    let calls =
        ["npm test", "node -e 'f(1)'", "@Edit a", "@Read ../docs/a", "git push", "@Read secrets/a", "make"];
    for content in [
        CLAUDE.to_owned(),
        format!("\u{feff}{}", CLAUDE.replace('\n', "\r\n")),
        CLAUDE.replace("\"deny\"", "\"Deny\""),
    ] {
        place.write(".claude/settings.json", &content);
        assert_eq!(
            place.verdicts(&["--policy", ".claude/settings.json"], &calls),
            "allow allow allow allow ask deny ask"
        );
    }
}

#[test]
fn a_bad_claude_allow_is_skipped_and_a_bad_deny_kept_in_its_evident_meaning() {
    let place = Place::new();
    let deny = r#"["git push", "sudo", "Edit:*.lock", "Bash(helm *", "WebFetch(https://a.test/x)", "mcp__db__:*", "?!"]"#;
    place.write(
        "s.json",
        &format!(r#"{{"permissions": {{"allow": ["make", "docker ps", "Bash(ninja)"], "deny": {deny}}}}}"#),
    );
    let calls = [
        "make",
        "docker ps",
        "ninja",
        "git push a",
        "sudo ls",
        "@Edit a.lock",
        "helm a",
        "@WebFetch https://a.test",
        "@mcp__db__get",
    ];
    assert_eq!(
        place.verdicts(&["--policy", "s.json"], &calls),
        "ask ask allow deny deny deny deny deny deny"
    );
    let findings = place.findings(&["--policy", "s.json"]);
    assert_eq!(
        findings
            .iter()
            .filter(|finding| finding["code"] == "malformed" && finding["severity"] == "warning")
            .count(),
        9
    );
}

#[test]
fn a_misplaced_or_repeated_claude_deny_still_holds() {
    let place = Place::new();
    place.write(
        "s.json",
        r#"{"deny": ["Bash(a)"], "permissions": {"deny": ["Bash(b)"], "deny": ["Bash(c)"]}}"#,
    );
    assert_eq!(place.verdicts(&["--policy", "s.json"], &["a", "b", "c"]), "deny deny deny");
    assert_eq!(place.findings(&["--policy", "s.json"]).len(), 2);
}

#[test]
fn claude_settings_can_prohibit_bypass_mode() {
    let place = Place::new();
    place.write("s.json", r#"{"permissions": {"disableBypassPermissionsMode": "disable"}}"#);
    assert_eq!(place.verdicts(&["--managed", "s.json", "--mode", "bypassPermissions"], &["make"]), "ask");
}

#[test]
fn broken_claude_settings_are_refused() {
    assert_refused(
        "s.json",
        &[
            ("{\"permissions\": {\n\"deny\": [\"a\" \"b\"]}}", 2, "not JSON", "comma"),
            ("[]", 1, "must be an object", "permissions"),
            ("{\"permissions\": {\n\"deny\": {}}}", 2, "list of strings", "permissions"),
            ("{\"permisions\": {\"deny\": []}}", 1, "unknown key", "`permissions`"),
        ],
    );
}

#[test]
fn codex_rules_keep_their_meaning() {
    let place = Place::new();
    place.write("a.rules", CODEX);
    for (call, verdict) in [
        ("gh pr view 7", "allow"),
        ("gh issue list", "allow"),
        ("gh pr merge", "ask"),
        ("/opt/tools/gh pr view", "allow"),
        ("/usr/bin/gh pr view", "ask"),
        ("./gh pr view", "ask"),
        ("PATH=. /opt/tools/gh pr view", "ask"),
        ("tidy '*'", "allow"),
        ("tidy a", "ask"),
        ("helm uninstall a", "deny"),
        ("kubectl delete a", "deny"),
        ("Remove-Item -RECURSE a", "deny"),
        ("bash -lc './build > log && ./pack'", "allow"),
        ("./pack", "ask"),
        ("bash -lc './build > log && ./pack' > other", "ask"),
        ("bash -lc './build; helm uninstall a'", "deny"),
        ("@WebFetch https://paste.test", "deny"),
    ] {
        assert_eq!(place.verdicts(&["--policy", "a.rules"], &[call]), verdict, "{call}");
    }
    let decision = &place.decide(&["--policy", "a.rules"], &["helm uninstall a"])[0];
    assert_holds(decision["justification"].as_str().unwrap(), "Ask the platform team about helm.");
}

#[test]
fn a_codex_file_with_a_byte_order_mark_holds_and_is_reported() {
    let place = Place::new();
    place.write("a.rules", &format!("\u{feff}{}", CODEX.replace('\n', "\r\n")));
    let outcome = place.run(&["check", "--policy", "a.rules", "Bash", "helm uninstall a"]);
    assert!(outcome.stdout.starts_with("deny"));
    assert_holds(&outcome.stderr, "byte order mark");
}

#[test]
fn broken_codex_rules_are_refused_by_cause() {
    assert_refused(
        "a.rules",
        &[
            ("\nprefix_rule('never delete')", 2, "list of words", "pattern = ["),
            ("[[rule]]\nprefix = ['rm']", 1, "TOML", "Starlark"),
            ("prefix_rule(['a'], decision = 'deny')", 1, "not a decision", "forbidden"),
            ("prefix_rule(['a'],\ndecison = 'prompt')", 2, "no argument", "`decision`"),
            ("prefix_rul(['a'])", 1, "no function", "`prefix_rule`"),
            ("prefix_rule([])", 1, "at least one word", ""),
            ("prefix_rule(['a'], match = ['b'])", 1, "does not match", "correct"),
            ("prefix_rule(['a'", 1, "not Starlark", "prefix_rule"),
            ("load('other.rules', 'a')", 1, "cannot be evaluated", "use strings"),
            ("a = []\nb = a\nb.append('c')", 3, "another name", "`+`"),
            ("def f():\n  f()\nf()", 2, "100 levels", "write"),
            (
                "a = 'aaaaaaaa'.split('a')\nb = 'b'\nfor x in a:\n  for y in a:\n    b += b",
                5,
                "too large",
                "write",
            ),
        ],
    );
}
