//! Properties that hold for every policy, and what the command line cannot show.

use std::path::Path;

use proptest::prelude::*;
use proptest::sample::select;
use serde_json::json;

use super::pattern::{Certainty, Spelling};
use super::*;
use crate::action::{Call, Facts, Hints, Word};
use crate::policy::call_with_argument;

fn policy(rules: Vec<RuleSpec>) -> Policy {
    let rule_sets = vec![RuleSet::new(Layer::Cli, rules)];
    Policy::compile(PolicySpec { home: Some("/home/dev".into()), rule_sets, ..PolicySpec::default() })
        .unwrap()
}

fn context(mode: Mode) -> Context<'static> {
    Context { workspace: Some(Path::new("/home/dev/app")), mode, ..Context::default() }
}

fn judge(policy: &Policy, call: &Call, mode: Mode) -> Judgement {
    policy.decide(call, &context(mode), &Facts::default())
}

fn call(tool: &str, argument: &str) -> Call {
    call_with_argument(tool, argument).unwrap()
}

const PROGRAMS: &[&str] = &[
    "git",
    "git push",
    "rm",
    "cat",
    "make",
    "cargo test",
    "sudo make",
    "xargs rm",
    "timeout 5 make",
    "uv run make",
    "A=1 make",
    "sh",
];
const WORDS: &[&str] = &[
    "-f", "-rf", "--force", "a", "src/a", ".env", "../a", "*", "a*", "$X", "'a b'", r"'\(*'", "\"it's\"",
    "a:*", "~/a",
];
const PATHS: &[&str] =
    &["a", "src/a", ".env", "src/.env", "../a", "~/a", ".git/a", "[a]", "a*", r"a\b", "(a)", "A"];

fn command() -> impl Strategy<Value = String> {
    let words = prop::collection::vec(select(WORDS), 0..3);
    (select(PROGRAMS), words).prop_map(|(program, words)| [vec![program], words].concat().join(" "))
}

fn any_call() -> impl Strategy<Value = Call> {
    let joints = select(&[" && ", " | ", "; ", " > a; "][..]);
    prop_oneof![
        2 => command().prop_map(|command| call("Bash", &command)),
        2 => (command(), joints, command()).prop_map(|(first, joint, second)| call("Bash", &[&first, joint, &second].concat())),
        1 => (select(&["Read", "Edit", "Grep"][..]), select(PATHS)).prop_map(|(tool, path)| call(tool, path)),
        1 => select(&["https://a.test", "https://b.a.test"][..]).prop_map(|url| call("WebFetch", url)),
        1 => select(PATHS).prop_map(|path| Call::new("mcp__a__read", call("Grep", path).input)),
    ]
}

fn any_rule(verdicts: &'static [Verdict]) -> impl Strategy<Value = RuleSpec> {
    const FIXED: &[&str] = &[
        "Bash",
        "Read",
        "Edit",
        "Read(.env)",
        "Edit(./src/**)",
        "Read(~/**)",
        "Edit(a*)",
        "WebFetch(domain:*.a.test)",
        "WebFetch",
        "mcp__a",
        "mcp__a__r*",
        "Bash(* | sh)",
        "Bash(make > a)",
        "Bash(make && rm *)",
    ];
    let pattern = prop_oneof![
        select(FIXED).prop_map(str::to_owned),
        select(PROGRAMS).prop_map(|program| format!("Bash({program} *)")),
        command().prop_map(|command| format!("Bash({command})")),
    ];
    (select(verdicts), pattern).prop_map(|(verdict, pattern)| RuleSpec::text(verdict, pattern))
}

fn any_rules() -> impl Strategy<Value = Vec<RuleSpec>> {
    prop::collection::vec(
        any_rule(&[
            Verdict::Allow,
            Verdict::Allow,
            Verdict::Allow,
            Verdict::Allow,
            Verdict::Ask,
            Verdict::Deny,
        ]),
        0..14,
    )
}

