//! What `countersign check` reads and prints.

use std::process::Stdio;

use serde_json::json;

use crate::setup::{Place, assert_holds};

const POLICY: &str = r#"allow = ["Bash(make *)"]

[[rule]]
id = "no-push"
decision = "deny"
pattern = "Bash(git push *)"
justification = "Open a pull request."
"#;

#[test]
fn an_explanation_names_the_rule_its_line_and_each_part() {
    let place = Place::new();
    place.write("p.toml", POLICY);
    let outcome = place.run(&["check", "--policy", "p.toml", "Bash", "make && git push origin > log"]);
    let expected = "deny: `git push origin` matches the deny rule \"no-push\", Bash(git push *) at {root}/workspace/p.toml:6. Open a pull request.

  allow  make
         it matches the allow rule Bash(make *) at {root}/workspace/p.toml:1.
  deny   git push origin
         it matches the deny rule \"no-push\", Bash(git push *) at {root}/workspace/p.toml:6.
  ask    writing {root}/workspace/log
         no rule covers it.

layer:  cli
mode:   default
";
    assert_eq!((outcome.status, outcome.stdout), (0, place.fill(expected)));
}

#[test]
fn a_decision_has_the_fields_of_the_wire() {
    let place = Place::new();
    place.write("../state/policy.toml", POLICY);
    let decisions = place.decide(&[], &["git  push", "@WebFetch https://A.test/b"]);
    let fields = |index: usize, names: &[&str]| {
        names.iter().map(|name| decisions[index][name].clone()).collect::<Vec<_>>()
    };
    let names = ["decision", "reason", "source", "policy_layer", "matched_rule_id", "normalized_command"];
    assert_eq!(json!(fields(0, &names)), json!(["deny", "deny_rule", "user", "user", "no-push", "git push"]));
    let names = ["decision", "reason", "source", "policy_layer", "network_destination"];
    assert_eq!(json!(fields(1, &names)), json!(["ask", "mode", "builtin", "builtin", "a.test"]));
    assert_eq!(decisions[1].get("matched_rule_id"), Some(&json!(null)));
}

#[test]
fn an_unreadable_command_names_its_part() {
    let decision = &Place::new().decide(&["--allow", "Bash"], &["make && $TOOL test"])[0];
    assert_eq!(decision["reason"], "unreadable");
    assert_holds(decision["justification"].as_str().unwrap(), "$TOOL");
}

#[test]
fn a_bad_line_of_a_batch_is_denied_and_the_rest_go_on() {
    let place = Place::new();
    place.write("p.toml", "[limits]\nmessage_size = 200\ncommand_size = 20");
    let call = |command: String| json!({"tool": "Bash", "input": {"command": command}});
    let lines = format!(
        "\u{feff}{}\r\nnonsense\n\n{}\n{}\n{}",
        call("ls".into()),
        call("a".repeat(300)),
        call("a".repeat(21)),
        call("pwd".into())
    );
    let outcome = place.feed(&["check", "--batch", "--policy", "p.toml"], lines.as_bytes());
    let reasons: Vec<_> = outcome.lines().iter().map(|decision| decision["reason"].clone()).collect();
    assert_eq!(
        (outcome.status, json!(reasons)),
        (0, json!(["read_only", "malformed", "limit", "limit", "read_only"]))
    );
}

#[test]
fn the_limit_on_commands_holds_for_the_arguments_of_mcp_tools() {
    let place = Place::new();
    place.write("p.toml", "allow = ['mcp__sh']\nlimits.command_size = 10");
    let calls = [
        r#"@mcp__sh__run {"command": "echo 12345"}"#,
        r#"@mcp__sh__run {"command": "echo 123456"}"#,
        r#"@mcp__sh__run {"command": "echo", "args": ["123456"]}"#,
    ];
    assert_eq!(place.verdicts(&["--policy", "p.toml"], &calls), "allow deny deny");
}

