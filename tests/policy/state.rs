//! `init`, `grants`, and the files of the user's state.

use std::os::unix::fs::PermissionsExt;

use crate::setup::{Place, assert_holds};

const GRANTS: &str = "../state/grants.toml";

#[test]
fn a_stored_policy_of_version_1_keeps_its_meaning() {
    let place = Place::new();
    place.write("../state/policy.toml", include_str!("fixtures/policy-v1.toml"));
    place.write("../state/imported.json", r#"{"permissions": {"allow": ["Bash(make *)"]}}"#);
    let allowed = [
        "cargo test",
        "make",
        "@Edit src/a.rs",
        "@Read ../notes/a",
        r#"@mcp__hub__create_issue {"repo":"docs"}"#,
    ];
    assert_eq!(place.verdicts(&[], &allowed), "allow allow allow allow allow");
    assert_eq!(
        place.verdicts(&[], &["git push", "terraform apply", "@mcp__hub__create_issue"]),
        "ask ask ask"
    );
    let denied = ["git push -f", "cat .env", "@Read secrets/key", "@Edit docs/a.md", "@mcp__other__get"];
    assert_eq!(place.verdicts(&[], &denied), "deny deny deny deny deny");
}

#[test]
fn stored_grants_hold_in_their_own_workspace_until_they_are_revoked() {
    let place = Place::new();
    place.write(GRANTS, include_str!("fixtures/grants-v1.toml"));
    let calls = ["cargo test", "make", "@mcp__hub__get"];
    assert_eq!(place.verdicts(&[], &calls), "allow ask allow");
    assert_holds(&place.run(&["grants", "list"]).stdout, "mcp__hub__get  everywhere");

    let grants = place.run(&["grants", "list", "--json"]).lines();
    let id = grants[0]["id"].as_str().unwrap();
    assert_holds(&place.run(&["grants", "revoke", id]).stdout, "Revoked Bash(cargo test *)");
    assert_eq!(place.verdicts(&[], &calls), "ask ask allow");
    assert_holds(&place.read(GRANTS), "# A note of the user's own.");
    assert_eq!(place.run(&["grants", "revoke", id]).status, 2);
}

#[test]
fn stored_trust_holds() {
    let place = Place::new();
    place.write("../state/trust.toml", include_str!("fixtures/trust-v1.toml"));
    place.write(".countersign/policy.toml", "allow = [\"Bash(make *)\"]\n");
    assert_eq!(place.verdicts(&[], &["make"]), "allow");
}

#[test]
fn state_from_a_later_version_is_refused_and_left_alone() {
    let place = Place::new();
    place.write(GRANTS, "version = 2");
    assert_eq!(place.run(&["check", "Bash", "ls"]).status, 2);
    assert_eq!(place.run(&["grants", "revoke", "a"]).status, 2);
    assert_eq!(place.read(GRANTS), "version = 2");
}

#[test]
fn init_writes_a_trusted_clean_policy_for_the_toolchain() {
    let place = Place::new();
    place.write("Cargo.toml", "").write("pnpm-lock.yaml", "").write("Makefile", "test:\ndeploy:\n");
    place.write("package.json", r#"{"scripts": {"lint": "a", "release": "b"}}"#);
    assert_holds(&place.run(&["init"]).stdout, "Rust, pnpm, Make");
    let calls = [
        "cargo test",
        "pnpm lint",
        "make test",
        "make test deploy",
        "pnpm release",
        "go test",
        "cat .env",
        "git push -f",
    ];
    assert_eq!(place.verdicts(&[], &calls), "allow allow allow ask ask ask deny deny");
    assert_eq!(place.findings(&[]).len(), 0);
    assert_eq!(place.root.join("state").metadata().unwrap().permissions().mode() & 0o777, 0o700);
}

#[test]
fn init_imports_existing_rules_and_does_not_trust_the_repositorys() {
    let place = Place::new();
    place.write(".claude/settings.json", r#"{"permissions": {"allow": ["Bash(a)"], "deny": ["Bash(b)"]}}"#);
    place.write("../home/.codex/rules/default.rules", "prefix_rule(['c'])");
    assert_holds(&place.run(&["init"]).stderr, "countersign trust");
    assert_eq!(place.verdicts(&[], &["a", "b", "c"]), "ask deny allow");
}

#[test]
fn init_replaces_a_policy_only_when_forced() {
    let place = Place::new();
    place.write(".countersign/policy.toml", "# mine");
    assert_eq!(place.run(&["init"]).status, 2);
    let printed = place.run(&["init", "--print"]).stdout;
    assert_eq!(place.read(".countersign/policy.toml"), "# mine");
    assert_eq!(place.run(&["init", "--force"]).status, 0);
    assert_eq!(place.read(".countersign/policy.toml"), printed);
}