proptest! {
    #![proptest_config(crate::seeded_cases(1500))]

    #[test]
    fn the_order_of_rules_never_matters(
        (rules, shuffled) in any_rules().prop_flat_map(|rules| (Just(rules.clone()), Just(rules).prop_shuffle())),
        call in any_call(),
        mode in select(&Mode::ALL[..]),
    ) {
        let (first, second) = (policy(rules), policy(shuffled));
        prop_assert_eq!(judge(&first, &call, mode).decision.verdict, judge(&second, &call, mode).decision.verdict);
        prop_assert_eq!(first.fingerprint(), second.fingerprint());
    }

    #[test]
    fn a_further_deny_or_ask_rule_never_loosens(
        rules in any_rules(),
        further in any_rule(&[Verdict::Ask, Verdict::Deny]),
        call in any_call(),
        mode in select(&Mode::ALL[..]),
    ) {
        let before = judge(&policy(rules.clone()), &call, mode).decision.verdict;
        prop_assert!(judge(&policy([rules, vec![further]].concat()), &call, mode).decision.verdict >= before);
    }

    #[test]
    fn the_rules_of_always_allow_their_call_and_are_not_broad(mut rules in any_rules(), call in any_call()) {
        let before = policy(rules.clone());
        let judgement = judge(&before, &call, Mode::Default);
        if let Some(proposal) = before.propose(&call, &context(Mode::Default), &judgement, &Facts::default()) {
            let written: Vec<_> = proposal.rules.iter().map(|rule| RuleSpec::text(Verdict::Allow, rule)).collect();
            prop_assert!(written.iter().all(|rule| rule.breadth() == Breadth::Narrow));
            rules.extend(written);
            prop_assert_eq!(judge(&policy(rules), &call, Mode::Default).decision.verdict, Verdict::Allow);
        }
    }

    #[test]
    fn always_can_spell_any_argument(argument in "[ -~]{0,12}") {
        let (empty, call) = (policy(Vec::new()), call("Bash", &format!("tidy {}", Word::new(argument))));
        let judgement = judge(&empty, &call, Mode::Default);
        prop_assert!(empty.propose(&call, &context(Mode::Default), &judgement, &Facts::default()).is_some());
    }

    #[test]
    fn the_index_finds_every_pattern_that_a_scan_finds(
        rules in prop::collection::vec(any_rule(&[Verdict::Deny]), 0..30),
        command in command(),
    ) {
        let policy = policy(rules);
        let table = &policy.rules.restricting.commands;
        let words: Vec<_> = shlex::split(&command).unwrap().into_iter().map(Word::new).collect();
        let spelling = Spelling::new(&words);
        let found: Vec<_> = table.candidates(&spelling.joined).map(|(rule, _)| rule).collect();
        for (rule, pattern) in table.entries() {
            prop_assert!(found.contains(rule) || !pattern.catches(&spelling) && pattern.fit(&words) == Certainty::No);
        }
    }
}

#[test]
fn a_stored_policy_of_version_1_decides_as_it_did() {
    let spec: PolicySpec =
        serde_json::from_str(include_str!("../../../../tests/policy/fixtures/spec-v1.json")).unwrap();
    assert_eq!(serde_json::from_value::<PolicySpec>(json!(spec)).unwrap(), spec);
    let policy = Policy::compile(spec).unwrap();
    let verdict = |tool, argument| judge(&policy, &call(tool, argument), Mode::Default).decision.verdict;
    assert_eq!(verdict("Read", "/data/dev/.ssh/id"), Verdict::Deny);
    assert_eq!(verdict("WebFetch", "https://paste.test"), Verdict::Deny);
    assert_eq!(verdict("Bash", "/opt/tools/gh issue list"), Verdict::Allow);
}

