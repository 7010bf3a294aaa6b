//! A broken policy stops the start, with its line, its cause and a remedy.

use crate::setup::{Place, assert_holds};

/// Each case is a file's content, the line at fault, and parts of the message and of the help.
#[track_caller]
pub fn assert_refused(name: &str, cases: &[(&str, u64, &str, &str)]) {
    let place = Place::new();
    for (content, line, message, help) in cases {
        place.write(name, content);
        let outcome = place.run(&["check", "--policy", name, "Bash", "ls"]);
        assert_eq!((outcome.status, outcome.stdout.as_str()), (2, ""), "{content}");
        let finding = &place.findings(&["--policy", name])[0];
        assert_holds(finding["message"].as_str().unwrap(), message);
        assert_holds(finding["help"].as_str().unwrap(), help);
        assert_eq!(
            (finding["severity"].as_str(), finding["line"].as_u64()),
            (Some("error"), Some(*line)),
            "{content}"
        );
    }
}

#[test]
fn a_wrong_key_or_value_suggests_the_right_one() {
    assert_refused(
        "p.toml",
        &[
            ("version = 1\ndenny = []", 2, "unknown key `denny`", "`deny`"),
            ("allowedTools = []", 1, "unknown key", "`allowed_tools`"),
            ("[limits]\nnestng = 3", 2, "unknown key", "`nesting`"),
            ("[limits]\ndeny = []", 2, "unknown key", "above the first [table]"),
            (
                "[[rule]]\ndecision = 'ask'\npattern = 'Bash'\nmode = 'plan'",
                4,
                "unknown key",
                "above the first [table]",
            ),
            ("[permissions]\ndeny = []", 1, "unknown key", "top of the file"),
            ("mode = 'accept-edits'", 1, "not a value", "`acceptEdits`"),
            ("[[rule]]\ndecision = 'forbidden'", 2, "not a value", "`deny`"),
            ("[[rule]]\npattern = 'Bash'", 1, "`decision`", ""),
            ("[[rule]]\ndecision = 'allow'", 1, "no pattern", "pattern ="),
            ("[[rule]]\ndecision = 'deny'\neffects = []", 1, "empty condition", "leave the key out"),
            ("deny = 'Bash'", 1, "expected a list", "brackets"),
            ("session_ttl = 60", 1, "with its unit", ""),
            ("version = 2", 1, "version 1", "upgrade"),
            ("deny = []\ndeny = []", 2, "duplicate", "merge"),
            ("deny = [\n\"Bash(a \\*)\"]", 2, "escape", "single quotes"),
            ("allowed_tools = ['Bash(git *)']", 1, "not rules", "`Bash`"),
            ("\nimport = ['gone.json']", 2, "there is no file", "correct the path"),
        ],
    );
}

#[test]
fn a_malformed_rule_suggests_what_was_meant() {
    assert_refused(
        "p.toml",
        &[
            ("deny = [\n'Read(a)',\n'git push',\n]", 3, "not a tool's name", "`Bash(git push *)`"),
            ("deny = ['Bash(rm *']", 1, "`)`", "`Bash(rm *)`"),
            ("deny = ['bash(rm *)']", 1, "no tool", "`Bash(rm *)`"),
            ("deny = ['Raed(.env)']", 1, "no tool", "`Read(.env)`"),
            ("deny = ['Bash (rm *)']", 1, "not a tool's name", "`Bash(rm *)`"),
            ("deny = ['Bash(command:rm *)']", 1, "command:", "`Bash(rm *)`"),
            ("deny = ['Bash(rm *), Read(a)']", 1, "several rules", "of its own"),
            ("deny = ['WebFetch(https://a.test/*)']", 1, "domain:", "`WebFetch(domain:a.test)`"),
            ("deny = ['WebFetch(domain:a.test:80)']", 1, "not a host", "`WebFetch(domain:a.test)`"),
            ("deny = ['Read([a)']", 1, "not a path pattern", "backslash"),
            ("deny = ['Read(!a)']", 1, "negated", "narrower"),
            ("allow = ['mcp__*']", 1, "must name", "after the server"),
            ("allow = ['mcp__a__b(repo:c)']", 1, "deny and ask rules only", "arguments"),
        ],
    );
}

#[test]
fn an_example_that_fails_stops_the_load() {
    assert_refused(
        "p.toml",
        &[
            (
                "[[rule]]\ndecision = 'deny'\npattern = 'Bash(git push)'\nmatch = [\n'git push',\n'git push a']",
                6,
                "does not match",
                "correct",
            ),
            (
                "[[rule]]\ndecision = 'allow'\npattern = 'Read(src/**)'\nmatch = ['src/a']\nnot_match = ['a', 'src/b']",
                5,
                "not_match",
                "correct",
            ),
            (
                "[[rule]]\ndecision = 'allow'\npattern = 'mcp__a__b'\narguments.n = 1\nmatch = [{ input.n = 1 },\n{ input.n = 2 }]",
                6,
                "does not match",
                "correct",
            ),
        ],
    );
}

#[test]
fn an_error_underlines_its_text() {
    let place = Place::new();
    place.write("p.toml", "version = 1\r\nask = [\"é\", \"git push\"]\r\n");
    let stderr = place.run(&["check", "--policy", "p.toml", "Bash", "ls"]).stderr;
    assert_holds(&stderr, "p.toml:2:13]\n 2 │ ask = [\"é\", \"git push\"]\n   ·             ──────────\n");
}

#[test]
fn a_file_that_is_no_policy_is_refused_by_cause() {
    let place = Place::new();
    place.write("p.yaml", "").write("folder.toml/a", "");
    std::fs::write(place.path("wide.toml"), b"\xff\xfed\0").unwrap();
    std::fs::File::create(place.path("huge.toml")).unwrap().set_len(9 << 20).unwrap();
    for (name, cause) in [
        ("gone.toml", "no such file"),
        ("p.yaml", "format"),
        ("folder.toml", "regular file"),
        ("wide.toml", "UTF-8"),
        ("huge.toml", "8 MiB"),
    ] {
        assert_eq!(place.run(&["check", "--policy", name, "Bash", "ls"]).status, 2);
        assert_holds(place.findings(&["--policy", name])[0]["message"].as_str().unwrap(), cause);
    }
}

#[test]
fn deep_nesting_is_refused_in_every_format() {
    let place = Place::new();
    let deep = "[".repeat(100_000);
    let cases = [
        ("a.toml", format!("a = {deep}")),
        ("a.json", deep.clone()),
        ("a.rules", deep),
        ("b.rules", format!("a = 1{}", "+1".repeat(100_000))),
        ("c.rules", format!("a = {}1", "not ".repeat(100_000))),
    ];
    for (name, content) in cases {
        assert_eq!(
            place.write(name, &content).run(&["check", "--policy", name, "Bash", "ls"]).status,
            2,
            "{name}"
        );
    }
}
