//! What `countersign lint` finds, and what it leaves alone.

use crate::setup::{Place, assert_holds};

fn codes(policy: &str) -> String {
    let findings = Place::new().write("p.toml", policy).findings(&["--policy", "p.toml"]);
    findings.iter().map(|finding| finding["code"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

#[test]
fn each_flaw_is_reported_under_its_code() {
    for (policy, expected) in [
        ("allow = ['Bash(git push origin *)']\nask = ['Bash(git push:*)']", "shadowed"),
        ("ask = ['Bash(rm -fr a)']\ndeny = ['Bash(rm -rf *)']", "shadowed"),
        ("allow = ['Bash(make)']\ndeny = ['Bash']", "shadowed"),
        ("allow = ['Read(./keys/*.pem)']\ndeny = ['Read(*.pem)']", "shadowed"),
        ("allow = ['mcp__a__get_*']\ndeny = ['mcp__a']", "shadowed"),
        ("allow = ['WebFetch(domain:a.b.test)']\ndeny = ['WebFetch(domain:*.b.test)']", "shadowed"),
        ("deny = ['Read(a)', 'Read(a)']", "duplicate"),
        (
            "allow = ['Bash(*)', 'Bash(python3 *)', 'Bash(node -e *)', 'Bash(uv run:*)']",
            "over-broad over-broad over-broad over-broad",
        ),
        ("allow = ['Bash(git * main)', 'Edit(~/**)']", "over-broad over-broad"),
        ("deny = ['Edit(/etc/**)']", "anchor"),
        ("allow = ['Bash(make)']\nallowed_tools = ['Read']", "unreachable"),
        ("allow = ['WebFetch']\nallow_network = false", "unreachable"),
        ("allow = ['Edit(.git/hooks/*)']", "unreachable"),
        ("deny = ['sudo']", "unreachable"),
        ("deny = ['Read(\u{200b}.env)']", "unreachable"),
        ("", "file"),
        ("allow = ['Bash(make)']\nmode = 'bypassPermissions'", "idle"),
        ("mode = 'auto'\nauto_mode = 'prohibited'", "prohibited"),
    ] {
        assert_eq!(codes(policy), expected, "{policy}");
    }
}

#[test]
fn rules_that_only_overlap_are_not_reported() {
    for policy in [
        "allow = ['Bash(git *)']\nask = ['Bash(git push *)']\ndeny = ['Bash(git push --force *)', 'Bash(git)']",
        "allow = ['Edit(./src/**)', 'Edit(*.md)', 'Edit(/docs/**)']\ndeny = ['Edit(./src/gen/**)', 'Edit(./*.md)']",
        "allow = ['Bash(python3 -m pytest *)', 'Bash(bash build.sh *)', 'Bash(node --version)', 'Bash(uv run pytest *)']",
        "allow = ['mcp__a']\n[[rule]]\ndecision = 'deny'\npattern = 'mcp__a'\narguments.force = true",
        include_str!("../../examples/policy.toml"),
    ] {
        assert_eq!(codes(policy), "", "{policy}");
    }
}

#[test]
fn a_secret_in_a_rule_is_reported_and_never_shown() {
    let place = Place::new();
    let secret = format!("ghp_{}", "a1B2".repeat(9));
    place.write(
        "p.toml",
        &format!("allow = ['Bash(deploy --token {secret})', 'Bash']\ndeny = ['Bash(deploy *)']"),
    );
    for arguments in [&["lint"][..], &["lint", "--json"], &["check", "Bash", "ls"]] {
        let outcome = place.run(&[arguments, &["--policy", "p.toml"]].concat());
        let printed = outcome.stdout + &outcome.stderr;
        assert_holds(&printed, "this rule holds");
        assert!(!printed.contains("a1B2a1B2"), "{printed}");
    }
}

#[test]
fn only_errors_fail_and_all_of_them_are_listed() {
    let place = Place::new();
    assert_eq!(place.run(&["lint", "--allow", "Bash"]).status, 0);
    let outcome =
        place.write("p.toml", "deny = ['git push', 'Read(', 'Read(a)']").run(&["lint", "--policy", "p.toml"]);
    assert_eq!(outcome.status, 1);
    assert_holds(&outcome.stdout, "1 rule checked: 2 errors, 0 warnings, 0 notes");
}