#[test]
fn a_call_that_cannot_be_built_is_a_usage_error() {
    let place = Place::new();
    for (arguments, cause) in [
        (&["check", "git push"][..], "not a tool's name"),
        (&["check", "bash", "ls"], "did you mean `Bash`"),
        (&["check", "Bash"], "needs its command"),
        (&["check", "mcp__a__b", "text"], "not a JSON object"),
        (&["check", "--mode", "yolo", "Bash", "ls"], "not a mode"),
        (&["check", "--workspace", "gone", "Bash", "ls"], "not a folder"),
    ] {
        let outcome = place.run(arguments);
        assert_eq!(outcome.status, 2);
        assert_holds(&outcome.stderr, cause);
    }
}

#[test]
fn control_characters_in_a_command_are_spelled_out() {
    let outcome = Place::new().run(&["check", "Bash", "make '\u{1b}[2K' && ./b"]);
    assert!(!outcome.stdout.contains('\u{1b}'));
    assert_holds(&outcome.stdout, "\\u{1b}[2K");
}

#[test]
fn a_closed_stdout_is_no_failure() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let place = Place::new();
    let output =
        place.command(&["check", "Bash", "ls"]).stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert_eq!((output.status.code(), output.stderr.len()), (Some(0), 0));
}

#[test]
fn the_home_directory_is_no_workspace() {
    let place = Place::new();
    let verdict = |arguments: &[&str]| {
        let output = place.command(arguments).current_dir(place.root.join("home")).output().unwrap();
        String::from_utf8(output.stdout).unwrap().split(':').next().unwrap().to_owned()
    };
    assert_eq!(verdict(&["check", "Read", "notes"]), "ask");
    assert_eq!(verdict(&["check", "--allow=Edit(./**)", "Edit", "notes"]), "ask");
    assert_eq!(verdict(&["check", "--deny=Read(./.env)", "Read", "app/.env"]), "deny");
}

#[test]
fn always_offers_the_narrowest_useful_rule_or_none() {
    let place = Place::new();
    place.write("../home/lib/a", "");
    let secret = format!("deploy --token ghp_{}", "a1B2".repeat(9));
    for (tool, argument, expected) in [
        ("Bash", "RUST_LOG=debug timeout 9 cargo test --lib | tail", Some("Bash(cargo test *)")),
        ("Bash", "npm run lint -- --fix", Some("Bash(npm run lint *)")),
        ("Bash", "uv run pytest -x", Some("Bash(uv run pytest *)")),
        ("Bash", "git push origin topic", Some("Bash(git push origin topic)")),
        ("Bash", "rm *.o 'a b'", Some(r"Bash(rm \*.o 'a b')")),
        ("Bash", "make > log", Some("Bash(make), Edit(./log)")),
        ("Bash", "ls ~/lib", Some("Read(~/lib/**)")),
        ("Edit", "app/[id].ts", Some(r"Edit(./app/\[id\].ts)")),
        ("WebFetch", "https://a.test/b", Some("WebFetch(domain:a.test)")),
        ("mcp__hub__get", "{}", Some("mcp__hub__get")),
        ("mcp__box__run", r#"{"command": "make"}"#, None),
        ("Bash", "python3 - <<EOF\n1\nEOF", None),
        ("Bash", "sudo make", None),
        ("Bash", "ls | xargs rm", None),
        ("Bash", "deploy $TARGET", None),
        ("Bash", "ls ~", None),
        ("Bash", "git tag v1", None),
        ("Bash", &secret, None),
        ("Edit", ".git/config", None),
    ] {
        let stdout = place.run(&["check", "--ask=Bash(git tag *)", tool, argument]).stdout;
        assert!(stdout.starts_with("ask"), "{stdout}");
        assert_eq!(stdout.lines().find_map(|line| line.strip_prefix("always: ")), expected, "{argument}");
    }
}

#[test]
fn a_batch_line_may_use_the_keys_of_a_sequence_for_something_else() {
    let lines = [r#""user":{"id":7}"#, r#""approved":"yes""#, r#""wait":30"#]
        .map(|other| format!(r#"{{"tool":"Bash","input":{{"command":"ls"}},{other}}}"#));
    let outcome = Place::new().feed(&["check", "--batch"], lines.join("\n").as_bytes());
    assert_eq!(outcome.lines().iter().filter(|line| line["decision"] == "allow").count(), 3);
    assert_holds(&outcome.stderr, "only its `tool` and `input` count");
}