#[test]
fn a_grant_key_is_for_one_call_in_one_place() {
    let policy = policy(Vec::new());
    let key = |call: Call| judge(&policy, &call, Mode::Default).grant_key(&call);
    let plain = || call("Bash", "bash -lc 'npm run test'");
    let with = |name: &str| {
        let mut call = plain();
        call.input.insert(name.to_owned(), true.into());
        call
    };
    assert_eq!(key(plain()), key(call("Bash", "/bin/bash -lc \"npm run test\"")));
    assert_eq!(key(plain()), key(with("description")));
    for other in [
        call("Bash", "bash -lc 'npm run lint'"),
        with("dangerouslyDisableSandbox"),
        Call { cwd: Some("web".into()), ..plain() },
        Call { env: vec![("A".into(), "1".into())], ..plain() },
    ] {
        assert_ne!(key(plain()), key(other));
    }
    let tool = |input: &str| Call::new("mcp__a__b", serde_json::from_str(input).unwrap());
    assert_eq!(key(tool(r#"{"a": 1, "b": 2}"#)), key(tool(r#"{"b": 2, "a": 1}"#)));
    assert_ne!(key(tool(r#"{"a": 1}"#)), key(tool(r#"{"a": 2}"#)));
}

#[test]
fn a_session_grant_never_answers_for_what_could_mean_something_else() {
    let grantable = |call: Call| judge(&policy(Vec::new()), &call, Mode::Default).grantable();
    assert!(grantable(call("Bash", "make")));
    assert!(!grantable(call("Bash", "$TOOL test")));
    assert!(!grantable(call("Bash", "rm \"$file\"")));
}

#[test]
fn a_servers_hints_tighten_always_and_loosen_only_when_trusted() {
    let hinted = |hints| Call { hints, ..Call::new("mcp__a__b", serde_json::Map::new()) };
    let reads = hinted(Hints { read_only: Some(true), ..Hints::default() });
    let mut spec = policy(Vec::new()).spec().clone();
    assert_eq!(judge(&policy(Vec::new()), &reads, Mode::Plan).decision.verdict, Verdict::Deny);
    spec.settings.trust_hints.push("a".into());
    assert_eq!(judge(&Policy::compile(spec).unwrap(), &reads, Mode::Plan).decision.verdict, Verdict::Allow);

    let needs_person = hinted(Hints { requires_interaction: true, ..Hints::default() });
    let allowing = policy(vec![RuleSpec::text(Verdict::Allow, "mcp__a")]);
    assert_eq!(judge(&allowing, &needs_person, Mode::Default).decision.reason, Reason::RequiresInteraction);
    let destroys = hinted(Hints { destructive: Some(true), ..Hints::default() });
    assert_eq!(
        judge(&policy(Vec::new()), &destroys, Mode::BypassPermissions).decision.reason,
        Reason::Destructive
    );
}

#[test]
fn only_a_tool_that_is_always_denied_is_hidden() {
    let rules = [
        (Verdict::Deny, "mcp__a__drop_*"),
        (Verdict::Deny, "mcp__a__save(force:true)"),
        (Verdict::Ask, "mcp__a__send"),
    ];
    let policy = policy(rules.map(|(verdict, rule)| RuleSpec::text(verdict, rule)).to_vec());
    assert_eq!(
        ["drop_all", "save", "send"]
            .map(|tool| policy.hides(&Call::mcp("a", tool, Default::default()), None)),
        [true, false, false]
    );
}

#[test]
fn the_fingerprint_ignores_the_mode_and_remembered_rules() {
    let original = policy(vec![RuleSpec::text(Verdict::Deny, "Read(.env)")]);
    let mut spec = original.spec().clone();
    spec.settings.mode = Mode::Plan;
    spec.rule_sets.push(RuleSet {
        remembered: true,
        ..RuleSet::new(Layer::User, vec![RuleSpec::text(Verdict::Allow, "Bash(make)")])
    });
    assert_eq!(Policy::compile(spec.clone()).unwrap().fingerprint(), original.fingerprint());
    spec.rule_sets[1].remembered = false;
    assert_ne!(Policy::compile(spec).unwrap().fingerprint(), original.fingerprint());
}
